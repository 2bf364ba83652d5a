"""Why a boosted estimator predicts what it does: SHAP values and importances."""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuboost.backends import Array, placed_like, to_host
from gpuboost.boosting.task import check_margin
from gpuboost.data.columns import beside
from gpuboost.data.schema import Schema
from gpuboost.data.table import Table, beside_table
from gpuboost.estimators.arguments import read_margin
from gpuboost.estimators.predicting import IterationRange, Predicting
from gpuboost.model.exportable import dense_on_host
from gpuboost.model.importances import forest_importances
from gpuboost.model.linear import LinearModel, zero_filled
from gpuboost.model.shap import Explainer
from gpuboost.model.wording import feature_names, readable

# Each model's last explainer, and the predictor that it was made from.
_EXPLAINERS: WeakKeyDictionary[Any, tuple[Any, Explainer]] = WeakKeyDictionary()


class Explaining(Predicting):
    def shap_values(
        self, X: Any, iteration_range: IterationRange = None, *, base_margin: Any = None
    ) -> Array:
        """Each column's exact share of each row's margin, followed by the bias.

        The shape is (rows, features + 1), or (rows, outputs, features + 1) for several outputs.
        A row's `base_margin` is part of its bias.
        """
        check_is_fitted(self)
        values = self._contributions(self._table(X), iteration_range, base_margin)
        return values[:, 0] if values.shape[1] == 1 else values

    def _contributions(
        self, table: Table, iteration_range: IterationRange, base_margin: Any
    ) -> Array:
        offsets = read_margin(base_margin, table.n_rows, "base_margin")
        check_margin(offsets, self.model_.n_outputs)
        values = self._without_offsets(table, iteration_range)
        if offsets is not None:
            with beside(values):
                values[:, :, -1] -= placed_like(self.model_.base_margin, values)
                values[:, :, -1] += placed_like(offsets, values).T
        return values

    def _without_offsets(self, table: Table, iteration_range: IterationRange) -> Array:
        if isinstance(self.model_, LinearModel):
            return beside_table(_terms(self._rounds(iteration_range), self.schema_, table), table)
        with self._session() as backend:
            predictor = self._predictor(backend, iteration_range)
            kept = _EXPLAINERS.get(self.model_)
            if kept is None or kept[0] is not predictor:
                kept = predictor, Explainer(self._rounds(iteration_range), predictor)
                backend.synchronize()  # before another thread can find it
                _EXPLAINERS[self.model_] = kept
            return beside_table(kept[1].values(table), table)

    def explain(
        self, X: Any, iteration_range: IterationRange = None, *, base_margin: Any = None
    ) -> Any:
        """`shap_values` as a `shap.Explanation`, with the names of columns, levels and classes."""
        import shap  # slow to import, and optional

        check_is_fitted(self)
        schema, table = self.schema_, self._table(X)
        values = to_host(self._contributions(table, iteration_range, base_margin))
        several = values.shape[1] > 1
        values = values.transpose(0, 2, 1) if several else values[:, 0]
        data = dense_on_host(table)
        shown = data.astype(object) if schema.encodings else None
        for position, encoding in schema.encodings.items():
            shown[:, position] = readable(encoding, data[:, position])  # type: ignore[index]
        explanation = shap.Explanation(
            values[:, :-1],
            base_values=values[:, -1],
            data=data + schema.origins,
            display_data=shown,
            feature_names=feature_names(schema),
        )
        if several and hasattr(self, "classes_"):
            explanation.output_names = list(map(str, self.classes_))
        return explanation

    def importances(self, importance_type: str | None = None) -> np.ndarray:
        """Each column's "gain", "weight", "cover", "total_gain" or "total_cover", unscaled.

        The linear booster has only "weight": the size of the column's coefficients.
        """
        check_is_fitted(self)
        kind = self._importance_kind(importance_type)
        if not isinstance(self.model_, LinearModel):
            return forest_importances(self.forest_, self.n_features_in_, kind)
        if kind != "weight":
            raise ValueError(f"booster='gblinear' has importance_type='weight', not {kind!r}")
        return np.abs(self.model_.coefficients).sum(axis=0)

    def _importance_kind(self, given: str | None = None) -> str:
        usual = "weight" if isinstance(self.model_, LinearModel) else "gain"
        return given or self.importance_type or usual

    @property
    def feature_importances_(self) -> np.ndarray:
        """`importances()` scaled to sum to 1; all zero if no column is used."""
        importances = self.importances()
        return importances / (importances.sum() or 1)


def _terms(model: LinearModel, schema: Schema, table: Table) -> np.ndarray:
    """A linear model's Shapley values against a row of zeros, which is what missing means to it."""
    values = np.empty((table.n_rows, model.n_outputs, table.n_features + 1))
    values[:, :, :-1] = zero_filled(schema, dense_on_host(table))[:, None] * model.coefficients
    values[:, :, -1] = model.base_margin + model.bias
    return values
