"""What is to be trained, and what comes of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends import Array
from gpuboost.backends.arrays import value_range
from gpuboost.boosting.boosters import BOOSTERS, Model
from gpuboost.boosting.constraints import interaction_groups, monotone_directions
from gpuboost.boosting.metrics import make_metrics
from gpuboost.boosting.objectives import Objective, make_objective
from gpuboost.boosting.parameters import Parameters
from gpuboost.boosting.scoreboard import Log
from gpuboost.boosting.stopping import Best, stopping_rule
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
    params: Mapping[str, Any] = {}  # the CHOOSABLE settings that made the model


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
    automatic: bool = False  # whether settings that are not `given` are chosen from the data
    given: frozenset[str] = frozenset()
    validates: bool = False  # whether the last evaluation set was given in order to stop the fit
    on_logs: bool = False  # see `make_objective`
    restore: Callable[[Any], Any] = lambda model: model  # to the user's columns, from stand-ins

    def make_objective(self, settings: Parameters | None = None) -> Objective:
        return make_objective(
            self.objective, self.n_outputs, settings or self.settings, self.on_logs
        )


def suits_logs(task: Task) -> bool:
    """Whether reg:squaredlogerror can add its trees up as logarithms.

    A sum of trees in the target's own unit cannot follow one that spans orders of magnitude. But
    offsets and negative targets are in that unit.
    """
    settings, train = task.settings, task.train
    if task.objective != "reg:squaredlogerror" or callable(settings.objective):
        return False
    if task.earlier:
        return task.earlier.link == "exp"
    if train.base_margin is not None:
        return False
    start = task.make_objective().given_base_margin()
    ranges = [value_range(own) if own.size else (0.0, 0.0) for own in train.targets]
    lowest, highest = np.array(task.cluster.gather(ranges)).T
    has_logs = lowest.min() >= 0 and highest.max(axis=1).min() > 0
    return bool(has_logs and (start is None or start.min() > 0))


def check_task(task: Task) -> None:
    settings = task.settings
    objective = task.make_objective()
    objective.given_base_margin()
    make_metrics(objective)
    if stopping_rule(settings) and not task.evaluations:
        raise ValueError(
            "early_stopping_rounds and EarlyStopping need eval_set, X_val or validation_fraction"
        )
    directions = monotone_directions(settings.monotone_constraints, task.schema)
    if objective.link == "softmax" and directions.any():
        raise ValueError(
            f"monotone_constraints cannot hold for the probabilities of {objective.name}, which "
            "add up to 1. Fit one class against the rest, with the default objective."
        )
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
        if task.on_logs and task.train.base_margin is not None:
            raise ValueError(
                "xgb_model's margins are logarithms, so it cannot go on from a base_margin in the "
                "target's unit. Fit a new model."
            )
    named = {"y": task.train} | {f"{name}'s y": own for name, own in task.evaluations.items()}
    for name, examples in named.items():
        if len(examples.targets) != len(task.train.targets):
            raise ValueError(
                f"{name} has {len(examples.targets)} columns, not {len(task.train.targets)}"
            )
        objective.check_targets(examples.targets, name)
        check_margin(examples.base_margin, objective.n_outputs)
    for name, examples in task.evaluations.items():
        if examples.base_margin is None and task.train.base_margin is not None:
            raise ValueError(
                f"The training rows have a base_margin, but those of {name} have none, so its "
                "scores would be wrong. Pass base_margin_eval_set, or base_margin_val for X_val."
            )


def check_margin(base_margin: Array, n_outputs: int) -> None:
    if base_margin is not None and len(base_margin) != n_outputs:
        raise ValueError(
            f"base_margin has {len(base_margin)} columns, but the model has {n_outputs} outputs"
        )
