"""The model that callbacks are handed."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from gpuboost.boosting.parameters import ALIASES, check_value

if TYPE_CHECKING:
    from gpuboost.boosting.loop import Run


class LiveModel:
    """Acts as the fitted estimator of the rounds so far, which is only built when it is used."""

    def __init__(self, run: Run, build: Callable[[], Any]) -> None:
        self.worker = run.cluster.rank
        self._live: tuple[Run, Callable[[], Any]] | None = run, build
        self._built: Any = None
        self._built_at = -1

    def snapshot(self) -> Any:
        """An ordinary estimator, which later rounds leave alone."""
        if self._live and self._built_at != self._live[0].n_rounds:
            self._built, self._built_at = self._live[1](), self._live[0].n_rounds
        return self._built

    def finish(self, final: Any) -> None:
        """Let go of the run, so that a callback that keeps this holds no device memory."""
        self._built, self._built_at, self._live = final, self.num_boosted_rounds(), None

    def num_boosted_rounds(self) -> int:
        """How many rounds have been run, including any that early stopping cuts off."""
        return self._live[0].n_rounds if self._live else self._built_at

    def set_param(self, params: str | Mapping[str, Any], value: Any = None) -> None:
        """Change `learning_rate` for the rounds to come."""
        for name, rate in ({params: value} if isinstance(params, str) else params).items():
            if ALIASES.get(name, name) != "learning_rate":
                raise ValueError(f"Only learning_rate can change during a fit, not {name}")
            check_value("learning_rate", rate)
            if self._live:
                self._live[0].set_learning_rate(float(rate))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.snapshot(), name)

    def __reduce__(self) -> tuple[Any, ...]:
        return copy.copy, (self.snapshot(),)
