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


def apply_link(backend: Backend, link: str, margins: Array) -> Array:
    """Predictions, shaped like `margins` (outputs, rows), which they may be."""
    if link == "identity":
        return margins
    if link == "sorted":  # several quantiles, which must not cross
        return backend.xp.sort(margins, axis=0)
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
