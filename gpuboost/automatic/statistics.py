"""Numbers that stand in for the levels of large categorical columns while trees grow.

A level's statistic is the step that a leaf of its rows would take at the start. A training row
sees it computed without the row's own fold, so that it cannot give the row's target away.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuboost.backends import Array, Backend, array_module, to_host
from gpuboost.backends.arrays import largest_magnitude, sum_by
from gpuboost.boosting.rows import Rows
from gpuboost.boosting.starting import first_derivatives, intercept_of
from gpuboost.boosting.task import Task
from gpuboost.cluster import Cluster
from gpuboost.data.cuts import Tally, numeric_edges
from gpuboost.data.table import ALL

FOLDS = 5
MOST_LEVELS = 2048  # with a statistic of their own; a split lists them, so this bounds its size
_FEW_LEVELS = 16  # up to here, splitting on sets of levels does better
_MOST_OUTPUTS = 12  # each needs a column of its own
_LEAST_ROWS = 3  # rarer levels count as missing, as unseen ones will
_PRIOR_ROWS = 20.0
_GRADES = 32  # any finer, and trees tell the folds apart


class StandIn(NamedTuple):
    column: int
    # (FOLDS + 1, levels + 1): without each fold, then from all rows; missing values come last.
    grades: np.ndarray


class _Levels(NamedTuple):
    column: int
    groups: np.ndarray  # (levels + 1,) where each is counted; 0 pools the rare and the missing
    sizes: np.ndarray  # rows in each group
    cells: Array  # (rows,) each row's fold and group, as one index


def may_have_stand_ins(task: Task) -> bool:
    many_levels = any(len(levels or ()) > _FEW_LEVELS for levels in task.schema.levels)
    return many_levels and not task.train.table.sparse and task.n_outputs <= _MOST_OUTPUTS


def learn_stand_ins(backend: Backend, task: Task, folds: Array, most_levels: int) -> list[StandIn]:
    """For each large column, how common each level is and its statistic for each output."""
    columns = list(
        _grouped_levels(backend, task, backend.to_device(folds).astype(np.int64), most_levels)
    )
    if not columns:
        return []
    found = [_graded(own, np.tile(own.sizes * 1.0, (FOLDS + 1, 1))) for own in columns]
    for pair in first_derivatives(task.make_objective(), starting_rows(backend, task)):
        (g, _), (h, mean_h) = (_whole(part, task.cluster) for part in pair)
        for own in columns:
            sums_g, sums_h = (_sums(own, part, task.cluster) for part in (g, h))
            found.append(_graded(own, sums_g / (sums_h + _PRIOR_ROWS * max(mean_h, 1.0))))
    return found


def starting_rows(backend: Backend, task: Task) -> Rows:
    rows = Rows(backend, task.train, task.cluster)
    rows.intercept = intercept_of(task.make_objective(), rows, always=True)
    return rows


def longest_column(backend: Backend, task: Task) -> int:
    """The most levels that the training rows have in any large column."""
    sizes = (int(np.count_nonzero(counts[:-1])) for *_, counts in _large_columns(backend, task))
    return max(sizes, default=0)


def _large_columns(backend: Backend, task: Task) -> Iterator[tuple[int, Array, np.ndarray]]:
    """Each one's number, its rows' codes, and how many rows have each code. Missing comes last."""
    for column, levels in enumerate(task.schema.levels):
        if levels is None or len(levels) <= _FEW_LEVELS:
            continue
        values = backend.to_device(task.train.table.take(ALL, slice(column, column + 1)))[:, 0]
        codes = backend.xp.where(backend.xp.isnan(values), len(levels), values).astype(np.int64)
        counts = task.cluster.sum(to_host(sum_by(codes, len(levels) + 1)))
        if np.count_nonzero(counts[:-1]) > _FEW_LEVELS:
            yield column, codes, counts


def _grouped_levels(
    backend: Backend, task: Task, folds: Array, most_levels: int
) -> Iterator[_Levels]:
    for column, codes, counts in _large_columns(backend, task):
        commonest = np.argsort(-counts[:-1], kind="stable")[:most_levels]
        kept = commonest[counts[commonest] >= _LEAST_ROWS]
        groups = np.zeros(len(counts), np.int64)
        groups[kept] = 1 + np.arange(len(kept))
        sizes = np.append(counts.sum() - counts[kept].sum(), counts[kept])
        yield _Levels(column, groups, sizes, folds * len(sizes) + backend.to_device(groups)[codes])


def _whole(values: Array, cluster: Cluster) -> tuple[Array, float]:
    """Integers in proportion to `values`, whose sums are exact in any order; and their mean."""
    largest, counts = zip(*cluster.gather((largest_magnitude(values), len(values))), strict=True)
    exponent = 62 - sum(counts).bit_length() - math.frexp(max(largest))[1]
    xp = array_module(values)
    whole = xp.rint(xp.ldexp(values, np.int32(exponent))).astype(np.int64)
    return whole, sum(cluster.gather(int(whole.sum()))) / sum(counts)


def _sums(levels: _Levels, whole: Array, cluster: Cluster) -> np.ndarray:
    """(FOLDS + 1, groups): without each fold, and then of all rows."""
    sums = sum_by(levels.cells, (FOLDS + 1) * len(levels.sizes), whole)
    sums = to_host(cluster.sum(sums)).reshape(FOLDS + 1, -1)
    return sums.sum(axis=0) - sums


def _graded(levels: _Levels, statistics: np.ndarray) -> StandIn:
    values, places = np.unique(statistics[-1], return_inverse=True)
    counts = np.bincount(places, levels.sizes).astype(np.int64)
    edges = numeric_edges(Tally(values, counts), _GRADES)
    grades = edges.searchsorted(statistics, side="right").astype(np.uint8)
    return StandIn(levels.column, grades[:, levels.groups])
