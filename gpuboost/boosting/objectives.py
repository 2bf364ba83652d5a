"""What a fit minimises: where margins start, and their derivatives each round."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends import Array, placed_like
from gpuboost.backends.arrays import as_floats, count_true, value_range
from gpuboost.backends.hashing import mix
from gpuboost.backends.portable import Formula, Number, exp, formula, log, where
from gpuboost.backends.structures import Bins, Derivatives, Growth
from gpuboost.boosting import derivatives
from gpuboost.boosting.links import margin_of, quantile_link, sorted_places
from gpuboost.boosting.parameters import Parameters
from gpuboost.boosting.quantiles import LeafRefitter, read_alphas, target_quantiles
from gpuboost.boosting.ranking import check_grades, plan_pairs
from gpuboost.boosting.rows import Rows
from gpuboost.data.names import by_label, listed

LARGEST_TARGET = 1e60  # its square, times any sum of weights, is still a float
_TIE_STREAM = 2**63 + 2  # beyond any tree's number, so that it shares no draws with trees


class Loss(NamedTuple):
    derivatives: Formula | None  # None if they depend on other rows
    link: str
    metric: str
    parameter: str | None = None  # the setting that is the formula's third argument
    lowest: float = -LARGEST_TARGET  # the range of targets
    highest: float = LARGEST_TARGET


_ABOVE_ZERO, _ABOVE_MINUS_ONE = np.nextafter(0, 1), np.nextafter(-1, 0)
LOSSES = {
    "reg:squarederror": Loss(derivatives.squared_error, "identity", "rmse"),
    "reg:absoluteerror": Loss(derivatives.absolute_error, "identity", "mae"),
    "reg:quantileerror": Loss(derivatives.pinball, "identity", "quantile"),
    "reg:pseudohubererror": Loss(derivatives.pseudo_huber, "identity", "mphe", "huber_slope"),
    "reg:squaredlogerror": Loss(
        derivatives.squared_log_error, "identity", "rmsle", None, _ABOVE_MINUS_ONE
    ),
    "reg:logistic": Loss(derivatives.logistic, "logistic", "rmse", "scale_pos_weight", 0, 1),
    "count:poisson": Loss(derivatives.poisson, "exp", "poisson-nloglik", "max_delta_step", 0),
    "reg:gamma": Loss(derivatives.gamma, "exp", "gamma-deviance", None, _ABOVE_ZERO),
    "reg:tweedie": Loss(derivatives.tweedie, "exp", "tweedie-nloglik", "tweedie_variance_power", 0),
    "binary:logistic": Loss(derivatives.logistic, "logistic", "logloss", "scale_pos_weight", 0, 1),
    "multi:softprob": Loss(derivatives.softmax, "softmax", "mlogloss"),
    "multi:softmax": Loss(derivatives.softmax, "softmax", "mlogloss"),
    "rank:ndcg": Loss(None, "identity", "ndcg"),
    "rank:pairwise": Loss(None, "identity", "ndcg"),
}


class Objective:
    """A loss whose derivatives at a row depend only on that row's margin and target."""

    is_elementwise = True  # as this class is; nothing then depends on `start_round`
    has_formula = True  # one for all outputs

    def __init__(self, name: str, n_outputs: int, settings: Parameters) -> None:
        self.name, self.n_outputs, self.settings = name, n_outputs, settings
        self.loss = LOSSES[name]
        self.link, self.metric = self.loss.link, self.loss.metric
        value = getattr(settings, self.loss.parameter) if self.loss.parameter else 0
        self.parameters = np.full(n_outputs, value, np.float64)

    def repeated(self, count: int) -> Objective:
        """The objective of `count` models that train side by side, as the outputs of one."""
        several = copy.copy(self)
        several.n_outputs, several.parameters = (
            count * self.n_outputs,
            np.tile(self.parameters, count),
        )
        return several

    def check_targets(self, targets: Array, name: str) -> None:
        lowest, highest = self.loss.lowest, self.loss.highest
        if targets.size and not all(lowest <= end <= highest for end in value_range(targets)):
            row = int(((targets < lowest) | (targets > highest)).any(axis=0).argmax())
            bound = "above" if lowest in (_ABOVE_ZERO, _ABOVE_MINUS_ONE) else "from"
            raise ValueError(
                f"{self.name} needs targets {bound} {round(lowest):g} up to {highest:g}, "
                f"but row {row} of {name} holds {', '.join(map(str, targets[:, row].tolist()))}"
            )

    def base_margin(self, rows: Rows) -> np.ndarray:
        """(outputs,): the margins before any tree. Rows with offsets start from those alone."""
        if rows.examples.base_margin is not None:
            return np.zeros(self.n_outputs)
        given = self.given_base_margin()
        return self.best_constant(rows) if given is None else given

    def given_base_margin(self) -> np.ndarray | None:
        if self.settings.base_score is None:
            return None
        labelled = by_label(self.settings.base_score)
        if isinstance(labelled, Mapping) and list(labelled) != list(range(len(labelled))):
            raise ValueError(
                "base_score goes by position. Pass a list, in the order of the outputs."
            )
        scores = np.asarray(listed(labelled), np.float64).ravel()
        upper = 1 if self.link == "logistic" else np.inf
        lower = 0 if self.link in ("logistic", "exp") else -np.inf
        if (
            len(scores) not in (1, self.n_outputs)
            or not ((lower < scores) & (scores < upper)).all()
        ):
            raise ValueError(
                f"base_score for {self.name} must be one number, or {self.n_outputs}, "
                f"strictly between {lower} and {upper}; got {self.settings.base_score!r}"
            )
        scores = np.resize(scores, self.n_outputs)
        return scores if self.link == "softmax" else margin_of(self.link, scores)

    def best_constant(self, rows: Rows) -> np.ndarray:
        means = np.array([rows.mean(target) for target in rows.targets])
        if self.link == "logistic" and (extra := self.settings.scale_pos_weight - 1):
            positive = extra * np.array([rows.mean((target == 1) * 1.0) for target in rows.targets])
            means = (means + positive) / (1 + positive)
        return margin_of(self.link, means)

    def start(self, rows: Rows) -> None:
        """Called once, with the training rows."""
        self._parameters = rows.backend.to_device(self.parameters)

    def start_round(self, rows: Rows, number: int) -> None:
        """Called before any of a round's trees has changed the margins."""

    def derivatives(self, rows: Rows, outputs: slice) -> Derivatives:
        """Only for an objective that `has_formula`."""
        targets, parameters = rows.targets_of(outputs), self._parameters[outputs]
        formula, margins = self.loss.derivatives, rows.margins[outputs]
        return Derivatives(formula, margins, None, targets, parameters, rows.weights)

    def fill(self, rows: Rows, outputs: slice, gradients: Array) -> None:
        """Write these outputs' weighted derivatives to `gradients` (outputs, rows, 2)."""
        rows.backend.evaluate(*self.derivatives(rows, outputs), gradients)

    def refit_leaves(
        self, rows: Rows, outputs: slice, bins: Bins, growth: Growth, n_nodes: int
    ) -> None:
        """A chance to change `growth.values` before the new trees are added to the margins."""


