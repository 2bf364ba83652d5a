"""The boosting loop: add a round, evaluate, and decide whether to go on."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from gpuboost.boosting.links import apply_link
from gpuboost.boosting.metrics import make_metrics
from gpuboost.boosting.objectives import Objective
from gpuboost.boosting.rows import Rows

Log = dict[str, dict[str, list[float]]]
_SECONDS_BEFORE_PROGRESS_BAR = 2.0


class Booster(Protocol):
    n_rounds: int

    def add_round(self) -> None: ...

    def mark_best(self) -> None: ...

    def model(self, n_rounds: int) -> Any: ...


class Scoreboard:
    """Every metric on every evaluation set, and the best round by the last metric on the last."""

    def __init__(self, objective: Objective, sets: Sequence[Rows]) -> None:
        self._link, self._metrics, self._sets = objective.link, make_metrics(objective), sets
        self.log: Log = {
            f"validation_{number}": {metric.name: [] for metric in self._metrics}
            for number in range(len(sets))
        }
        self.best_round, self.best_score = -1, math.nan

    def record(self, number: int) -> None:
        for rows, curves in zip(self._sets, self.log.values(), strict=True):
            predictions = apply_link(rows.backend, self._link, rows.margins)
            scores = {metric.name: metric.score(rows, predictions) for metric in self._metrics}
            for name, score in scores.items():
                curves[name].append(score)
        if self._sets:
            watched = self._metrics[-1]
            score = scores[watched.name]
            better = score > self.best_score if watched.maximize else score < self.best_score
            if better or math.isnan(self.best_score):
                self.best_round, self.best_score = number, score

    def line(self, number: int) -> str:
        latest = (
            f"{name}-{metric}:{curve[-1]:.5f}"
            for name, curves in self.log.items()
            for metric, curve in curves.items()
        )
        return "\t".join([f"[{number}]", *latest])


def boost(
    booster: Booster,
    objective: Objective,
    scoreboard: Scoreboard,
    verbose: int | None = None,
    after_round: Callable[[int], bool] | None = None,
) -> int:
    """Run a fit's rounds, and return how many of the booster's to keep.

    `verbose` prints the scores every so many rounds; None shows a progress bar on a long fit.
    `after_round` stops the fit by returning True.
    """
    settings = objective.settings
    patience, deadline = settings.early_stopping_rounds, time.monotonic() + settings.max_time
    numbers = range(booster.n_rounds, booster.n_rounds + settings.n_estimators)
    for number in (
        _with_progress_bar(numbers) if verbose is None and settings.verbosity else numbers
    ):
        booster.add_round()
        scoreboard.record(number)
        if patience and scoreboard.best_round == number:
            booster.mark_best()
        stop = bool(after_round and after_round(number)) or time.monotonic() > deadline
        stop = stop or 0 < patience <= number - scoreboard.best_round
        if verbose and scoreboard.log and (stop or number == numbers[-1] or number % verbose == 0):
            print(scoreboard.line(number))
        if stop:
            break
    return scoreboard.best_round + 1 if patience and numbers else booster.n_rounds


def _with_progress_bar(numbers: range) -> Iterable[int]:
    in_notebook = "ipykernel" in sys.modules
    if not (in_notebook or (sys.stderr is not None and sys.stderr.isatty())):
        return numbers
    from tqdm import tqdm

    return tqdm(numbers, "Boosting", unit="round", leave=False, delay=_SECONDS_BEFORE_PROGRESS_BAR)
