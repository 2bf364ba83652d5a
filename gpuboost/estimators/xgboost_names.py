"""The rest of the names that scripts use on XGBoost's estimators."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuboost.backends import to_host
from gpuboost.boosting.links import apply_link
from gpuboost.boosting.parameters import given_parameters
from gpuboost.estimators.predicting import Predicting
from gpuboost.model.linear import LinearModel
from gpuboost.model.wording import feature_names

# Names of XGBoost's module that have no twin here, and what to use.
ALTERNATIVES = {
    "to_graphviz": "Use gpuboost.plot.tree.",
    "DMatrix": "Pass the table itself, or a gpuboost.Dataset.",
    "QuantileDMatrix": "Use gpuboost.Dataset.",
    "train": "Use an estimator's fit.",
    "Booster": "Use gpuboost.load_model, or gpuboost.from_xgboost.",
    "XGBRFClassifier": "Use scikit-learn's RandomForestClassifier.",
    "XGBRFRegressor": "Use scikit-learn's RandomForestRegressor.",
}
_NOT_FOR_THE_BOOSTER = {
    "n_estimators",
    "callbacks",
    "early_stopping_rounds",
    "enable_categorical",
    "feature_types",
    "feature_weights",
    "importance_type",
    "missing",
}


class XGBoostNames(Predicting):
    def get_booster(self) -> BoosterView:
        check_is_fitted(self)
        return BoosterView(self)

    def get_num_boosting_rounds(self) -> int:
        """How many rounds `fit` is asked for, or under "auto" how many it kept."""
        if self.n_estimators not in (None, "auto"):
            return self.n_estimators
        check_is_fitted(self)
        return self.model_.n_rounds

    def get_xgb_params(self) -> dict[str, Any]:
        """The booster's own parameters, of those that are set."""
        given = given_parameters(self)
        return {name: value for name, value in given.items() if name not in _NOT_FOR_THE_BOOSTER}

    @property
    def coef_(self) -> np.ndarray:
        """The linear booster's coefficients: (features,), or (outputs, features) for several."""
        if not isinstance(self.model_, LinearModel):
            raise AttributeError("coef_ is only for booster='gblinear'")
        coefficients = self.model_.coefficients.copy()
        return coefficients[0] if len(coefficients) == 1 else coefficients

    @property
    def intercept_(self) -> np.ndarray:
        """(outputs,): where trees start, in `base_score`'s units; or the linear margin at 0."""
        with self._session() as backend:
            if isinstance(self.model_, LinearModel):
                return self.model_.base_margin + self.model_.bias
            margins = self.model_.base_margin.copy()
            if self.link_ not in ("logistic", "exp"):
                return margins
            return to_host(apply_link(backend, self.link_, backend.to_device(margins[None])))[0]


class BoosterView:
    """What scripts commonly ask of `get_booster()`. The estimator itself holds the model."""

    __slots__ = ("estimator",)
    _SHARED = ("best_iteration", "best_score", "save_model")

    def __init__(self, estimator: XGBoostNames) -> None:
        self.estimator = estimator

    @property
    def feature_names(self) -> list[str] | None:
        names = self.estimator.schema_.names
        return names and list(names)

    def num_features(self) -> int:
        return self.estimator.n_features_in_

    def num_boosted_rounds(self) -> int:
        return self.estimator.model_.n_rounds

    def get_score(self, *, importance_type: str = "weight") -> dict[str, float]:
        """The importance of each column that the model uses."""
        names = feature_names(self.estimator.schema_)
        scores = self.estimator.importances(importance_type).tolist()
        return {name: score for name, score in zip(names, scores, strict=True) if score}

    def __getattr__(self, name: str) -> Any:
        if name in self._SHARED:
            return getattr(self.estimator, name)
        raise AttributeError(
            f"get_booster() has no {name}. Use the estimator's own methods, or write the model "
            "with to_xgboost(path) and open that in XGBoost."
        )
