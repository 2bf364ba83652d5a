"""Evaluation metrics, under XGBoost's names, computed on the device and order-independently."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends import Array
from gpuboost.backends.portable import Formula, Number, exp, formula, log, maximum, sqrt, where
from gpuboost.boosting.curves import Area
from gpuboost.boosting.objectives import LambdaMART, Objective, as_given, call_with_weights
from gpuboost.boosting.parameters import metric_list
from gpuboost.boosting.quantiles import read_alphas
from gpuboost.boosting.rank_metrics import NDCG, AveragePrecision, PerQuery, Precision
from gpuboost.boosting.rows import Rows

_LEAST_PROBABILITY = 1e-16


class Metric(NamedTuple):
    name: str
    score: Callable[[Rows, Array], float]  # from predictions (outputs, rows)
    maximize: bool = False


@formula
def _squared_error(prediction: Number, target: Number, unused: Number) -> Number:
    return (prediction - target) * (prediction - target)


@formula
def _squared_log_error(prediction: Number, target: Number, unused: Number) -> Number:
    error = log(maximum(prediction + 1.0, 1e-6) / (target + 1.0))
    return error * error


@formula
def _absolute_error(prediction: Number, target: Number, unused: Number) -> Number:
    return abs(prediction - target)


@formula
def _relative_error(prediction: Number, target: Number, unused: Number) -> Number:
    return abs(prediction - target) / maximum(abs(target), 2.0**-52)


@formula
def _pseudo_huber(prediction: Number, target: Number, slope: Number) -> Number:
    squared = (prediction - target) * (prediction - target)
    return squared / (sqrt(1.0 + squared / (slope * slope)) + 1.0)


@formula
def _pinball(prediction: Number, target: Number, alpha: Number) -> Number:
    return (target - prediction) * where(target > prediction, alpha, alpha - 1.0)


@formula
def _log_loss(p: Number, target: Number, unused: Number) -> Number:
    positive, negative = maximum(p, _LEAST_PROBABILITY), maximum(1.0 - p, _LEAST_PROBABILITY)
    return -(target * log(positive) + (1.0 - target) * log(negative))


@formula
def _mistake(p: Number, target: Number, threshold: Number) -> Number:
    return where(p > threshold, 1.0 - target, target)


@formula
def _log_factorial(n: Number) -> Number:
    """ln Γ(n + 1), by Stirling's series at n + 8 and the recurrence back down."""
    x = n + 8.0
    s = 1.0 / (x * x)
    series = (1 / 12 + s * (-1 / 360 + s * (1 / 1260 + s * (-1 / 1680 + s / 1188)))) / x
    lower = (n + 1.0) * (n + 2.0) * (n + 3.0) * (n + 4.0)
    steps = log(lower * (n + 5.0) * (n + 6.0) * (n + 7.0))
    return (x - 0.5) * log(x) - x + 0.9189385332046727 + series - steps


@formula
def _poisson(mean: Number, target: Number, unused: Number) -> Number:
    return _log_factorial(target) + mean - target * log(mean)


@formula
def _gamma(mean: Number, target: Number, unused: Number) -> Number:
    return target / mean + log(mean)


@formula
def _gamma_deviance(mean: Number, target: Number, unused: Number) -> Number:
    return 2.0 * (target / mean - log(target / mean) - 1.0)


@formula
def _tweedie(mean: Number, target: Number, power: Number) -> Number:
    powered = exp((1.0 - power) * log(mean))
    return powered * (mean / (2.0 - power) - target / (1.0 - power))


@formula
def _poisson_deviance(mean: Number, target: Number, unused: Number) -> Number:
    return 2.0 * (target * log(where(target > 0.0, target / mean, 1.0)) - target + mean)


@formula
def _tweedie_deviance(mean: Number, target: Number, power: Number) -> Number:
    least = where(target > 0.0, _tweedie(where(target > 0.0, target, 1.0), target, power), 0.0)
    return 2.0 * (_tweedie(mean, target, power) - least)


class _Pointwise(NamedTuple):
    loss: Formula
    parameter: str | float = 0.0  # a setting's name, or a number; "@x" after the name replaces it
    root: bool = False


_POINTWISE = {
    "rmse": _Pointwise(_squared_error, root=True),
    "rmsle": _Pointwise(_squared_log_error, root=True),
    "mae": _Pointwise(_absolute_error),
    "mape": _Pointwise(_relative_error),
    "mphe": _Pointwise(_pseudo_huber, "huber_slope"),
    "quantile": _Pointwise(_pinball, "quantile_alpha"),
    "logloss": _Pointwise(_log_loss),
    "error": _Pointwise(_mistake, 0.5),
    "poisson-nloglik": _Pointwise(_poisson),
    "poisson-deviance": _Pointwise(_poisson_deviance),
    "gamma-nloglik": _Pointwise(_gamma),
    "gamma-deviance": _Pointwise(_gamma_deviance),
    "tweedie-nloglik": _Pointwise(_tweedie, "tweedie_variance_power"),
    "tweedie-deviance": _Pointwise(_tweedie_deviance, "tweedie_variance_power"),
}


def _pointwise(kind: _Pointwise, parameters: np.ndarray, rows: Rows, predictions: Array) -> float:
    mean = rows.mean_of(kind.loss, predictions, parameters)
    return math.sqrt(mean) if kind.root else mean


