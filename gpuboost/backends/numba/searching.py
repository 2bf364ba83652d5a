"""Finding splits. One task builds, subtracts and scans a group of features while it is in cache.

A large node's rows are shared out in chunks; whoever adds the last chunk goes on to the scan.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboost.backends import Array
from gpuboost.backends.bookkeeping import (
    is_drawn,
    may_interact,
    may_split,
    plan_job,
    search_terms,
)
from gpuboost.backends.numba.compiling import bound, compiled, inlined, kernel
from gpuboost.backends.numba.histograms import add_absent_entries, add_rows
from gpuboost.backends.numba.intrinsics import atomic_swap, yield_processor
from gpuboost.backends.numba.scanning import DIFFERENCE, scan_sets, scan_thresholds, write_set
from gpuboost.backends.numba.scratch import Scratch
from gpuboost.backends.numba.threads import current_team, owner_of, run_tasks
from gpuboost.backends.portable import Formula, float_of
from gpuboost.backends.records import LOWEST_LEVELS, ORDER_BITS
from gpuboost.backends.structures import Bins, Growth

_BUILD, _SCAN = 1, 2
_FEWEST_CHUNK_ROWS = 512
_CHUNKS_PER_WORKER = 6


@inlined
def _clear(cells: Array) -> None:
    for i in range(len(cells)):
        cells[i] = 0


@inlined
def _merge(partial: Array, cells: Array, progress: Array) -> int:
    """Add one chunk's sums to the node's, and return how many chunks they now hold."""
    # An error while holding the lock would leave the other chunks waiting for ever.
    assert len(partial) == len(cells) and len(progress) == 2
    while atomic_swap(progress, 0, 1):
        yield_processor()
    merged = progress[1] = progress[1] + 1
    if merged == 1:
        _clear(cells)
    for i in range(len(cells)):
        cells[i] += partial[i]
    atomic_swap(progress, 0, 0)
    return merged


@inlined
def _node_and_slot(job: Any, side: int) -> tuple[int, int]:
    return (job["large"], job["large_slot"]) if side else (job["small"], job["small_slot"])


@inlined
def _is_needed_later(rules: Any, tree: Any, node: Any) -> bool:
    """Whether a child might split, and so subtract from this node's histogram."""
    heavy_enough = (
        node["h"] * tree["h_unit"] >= 2.99 * rules["min_child_weight"]
    )  # 3, less rounding
    return heavy_enough and node["depth"] + 1 < rules["max_depth"]


@inlined
def _is_spent(tree: Any, terms: tuple[float, float, float], h: int, first_bin_h: int) -> bool:
    """Whether bin 1, often a column's zeros, leaves too little for a split here or further down."""
    return (h - first_bin_h) * tree["h_unit"] < terms[2]


@compiled
def _scan_group(
    bins: Bins,
    rules: Any,
    tree: Any,
    nodes: Array,
    job: Any,
    small: Array,
    large: Array,
    features: tuple[int, int],
    categorical: Array,
    directions: Array,
    interactions: Array,
    running: Array,
    candidates: Array,
) -> None:
    """`small` and `large` are the group's cells; `large` may hold the parent's to subtract from."""
    origin = bins.offsets[features[0]]
    parent_h = nodes[job["small"]]["h"] + nodes[max(job["large"], 0)]["h"]
    for side in range(1 + (job["large"] >= 0)):
        index = _node_and_slot(job, side)[0]
        node, best = nodes[index], candidates[side]
        best["rank"], best["feature"] = 0, -1
        terms, searched = search_terms(rules, tree, node), may_split(rules, tree, node)
        in_place = categorical is not None or _is_needed_later(rules, tree, node)
        for feature in range(features[0], features[1] if searched or not side else 0):
            first = 2 * (bins.offsets[feature] - origin)
            stop = 2 * (bins.offsets[feature + 1] - origin)
            cells = large[first:stop] if side else small[first:stop]
            if job["subtract"] and _is_spent(tree, terms, parent_h, large[first + 3]):
                cells[3] = node["h"]  # the other cells are now stale, but will never be read
                continue
            if not (side and job["subtract"]):
                add_absent_entries(bins, feature, node, cells)
            elif in_place:
                sibling = small[first:stop]
                for i in range(len(cells)):
                    cells[i] -= sibling[i]
            else:
                parent, sibling, cells = (
                    cells,
                    small[first:stop],
                    running[DIFFERENCE, : stop - first],
                )
                for i in range(len(cells)):
                    cells[i] = parent[i] - sibling[i]
            if not searched or _is_spent(tree, terms, node["h"], cells[3]):
                continue
            if not is_drawn(rules, tree, node, feature):
                continue
            if interactions is not None and not may_interact(nodes, index, interactions, feature):
                continue
            direction = _direction(directions, feature)
            if categorical is not None and categorical[feature]:
                flag = categorical[feature]
                scan_sets(rules, tree, node, terms, direction, cells, feature, flag, running, best)
            else:
                scan_thresholds(rules, tree, node, terms, direction, cells, feature, running, best)


