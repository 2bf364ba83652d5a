"""Early stopping: which round is the best so far, and whether to wait for a better one."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import NamedTuple

from gpuboost.boosting.parameters import Parameters
from gpuboost.boosting.scoreboard import Log
from gpuboost.callback import EarlyStopping


class Best(NamedTuple):
    round: int
    score: float


class Patience:
    """One fit's watch on one curve of `log`, whose first score is that of round `first_round`."""

    def __init__(
        self, rule: EarlyStopping, log: Log, maximized: Collection[str], first_round: int
    ) -> None:
        curves = log[_chosen("data_name", rule.data_name, log)]
        metric = _chosen("metric_name", rule.metric_name, curves)
        maximize = metric in maximized if rule.maximize is None else rule.maximize
        self._rule, self._curve, self._sign = rule, curves[metric], 1 if maximize else -1
        self._first_round, self._seen = first_round, 0
        self.best: Best | None = None
        self.update()

    def update(self) -> bool:
        """Read the new scores, and say whether the latest is the best."""
        improved = False
        for score in self._curve[self._seen :]:
            improved = (
                self.best is None
                or math.isnan(self.best.score)
                or self._sign * (score - self.best.score) > self._rule.min_delta
            )
            if improved:
                self.best = Best(self._first_round + self._seen, score)
            self._seen += 1
        return improved

    @property
    def exhausted(self) -> bool:
        latest = self._first_round + self._seen - 1
        return self.best is not None and latest - self.best.round >= self._rule.rounds


def stopping_rule(settings: Parameters) -> EarlyStopping | None:
    rules = [callback for callback in settings.callbacks if isinstance(callback, EarlyStopping)]
    if settings.early_stopping_rounds:
        rules.append(EarlyStopping(rounds=settings.early_stopping_rounds))
    if len(rules) > 1:
        raise ValueError("Use early_stopping_rounds or one EarlyStopping callback, not several")
    return rules[0] if rules else None


def _chosen(argument: str, name: str | None, known: Collection[str]) -> str:
    if name is not None and name not in known:
        raise ValueError(f"EarlyStopping's {argument} is {name!r}, which is none of {list(known)}")
    return name or list(known)[-1]
