"""Making splits. A task sorts a chunk of a node's rows, then reserves room for both sides."""

from __future__ import annotations

import numpy as np
from numba import uint64

from gpuboost.backends import Array
from gpuboost.backends.bookkeeping import pair_may_split, split_nodes
from gpuboost.backends.numba.compiling import bound, compiled, kernel
from gpuboost.backends.numba.expanding import for_following
from gpuboost.backends.numba.intrinsics import atomic_add, stack_array
from gpuboost.backends.numba.layouts import bin_at, goes_right
from gpuboost.backends.numba.threads import current_team, owner_of, run_tasks
from gpuboost.backends.portable import Formula
from gpuboost.backends.structures import Bins, Growth

_CHUNK = 4096


@compiled
def _move_chunk(
    task: int,
    worker: int,
    bins: Bins,
    nodes: Array,
    routes: Array,
    sets: Array,
    rows: Array,
    task_starts: Array,
    moves: Array,
) -> None:
    number = owner_of(task_starts, task)
    move = moves[number]
    tree, index = move[0], move[1]
    node, route = nodes[tree, index], routes[tree, index]
    start = node["start"] + (task - task_starts[number]) * _CHUNK
    source = rows[tree, node["depth"] & 1, start : min(start + _CHUNK, node["stop"])]
    lefts, rights = stack_array(_CHUNK, np.uint32), stack_array(_CHUNK, np.uint32)
    feature, split, kind = route["feature"], route["split"], route["kind"]
    sides = stack_array(_CHUNK, np.uint8)
    for i in range(len(source)):  # on its own, so that many of these scattered reads overlap
        sides[i] = goes_right(bin_at(bins, source[i], feature), split, kind, sets)
    n_right = 0
    for i in range(len(source)):
        lefts[uint64(i - n_right)] = rights[uint64(n_right)] = source[i]
        n_right += sides[i]
    n_left = len(source) - n_right
    target = rows[tree, ~node["depth"] & 1]
    left_room = target[node["start"] + atomic_add(move, 2, n_left) :]
    right_room = target[node["stop"] - atomic_add(move, 3, n_right) - n_right :]
    for i in range(n_left):
        left_room[i] = lefts[i]
    for i in range(n_right):
        right_room[i] = rights[i]


@kernel
def _make_splits(
    bins: Bins,
    rules: Array,
    trees: Array,
    nodes: Array,
    routes: Array,
    values: Array,
    sets: Array,
    rows: Array,
    monotone: Array,
    task_starts: Array,
    moves: Array,
    mailbox: Array,
    partition: bool,
) -> None:
    count = task_starts[0] = 0
    for index in range(len(trees)):
        tree = trees[index]
        split_nodes(rules[0], tree, nodes[index], routes[index], values[index], monotone)
        for pair in range(tree["first_pair"], tree["n_pairs"]):
            if partition and pair_may_split(rules[0], tree, nodes[index], pair):
                parent, move = nodes[index, 2 * pair]["parent"], moves[count]
                move[0], move[1], move[2], move[3] = index, parent, 0, 0
                size = nodes[index, parent]["stop"] - nodes[index, parent]["start"]
                task_starts[count + 1] = task_starts[count] + -(-size // _CHUNK)
                count += 1
    arguments = (bins, nodes, routes, sets, rows, task_starts[: count + 1], moves)
    run_tasks(mailbox, task_starts[count], _move_chunk, arguments)
    for number in range(count):
        node = nodes[moves[number, 0], moves[number, 1]]
        node["rows_left"], node["rows_right"] = moves[number, 2], moves[number, 3]


def _bound_splits(bins: Bins, growth: Growth) -> Formula:
    fixed = (
        for_following(bins),
        growth.rules,
        growth.trees,
        growth.nodes,
        growth.routes,
        growth.values,
        growth.sets,
        growth.rows,
        growth.monotone,
        growth.scratch.buffers.task_starts,
        growth.scratch.buffers.moves,
    )
    return bound(_make_splits, fixed, (current_team().mailbox(), True))


def make_splits(bins: Bins, growth: Growth, partition: bool) -> None:
    splits, n_trees = growth.scratch.splits, len(growth.trees)
    split = splits.get(n_trees) or splits.setdefault(n_trees, _bound_splits(bins, growth))
    split(current_team().mailbox(), partition)
