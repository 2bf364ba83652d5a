"""Quick fits on part of the rows, scored on the rest, which tell what settings suit a table."""

from __future__ import annotations

import copy
import math
import time
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpuboost.automatic.folds import TRIAL_STREAM, deal, draws
from gpuboost.automatic.statistics import MOST_LEVELS
from gpuboost.automatic.substitution import substitute
from gpuboost.backends import Backend, to_host
from gpuboost.boosting.objectives import make_objective
from gpuboost.boosting.rows import Rows
from gpuboost.boosting.scoreboard import Scoreboard
from gpuboost.boosting.task import Task
from gpuboost.boosting.tree_booster import TreeBooster
from gpuboost.data.binning import BinnedTable, bin_training_table

MOST_ROWS = 400_000  # larger tables are sampled
FOLDS = 5
_FEWEST_UNITS = 10  # rows, or queries, that can be held out
_ENOUGH_HELD_ROWS = 3000  # fewer with several outputs, which each cost a tree
_STRIDE = 5  # rounds between scores
# More rounds must gain this share of the loss, and this share of what one held-out row has gained.
_NEGLIGIBLE, _ONE_ROW = 5e-4, 0.1
_MEASURED_ROUNDS = 4


class Trial(NamedTuple):
    loss: float
    scale: float  # what a difference in loss is judged against
    rounds: int  # the fewest that come close to `loss`
    unfinished: bool  # it was still improving when it had to end
    seconds_per_round: float
    bytes_per_round: float  # in the finished model


class Trials:
    """A task's folds, binned once. With too few rows to hold any out, `folds` is empty."""

    def __init__(self, backend: Backend, task: Task, n_rows: int, deadline: float) -> None:
        self._backend, self._cluster, self._deadline = backend, task.cluster, deadline
        examples, share = task.train, min(MOST_ROWS / n_rows, 1.0)
        numbers = draws(examples, task.settings.random_state, TRIAL_STREAM)
        if share < 1:
            examples = examples.only(numbers < share, task.cluster)
            numbers = numbers[numbers < share]
        strata = np.zeros(len(numbers), np.int64)
        if task.objective.startswith(("binary:", "multi:")) and len(examples.targets) == 1:
            strata = np.rint(to_host(examples.targets[0])).astype(np.int64)
        places = deal(numbers, strata, FOLDS, task.cluster)
        counts = len(np.unique(numbers[places >= 0])), len(numbers)
        n_units, self.n_rows = map(sum, zip(*task.cluster.gather(counts), strict=True))
        wanted = max(_ENOUGH_HELD_ROWS / task.n_outputs, _ENOUGH_HELD_ROWS / 6) * FOLDS
        n_folds = min(math.ceil(wanted / self.n_rows), FOLDS) if n_units >= _FEWEST_UNITS else 0
        self._splits = [
            replace(
                task,
                train=examples.only(places != fold, task.cluster),
                evaluations={"": examples.only(places == fold, task.cluster)},
            )
            for fold in range(n_folds)
        ]
        self.keep_levels(MOST_LEVELS)

    def keep_levels(self, most_levels: int) -> None:
        """Make the folds ready, with a statistic for so many levels of each large column."""
        self.folds = [
            self._ready(substitute(self._backend, own, most_levels)) for own in self._splits
        ]

    @property
    def has_stand_ins(self) -> bool:
        return any(own.schema is not self._splits[0].schema for own in self.folds)

    @property
    def held_rows(self) -> float:
        return self.n_rows * len(self.folds) / FOLDS

    def _ready(self, task: Task) -> Task:
        settings, train, held = task.settings, task.train, task.evaluations[""]
        if settings.scale_pos_weight != 1 and task.n_outputs == 1:  # score what is minimised
            factors = 1 + (settings.scale_pos_weight - 1) * (to_host(held.targets[0]) == 1)
            weights = factors if held.weights is None else factors * to_host(held.weights)
            task = replace(task, evaluations={"": replace(held, weights=weights)})
        max_bin = None if settings.tree_method == "exact" else settings.max_bin
        binned = bin_training_table(
            self._backend, task.schema, train.table, max_bin, None, train.row_ids, task.cluster
        )
        held_binned = BinnedTable(binned.binner, binned.binner.table(held.table))
        return replace(task, binned={train.table: binned, held.table: held_binned})

    def out_of_time(self) -> bool:
        limited = self._deadline < math.inf
        return limited and any(self._cluster.gather(time.monotonic() > self._deadline))

    def run(self, values: dict[str, Any], most_rounds: int) -> Trial:
        """Train all folds in step with these settings, until their mean score stops improving."""
        started = time.monotonic()
        runs = [_Run(self._backend, task, values) for task in self.folds]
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
        seconds = max(self._cluster.gather(time.monotonic() - started)) / done / len(runs)
        unfinished = waiting and done - best <= 2 * _STRIDE
        scale, size = _scale(losses[0], losses[best]), runs[0].bytes_per_round(best)
        return Trial(losses[best], scale, best, unfinished, seconds, size)


def _scale(first: float, loss: float) -> float:
    """The loss, unless little of it was learned away. Some losses hold an arbitrary constant."""
    return max(min(abs(loss), 4 * (first - loss)), 1e-3 * abs(first - loss))


class _Run:
    def __init__(self, backend: Backend, task: Task, values: dict[str, Any]) -> None:
        settings = copy.copy(task.settings)
        vars(settings).update(values, eval_metric=None)
        objective = make_objective(task.objective, task.n_outputs, settings)
        sets = [Rows(backend, own, task.cluster) for own in (task.train, task.evaluations[""])]
        self.booster = TreeBooster(objective, task.schema, sets, None, task.binned)
        self._scoreboard, self._restore = Scoreboard(objective, {"": sets[1]}), task.restore

    def bytes_per_round(self, near: int) -> float:
        """What a few rounds, from half of `near` on, take up as part of the user's forest."""
        stop = min(near // 2 + _MEASURED_ROUNDS, self.booster.n_rounds)
        forest = self._restore(self.booster.model(stop).rounds(near // 2, stop))
        return sum(part.nbytes for part in vars(forest).values()) / forest.n_rounds

    def loss(self) -> float:
        self._scoreboard.record()
        ((metric, curve),) = self._scoreboard.log[""].items()
        return -curve[-1] if metric in self._scoreboard.maximized else curve[-1]


def _mean_loss(runs: list[_Run]) -> float:
    return math.fsum(run.loss() for run in runs) / len(runs)
