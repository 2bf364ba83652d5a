"""One pass of TreeSHAP. A block of rows tours the trees together, a row to each vector lane."""

from __future__ import annotations

import numpy as np

from gpuboost.backends import Array
from gpuboost.backends.numba.compiling import inlined
from gpuboost.backends.numba.expanding import for_following
from gpuboost.backends.numba.intrinsics import stack_array
from gpuboost.backends.numba.layouts import bin_at, goes_right
from gpuboost.backends.numba.threads import current_team, parallel
from gpuboost.backends.records import (
    ROW_STRAYED,
    ROW_WENT_LEFT,
    ROW_WENT_RIGHT,
    SHAP_POINTS,
    VISIT_ARRIVES,
    VISIT_LEFT_LEAF,
    VISIT_RIGHT_LEAF,
    VISIT_RIGHT_OF_EARLIER,
    VISIT_TO_LEFT,
    VISIT_TO_RIGHT,
)
from gpuboost.backends.structures import Bins, Tours

_BLOCK = 128
_PLANES = SHAP_POINTS * _BLOCK


@inlined
def _by_state(state: int, choices: tuple[float, float, float]) -> float:
    went = choices[ROW_WENT_LEFT] if state == ROW_WENT_LEFT else choices[ROW_WENT_RIGHT]
    return choices[ROW_STRAYED] if state == ROW_STRAYED else went


@inlined
def _choices(table: Array, part: int, point: int) -> tuple[float, float, float]:
    return table[0, part, point], table[1, part, point], table[2, part, point]


@inlined
def _route(bins: Bins, sets: Array, visit: Array, start: int, count: int, states: Array) -> None:
    own, feature, split, kind = states[visit.depth], visit.feature, visit.split, visit.kind
    for i in range(count):
        own[i] = ROW_WENT_LEFT + goes_right(bin_at(bins, start + i, feature), split, kind, sets)
    if visit.earlier >= 0:
        earlier = states[visit.earlier]
        way = ROW_WENT_RIGHT if visit.flags & VISIT_RIGHT_OF_EARLIER else ROW_WENT_LEFT
        for i in range(count):
            own[i] *= earlier[i] == way


@parallel
def _tour_block(
    block: int,
    worker: int,
    bins: Bins,
    tours: Tours,
    tables: Array,
    totals: Array,
    all_states: Array,
    stacks: Array,
) -> None:
    start = block * _BLOCK
    count = min(_BLOCK, totals.shape[2] - start)
    states, reaches, left_means = all_states[worker], stacks[worker, 0], stacks[worker, 1]
    means, sums = stack_array(_PLANES, np.float64), stack_array(_BLOCK, np.float64)
    for visit in tours.visits:
        depth, flags, table = visit.depth, visit.flags, tables[visit.table]
        left_value, right_value, state = visit.left_value, visit.right_value, states[depth]
        if flags & VISIT_ARRIVES:
            _route(bins, tours.sets, visit, start, count, states)
        for point in range(SHAP_POINTS):
            mixes, slopes = _choices(table, 0, point), _choices(table, 1, point)
            reach, saved = reaches[depth, point], left_means[depth, point]
            onward, mean = reaches[depth + 1, point], means[point * _BLOCK :]
            if flags & VISIT_TO_LEFT:
                for i in range(count):
                    onward[i] = reach[i] * _by_state(state[i], mixes)
            elif flags & VISIT_TO_RIGHT:
                for i in range(count):
                    onward[i] = reach[i] * (1 - _by_state(state[i], mixes))
                for i in range(count):
                    saved[i] = mean[i]
            else:
                for i in range(count):
                    last, first, so_far = mean[i], saved[i], sums[i]
                    right = right_value if flags & VISIT_RIGHT_LEAF else last
                    left = last if flags & VISIT_RIGHT_LEAF else first
                    gap = (left_value if flags & VISIT_LEFT_LEAF else left) - right
                    part = reach[i] * _by_state(state[i], slopes) * gap
                    sums[i] = so_far + part if point else part
                    mean[i] = right + _by_state(state[i], mixes) * gap
        if not flags & (VISIT_TO_LEFT | VISIT_TO_RIGHT):
            total = totals[visit.output, visit.feature, start:]
            for i in range(count):
                total[i] += np.int64(sums[i])


def add_contributions(bins: Bins, tours: Tours, tables: Array, totals: Array) -> None:
    workers, levels = current_team().size, tours.deepest + 2
    states = np.empty((workers, levels, _BLOCK), np.int64)  # as wide as the floats they choose
    stacks = np.ones((workers, 2, levels, SHAP_POINTS, _BLOCK))
    _tour_block(
        -(-totals.shape[2] // _BLOCK), for_following(bins), tours, tables, totals, states, stacks
    )