class Softmax(Objective):
    is_elementwise = False

    def __init__(self, name: str, n_outputs: int, settings: Parameters) -> None:
        super().__init__(name, n_outputs, settings)
        self.parameters, self._n_classes = np.arange(n_outputs, dtype=np.float64), n_outputs

    def repeated(self, count: int) -> Objective:
        several = super().repeated(count)
        several.has_formula = count == 1  # each model has its own normaliser
        return several

    def best_constant(self, rows: Rows) -> np.ndarray:
        shares = [rows.mean((rows.targets[0] == label) * 1.0) for label in range(self.n_outputs)]
        margins = margin_of(self.link, np.array(shares))
        return margins - sum(margins.tolist()) / len(margins)

    def start_round(self, rows: Rows, number: int) -> None:
        models = rows.margins.reshape(
            self.n_outputs // self._n_classes, self._n_classes, rows.n_rows
        )
        self._normalisers = [rows.backend.log_sum_exp(margins) for margins in models]

    def derivatives(self, rows: Rows, outputs: slice) -> Derivatives:
        normaliser = self._normalisers[outputs.start // self._n_classes]
        return super().derivatives(rows, outputs)._replace(offsets=normaliser)

    def fill(self, rows: Rows, outputs: slice, gradients: Array) -> None:
        start, size = outputs.start, self._n_classes
        for first in range(start - start % size, outputs.stop, size):
            low, high = max(first, start), min(first + size, outputs.stop)
            super().fill(rows, slice(low, high), gradients[low - start : high - start])


class PseudoHuber(Objective):
    def best_constant(self, rows: Rows) -> np.ndarray:
        return target_quantiles(rows, np.full(self.n_outputs, 0.5))


@formula
def _log_of_one_more(value: Number, target: Number, unused: Number) -> Number:
    return where(abs(value) < 1e-6, value, log(value + 1.0))


class SquaredLog(Objective):
    def best_constant(self, rows: Rows) -> np.ndarray:
        means = np.array(
            [rows.mean_of(_log_of_one_more, own[None], np.zeros(1)) for own in rows.targets]
        )
        return margin_of(self.link, np.where(abs(means) < 1e-6, means, exp(means) - 1))


class Quantile(Objective):
    """The absolute and pinball losses. Gradients choose the splits, and quantiles the leaves."""

    def __init__(self, name: str, n_outputs: int, settings: Parameters) -> None:
        super().__init__(name, n_outputs, settings)
        self.parameters = np.full(n_outputs, 0.5)
        if name == "reg:quantileerror":
            self.parameters = read_alphas(settings.quantile_alpha)
            self.link = quantile_link(self.parameters)
        self._refitter: LeafRefitter | None = None

    def best_constant(self, rows: Rows) -> np.ndarray:
        return target_quantiles(rows, self.parameters)

    def refit_leaves(
        self, rows: Rows, outputs: slice, bins: Bins, growth: Growth, n_nodes: int
    ) -> None:
        self._refitter = self._refitter or LeafRefitter(rows, growth)
        self._refitter.refit(outputs, self._parameters[outputs], bins, growth, n_nodes)


class LambdaMART(Objective):
    """Pairs of rows within queries. On a cluster, each query lies wholly with one worker."""

    is_elementwise = has_formula = False

    def __init__(self, name: str, n_outputs: int, settings: Parameters) -> None:
        super().__init__(name, n_outputs, settings)
        self.metric = f"ndcg@{settings.lambdarank_num_pair_per_sample}"

    def check_targets(self, targets: Array, name: str) -> None:
        super().check_targets(targets, name)
        if self.name == "rank:ndcg":
            check_grades(targets, self.settings.ndcg_exp_gain, name)

    def best_constant(self, rows: Rows) -> np.ndarray:
        return np.zeros(1)

    def start(self, rows: Rows) -> None:
        self._queries, self._pairing = plan_pairs(rows, self.settings, self.name == "rank:ndcg")

    def start_round(self, rows: Rows, number: int) -> None:
        with np.errstate(over="ignore"):
            self._key = mix(mix(int(self.settings.random_state) % 2**64, _TIE_STREAM), number)

    def fill(self, rows: Rows, outputs: slice, gradients: Array) -> None:
        for scores, out in zip(rows.margins[outputs], gradients, strict=True):
            rows.backend.lambda_gradients(self._queries, self._pairing, scores, self._key, out)


class Custom(Objective):
    """The user's `objective(y_true, margin)`. It keeps the link of the task's usual objective."""

    is_elementwise = has_formula = False

    def check_targets(self, targets: Array, name: str) -> None:
        return None

    def best_constant(self, rows: Rows) -> np.ndarray:
        return np.full(self.n_outputs, 0.0 if self.link == "logistic" else 0.5)

    def start_round(self, rows: Rows, number: int) -> None:
        margins, xp = as_given(rows, rows.margins), rows.backend.xp
        result = call_with_weights(self.settings.objective, rows, margins)
        try:
            gradient, hessian = (
                as_floats(xp.asarray(rows.backend.to_device(part))) for part in result
            )
            pairs = xp.stack([gradient, hessian], axis=-1).reshape(rows.n_rows, self.n_outputs, 2)
            if gradient.ndim == 2 and len(gradient) != rows.n_rows:
                raise ValueError(f"shape {gradient.shape}")
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"objective must return (gradient, hessian), each of shape {margins.shape}: {error}"
            ) from error
        if count_true(~xp.isfinite(pairs)):
            raise ValueError(f"objective returned NaN or infinity in round {number}")
        self._pairs = pairs.transpose(1, 0, 2)

    def fill(self, rows: Rows, outputs: slice, gradients: Array) -> None:
        gradients[...] = self._pairs[outputs]
        if rows.weights is not None and not _takes_weights(self.settings.objective):
            gradients *= rows.weights[:, None]


