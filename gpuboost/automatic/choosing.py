"""Choosing the parameters that the user left unset."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from gpuboost.automatic.statistics import MOST_LEVELS, first_derivatives
from gpuboost.automatic.trials import FOLDS, Trial, Trials
from gpuboost.backends import Backend
from gpuboost.boosting.rows import Rows
from gpuboost.boosting.task import Task

_TINY = 50  # with fewer rows, a held-out score says less than a cautious guess
_TRIALS_SHARE_OF_TIME = 0.4
_TRIAL_ROUNDS = 300
_SMALL, _LARGE = 5000, 2_000_000
_MOST_COARSE_CELLS = 4_000_000  # cuts_per_tree keeps many copies of the bins
_LEAST_GAIN, _LUCK = 0.002, 0.1  # shares of the loss; luck falls with the root of the rows
_FEWER_LEVELS = 256
_MODEL_BYTES, _LEAST_BUDGET = 32e6, 200
_LOWEST_RATE, _HIGHEST_RATE = 0.02, 0.5
_MOST_ROUNDS = 10_000  # even at a rate that the user set very low
# Hessians of these losses are in the target's units or none, and not counts of evidence.
_OWN_UNITS = ("reg:squaredlogerror", "reg:tweedie", "rank:ndcg", "rank:pairwise")


class Choice(NamedTuple):
    values: dict[str, Any]  # for `n_estimators` and the unset parameters
    most_levels: int = MOST_LEVELS


def choose(backend: Backend, task: Task, started: float) -> Choice:
    """Every row of `task` has weight. `max_time` counts from `started`."""
    rows, max_time = Rows(backend, task.train, task.cluster), task.settings.max_time
    n_rows, mass = rows.total_rows, _mass(backend, task, rows)
    if (copies := _count_as_copies(rows)) < _TINY:
        return _cautious(task, mass / copies)
    if n_rows < _TINY:
        return _cautious(task, mass / n_rows)
    trials = Trials(backend, task, n_rows, started + _TRIALS_SHARE_OF_TIME * max_time)
    if not trials.folds:
        return _cautious(task, mass / n_rows)
    values, trial = _search(task, trials, mass / n_rows)
    most_levels = MOST_LEVELS
    if lighter := _with_fewer_levels(task, trials, values, trial):
        most_levels, trial = _FEWER_LEVELS, lighter
    growth = n_rows / trials.n_rows * FOLDS / (FOLDS - 1)  # how many times more rows the fit has
    budget = _round_budget(task, n_rows, trial)
    if max_time < math.inf:
        left = min(task.cluster.gather(started + max_time - time.monotonic()))
        budget = max(min(budget, 0.8 * left / (trial.seconds_per_round * growth)), 1)
    schedule = _schedule(task, values["learning_rate"], trial, growth, budget)
    return Choice(_unset(task, values | schedule), most_levels)


def _schedule(
    task: Task, trial_rate: float, trial: Trial, growth: float, budget: float
) -> dict[str, Any]:
    """The trial's distance, rate times rounds, in as many small steps as the budget allows."""
    # Smaller steps, and more rows, can both go further before they fit noise.
    distance = max(trial.rounds, 1) * trial_rate * 1.1 * math.sqrt(growth)
    distance *= 1.5 if trial.unfinished else 1
    if "learning_rate" in task.given:
        rate, budget = task.settings.learning_rate or math.inf, _MOST_ROUNDS
    else:
        ceiling = min(1.5 * trial_rate, _HIGHEST_RATE)
        rate = float(f"{min(max(distance / budget, _LOWEST_RATE), ceiling):.2g}")
    return {"learning_rate": rate, "n_estimators": math.ceil(min(distance / rate, budget)) or 1}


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


