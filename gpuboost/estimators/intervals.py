"""Split-conformal prediction intervals for regressors. See docs/defaults.md."""

from __future__ import annotations

import math
from fractions import Fraction
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuboost.backends import Array, array_module, placed_like
from gpuboost.backends.arrays import host_value
from gpuboost.data.columns import beside
from gpuboost.data.dataset import Dataset
from gpuboost.data.targets import numeric_targets
from gpuboost.estimators.scoring import collected
from gpuboost.model.json_values import array_from, array_to_json

_PADDING_SHARE = 0.05  # of the mean spread, so that quantiles which meet still give a width
_OVER_ROUNDING = 1 + 2.0**-50  # many targets can lie exactly on a bound, as counts do


class Calibration(NamedTuple):
    scores: np.ndarray  # (rows, targets), ascending: each error over its row's padded spread
    padding: float


class Intervals:
    """A regressor's `calibrate` and `predict_interval`. A new fit must drop `calibration_`."""

    calibration_: Calibration
    predict: Any

    def _predicts_quantiles(self) -> bool:
        """Whether the columns of `predict` are quantiles of one target."""
        return False

    def calibrate(self, X: Any, y: Any = None, **predict_arguments: Any) -> Self:
        """Measure the errors on rows that the model was not fitted on, for `predict_interval`.

        Other arguments, such as `base_margin`, go to `predict`.
        """
        check_is_fitted(self, "schema_")
        predictions = np.asarray(collected(self.predict(X, **predict_arguments)))
        centres, spreads = self._centres_and_spreads(predictions)
        if not (n_rows := len(centres)):
            raise ValueError("calibrate needs rows, and X has none")
        y = X.y if y is None and isinstance(X, Dataset) else y
        targets = numeric_targets(collected(y), n_rows).reshape(n_rows, -1)
        if targets.shape != centres.shape:
            raise ValueError(
                f"y has {targets.shape[1]} columns, but the model has {centres.shape[1]} targets"
            )
        padding = _PADDING_SHARE * math.fsum(spreads.ravel()) / spreads.size or 1.0
        scores = np.abs(targets - centres) / (spreads + padding)
        self.calibration_ = Calibration(np.sort(scores, axis=0), padding)
        return self

    def predict_interval(self, X: Any, coverage: float = 0.9, **predict_arguments: Any) -> Array:
        """(rows, 2): bounds that hold `y` for this share of rows like those given to `calibrate`.

        With several targets the shape is (rows, targets, 2), and each is covered on its own.
        """
        check_is_fitted(self, "schema_")
        if "calibration_" not in vars(self):
            raise ValueError(
                "predict_interval needs calibrate(X, y) first, on rows that the model was not "
                "fitted on. A new fit clears the calibration."
            )
        scores, padding = self.calibration_
        score = scores[_rank(host_value(coverage), len(scores)) - 1] * _OVER_ROUNDING
        centres, spreads = self._centres_and_spreads(self.predict(X, **predict_arguments))
        with beside(centres):
            reach = (spreads + padding) * placed_like(score, centres)
            bounds = array_module(centres).stack([centres - reach, centres + reach], axis=-1)
            return bounds[:, 0] if len(score) == 1 else bounds

    def _centres_and_spreads(self, predictions: Array) -> tuple[Array, Array]:
        """Both (rows, targets). Only several quantiles have a spread."""
        with beside(predictions):
            columns = predictions[:, None] if predictions.ndim == 1 else predictions
            low = high = columns
            if self._predicts_quantiles():
                low, high = columns.min(axis=1)[:, None], columns.max(axis=1)[:, None]
            spreads = (high - low) / 2
            return low + spreads, spreads

    def _export_calibration(self) -> dict[str, Any]:
        if "calibration_" not in vars(self):
            return {}
        scores, padding = self.calibration_
        return {"calibration": {"scores": array_to_json(scores), "padding": padding}}

    def _import_calibration(self, state: dict[str, Any], n_outputs: int) -> None:
        if (saved := state.get("calibration")) is None:
            return
        n_targets = 1 if self._predicts_quantiles() else n_outputs
        scores = array_from(saved["scores"], np.float64, (-1, n_targets), "calibration")
        padding = float(saved["padding"])
        if not 0 < padding < math.inf or (np.diff(scores, axis=0, prepend=0) < 0).any():
            raise ValueError("its calibration is negative or out of order")
        self.calibration_ = Calibration(scores, padding)


def _rank(coverage: Any, n_scores: int) -> int:
    """Which score, from 1, a new row's stays within with a probability of at least `coverage`."""
    if not (isinstance(coverage, Real) and 0 < float(coverage) < 1):
        raise ValueError(f"coverage must be above 0 and below 1, such as 0.9, not {coverage!r}")
    share = Fraction(str(coverage))  # as written: the float 0.9 is a little over nine tenths
    rank = math.ceil(share * (n_scores + 1))
    if rank > n_scores:
        raise ValueError(
            f"coverage={coverage} needs at least {math.ceil(share / (1 - share))} calibration "
            f"rows, and calibrate was given {n_scores}"
        )
    return rank