def as_given(rows: Rows, values: Array) -> Array:
    """A copy of (outputs, rows) values for a user's function: rows first, beside their `y`."""
    return placed_like((values[0] if len(values) == 1 else values.T).copy(), rows.examples.targets)


def _takes_weights(function: Callable[..., Any]) -> bool:
    return "sample_weight" in inspect.signature(function).parameters


def call_with_weights(function: Callable[..., Any], rows: Rows, predictions: Array) -> Any:
    targets = as_given(rows, rows.examples.targets)
    if rows.weights is not None and _takes_weights(function):
        return function(targets, predictions, sample_weight=as_given(rows, rows.weights[None]))
    return function(targets, predictions)


_KINDS: dict[str, type[Objective]] = {
    "reg:pseudohubererror": PseudoHuber,
    "reg:squaredlogerror": SquaredLog,
    **dict.fromkeys(("reg:absoluteerror", "reg:quantileerror"), Quantile),
    **dict.fromkeys(("multi:softprob", "multi:softmax"), Softmax),
    **dict.fromkeys(("rank:ndcg", "rank:pairwise"), LambdaMART),
}


def check_link(name: str, link: str, n_outputs: int) -> None:
    """Refuse a model file's link if its objective could not have given it."""
    if name == "reg:quantileerror" and link != "identity":
        sorted_places(link, n_outputs)
    elif link != LOSSES[name].link and (name, link) != ("reg:squaredlogerror", "exp"):
        raise ValueError(f"{name} cannot have the link {link!r}")


def make_objective(
    name: str, n_outputs: int, settings: Parameters, on_logs: bool = False
) -> Objective:
    """`on_logs` is for reg:squaredlogerror, whose margins are then logarithms of predictions."""
    if callable(settings.objective):
        return Custom(name, n_outputs, settings)
    objective = _KINDS.get(name, Objective)(name, n_outputs, settings)
    if on_logs:
        objective.loss = objective.loss._replace(derivatives=derivatives.squared_log_error_of_exp)
        objective.link = "exp"
    return objective
