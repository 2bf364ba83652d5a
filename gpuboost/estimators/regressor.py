"""Boosting for numeric targets."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuboost.backends import Array
from gpuboost.boosting.objectives import LOSSES
from gpuboost.boosting.parameters import Parameters
from gpuboost.boosting.quantiles import read_alphas
from gpuboost.data.examples import Examples
from gpuboost.data.targets import numeric_targets
from gpuboost.estimators.boosted import BoostedEstimator
from gpuboost.estimators.intervals import Intervals
from gpuboost.estimators.predicting import IterationRange, rows_first
from gpuboost.estimators.scoring import Regressor

_OBJECTIVES = [name for name in LOSSES if name.startswith(("reg:", "count:", "binary:"))]


class GPUBoostRegressor(Regressor, Intervals, BoostedEstimator):
    """Gradient-boosted trees for one or several numeric targets. See docs/parameters.md."""

    def _read_targets(self, y: Any, n_rows: int, name: str, learn: bool) -> Array:
        return numeric_targets(y, n_rows, name).reshape(n_rows, -1).T

    def _inherit_targets(self, earlier: Any, settings: Parameters) -> None:
        if earlier.objective_ == settings.objective == "reg:quantileerror":
            then, now = (read_alphas(own.quantile_alpha) for own in (earlier, settings))
            if not np.array_equal(np.float32(then), np.float32(now)):  # as XGBoost's files hold it
                raise ValueError(
                    f"xgb_model has quantile_alpha={then.tolist()}, and cannot go on with "
                    f"{now.tolist()}"
                )

    def _choose_objective(self, settings: Parameters, train: Examples) -> tuple[str, int]:
        name = settings.objective
        if name is None or callable(name):
            name = "reg:squarederror"
        if name not in _OBJECTIVES:
            raise ValueError(f"objective must be a function or one of {_OBJECTIVES}, not {name!r}")
        if name != "reg:quantileerror":
            return name, len(train.targets)
        if len(train.targets) > 1:
            raise ValueError(f"{name} takes one column of y, not {len(train.targets)}")
        return name, len(read_alphas(settings.quantile_alpha))

    def predict(
        self,
        X: Any,
        *,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: IterationRange = None,
    ) -> Array:
        """(rows,), or (rows, outputs) for several targets or quantiles."""
        return rows_first(
            self._predict(X, output_margin, base_margin, iteration_range, validate_features)
        )

    def _predicts_quantiles(self) -> bool:
        return self.objective_ == "reg:quantileerror"

    def _export_state(self) -> dict[str, Any]:
        return super()._export_state() | self._export_calibration()

    def _import_state(self, state: dict[str, Any]) -> None:
        super()._import_state(state)
        self._import_calibration(state, self.model_.n_outputs)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
