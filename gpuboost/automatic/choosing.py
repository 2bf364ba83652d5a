"""Choosing the parameters that the user left unset."""

from __future__ import annotations

import math
import time
from typing import Any

from gpuboost.automatic.statistics import first_derivatives
from gpuboost.automatic.trials import FOLDS, Trial, Trials
from gpuboost.backends import Backend
from gpuboost.boosting.rows import Rows
from gpuboost.boosting.task import Task

_TINY = 50  # with fewer rows, a held-out score says less than a cautious guess
_TRIALS_SHARE_OF_TIME = 0.4
_TRIAL_ROUNDS = 300
_WORTH_A_CHANGE = 0.002
_LOWEST_RATE, _HIGHEST_RATE = 0.02, 0.5
_MOST_ROUNDS = 10_000  # even at a rate that the user set very low
# Hessians of these losses are in the target's units or none, and not counts of evidence.
_OWN_UNITS = ("reg:squaredlogerror", "reg:tweedie", "rank:ndcg", "rank:pairwise")


def choose(backend: Backend, task: Task, started: float) -> dict[str, Any]:
    """Values for `n_estimators` and the unset parameters. Every row of `task` has weight."""
    rows = Rows(backend, task.train, task.cluster)
    n_rows, deadline = rows.total_rows, started + task.settings.max_time
    if (copies := _count_as_copies(rows)) < _TINY:
        return _unset(task, _cautious(_mass(backend, task, rows) / copies))
    unit = _mass(backend, task, rows) / n_rows
    trials_end = started + _TRIALS_SHARE_OF_TIME * task.settings.max_time
    trials = Trials(backend, task, n_rows, trials_end) if n_rows >= _TINY else None
    if trials is None or not trials.folds:
        return _unset(task, _cautious(unit))
    values, trial = _search(task, trials, unit)
    growth = n_rows / trials.n_rows * FOLDS / (FOLDS - 1)  # how much more the real fit sees
    if growth > 4 and trial.unfinished and "max_depth" in values:
        values["max_depth"] += 1
    distance = max(trial.rounds, 1) * values["learning_rate"] * 1.15 * math.sqrt(growth)
    distance *= 1.5 if trial.unfinished else 1
    budget: float = _round_budget(task, n_rows, values.get("max_depth", task.settings.max_depth))
    if deadline < math.inf:
        left = min(task.cluster.gather(deadline - time.monotonic()))
        budget = max(min(budget, 0.8 * left / (trial.seconds_per_round * growth)), 1)
    if "learning_rate" in task.given:
        rate, budget = task.settings.learning_rate or math.inf, _MOST_ROUNDS
    else:
        ceiling = min(1.5 * values["learning_rate"], _HIGHEST_RATE)
        rate = float(f"{min(max(distance / budget, _LOWEST_RATE), ceiling):.2g}")
    rounds = math.ceil(min(distance / rate, budget)) or 1
    return _unset(task, values | {"learning_rate": rate, "n_estimators": rounds})


def _unset(task: Task, values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in task.given}


def _count_as_copies(rows: Rows) -> float:
    """How many rows there are if the lightest counts as one, so that a weight of 3 is 3 rows."""
    if rows.weights is None:
        return rows.total_rows
    lightest = float(rows.weights.min()) if rows.n_rows else math.inf
    return rows.total_weight / min(rows.cluster.gather(lightest))


def _mass(backend: Backend, task: Task, rows: Rows) -> float:
    """The total weight, in the units of `reg_lambda` and `min_child_weight`."""
    if task.objective not in _OWN_UNITS:
        return rows.total_weight
    totals = [rows.total(backend.to_device(h.copy())) for _, h in first_derivatives(backend, task)]
    return min(totals) or rows.total_weight


def _cautious(unit: float) -> dict[str, Any]:
    return {
        "n_estimators": 100,
        "learning_rate": 0.05,
        "max_depth": 3,
        "colsample_bynode": 0.5,
        "min_child_weight": 0.25 * unit,
        "reg_lambda": unit,
    }


def _search(task: Task, trials: Trials, unit: float) -> tuple[dict[str, Any], Trial]:
    """Walk along each parameter's ladder in turn, for as long as the held-out loss falls."""
    n_rows, softmax = trials.n_rows, task.objective.startswith("multi:")
    rate = 0.1 if n_rows < 10_000 else 0.15 if n_rows < 100_000 else 0.2
    rate *= 2 if softmax else 1  # whose steps are halved
    share = min(0.5, round(2 / math.sqrt(task.schema.n_features), 3))
    values = _unset(
        task,
        {
            "max_depth": 4 if n_rows < 5000 else 6,
            "min_child_weight": (0.05 if softmax else 1) * unit,
            "reg_lambda": (1 if softmax else 3) * unit,
            "subsample": 0.6 if n_rows < 5000 else 0.8,
            "colsample_bynode": max(share, 0.01),
        },
    )
    values["learning_rate"] = max(
        rate, task.settings.learning_rate * ("learning_rate" in task.given)
    )
    ladders: dict[str, list[list[float]]] = {
        "max_depth": [[2, 1]] if n_rows < 5000 else [[4, 3, 2], [8, 10]],
        "min_child_weight": [] if n_rows < 5000 else [[20 * unit, 100 * unit]],
    }
    best = trials.run(values, _TRIAL_ROUNDS)
    for name, directions in _unset(task, ladders).items():
        start = values[name]
        for steps in directions:
            for value in steps:
                if trials.out_of_time():
                    break
                trial = trials.run(values | {name: value}, _TRIAL_ROUNDS)
                if not trial.loss < best.loss - _WORTH_A_CHANGE * best.scale:
                    break
                values[name], best = value, trial
            if values[name] != start:
                break
    return values, best


def _round_budget(task: Task, n_rows: int, max_depth: int) -> int:
    """Past this, a lower rate gains too little to pay for the time and the size of the model."""
    rounds = 1000 if 5000 <= n_rows <= 2_000_000 and 0 < max_depth <= 6 else 500
    return rounds if task.n_outputs == 1 else 400
