"""Callbacks, under XGBoost's names. None keeps state from one fit to the next."""

from __future__ import annotations

import os
import pickle
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from gpuboost.boosting.parameters import check_count
from gpuboost.model import files
from gpuboost.model.atomic import write_atomically

EvalsLog: TypeAlias = Mapping[str, Mapping[str, Sequence[float]]]
_HOOKS = ("before_training", "before_iteration", "after_iteration", "after_training")


class TrainingCallback:
    """Override any of these. `epoch` counts all the model's rounds, from 0."""

    def before_training(self, model: Any) -> Any:
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        """Return True to stop."""
        return False

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        """Return True to stop."""
        return False

    def after_training(self, model: Any) -> Any:
        return model


@dataclass(kw_only=True)
class EarlyStopping(TrainingCallback):
    """`early_stopping_rounds` with more choices. The loop itself applies it.

    The model always ends at its best round, so both values of `save_best` predict as in XGBoost.
    """

    rounds: int
    metric_name: str | None = None
    data_name: str | None = None
    maximize: bool | None = None
    save_best: bool | None = False
    min_delta: float = 0.0

    def __post_init__(self) -> None:
        check_count("EarlyStopping's rounds", self.rounds)
        if not self.min_delta >= 0:
            raise ValueError(f"min_delta must be at least 0, not {self.min_delta!r}")


@dataclass
class LearningRateScheduler(TrainingCallback):
    """As in XGBoost, the rate for `epoch` takes effect once that round is over."""

    learning_rates: Callable[[int], float] | Sequence[float]

    def before_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        rates = self.learning_rates
        if not callable(rates) and epoch > len(rates):
            raise ValueError(f"learning_rates has {len(rates)} rates, too few for round {epoch}")
        if epoch:
            rate = rates(epoch - 1) if callable(rates) else rates[epoch - 1]
            model.set_param("learning_rate", rate)
        return False


def _write(line: str) -> None:
    print(line, end="", flush=True)


@dataclass
class EvaluationMonitor(TrainingCallback):
    """Report the scores every `period` rounds, and the last round's."""

    rank: int = 0
    period: int = 1
    show_stdv: bool = False
    logger: Callable[[str], None] = _write

    def __post_init__(self) -> None:
        check_count("verbose, or EvaluationMonitor's period,", self.period)
        if self.show_stdv:
            raise ValueError("show_stdv is not supported; read `std` from the result of cv")

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        if epoch % self.period == 0:
            self._report(model, epoch, evals_log)
        return False

    def after_training(self, model: Any) -> Any:
        if (last := model.num_boosted_rounds() - 1) % self.period:
            self._report(model, last, model.evals_result())
        return model

    def _report(self, model: Any, epoch: int, evals_log: EvalsLog) -> None:
        scores = [
            f"\t{name}-{metric}:{curve[-1]:.5f}"
            for name, curves in evals_log.items()
            for metric, curve in curves.items()
            if curve
        ]
        if scores and model.worker == self.rank:
            self.logger(f"[{epoch}]{''.join(scores)}\n")


@dataclass
class TrainingCheckPoint(TrainingCallback):
    """Save the model as `{name}_{epoch}.json`, or `.pkl`, every `interval` rounds.

    With `resume`, a fit that finds such files carries on from the latest.
    """

    directory: str | os.PathLike[str]
    name: str = "model"
    as_pickle: bool = False
    interval: int = 100
    resume: bool = False

    def __post_init__(self) -> None:
        check_count("TrainingCheckPoint's interval", self.interval)

    def before_training(self, model: Any) -> Any:
        Path(self.directory).mkdir(parents=True, exist_ok=True)
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        if epoch and epoch % self.interval == 0 and model.worker == 0:
            if self.as_pickle:
                write_atomically(self._path(epoch), pickle.dumps(model.snapshot()))
            else:
                model.save_model(self._path(epoch))
        return False

    def latest(self) -> Any:
        """The model in the latest checkpoint, or None if there is none."""
        pattern = re.compile(re.escape(self.name) + r"_(\d+)" + re.escape(self._path(0).suffix))
        matches = (pattern.fullmatch(path.name) for path in Path(self.directory).glob("*"))
        epochs = [int(match[1]) for match in matches if match]
        if not epochs:
            return None
        path = self._path(max(epochs))
        return pickle.loads(path.read_bytes()) if self.as_pickle else files.load_model(path)

    def _path(self, epoch: int) -> Path:
        return Path(self.directory, f"{self.name}_{epoch}.{'pkl' if self.as_pickle else 'json'}")


@dataclass
class XGBoostPruningCallback(TrainingCallback):
    """Report a score, such as "validation_0-logloss", to an Optuna trial, which may be pruned."""

    trial: Any
    observation_key: str

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        from optuna import TrialPruned

        curves = {f"{name}-{m}": c for name, own in evals_log.items() for m, c in own.items()}
        if self.observation_key not in curves:
            raise ValueError(f"observation_key {self.observation_key!r} is none of {list(curves)}")
        self.trial.report(curves[self.observation_key][-1], epoch)
        if self.trial.should_prune():
            raise TrialPruned(f"Pruned after round {epoch}")
        return False


def check_callbacks(callbacks: Sequence[Any]) -> None:
    """Refuse what is not a callback, and other libraries' that need an XGBoost Booster."""
    ours = {kind.__name__ for kind in TrainingCallback.__subclasses__()}
    for callback in callbacks:
        for kind in type(callback).__mro__:
            package, name = kind.__module__.partition(".")[0], kind.__name__
            if package in ("xgboost", "optuna", "optuna_integration") and name in ours:
                raise ValueError(
                    f"{package}'s {name} works only with XGBoost. "
                    f"Use gpuboost.callback.{name}, which takes the same arguments."
                )
        if isinstance(callback, type) or not any(hasattr(callback, hook) for hook in _HOOKS):
            raise ValueError(
                f"callbacks holds {callback!r}, but needs objects with a method such as "
                "after_iteration(model, epoch, evals_log). A model file does not store them."
            )
