"""From margins to predictions, and back."""

from __future__ import annotations

import numpy as np

from gpuboost.backends import Array, Backend
from gpuboost.backends.portable import Number, exp, formula, log

_LEAST_PROBABILITY = 1e-12


@formula
def sigmoid(margin: Number) -> Number:
    return 1.0 / (1.0 + exp(-margin))


@formula
def _probability(margin: Number, target: Number, parameter: Number) -> Number:
    return sigmoid(margin)


@formula
def _exponential(margin: Number, target: Number, parameter: Number) -> Number:
    return exp(margin)


def quantile_link(alphas: np.ndarray) -> str:
    """The link that keeps these quantiles from crossing: the k-th lowest alpha takes the k-th
    lowest margin. Unless the alphas ascend, the name lists each one's k, as in "sorted:2,0,1"."""
    places = alphas.argsort(kind="stable").argsort().tolist()
    if places == sorted(places):
        return "sorted" if len(places) > 1 else "identity"
    return "sorted:" + ",".join(map(str, places))


def sorted_places(link: str, n_outputs: int) -> list[int]:
    """Which of the ascending margins each output of a sorted link takes."""
    name, _, listed = link.partition(":")
    places = list(map(int, listed.split(",") if listed else range(n_outputs)))
    if name != "sorted" or sorted(places) != list(range(n_outputs)):
        raise ValueError(f"{n_outputs} quantiles cannot have the link {link!r}")
    return places


def apply_link(backend: Backend, link: str, margins: Array) -> Array:
    """Predictions, shaped like `margins` (outputs, rows), which they may be."""
    if link == "identity":
        return margins
    if link.startswith("sorted"):
        in_order = backend.xp.sort(margins, axis=0)
        return in_order if link == "sorted" else in_order[sorted_places(link, len(margins))]
    offsets = backend.log_sum_exp(margins) if link == "softmax" else None
    predictions, unused = backend.xp.empty(margins.shape), backend.xp.zeros(len(margins))
    function = _probability if link == "logistic" else _exponential
    backend.evaluate(function, margins, offsets, margins, unused, None, predictions)
    return predictions


def margin_of(link: str, predictions: np.ndarray) -> np.ndarray:
    """The margins of a few host predictions. Impossible ones are moved just inside the range."""
    if link == "logistic":
        probabilities = np.clip(predictions, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        return log(probabilities / (1 - probabilities))
    if link == "softmax":
        return log(np.maximum(predictions, _LEAST_PROBABILITY))
    return log(predictions) if link == "exp" else predictions
