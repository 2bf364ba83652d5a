"""Running trees on blocks of rows.

A tree's upper splits are applied to the whole block at once, as a vectorised compare and blend on
one byte per row. Rows then walk whatever is left: set splits, and nodes past number 255.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import uint8, uint64

from gpuboost.backends import Array
from gpuboost.backends.numba.compiling import compiled
from gpuboost.backends.numba.intrinsics import stack_array
from gpuboost.backends.numba.layouts import bin_at, by_layout, goes_right
from gpuboost.backends.numba.threads import parallel
from gpuboost.backends.records import SET_SPLIT
from gpuboost.backends.structures import Bins, Trees

_BLOCK = 2048
_FEWEST_TO_BLEND = 64


def _blend_dense(bins: Any, routes: Array, start: int, places: Array) -> bool:
    narrow = bins.columns.dtype.type
    finished, index, last = True, 0, 0
    while index <= last:
        route = routes[index]
        if route["left"] != index and (route["kind"] == SET_SPLIT or route["left"] > 254):
            finished = False
        elif route["left"] != index:
            column = bins.columns[route["feature"], start:]
            kind, limit = narrow(route["kind"]), narrow(route["split"] - route["kind"])
            here, left = uint8(index), uint8(route["left"])
            for i in range(len(places)):
                child = uint8(left + (narrow(column[i] - kind) > limit))
                places[i] = child if places[i] == here else places[i]
            last = max(last, route["left"] + 1)
        index += 1
    return finished


def _blend_nothing(bins: Any, routes: Array, start: int, places: Array) -> bool:
    return False


# Moves `places` down the tree, and says whether they are all sure to be at leaves.
_blend = by_layout(_blend_dense, _blend_nothing)


@compiled
def _walk(bins: Bins, routes: Array, sets: Array, start: int, places: Array, nodes: Array) -> None:
    """A level at a time, so that the rows' memory reads overlap."""
    walking = stack_array(_BLOCK, np.uint16)
    count = len(places)
    for i in range(count):
        walking[i], nodes[i] = i, places[i]
    while count:
        remaining = uint64(0)
        for place in range(count):
            i = walking[place]
            route = routes[nodes[i]]
            found = bin_at(bins, start + i, route["feature"])
            walking[remaining] = i
            remaining += uint64(route["left"] != nodes[i])
            nodes[i] = route["left"] + goes_right(found, route["split"], route["kind"], sets)
        count = np.int64(remaining)


@parallel
def _add_to_block(
    block: int, worker: int, bins: Bins, trees: Trees, margins: Array, block_rows: int
) -> None:
    start = block * block_rows
    count = min(block_rows, margins.shape[1] - start)
    places, nodes = stack_array(_BLOCK, np.uint8)[:count], stack_array(_BLOCK, np.uint32)
    for number in range(len(trees.roots)):
        routes, values = trees.routes[trees.roots[number] :], trees.values[trees.roots[number] :]
        sums = margins[number % len(margins), start:]
        for i in range(count):
            places[i] = 0
        if count >= _FEWEST_TO_BLEND and _blend(bins, routes, start, places):
            for i in range(count):
                sums[i] += values[places[i]]
        else:
            _walk(bins, routes, trees.sets, start, places, nodes)
            for i in range(count):
                sums[i] += values[nodes[i]]


def add_trees(bins: Bins, trees: Trees, margins: Array) -> None:
    n_rows = margins.shape[1]
    block_rows = _BLOCK if n_rows >= 16 * _BLOCK else _BLOCK // 4
    _add_to_block(-(-n_rows // block_rows), bins, trees, margins, block_rows)
