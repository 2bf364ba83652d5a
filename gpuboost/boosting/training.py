"""Training apart from any estimator: `train(Task(...))` gives an `Outcome`."""

from __future__ import annotations

import copy
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from gpuboost import backends
from gpuboost.automatic import chooses, settle
from gpuboost.backends import Backend, is_on_gpu, to_host
from gpuboost.backends.hashing import mix
from gpuboost.boosting.applicability import choosable_values
from gpuboost.boosting.boosters import BOOSTERS, Model
from gpuboost.boosting.loop import Watch, boost
from gpuboost.boosting.memory import thrift_for_task
from gpuboost.boosting.penalties import scale_penalties
from gpuboost.boosting.rows import Rows
from gpuboost.boosting.scoreboard import Scoreboard, copy_of
from gpuboost.boosting.starting import intercept_of
from gpuboost.boosting.stopping import Best
from gpuboost.boosting.task import Outcome, Task, Unfinished, check_task
from gpuboost.callback import TrainingCheckPoint
from gpuboost.cluster import Cluster
from gpuboost.data.examples import Examples


def train(task: Task, watch: Watch | None = None) -> Outcome:
    watch = watch or Watch()
    with backends.use(task.settings.device, task.settings.n_jobs) as backend:
        task = within_reach(backend, task)
        return boost(Training(backend, settle(backend, task, watch.started)), watch)


def within_reach(backend: Backend, task: Task) -> Task:
    """Targets, weights and the like are brought from any GPU that the backend does not run on."""

    def brought(examples: Examples) -> Examples:
        parts = vars(examples).items()
        moved = {name: backend.to_device(part) for name, part in parts if is_on_gpu(part)}
        return replace(examples, **moved) if moved else examples

    evaluations = {name: brought(own) for name, own in task.evaluations.items()}
    return replace(task, train=brought(task.train), evaluations=evaluations)


class Training:
    """A task under way, inside a backend's session. It is the loop's `Run`."""

    def __init__(self, backend: Backend, task: Task) -> None:
        self.settings, self.cluster = copy.copy(task.settings), task.cluster
        self._objective = task.make_objective(self.settings)
        self._device = backend.device_name()
        check_task(task)
        thrift = thrift_for_task(backend, task)
        sets = [
            Rows(backend, own, task.cluster) for own in (task.train, *task.evaluations.values())
        ]
        sets[0].thrift = thrift
        sets[0].intercept = intercept_of(self._objective, sets[0], chooses(task))
        scale_penalties(self._objective, sets[0], task.given, chooses(task))
        self._restore, self._params = task.restore, choosable_values(self.settings)
        self._scoreboard = Scoreboard(
            self._objective, dict(zip(task.evaluations, sets[1:], strict=True))
        )
        earlier = task.earlier
        start = earlier and earlier.model
        if start and start.n_rounds:
            sets[0].intercept = None
        self._booster = BOOSTERS[self.settings.booster][0](
            self._objective, task.schema, sets, start, task.binned
        )
        self.first_round = self._booster.n_rounds
        self._earlier_best: Model | None = None
        saving = any(isinstance(own, TrainingCheckPoint) for own in self.settings.callbacks)
        self._checksum = _checksum(task.train, task.cluster) if saving else None
        if earlier and earlier.unfinished:
            if earlier.unfinished.checksum != self._checksum:
                raise ValueError("The checkpoint to resume was trained on other data. Remove it.")
            self._scoreboard.carry_on(earlier.log)
            self.first_round = earlier.unfinished.first_round
            self._earlier_best = earlier.unfinished.best_model or earlier.model
            if (done := self.n_rounds - self.first_round) > self.settings.n_estimators:
                raise ValueError(f"The checkpoint's {done} rounds are more than n_estimators")
        self.log = self._scoreboard.log
        self.maximized: Collection[str] = self._scoreboard.maximized

    @property
    def n_rounds(self) -> int:
        return self._booster.n_rounds

    def add_round(self) -> None:
        self._booster.add_round()
        self._scoreboard.record()

    def mark_best(self) -> None:
        self._earlier_best = None
        self._booster.mark_best()

    def set_learning_rate(self, rate: float) -> None:
        self.settings.learning_rate = rate
        self._booster.set_learning_rate(rate)

    def outcome(self, best: Best | None, finished: bool) -> Outcome:
        best_model = None
        if best and best.round + 1 < self.n_rounds:
            best_model = self._earlier_best or self._restore(self._booster.model(best.round + 1))
        model = best_model
        if not (finished and model):
            model = self._restore(self._booster.model(self.n_rounds))
        return Outcome(
            model,
            self._objective.name,
            self._objective.link,
            self._device,
            copy_of(self.log),
            best,
            None if finished else Unfinished(self.first_round, self._checksum, best_model),
            self._params | ({"n_estimators": model.n_rounds} if finished else {}),
        )


def numbered(evaluations: Sequence[Any]) -> dict[str, Any]:
    """Evaluation sets under XGBoost's names for them."""
    return {f"validation_{number}": own for number, own in enumerate(evaluations)}


def _checksum(examples: Examples, cluster: Cluster) -> int:
    """A sum of every value's hash, which does not depend on how workers share the rows."""
    table, total = examples.table, 0
    blocks = (block.data if table.sparse else block for _, block in table.blocks())
    for part in chain(blocks, [examples.targets, examples.weights, examples.base_margin]):
        if part is not None:
            values = to_host(part).astype(np.float64)
            total += int(mix(values[values == values].view(np.uint64), np.zeros(1, int)).sum())
    return sum(cluster.gather(total)) % 2**52
