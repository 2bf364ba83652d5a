"""The boosters by name, and the kinds of model that they make. A new one is entered here."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from gpuboost.backends import Backend
from gpuboost.boosting.dart_booster import DartBooster
from gpuboost.boosting.linear_booster import LinearBooster
from gpuboost.boosting.tree_booster import TreeBooster
from gpuboost.data.schema import Schema
from gpuboost.model import files
from gpuboost.model.forest import Forest
from gpuboost.model.linear import LinearModel, LinearPredictor
from gpuboost.model.prediction import Predictor


class Model(Protocol):
    """What a booster learns: host data that never changes, hashed by identity."""

    @property
    def base_margin(self) -> np.ndarray: ...

    @property
    def n_outputs(self) -> int: ...

    @property
    def n_rounds(self) -> int: ...

    def rounds(self, start: int, stop: int) -> Self: ...


class Booster(Protocol):
    """Made as `TreeBooster` is. It keeps the margins of the evaluation sets current."""

    @property
    def n_rounds(self) -> int: ...

    def add_round(self) -> None: ...

    def set_learning_rate(self, rate: float) -> None:
        """Called after `objective.settings.learning_rate` has changed."""

    def mark_best(self) -> None:
        """Note that `model` may later be asked for the rounds so far."""

    def model(self, n_rounds: int) -> Model:
        """The model as it is now, or as it was at the last `mark_best`."""


class ModelKind(NamedTuple):
    key: str  # its entry in a model file
    predictor: Callable[[Backend, Any, Schema], Any]  # gives something with `Predictor.margins`
    to_dict: Callable[[Any], dict[str, Any]]
    from_dict: Callable[[dict[str, Any], Schema], Any]


# Each booster's class, and the class of its model.
BOOSTERS: dict[str, tuple[Callable[..., Booster], type]] = {
    "gbtree": (TreeBooster, Forest),
    "dart": (DartBooster, Forest),
    "gblinear": (LinearBooster, LinearModel),
}
MODEL_KINDS: dict[type, ModelKind] = {
    Forest: ModelKind("forest", Predictor, files.forest_to_dict, files.forest_from_dict),
    LinearModel: ModelKind("linear", LinearPredictor, LinearModel.to_dict, LinearModel.from_dict),
}
