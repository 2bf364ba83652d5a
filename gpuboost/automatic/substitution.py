"""Training on stand-ins for categorical columns, and putting the levels back into the forest."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpuboost.automatic.statistics import (
    FOLDS,
    MOST_LEVELS,
    StandIn,
    learn_stand_ins,
    may_have_stand_ins,
)
from gpuboost.backends import Array, Backend, array_module, placed_like
from gpuboost.boosting.constraints import interaction_groups, monotone_directions
from gpuboost.boosting.parameters import Parameters
from gpuboost.boosting.task import Task
from gpuboost.data.columns import beside, select
from gpuboost.data.examples import Examples
from gpuboost.data.folds import STATISTIC_STREAM, draws
from gpuboost.data.schema import Schema
from gpuboost.data.table import ALL, Selection, Table
from gpuboost.model.forest import NODE_DTYPES, Forest, starts_of


class Substitution:
    """A column's first stand-in takes its place, and the others follow the last column."""

    def __init__(self, n_columns: int, stand_ins: Sequence[StandIn]) -> None:
        sources = list(range(n_columns))
        self.grades: dict[int, np.ndarray] = {}  # by place in the new table
        for column, grades in stand_ins:
            self.grades[len(sources) if column in self.grades else column] = grades
            if len(sources) in self.grades:
                sources.append(column)
        self.sources = np.array(sources)  # each place's column in the user's table

    def schema(self, schema: Schema) -> Schema:
        names = schema.names and [schema.names[column] for column in self.sources]
        kept = {place: own for place, own in schema.encodings.items() if place not in self.grades}
        return Schema(len(self.sources), names, kept)

    def settings(self, settings: Parameters, schema: Schema) -> Parameters:
        """Stand-ins are bound by their column's constraints."""
        moved = copy.copy(settings)
        directions = monotone_directions(settings.monotone_constraints, schema)
        moved.monotone_constraints = directions[self.sources]
        if (bits := interaction_groups(settings.interaction_constraints, schema)) is not None:
            members = np.unpackbits(bits[self.sources].view(np.uint8), axis=1)
            moved.interaction_constraints = [np.flatnonzero(own) for own in members.T if own.any()]
            moved.interaction_constraints += [[]]  # a list of no groups would allow everything
        return moved

    def examples(self, examples: Examples, folds: Array = None) -> Examples:
        return replace(examples, table=_SubstitutedTable(examples.table, self, folds))

    def restore(self, forest: Forest) -> Forest:
        """The same forest over the user's columns: a threshold on a stand-in is a set of levels."""
        is_set = np.isin(forest.feature, list(self.grades))
        roots = np.repeat(forest.tree_starts[:-1], np.diff(forest.tree_starts))
        order, default_left = np.arange(len(roots)), forest.default_left.copy()
        lists = {node: forest.levels_of(int(node)) for node in np.flatnonzero(forest.categorical)}
        sides: dict[tuple[int, float], tuple[bool, bool, np.ndarray]] = {}
        for node in np.flatnonzero(is_set):
            split = forest.feature[node], forest.threshold[node]
            if split not in sides:
                sides[split] = _smaller_side(self.grades[split[0]][-1] < split[1])
            swap, default_left[node], lists[node] = sides[split]
            if swap:
                left = roots[node] + forest.left[node]
                order[left], order[left + 1] = left + 1, left
        relabelled = replace(
            forest,
            feature=np.where(forest.feature < 0, -1, self.sources[forest.feature]).astype(np.int32),
            threshold=np.where(is_set, 0.0, forest.threshold),
            default_left=default_left,
            categorical=forest.categorical | is_set,
        )
        sizes = np.zeros(len(order), np.int64)
        sizes[list(lists)] = [len(own) for own in lists.values()]
        in_order = (lists[node] for node in order[sizes[order] > 0])
        return replace(
            forest,
            level_starts=starts_of(sizes[order]),
            levels=np.concatenate([np.zeros(0, np.int32), *in_order]),
            **{name: getattr(relabelled, name)[order] for name in NODE_DTYPES},
        )


def _smaller_side(below: np.ndarray) -> tuple[bool, bool, np.ndarray]:
    """Only the left side is listed. Whether to swap sides, and then where missing and levels go."""
    swap = bool(2 * below.sum() > len(below))
    left = below != swap
    return swap, left[-1], np.flatnonzero(left[:-1]).astype(np.int32)


class _SubstitutedTable(Table):
    """Training rows have `folds`. Others see what the finished model will."""

    def __init__(self, parent: Table, substitution: Substitution, folds: Array) -> None:
        self._parent, self._substitution, self._folds = parent, substitution, folds
        self.n_rows, self.n_features = parent.n_rows, len(substitution.sources)
        self.on_gpu, self.streamed = parent.on_gpu, parent.streamed

    def take(self, rows: Selection, columns: Selection | None = None) -> Array:
        places = np.arange(self.n_features)[ALL if columns is None else columns]
        needed, repeats = np.unique(self._substitution.sources[places], return_inverse=True)
        block = self._parent.take(rows, needed)
        with beside(block):
            block = block.toarray() if self._parent.sparse else block  # an evaluation set
            block, xp = block[:, placed_like(repeats, block)], array_module(block)
            folds = FOLDS if self._folds is None else self._folds_of(rows, block)
            for index, place in enumerate(places.tolist()):
                if (grades := self._substitution.grades.get(place)) is not None:
                    codes = xp.where(
                        xp.isnan(block[:, index]), grades.shape[1] - 1, block[:, index]
                    )
                    block[:, index] = placed_like(grades, block)[folds, codes.astype(np.int64)]
            return block

    def _folds_of(self, rows: Selection, block: Array) -> Array:
        with beside(self._folds):
            return placed_like(self._folds[select(rows, self._folds)], block)


def may_substitute(task: Task) -> bool:
    return not task.given & {"max_cat_to_onehot", "max_cat_threshold"} and may_have_stand_ins(task)


def substitute(
    backend: Backend, task: Task, most_levels: int = MOST_LEVELS, held_out: Array = None
) -> Task:
    """The task with stand-ins for its large categorical columns, if it has any.

    Training rows that are `held_out` add nothing to them, and see what new rows would.
    """
    if not (most_levels and may_substitute(task)):
        return task
    numbers = draws(task.train, task.settings.random_state, STATISTIC_STREAM)
    folds = own_folds = (numbers * FOLDS).astype(np.int8)
    learning = task
    if held_out is not None:
        learning, own_folds = (
            replace(task, train=task.train.only(~held_out, task.cluster)),
            folds[~held_out],
        )
        folds[held_out] = FOLDS
    if not (stand_ins := learn_stand_ins(backend, learning, own_folds, most_levels)):
        return task
    substitution = Substitution(task.schema.n_features, stand_ins)
    return replace(
        task,
        settings=substitution.settings(task.settings, task.schema),
        schema=substitution.schema(task.schema),
        train=substitution.examples(task.train, folds),
        evaluations={name: substitution.examples(own) for name, own in task.evaluations.items()},
        restore=substitution.restore,
    )
