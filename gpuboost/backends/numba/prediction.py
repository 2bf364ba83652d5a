"""Running trees on blocks of rows.

A tree's upper splits are applied to the whole block at once, as a vectorised compare and blend on
one byte per row; set splits take one scalar pass for each level. Rows then walk whatever lies past
node 255.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import int64, uint8, uint64

from gpuboost.backends import Array
from gpuboost.backends.numba.compiling import compiled, inlined
from gpuboost.backends.numba.expanding import expand, for_following
from gpuboost.backends.numba.intrinsics import flat_element, stack_array
from gpuboost.backends.numba.layouts import bin_at, by_layout, goes_right
from gpuboost.backends.numba.threads import current_team, parallel
from gpuboost.backends.records import SET_SPLIT
from gpuboost.backends.structures import Bins, DenseBins, SparseBins, Trees, bin_dtype

_BLOCK = 2048
_FEWEST_TO_BLEND = 64
_BLENDED_NODES = 256
_MOST_LEVELS_TO_MARCH = 6
_FEATURES_WORTH_A_TREE = 1000
_EXPANDED_CELLS = 1 << 21
_NEVER = 1 << 40


@inlined
def _blend_node(column: Array, route: Any, index: int, places: Array) -> None:
    narrow = column.dtype.type
    kind, limit = narrow(route["kind"]), narrow(route["split"] - route["kind"])
    here, left = uint8(index), uint8(route["left"])
    for i in range(len(places)):
        child = uint8(left + (narrow(column[i] - kind) > limit))
        places[i] = child if places[i] == here else places[i]


@compiled
def _pass_sets(
    columns: Array, routes: Array, sets: Array, first: int, stop: int, start: int, places: Array
) -> None:
    """Move the rows at the set splits from node `first`, which is one, to before `stop`."""
    cells, words = stack_array(_BLENDED_NODES, np.uint64), stack_array(_BLENDED_NODES, np.uint32)
    onward = stack_array(512, np.uint8)  # for each place, where a clear bit and a set bit lead
    for index in range(_BLENDED_NODES):
        moves = first <= index < stop and routes[index]["kind"] == SET_SPLIT
        moves = moves and routes[index]["left"] < _BLENDED_NODES - 1
        route = routes[index if moves else first]  # rows elsewhere read a bit too, and stay put
        cells[index], words[index] = route["feature"] * columns.shape[1] + start, route["split"]
        onward[2 * index] = route["left"] + 1 if moves else index
        onward[2 * index + 1] = route["left"] if moves else index
    for i in range(len(places)):
        place = places[i]
        found = np.int64(flat_element(columns, cells[place] + uint64(i)))
        bit = (np.int64(sets[uint64(words[place] + (found >> 5))]) >> (found & 31)) & 1
        places[i] = onward[uint64(2 * place + bit)]


def _blend_dense(bins: Any, routes: Array, sets: Array, start: int, places: Array) -> int:
    index = last = 0
    deeper_levels, level_end = 0, _BLENDED_NODES - 1
    first_set, child_of_set = -1, _NEVER  # set splits wait until one of their children comes up
    while index <= last:
        route = routes[index]
        if sets is not None and index >= child_of_set:
            _pass_sets(bins.columns, routes, sets, first_set, index, start, places)
            first_set, child_of_set = -1, _NEVER
        if route["left"] != index:
            last = max(last, route["left"] + 1)
            if route["left"] >= _BLENDED_NODES - 1:
                if index >= level_end or not deeper_levels:
                    deeper_levels, level_end = deeper_levels + 1, _NEVER
                level_end = min(level_end, route["left"])
            elif route["kind"] != SET_SPLIT:
                _blend_node(bins.columns[route["feature"], start:], route, index, places)
            else:
                first_set = index if first_set < 0 else first_set
                child_of_set = min(child_of_set, route["left"])
        index += 1
    return deeper_levels


def _blend_nothing(bins: Any, routes: Array, sets: Array, start: int, places: Array) -> int:
    return _NEVER


# Moves `places` down the tree, and returns a bound on how many levels they have still to go.
_blend = by_layout(_blend_dense, _blend_nothing, one_copy=_blend_nothing)


@compiled
def _march(bins: Bins, routes: Array, sets: Array, start: int, levels: int, nodes: Array) -> None:
    """Move every row a level at a time, so that the rows' memory reads overlap."""
    for _ in range(levels):
        for i in range(len(nodes)):
            route = routes[nodes[i]]
            found = bin_at(bins, start + i, route["feature"])
            nodes[i] = route["left"] + goes_right(found, route["split"], route["kind"], sets)


