"""Quick fits on part of the rows, scored on the rest, which tell what settings suit a table."""

from __future__ import annotations

import copy
import math
import time
from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpuboost.automatic.statistics import MOST_LEVELS, starting_rows
from gpuboost.automatic.substitution import substitute
from gpuboost.backends import Array, Backend, array_module, placed_like
from gpuboost.boosting.memory import thrift_for_task
from gpuboost.boosting.rows import Rows
from gpuboost.boosting.scoreboard import Scoreboard
from gpuboost.boosting.task import Task
from gpuboost.boosting.tree_booster import TreeBooster, bin_sets
from gpuboost.data.examples import Examples
from gpuboost.data.folds import SAMPLE_STREAM, deal, draws
from gpuboost.model.forest import Forest

MOST_ROWS = 400_000  # larger tables are sampled
FOLDS = 5
_FEWEST_UNITS = 10  # rows, or queries, that can be held out
_ENOUGH_HELD_ROWS = 3000  # fewer with several outputs, which each cost a tree
_STRIDE = 5  # rounds between scores
# More rounds must gain this share of the loss, and this share of what one held-out row has gained.
_NEGLIGIBLE, _ONE_ROW = 5e-4, 0.1
_MEASURED_ROUNDS = 4
# A likelihood holds a constant that changes with the target's unit.
_DEVIANCES = {"count:poisson": "poisson-deviance", "reg:tweedie": "tweedie-deviance"}


class Trial(NamedTuple):
    loss: float
    scale: float  # what a difference in loss is judged against
    rounds: int  # the fewest that come close to `loss`
    unfinished: bool  # it was still improving when it had to end
    seconds_per_round: float
    bytes_per_round: float  # in the finished model


class Trials:
    """A task's folds. With too few rows to hold any out, `n_folds` is 0."""

    def __init__(self, backend: Backend, task: Task, n_rows: int, deadline: float) -> None:
        self._backend, self._cluster, self._deadline = backend, task.cluster, deadline
        self._task = task = _sampled(backend, replace(task, evaluations={}), MOST_ROWS / n_rows)
        examples, seed = task.train, task.settings.random_state
        stratified = task.objective.startswith(("binary:", "multi:")) and len(examples.targets) == 1
        self._folds, n_units = deal(examples, seed, stratified, FOLDS, task.cluster)
        self.n_rows = sum(task.cluster.gather(examples.table.n_rows))
        wanted = max(_ENOUGH_HELD_ROWS / task.n_outputs, _ENOUGH_HELD_ROWS / 6) * FOLDS
        self.n_folds = (
            min(math.ceil(wanted / self.n_rows), FOLDS) if n_units >= _FEWEST_UNITS else 0
        )
        self.keep_levels(MOST_LEVELS)

    def keep_levels(self, most_levels: int) -> None:
        """Make the folds ready, with a statistic for so many levels of each large column.

        Statistics give each fold its own table. Folds that share one grow their trees together.
        """
        sharing: dict[Task, list[int]] = defaultdict(list)
        for fold in range(self.n_folds):
            task = substitute(self._backend, self._task, most_levels, self._folds == fold)
            sharing[task].append(fold)
        self.has_stand_ins = any(task is not self._task for task in sharing)
        self._groups = [
            _Folds(self._backend, task, self._folds, own) for task, own in sharing.items()
        ]

    @property
    def held_rows(self) -> float:
        return self.n_rows * self.n_folds / FOLDS

    def out_of_time(self) -> bool:
        limited = self._deadline < math.inf
        return limited and any(self._cluster.gather(time.monotonic() > self._deadline))

    def run(self, values: dict[str, Any], most_rounds: int) -> Trial:
        """Train all folds in step with these settings, until their mean score stops improving."""
        started = time.monotonic()
        runs = [_Run(group, values | {"n_estimators": most_rounds}) for group in self._groups]
        losses, done, best = {0: _mean_loss(runs)}, 0, 0
        while done < most_rounds and (waiting := done < 1.25 * best + 4 * _STRIDE):
            step = 1 if done < _STRIDE else _STRIDE
            for run in runs:
                for _ in range(step):
                    run.booster.add_round()
            done += step
            losses[done] = _mean_loss(runs)
            least = _NEGLIGIBLE * _scale(losses[0], losses[done])
            least += _ONE_ROW * (losses[0] - losses[best]) / self.held_rows
            if losses[done] < losses[best] - least:
                best = done
            if self.out_of_time():
                break
        seconds = max(self._cluster.gather(time.monotonic() - started)) / done / self.n_folds
        unfinished = waiting and done - best <= 2 * _STRIDE
        scale, size = _scale(losses[0], losses[best]), runs[0].bytes_per_round(best)
        return Trial(losses[best], scale, best, unfinished, seconds, size)


