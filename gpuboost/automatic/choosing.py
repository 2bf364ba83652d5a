"""Choosing the parameters that the user left unset."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from gpuboost.automatic.statistics import MOST_LEVELS, longest_column, starting_rows
from gpuboost.automatic.trials import FOLDS, Trial, Trials
from gpuboost.backends import Backend
from gpuboost.backends.arrays import value_range
from gpuboost.boosting.rows import Rows
from gpuboost.boosting.starting import hessian_mass
from gpuboost.boosting.task import Task

_TINY = 50  # with fewer rows, a held-out score says less than a cautious guess
_TRIALS_SHARE_OF_TIME = 0.4
_TRIAL_ROUNDS = 180
_SMALL, _MEDIUM, _LARGE = 5000, 100_000, 2_000_000
_MOST_COARSE_CELLS = 4_000_000  # cuts_per_tree keeps many copies of the bins
_LEAST_GAIN, _LUCK = 0.002, 0.3  # shares of the loss; luck falls with the root of the rows
_LONG_DISTANCE = 10  # rate times rounds
_FEW_COLUMNS = 0.25  # a share so low that a node may be offered none that matter
_DEEPEST = 10
_QUANTILE_ROWS = 10  # a quantile of fewer is mostly noise
_FEWER_LEVELS = 256
_MODEL_BYTES, _LEAST_BUDGET = 32e6, 200
_LOWEST_RATE = 0.02
_MOST_ROUNDS = 10_000  # even at a rate that the user set very low


class Choice(NamedTuple):
    values: dict[str, Any]  # for `n_estimators` and the unset parameters
    most_levels: int = MOST_LEVELS


def choose(backend: Backend, task: Task, started: float) -> Choice:
    """Every row of `task` has weight. `max_time` counts from `started`."""
    rows, max_time = starting_rows(backend, task), task.settings.max_time
    n_rows, mass = rows.total_rows, hessian_mass(task.make_objective(), rows)
    if (copies := _count_as_copies(rows)) < _TINY:
        return _cautious(task, mass / copies)
    if n_rows < _TINY:
        return _cautious(task, mass / n_rows)
    trials = Trials(backend, task, n_rows, started + _TRIALS_SHARE_OF_TIME * max_time)
    if not trials.n_folds:
        return _cautious(task, mass / n_rows)
    values, trial = _search(task, trials, mass / n_rows)
    most_levels, trial = _search_levels(backend, task, trials, values, trial)
    if "max_depth" in values:  # a level more for every four times as many rows as were tried
        doublings = (n_rows // trials.n_rows).bit_length() - 1
        extra = min(doublings // 2, _DEEPEST - values["max_depth"])
        values["max_depth"] += extra
        trial = trial._replace(bytes_per_round=trial.bytes_per_round * 2**extra)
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
        rate = float(f"{min(max(distance / budget, _LOWEST_RATE), trial_rate):.2g}")
    return {"learning_rate": rate, "n_estimators": math.ceil(min(distance / rate, budget)) or 1}


def _unset(task: Task, values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in task.given}


def _count_as_copies(rows: Rows) -> float:
    """How many rows there are if the lightest counts as one, so that a weight of 3 is 3 rows."""
    if rows.weights is None:
        return rows.total_rows
    lightest = value_range(rows.weights)[0] if rows.n_rows else math.inf
    return rows.total_weight / min(rows.cluster.gather(lightest))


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
    guess = {
        "max_depth": 4 if small else 6,
        "min_child_weight": (0.05 if softmax else 0.5 if small else 1) * unit,
        "reg_lambda": (1 if softmax or small else 3) * unit,
        "subsample": 0.6 if small else 0.8,
        "colsample_bynode": min(max(round(2 / math.sqrt(task.schema.n_features), 3), 0.02), 0.5),
        "cuts_per_tree": 5 if small and _may_coarsen(task, n_rows) else 0,
    }
    if task.objective in ("reg:absoluteerror", "reg:quantileerror"):
        guess["min_child_weight"] = min(n_rows / 50, _QUANTILE_ROWS) * unit
    rate = 0.3 if softmax or n_rows >= _MEDIUM else 0.25 if n_rows >= 2 * _SMALL else 0.17
    if "learning_rate" in task.given:
        rate = max(rate, task.settings.learning_rate)
    return _unset(task, guess) | {"learning_rate": rate}


def _may_coarsen(task: Task, n_rows: int) -> bool:
    return n_rows < _MEDIUM and n_rows * task.schema.n_features <= _MOST_COARSE_CELLS


def _ladders(
    task: Task, guess: dict[str, Any], first: Trial, n_rows: int
) -> Iterator[tuple[str, list[float]]]:
    """Values to try, each list leading away from the first guess."""
    # Where noise ends a trial early, more columns or coarser cuts make little difference.
    much_to_learn = first.rounds * guess["learning_rate"] >= _LONG_DISTANCE
    if (share := guess.get("colsample_bynode")) and (much_to_learn or share < _FEW_COLUMNS):
        yield "colsample_bynode", sorted({min(round(share * times, 3), 1.0) for times in (3, 9)})
    if guess.get("cuts_per_tree"):
        yield "cuts_per_tree", [24]
    elif much_to_learn and _may_coarsen(task, n_rows):
        yield "cuts_per_tree", [8]
    if n_rows >= _SMALL:
        if "min_child_weight" in guess:
            yield "min_child_weight", [20 * guess["min_child_weight"]]
        yield "max_depth", [4, 3, 2]
        yield "max_depth", [8, _DEEPEST]
    else:
        yield "max_depth", [2]
        if n_rows >= _SMALL / 5:
            yield "max_depth", [6]


def _search(task: Task, trials: Trials, unit: float) -> tuple[dict[str, Any], Trial]:
    """Climb each ladder in turn, for as long as the held-out loss falls by more than luck would."""
    guess = _first_guess(task, trials.n_rows, unit)
    values, best = dict(guess), trials.run(guess, _TRIAL_ROUNDS)
    for name, ladder in _ladders(task, guess, best, trials.n_rows):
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


def _search_levels(
    backend: Backend, task: Task, trials: Trials, values: dict[str, Any], best: Trial
) -> tuple[int, Trial]:
    """How many levels of a column get statistics, and the trial of that."""
    if not trials.has_stand_ins or trials.out_of_time():
        return MOST_LEVELS, best
    few = longest_column(backend, task) <= _FEWER_LEVELS
    if few and trials.n_rows >= _SMALL:
        # A statistic hides levels that matter only together with another column.
        most_levels, needed_gain = 0, _luck(trials, best)
    elif not few and best.bytes_per_round * 500 >= _MODEL_BYTES:
        # Shorter lists of levels need only do as well.
        most_levels, needed_gain = _FEWER_LEVELS, -_luck(trials, best)
    else:
        return MOST_LEVELS, best
    trials.keep_levels(most_levels)
    trial = trials.run(values, _TRIAL_ROUNDS)
    return (most_levels, trial) if trial.loss < best.loss - needed_gain else (MOST_LEVELS, best)


def _round_budget(task: Task, n_rows: int, trial: Trial) -> float:
    """Past this, a lower rate gains too little to pay for the time and the size of the model."""
    rounds = 1000 if _SMALL <= n_rows <= _LARGE and task.n_outputs == 1 else 500
    return max(min(rounds, _MODEL_BYTES / trial.bytes_per_round), _LEAST_BUDGET)