@compiled
def _walk(bins: Bins, routes: Array, sets: Array, start: int, nodes: Array) -> None:
    """As `_march`, to any depth, dropping the rows that have arrived."""
    walking, count = stack_array(_BLOCK, np.uint16), len(nodes)
    for i in range(count):
        walking[i] = i
    while count:
        remaining = uint64(0)
        for place in range(count):
            i = walking[place]
            route = routes[nodes[i]]
            found = bin_at(bins, start + i, route["feature"])
            walking[remaining] = i
            remaining += uint64(route["left"] != nodes[i])
            nodes[i] = route["left"] + goes_right(found, route["split"], route["kind"], sets)
        count = int(int64(remaining))


@compiled
def _run_trees(
    bins: Bins, start: int, count: int, trees: Trees, margins: Array, first_row: int
) -> None:
    """Add to `count` margins from `first_row` on, whose bins are those from `start` on."""
    places, nodes = stack_array(_BLOCK, np.uint8)[:count], stack_array(_BLOCK, np.uint32)[:count]
    for number in range(len(trees.roots)):
        routes, values = trees.routes[trees.roots[number] :], trees.values[trees.roots[number] :]
        sums = margins[number % len(margins), first_row:]
        for i in range(count):
            places[i] = 0
        levels = (
            _blend(bins, routes, trees.sets, start, places) if count >= _FEWEST_TO_BLEND else _NEVER
        )
        if not levels:
            for i in range(count):
                sums[i] += values[places[i]]
            continue
        for i in range(count):
            nodes[i] = places[i]
        if levels <= _MOST_LEVELS_TO_MARCH:
            _march(bins, routes, trees.sets, start, levels, nodes)
        else:
            _walk(bins, routes, trees.sets, start, nodes)
        for i in range(count):
            sums[i] += values[nodes[i]]


@parallel
def _add_to_block(
    block: int, worker: int, bins: Bins, trees: Trees, margins: Array, block_rows: int
) -> None:
    start = block * block_rows
    _run_trees(bins, start, min(block_rows, margins.shape[1] - start), trees, margins, start)


@parallel
def _add_to_expanded_block(
    block: int, worker: int, bins: SparseBins, trees: Trees, margins: Array, room: Array
) -> None:
    columns, start = room[worker], block * room.shape[2]
    count = min(room.shape[2], margins.shape[1] - start)
    expand(bins, start, count, columns, np.int64(0))
    _run_trees(DenseBins(bins.offsets, None, columns), np.int64(0), count, trees, margins, start)


def add_trees(bins: Bins, trees: Trees, margins: Array) -> None:
    bins = for_following(bins)
    n_rows, n_features = margins.shape[1], len(bins.offsets) - 1
    block_rows = _BLOCK if n_rows >= 16 * _BLOCK else _BLOCK // 4
    if isinstance(bins, DenseBins) or n_features > _FEATURES_WORTH_A_TREE * (len(trees.roots) - 1):
        _add_to_block(-(-n_rows // block_rows), bins, trees, margins, block_rows)
        return
    # Many trees repay writing out a block's sparse bins in full, which lets them blend.
    block_rows = max(1, min(block_rows, n_rows, _EXPANDED_CELLS // n_features))
    room = np.empty((current_team().size, n_features, block_rows), bin_dtype(bins.offsets))
    _add_to_expanded_block(-(-n_rows // block_rows), bins, trees, margins, room)