def _scale(first: float, loss: float) -> float:
    """The loss, unless little of it was learned away."""
    return max(min(abs(loss), 4 * (first - loss)), 1e-3 * abs(first - loss))


def _sampled(backend: Backend, task: Task, share: float) -> Task:
    """The task on about this share of its rows. They keep any dense bins that they have."""
    if share >= 1:
        return task
    wanted = draws(task.train, task.settings.random_state, SAMPLE_STREAM) < share
    sample, binned = task.train.only(wanted, task.cluster), task.binned.get(task.train.table)
    task = replace(task, train=sample, binned={})
    if binned is None or sample.table.sparse:
        return task
    rows, thrift = array_module(wanted).flatnonzero(wanted), thrift_for_task(backend, task)
    return replace(task, binned={sample.table: binned.rows(rows, thrift)})


class _Folds:
    """Folds of one table, as the outputs of one model. Each keeps margins for all the rows."""

    def __init__(self, backend: Backend, task: Task, of_rows: Array, folds: list[int]) -> None:
        self.task, self.count = task, len(folds)
        examples, settings, cluster, xp = task.train, task.settings, task.cluster, backend.xp
        self.train = train = starting_rows(backend, task)
        train.thrift = thrift_for_task(backend, task)
        self.binned = bin_sets(
            backend, task.schema, settings, [examples], cluster, train.thrift, task.binned
        )
        start = task.make_objective().base_margin(train)
        self.start = Forest.empty(np.tile(start, self.count))
        if len(train.targets) > 1:
            train.targets = xp.tile(train.targets, (self.count, 1))
        if examples.base_margin is not None:
            margins = xp.tile(backend.to_device(examples.base_margin), (self.count, 1))
            train.examples = replace(examples, base_margin=margins)
        if train.intercept is not None:
            train.intercept = np.tile(train.intercept, self.count)

        places = np.full(FOLDS + 1, -1)
        places[folds] = np.arange(self.count)
        places = placed_like(places, of_rows)[of_rows]  # of the fold that holds each row out
        self.held = Rows(backend, _as_scored(examples.only(places >= 0, cluster), task), cluster)
        places, outputs = backend.to_device(places), np.arange(self.start.n_outputs)[:, None]
        train.held_out = places == backend.to_device(outputs // task.n_outputs)
        rows = xp.flatnonzero(places >= 0)
        own_outputs = places[rows] * task.n_outputs + backend.to_device(outputs[: task.n_outputs])
        self.held_cells = own_outputs * train.n_rows + rows  # in the flat margins


def _as_scored(held: Examples, task: Task) -> Examples:
    """With the weights under which the metric is what training minimises."""
    if task.settings.scale_pos_weight == 1 or task.n_outputs > 1:
        return held
    factors = 1.0 + (task.settings.scale_pos_weight - 1.0) * (held.targets[0] == 1)
    weights = factors if held.weights is None else factors * placed_like(held.weights, factors)
    return replace(held, weights=weights)


class _Run:
    def __init__(self, folds: _Folds, values: dict[str, Any]) -> None:
        task, self.folds = folds.task, folds
        settings = copy.copy(task.settings)
        vars(settings).update(values, eval_metric=_DEVIANCES.get(task.objective))
        objective = task.make_objective(settings)
        together = objective.repeated(folds.count)
        self.booster = TreeBooster(together, task.schema, [folds.train], folds.start, folds.binned)
        self._scoreboard = Scoreboard(objective, {"": folds.held})

    def bytes_per_round(self, near: int) -> float:
        """What a few rounds, from half of `near` on, take up as part of the user's forest."""
        stop = min(near // 2 + _MEASURED_ROUNDS, self.booster.n_rounds)
        forest = self.folds.task.restore(self.booster.model(stop).rounds(near // 2, stop))
        return (
            sum(part.nbytes for part in vars(forest).values()) / forest.n_rounds / self.folds.count
        )

    def loss(self) -> float:
        """Of every held-out row under the model that has not seen it."""
        self.folds.held.margins = self.folds.train.margins.take(self.folds.held_cells)
        self._scoreboard.record()
        ((metric, curve),) = self._scoreboard.log[""].items()
        return -curve[-1] if metric in self._scoreboard.maximized else curve[-1]


def _mean_loss(runs: list[_Run]) -> float:
    total = math.fsum(run.loss() * run.folds.count for run in runs)
    return total / sum(run.folds.count for run in runs)
