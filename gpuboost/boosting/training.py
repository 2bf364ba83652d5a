"""Training apart from any estimator: `train(Task(...))` gives an `Outcome`."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from gpuboost import backends
from gpuboost.backends import Array, Backend, to_host
from gpuboost.backends.hashing import mix
from gpuboost.boosting.boosters import BOOSTERS, Model
from gpuboost.boosting.constraints import interaction_groups, monotone_directions
from gpuboost.boosting.loop import Watch, boost
from gpuboost.boosting.objectives import make_objective
from gpuboost.boosting.parameters import Parameters
from gpuboost.boosting.rows import Rows
from gpuboost.boosting.scoreboard import Log, Scoreboard, copy_of
from gpuboost.boosting.stopping import Best
from gpuboost.callback import TrainingCheckPoint
from gpuboost.cluster import ALONE, Cluster
from gpuboost.data.binning import BinnedTable
from gpuboost.data.examples import Examples
from gpuboost.data.schema import Schema
from gpuboost.data.table import Table


class Unfinished(NamedTuple):
    """What a run that is still going needs, beside its model and log, to be resumed."""

    first_round: int
    checksum: int | None  # of the training rows, if checkpoints are written
    best_model: Model | None  # if early stopping has a best round, and it is not the latest


class Outcome(NamedTuple):
    model: Model
    objective: str
    link: str
    device: str
    log: Log
    best: Best | None = None
    unfinished: Unfinished | None = None


@dataclass(frozen=True, eq=False)
class Task:
    """On a cluster, every worker has the same task but for its own rows."""

    objective: str
    n_outputs: int
    settings: Parameters  # from `with_defaults`
    schema: Schema
    train: Examples
    evaluations: Mapping[str, Examples] = field(default_factory=dict)  # stopping watches the last
    # Adds `n_estimators` rounds to this, or, if it is unfinished, the rest of them.
    earlier: Outcome | None = None
    binned: Mapping[Table, BinnedTable] = field(default_factory=dict)  # tables binned already
    cluster: Cluster = ALONE


def train(task: Task, watch: Watch | None = None) -> Outcome:
    watch = watch or Watch()
    with backends.use(task.settings.device, task.settings.n_jobs) as backend:
        return boost(Training(backend, task), watch)


class Training:
    """A task under way, inside a backend's session. It is the loop's `Run`."""

    def __init__(self, backend: Backend, task: Task) -> None:
        self.settings, self.cluster = copy.copy(task.settings), task.cluster
        self._objective = make_objective(task.objective, task.n_outputs, self.settings)
        self._device = backend.device_name()
        self._check(task)
        sets = [
            Rows(backend, own, task.cluster) for own in (task.train, *task.evaluations.values())
        ]
        _warn_of_light_weights(sets[0], self.settings)
        self._scoreboard = Scoreboard(
            self._objective, dict(zip(task.evaluations, sets[1:], strict=True))
        )
        earlier = task.earlier
        self._booster = BOOSTERS[self.settings.booster][0](
            self._objective, task.schema, sets, earlier and earlier.model, task.binned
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
            best_model = self._earlier_best or self._booster.model(best.round + 1)
        return Outcome(
            best_model if finished and best_model else self._booster.model(self.n_rounds),
            self._objective.name,
            self._objective.link,
            self._device,
            copy_of(self.log),
            best,
            None if finished else Unfinished(self.first_round, self._checksum, best_model),
        )

    def _check(self, task: Task) -> None:
        objective, settings = self._objective, self.settings
        monotone_directions(settings.monotone_constraints, task.schema)
        interaction_groups(settings.interaction_constraints, task.schema)
        if settings.scale_pos_weight != 1 and objective.loss.parameter != "scale_pos_weight":
            raise ValueError(
                f"scale_pos_weight is not for {objective.name}; use class_weight or sample_weight"
            )
        if earlier := task.earlier:
            if not isinstance(earlier.model, BOOSTERS[settings.booster][1]):
                raise ValueError(f"xgb_model cannot go on with booster={settings.booster!r}")
            outputs = earlier.model.n_outputs
            if (earlier.objective, outputs) != (objective.name, objective.n_outputs):
                raise ValueError(
                    f"xgb_model was fitted to {outputs} outputs of {earlier.objective}, "
                    f"and cannot go on with {objective.n_outputs} of {objective.name}"
                )
        named = {"y": task.train} | {f"{name}'s y": own for name, own in task.evaluations.items()}
        for name, examples in named.items():
            if len(examples.targets) != len(task.train.targets):
                raise ValueError(
                    f"{name} has {len(examples.targets)} columns, not {len(task.train.targets)}"
                )
            objective.check_targets(examples.targets, name)
            check_margin(examples.base_margin, objective.n_outputs)


def numbered(evaluations: Sequence[Any]) -> dict[str, Any]:
    """Evaluation sets under XGBoost's names for them."""
    return {f"validation_{number}": own for number, own in enumerate(evaluations)}


def check_margin(base_margin: Array, n_outputs: int) -> None:
    if base_margin is not None and len(base_margin) != n_outputs:
        raise ValueError(
            f"base_margin has {len(base_margin)} columns, but the model has {n_outputs} outputs"
        )


def _checksum(examples: Examples, cluster: Cluster) -> int:
    """A sum of every value's hash, which does not depend on how workers share the rows."""
    table, total = examples.table, 0
    blocks = (block.data if table.sparse else block for _, block in table.blocks())
    for part in chain(blocks, [examples.targets, examples.weights, examples.base_margin]):
        if part is not None:
            values = to_host(part).astype(np.float64)
            total += int(mix(values[values == values].view(np.uint64), np.zeros(1, int)).sum())
    return sum(cluster.gather(total)) % 2**52


def _warn_of_light_weights(train: Rows, settings: Parameters) -> None:
    if train.weights is not None and train.total_weight < min(
        train.total_rows / 4, 20 * max(settings.min_child_weight, settings.reg_lambda)
    ):
        warnings.warn(
            f"sample_weight sums to only {train.total_weight:.3g}, so min_child_weight and "
            "reg_lambda leave little to learn. Scale the weights to average about 1.",
            stacklevel=6,
        )