def _class_log_loss(rows: Rows, probabilities: Array) -> float:
    xp = rows.backend.xp
    own = probabilities[rows.targets[0].astype(np.int64), xp.arange(rows.n_rows)]
    return rows.mean_of(_own_log_loss, own[None], np.zeros(1))


@formula
def _own_log_loss(p: Number, target: Number, unused: Number) -> Number:
    return -log(maximum(p, _LEAST_PROBABILITY))


def _class_error(rows: Rows, probabilities: Array) -> float:
    return rows.mean((probabilities.argmax(axis=0) != rows.targets[0]) * 1.0)


_MULTICLASS = {"mlogloss": _class_log_loss, "merror": _class_error}


def _custom(function: Callable[..., Any], rows: Rows, predictions: Array) -> float:
    return float(call_with_weights(function, rows, as_given(rows, predictions)))


_AREAS = ("auc", "aucpr")
_WHOLE_QUERY = 2**31 - 1
# Each with how many places it looks at unless its name says.
_BY_QUERY = {
    "ndcg": (NDCG, _WHOLE_QUERY),
    "map": (AveragePrecision, _WHOLE_QUERY),
    "pre": (Precision, 32),
}


def _prepared(prepare: Callable[[Rows], Any]) -> Callable[[Rows, Array], float]:
    """A metric that works out once, for each set, all that does not depend on the predictions."""
    scorer_for = cache(prepare)
    return lambda rows, predictions: scorer_for(rows).score(predictions)


def _query_metric(name: str, base: str, objective: Objective) -> Metric:
    kind, top = _BY_QUERY[base]
    match = re.fullmatch(r"(?:@([1-9]\d{0,8}))?(-?)", name.removeprefix(base))
    if match is None:
        raise ValueError(f"eval_metric {name!r} needs a whole number above 0 after the @")
    options = int(match[1] or top), 0.0 if match[2] else 1.0, objective.settings.ndcg_exp_gain
    return Metric(name, _prepared(lambda rows: kind(rows, *options)), maximize=True)


def _pointwise_metric(name: str, base: str, objective: Objective) -> Metric:
    kind, value = _POINTWISE[base], _parameter_of(name, base, objective)
    if base.startswith("tweedie-"):
        if not 1 < value < 2:
            raise ValueError(f"eval_metric {name!r} needs a power above 1 and below 2")
        name = f"{base}@{value:g}" if name == base else name
    if base == "quantile" and len(value := read_alphas(value)) not in (1, objective.n_outputs):
        raise ValueError(f"eval_metric {name!r} needs one quantile_alpha, or one for each output")
    if base == "mphe" and not value > 0:
        raise ValueError(f"eval_metric {name!r} needs a slope above 0")
    parameters = np.resize(np.asarray(value, np.float64), objective.n_outputs)
    return Metric(name, partial(_pointwise, kind, parameters))


def _parameter_of(name: str, base: str, objective: Objective) -> Any:
    default = _POINTWISE[base].parameter
    if name == base:
        return getattr(objective.settings, default) if isinstance(default, str) else default
    if not default:
        raise ValueError(f"eval_metric {name!r} should be just {base!r}")
    try:
        return float(name.removeprefix(f"{base}@"))
    except ValueError:
        raise ValueError(f"eval_metric {name!r} needs a number after the @") from None


def _suitable_names(objective: Objective) -> list[str]:
    if isinstance(objective, LambdaMART):
        return [*_BY_QUERY]
    if objective.link == "softmax":
        return [*_MULTICLASS, *_AREAS]
    areas = () if objective.link.startswith("sorted") else _AREAS
    return [*_POINTWISE, *areas, *(_BY_QUERY if objective.n_outputs == 1 else ())]


def _named(name: str, objective: Objective) -> Metric:
    base, known = name.partition("@")[0].removesuffix("-"), _suitable_names(objective)
    if base in known and base in _BY_QUERY:
        return _query_metric(name, base, objective)
    if base in known and base in _POINTWISE:
        return _pointwise_metric(name, base, objective)
    if name not in known:
        raise ValueError(
            f"eval_metric {name!r} does not suit {objective.name}. Choose from {', '.join(known)}."
        )
    if name in _MULTICLASS:
        return Metric(name, _MULTICLASS[name])
    options = objective.n_outputs, objective.link == "softmax", name == "aucpr"
    return Metric(name, _prepared(lambda rows: Area(rows, *options)), maximize=True)


def _users_own(function: Callable[..., Any], objective: Objective) -> Metric:
    name = getattr(function, "__name__", type(function).__name__)
    if isinstance(objective, LambdaMART):
        return Metric(name, _prepared(partial(PerQuery, function)))
    return Metric(name, partial(_custom, function))


def make_metrics(objective: Objective) -> list[Metric]:
    """The metrics that the settings ask for. Early stopping watches the last."""
    wanted = objective.settings.eval_metric or objective.metric
    metrics = []
    for item in metric_list(wanted):
        if isinstance(item, str):
            metrics.append(_named(item, objective))
        elif callable(item):
            metrics.append(_users_own(item, objective))
        else:
            raise ValueError(f"eval_metric must hold names or functions, not {item!r}")
    if callable(wanted):  # XGBoost reports the objective's own metric before a function
        metrics.insert(0, _named(objective.metric, objective))
    return metrics
