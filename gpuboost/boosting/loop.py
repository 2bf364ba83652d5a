"""The boosting loop: add a round, tell the callbacks, and decide whether to go on."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Protocol

from gpuboost.boosting.live_model import LiveModel
from gpuboost.boosting.parameters import Parameters
from gpuboost.boosting.scoreboard import Log
from gpuboost.boosting.stopping import Best, Patience, stopping_rule
from gpuboost.callback import EvaluationMonitor
from gpuboost.cluster import Cluster

_SECONDS_BEFORE_PROGRESS_BAR = 2.0


class Run(Protocol):
    """One training, or several in step."""

    settings: Parameters
    cluster: Cluster
    log: Log
    maximized: Collection[str]
    first_round: int  # the one that `log` and `n_estimators` count from

    @property
    def n_rounds(self) -> int: ...

    def add_round(self) -> None: ...

    def mark_best(self) -> None: ...

    def set_learning_rate(self, rate: float) -> None: ...

    def outcome(self, best: Best | None, finished: bool) -> Any: ...


@dataclass(frozen=True)
class Watch:
    """How a run is followed. `verbose` prints every so many rounds; None allows a progress bar."""

    verbose: int | None = 0
    present: Callable[[Any], Any] = lambda outcome: outcome  # makes the model that callbacks get
    started: float = field(default_factory=time.monotonic)  # `max_time` counts from here


def boost(run: Run, watch: Watch) -> Any:
    """Run the rounds, and return the run's outcome."""
    settings, rule = run.settings, stopping_rule(run.settings)
    patience = Patience(rule, run.log, run.maximized, run.first_round) if rule else None
    callbacks = list(settings.callbacks)
    if watch.verbose:
        callbacks.append(EvaluationMonitor(period=int(watch.verbose)))
    before, after = _hooks(callbacks, "before_iteration"), _hooks(callbacks, "after_iteration")
    model = LiveModel(run, lambda: watch.present(outcome_now(False)))

    def outcome_now(finished: bool) -> Any:
        return run.outcome(patience.best if patience else None, finished)

    def anyone(wish: bool) -> bool:
        """Clocks and callbacks can differ between workers, which must stop together."""
        return bool(callbacks or settings.max_time < math.inf) and any(run.cluster.gather(wish))

    for hook in _hooks(callbacks, "before_training"):
        hook(model)
    with _progress(range(run.n_rounds, run.first_round + settings.n_estimators), run, watch) as bar:
        for number in bar:
            if patience and patience.exhausted:
                break
            if before and anyone(any([hook(model, number, run.log) for hook in before])):
                break
            run.add_round()
            if patience and patience.update():
                run.mark_best()
            wishes = [hook(model, number, run.log) for hook in after]
            if anyone(any(wishes) or time.monotonic() - watch.started > settings.max_time):
                break
    outcome = outcome_now(True)
    if callbacks:
        model.finish(watch.present(outcome))
    for hook in _hooks(callbacks, "after_training"):
        hook(model)
    return outcome


def _hooks(callbacks: Sequence[Any], name: str) -> list[Callable[..., Any]]:
    return [getattr(callback, name) for callback in callbacks if hasattr(callback, name)]


def _progress(numbers: range, run: Run, watch: Watch) -> AbstractContextManager[Iterable[int]]:
    seen = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (seen and watch.verbose is None and run.settings.verbosity):
        return nullcontext(numbers)
    from tqdm import tqdm

    return tqdm(numbers, "Boosting", unit="round", leave=False, delay=_SECONDS_BEFORE_PROGRESS_BAR)