@inlined
def _direction(directions: Array, feature: int) -> float | None:
    if directions is None:
        return None
    return float(directions[feature])


@compiled
def _search_group(
    task: int,
    worker: int,
    bins: Bins,
    rules: Array,
    trees: Array,
    nodes: Array,
    rows: Array,
    gradients: Array,
    histograms: Array,
    jobs: Array,
    categorical: Array,
    directions: Array,
    interactions: Array,
    scratch: Scratch,
    phases: int,
) -> None:
    task, group = divmod(task, len(scratch.group_starts) - 1)
    number = owner_of(scratch.task_starts[: len(jobs) + 1], task)
    job, first_task = jobs[number], scratch.task_starts[number]
    features = scratch.group_starts[group], scratch.group_starts[group + 1]
    offsets, tree = bins.offsets[features[0] : features[1] + 1], job["tree"]
    chunk, n_chunks = task - first_task, scratch.task_starts[number + 1] - first_task

    first, stop = 2 * offsets[0], 2 * offsets[-1]
    small = histograms[job["small_slot"], first:stop]
    large = histograms[job["large_slot"], first:stop] if job["large"] >= 0 else small
    partial = scratch.partial[worker, : stop - first]
    # A histogram that nothing will read again stays in this worker's cache, out of main memory.
    private = categorical is None and phases == _BUILD | _SCAN and n_chunks == 1
    if (
        private
        and len(partial)
        and not _is_needed_later(rules[0], trees[tree], nodes[tree, job["small"]])
    ):
        small = partial

    for side in range((phases & _BUILD) * (1 + (job["large"] >= 0 and not job["subtract"]))):
        node, cells = nodes[tree, _node_and_slot(job, side)[0]], large if side else small
        own = rows[tree, node["depth"] & 1, node["start"] : node["stop"]]
        own = own[len(own) * chunk // n_chunks : len(own) * (chunk + 1) // n_chunks]
        sums = cells if n_chunks == 1 else partial
        _clear(sums)
        add_rows(bins, group, offsets, own, gradients[tree], sums, scratch.packed[worker])
        if n_chunks > 1:
            if _merge(sums, cells, scratch.progress[number, group]) < n_chunks:
                return
            scratch.progress[number, group, 1] = 0
            chunk, n_chunks = 0, 1
    if phases & _SCAN:
        _scan_group(
            bins, rules[0], trees[tree], nodes[tree], job, small, large, features, categorical,
            directions, interactions, scratch.running[worker], scratch.candidates[number, group],
        )  # fmt: skip


@inlined
def _plan_tasks(nodes: Array, jobs: Array, scratch: Scratch, phases: int) -> None:
    starts, workers, total = scratch.task_starts, len(scratch.packed), 0
    for number in range(len(jobs)):
        node = nodes[jobs[number]["tree"], max(jobs[number]["small"], 0)]
        starts[number + 1] = node["stop"] - node["start"] if jobs[number]["small"] >= 0 else 0
        total += starts[number + 1] * (len(scratch.group_starts) - 1)
    worth_a_merge = max(_FEWEST_CHUNK_ROWS, scratch.partial.shape[1] // 5)
    chunk_rows = max(worth_a_merge, total // (_CHUNKS_PER_WORKER * workers))
    may_share = workers > 1 and scratch.partial.size > 0 and phases & _BUILD
    starts[0] = 0
    for number in range(len(jobs)):
        chunks = max(1, starts[number + 1] // chunk_rows) if may_share else 1
        starts[number + 1] = starts[number] + (chunks if jobs[number]["small"] >= 0 else 0)


@kernel
def _search(
    bins: Bins,
    rules: Array,
    trees: Array,
    nodes: Array,
    rows: Array,
    gradients: Array,
    histograms: Array,
    jobs: Array,
    categorical: Array,
    directions: Array,
    interactions: Array,
    sets: Array,
    scratch: Scratch,
    mailbox: Array,
    skip: int,
    count: int,
    phases: int,
) -> None:
    jobs = jobs[: len(trees) * count]
    for number in range(len(jobs) * (phases & _BUILD)):
        tree, place = divmod(number, count)
        pair = trees[tree]["first_pair"] + skip + place
        plan_job(rules[0], trees[tree], nodes[tree], jobs[number], tree, pair, place)
    _plan_tasks(nodes, jobs, scratch, phases)
    n_groups = len(scratch.group_starts) - 1
    arguments = (
        bins, rules, trees, nodes, rows, gradients, histograms, jobs,
        categorical, directions, interactions, scratch, phases,
    )  # fmt: skip
    run_tasks(mailbox, scratch.task_starts[len(jobs)] * n_groups, _search_group, arguments)

    for number in range(len(jobs) if phases & _SCAN else 0):
        job = jobs[number]
        for side in range((job["small"] >= 0) + (job["large"] >= 0)):
            best = scratch.candidates[number, 0, side]
            for group in range(1, n_groups):
                other = scratch.candidates[number, group, side]
                if other["rank"] >> ORDER_BITS > best["rank"] >> ORDER_BITS:
                    best = other
            if best["rank"] >> ORDER_BITS == 0:
                continue
            index, slot = _node_and_slot(job, side)
            tree, feature = job["tree"], best["feature"]
            node = nodes[tree, index]
            node["gain"] = float_of(best["rank"] >> ORDER_BITS << ORDER_BITS)
            node["feature"], node["split"], node["kind"] = feature, best["split"], best["kind"]
            node["left_g"], node["left_h"] = best["left_g"], best["left_h"]
            if categorical is not None and best["kind"] >= LOWEST_LEVELS:
                cells = histograms[slot, 2 * bins.offsets[feature] : 2 * bins.offsets[feature + 1]]
                first = (np.int64(tree) * nodes.shape[1] + index) * rules[0]["set_words"]
                write_set(rules[0], trees[tree], node, cells, categorical[feature], sets, first)


def _bound_search(growth: Growth) -> Formula:
    fixed = (
        growth.scratch.histogram_bins,
        growth.rules,
        growth.trees,
        growth.nodes,
        growth.rows,
        growth.gradients.reshape(len(growth.trees), -1),
        growth.histograms.reshape(len(growth.histograms), -1),
        growth.jobs,
        growth.categorical,
        growth.monotone,
        growth.interactions,
        growth.sets,
        growth.scratch.buffers,
    )
    return bound(_search, fixed, (current_team().mailbox(), 0, 0, 0))


def find_splits(
    bins: Bins, growth: Growth, skip: int, count: int, merge: Callable[[], None] | None
) -> None:
    searches, n_trees = growth.scratch.searches, len(growth.trees)
    search = searches.get(n_trees) or searches.setdefault(n_trees, _bound_search(growth))
    if merge is None:
        search(current_team().mailbox(), skip, count, _BUILD | _SCAN)
    else:
        search(current_team().mailbox(), skip, count, _BUILD)
        merge()
        search(current_team().mailbox(), skip, count, _SCAN)
