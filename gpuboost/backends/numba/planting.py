"""Starting trees: counting exponents, then quantising and listing rows."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numba import uint64

from gpuboost.backends import Array
from gpuboost.backends.bookkeeping import start_root, start_tree
from gpuboost.backends.hashing import mix, uniform
from gpuboost.backends.numba.compiling import compiled, kernel
from gpuboost.backends.numba.elementwise import evaluate
from gpuboost.backends.numba.intrinsics import atomic_add, stack_array
from gpuboost.backends.numba.prediction import add_trees
from gpuboost.backends.numba.threads import current_team, parallel, run_tasks
from gpuboost.backends.portable import maximum, where
from gpuboost.backends.records import EXPONENTS, ROW_DRAWS
from gpuboost.backends.structures import Bins, Growth, Sampling
from gpuboost.backends.unfused import update_in_passes

_COUNTED_ROWS = 1 << 15
_QUANTISED_ROWS = 4096
_COPIES = 4  # of the counters, since neighbouring rows mostly add to the same one
_NO_ROWS = np.zeros((0, 0), bool)  # None would compile the kernel a second time


@parallel
def _count(task: int, worker: int, gradients: Array, counts: Array) -> None:
    stretch, tree = divmod(task, len(gradients))
    values = gradients[tree, 2 * stretch * _COUNTED_ROWS : 2 * (stretch + 1) * _COUNTED_ROWS]
    local = stack_array(8192, np.uint16)  # _COPIES * EXPONENTS: g, h, g, h
    for field in range(len(local)):
        local[field] = 0
    for i in range(len(values)):
        local[uint64((i % _COPIES) * EXPONENTS + ((values[i] >> 52) & (EXPONENTS - 1)))] += 1
    for field in range(2 * EXPONENTS):
        count = local[field] + local[field + 2 * EXPONENTS]
        if count:
            atomic_add(counts[tree], field, count)


def _count_exponents(growth: Growth) -> Array:
    n_trees, n_rows, _ = growth.gradients.shape
    counts = growth.scratch.buffers.exponent_counts[:n_trees]
    counts.fill(0)
    _count(n_trees * -(-n_rows // _COUNTED_ROWS), growth.gradients.reshape(n_trees, -1), counts)
    return counts


@compiled
def _quantise(
    task: int,
    worker: int,
    subsample: float,
    trees: Array,
    gradients: Array,
    row_ids: Array,
    held_out: Array,
    rows: Array,
    totals: Array,
    listed: Array,
) -> None:
    stretch, index = divmod(task, len(trees))
    tree, start = trees[index], stretch * _QUANTISED_ROWS
    whole = gradients[index, 2 * start : 2 * (start + _QUANTISED_ROWS)]
    real, count = whole.view(np.float64), len(whole) // 2
    if subsample < 1 or tree["overflowed"]:
        key, share = mix(tree["key"], ROW_DRAWS), 0.0 if tree["overflowed"] else subsample
        for i in range(count):
            used = uniform(key, start + i if row_ids is None else row_ids[start + i]) < share
            whole[uint64(2 * i)] *= used
            whole[uint64(2 * i + 1)] *= used
    if held_out.size:
        own = held_out[index, start:]
        for i in range(count):
            whole[uint64(2 * i)] *= not own[i]
            whole[uint64(2 * i + 1)] *= not own[i]
    g_scale, h_scale = 1.0 / tree["g_unit"], 1.0 / tree["h_unit"]
    g_total = h_total = n_used = 0
    for i in range(count):
        g, h = real[uint64(2 * i)], real[uint64(2 * i + 1)]
        whole_g = int(np.rint(g * g_scale))
        whole_h = int(where(h > 0, maximum(np.rint(h * h_scale), 1.0), 0.0))
        real.view(np.int64)[uint64(2 * i)] = whole_g
        real.view(np.int64)[uint64(2 * i + 1)] = whole_h
        g_total, h_total = g_total + whole_g, h_total + whole_h
        n_used += (whole_g | whole_h) != 0
    atomic_add(totals[index], 0, g_total)
    atomic_add(totals[index], 1, h_total)
    places = rows[index, 0, atomic_add(listed, index, n_used) :]
    if n_used == count:
        for i in range(count):
            places[i] = start + i
        return
    filled = i = 0
    while filled < n_used:
        places[uint64(filled)] = start + i
        filled += (whole[uint64(2 * i)] | whole[uint64(2 * i + 1)]) != 0
        i += 1


@kernel
def _plant(
    mailbox: Array,
    rules: Array,
    trees: Array,
    counts: Array,
    first_number: int,
    gradients: Array,
    row_ids: Array,
    held_out: Array,
    rows: Array,
    totals: Array,
    listed: Array,
) -> None:
    for index in range(len(trees)):
        start_tree(rules[0], trees[index], counts[index], first_number + index)
        totals[index, 0] = totals[index, 1] = listed[index] = 0
    tasks = len(trees) * -(-rows.shape[2] // _QUANTISED_ROWS)
    arguments = (rules[0]["subsample"], trees, gradients, row_ids, held_out, rows, totals, listed)
    run_tasks(mailbox, tasks, _quantise, arguments)
    for index in range(len(trees)):
        trees[index]["n_rows"] = listed[index]


def quantise_gradients(
    growth: Growth, sampling: Sampling, reduce: Callable[[Array], Array]
) -> None:
    _plant(
        current_team().mailbox(),
        growth.rules,
        growth.trees,
        reduce(_count_exponents(growth)),
        sampling.first_number,
        growth.gradients.reshape(len(growth.trees), -1),
        sampling.row_ids,
        _NO_ROWS if sampling.held_out is None else sampling.held_out,
        growth.rows,
        growth.totals,
        growth.scratch.buffers.task_starts,
    )


update_gradients = update_in_passes(add_trees, evaluate, quantise_gradients)


@kernel
def _start_roots(
    rules: Array, trees: Array, nodes: Array, routes: Array, values: Array, totals: Array
) -> None:
    for i in range(len(trees)):
        values[i, 0] = start_root(rules[0], trees[i], nodes[i], routes[i], totals[i])


def start_roots(bins: Bins, growth: Growth) -> None:
    _start_roots(
        growth.rules, growth.trees, growth.nodes, growth.routes, growth.values, growth.totals
    )