def _cautious(task: Task, unit: float) -> Choice:
    values = {
        "n_estimators": 100,
        "learning_rate": 0.05,
        "max_depth": 3,
        "colsample_bynode": 0.5,
        "cuts_per_tree": 5,
        "min_child_weight": 0.25 * unit,
        "reg_lambda": unit,
    }
    return Choice(_unset(task, values))


def _first_guess(task: Task, n_rows: int, unit: float) -> dict[str, Any]:
    small, softmax = n_rows < _SMALL, task.objective.startswith("multi:")
    n_features = task.schema.n_features
    guess = {
        "max_depth": 4 if small else 6,
        "min_child_weight": (0.05 if softmax else 0.5 if small else 1) * unit,
        "reg_lambda": (1 if softmax or small else 3) * unit,
        "subsample": 0.6 if small else 0.8,
        "colsample_bynode": min(max(round(2 / math.sqrt(n_features), 3), 0.02), 0.5),
        "cuts_per_tree": 5 if small and n_rows * n_features <= _MOST_COARSE_CELLS else 0,
    }
    rate = (0.1 if n_rows < 10_000 else 0.15 if n_rows < 100_000 else 0.2) * (2 if softmax else 1)
    if "learning_rate" in task.given:
        rate = max(rate, task.settings.learning_rate)
    return _unset(task, guess) | {"learning_rate": rate}


def _ladders(values: dict[str, Any], n_rows: int, unit: float) -> Iterator[tuple[str, list[float]]]:
    """Values to try, each list leading away from the first guess."""
    if values.get("cuts_per_tree"):
        yield "cuts_per_tree", [0]
    if n_rows >= _SMALL:
        yield "min_child_weight", [20 * unit]
        yield "max_depth", [4, 3, 2]
        yield "max_depth", [8, 10]
    else:
        yield "max_depth", [2]
        if n_rows >= _SMALL / 5:
            yield "max_depth", [6]


def _search(task: Task, trials: Trials, unit: float) -> tuple[dict[str, Any], Trial]:
    """Climb each ladder in turn, for as long as the held-out loss falls by more than luck would."""
    guess = _first_guess(task, trials.n_rows, unit)
    values, best = dict(guess), trials.run(guess, _TRIAL_ROUNDS)
    for name, ladder in _ladders(guess, trials.n_rows, unit):
        if name not in guess or values[name] != guess[name]:
            continue
        for value in ladder:
            if trials.out_of_time():
                return values, best
            trial = trials.run(values | {name: value}, _TRIAL_ROUNDS)
            # A larger model has to earn its size.
            growth = (
                trial.bytes_per_round * trial.rounds / (best.bytes_per_round * best.rounds or 1)
            )
            if not trial.loss < best.loss - _luck(trials, best) * min(max(growth, 1), 2):
                break
            values[name], best = value, trial
    return values, best


def _luck(trials: Trials, best: Trial) -> float:
    """A difference in loss that could be chance."""
    return max(_LEAST_GAIN, _LUCK / math.sqrt(trials.held_rows)) * best.scale


def _with_fewer_levels(
    task: Task, trials: Trials, values: dict[str, Any], best: Trial
) -> Trial | None:
    """If lists of levels may make the model large, a trial that does as well with fewer."""
    longest = max(len(levels or ()) for levels in task.schema.levels)
    if (
        longest <= _FEWER_LEVELS
        or best.bytes_per_round * 500 < _MODEL_BYTES
        or trials.out_of_time()
    ):
        return None
    trials.keep_levels(_FEWER_LEVELS)
    trial = trials.run(values, _TRIAL_ROUNDS)
    return trial if trial.loss < best.loss + _luck(trials, best) else None


def _round_budget(task: Task, n_rows: int, trial: Trial) -> float:
    """Past this, a lower rate gains too little to pay for the time and the size of the model."""
    rounds = 1000 if _SMALL <= n_rows <= _LARGE and task.n_outputs == 1 else 500
    return max(min(rounds, _MODEL_BYTES / trial.bytes_per_round), _LEAST_BUDGET)
