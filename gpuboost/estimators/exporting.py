"""Writing a fitted estimator in other libraries' formats. See docs/exporting.md."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from gpuboost.estimators.base import Estimator
from gpuboost.estimators.predicting import Predicting
from gpuboost.model.export_inputs import exported_inputs
from gpuboost.model.files import FilePath
from gpuboost.model.forest import Forest
from gpuboost.model.linear import LinearModel
from gpuboost.model.xgboost_writer import write_xgboost


class OnnxExporting(Estimator):
    def _describe_in(self, graph: Any) -> None:
        """Add the model's margins and outputs to an `onnx_writer.Graph`."""
        raise NotImplementedError

    def to_onnx(self, path: FilePath, *, encoded_inputs: bool = False) -> None:
        """Write an ONNX model whose input "X" is float32, or refuse and name the cause.

        `encoded_inputs=True` promises that it will be given `export_inputs(X)`. Without that, a
        model that would misread the plain numbers of `X` is refused.
        """
        from gpuboost.model.onnx_writer import Graph  # needs the `onnx` extra

        check_is_fitted(self, "schema_")
        graph = Graph(self.schema_, encoded_inputs)
        self._describe_in(graph)
        graph.write(path)
        if not encoded_inputs:
            self._point_to_export_inputs()

    def _forest_if_any(self) -> Forest | None:
        return model if isinstance(model := getattr(self, "model_", None), Forest) else None

    def _point_to_export_inputs(self) -> None:
        """Text cannot pass for float32, so this only tells the user what to do with it."""
        if (forest := self._forest_if_any()) is None:
            return
        used, schema = np.unique(forest.feature[forest.categorical]).tolist(), self.schema_
        if names := [schema.describe(j) for j in used if schema.encoding(j).holds_text]:
            warnings.warn(
                f"The exported model reads {', '.join(names[:5])}{'...' * (len(names) > 5)} as "
                "codes. Give it model.export_inputs(X), not X. encoded_inputs=True silences this.",
                stacklevel=3,
            )

    def export_inputs(self, X: Any) -> np.ndarray:
        """`X` as the float32 matrix that an exported model reads: levels as codes, and NaN.

        Each number is rounded so that it stays on its side of the trees' thresholds.
        """
        check_is_fitted(self, "schema_")
        return exported_inputs(self.schema_, self.schema_.table(X), self._forest_if_any())


class LinearExporting(OnnxExporting):
    coef_: np.ndarray
    intercept_: Any

    def _describe_in(self, graph: Any) -> None:
        graph.add_linear(np.atleast_2d(self.coef_), np.atleast_1d(self.intercept_))
        graph.output_predictions("identity")


class Exporting(Predicting, OnnxExporting):
    def to_xgboost(self, path: FilePath, *, encoded_inputs: bool = False) -> None:
        """Write XGBoost's JSON model, which Treelite also reads, or refuse and name the cause.

        `encoded_inputs` is as in `to_onnx`.
        """
        check_is_fitted(self)
        parameters, targets = self.get_params(deep=False), self._export_targets()
        parameters |= self.params_
        write_xgboost(
            path,
            self.model_,
            self.schema_,
            self.objective_,
            self.link_,
            parameters,
            targets,
            encoded_inputs,
        )
        if not encoded_inputs:
            self._point_to_export_inputs()

    def _describe_in(self: Any, graph: Any) -> None:
        if isinstance(model := self.model_, LinearModel):
            graph.add_linear(model.coefficients, model.base_margin + model.bias, True)
        else:
            graph.add_forest(model)
        if is_classifier(self):
            graph.output_classes(self.link_, self.classes_, self.multilabel_)
        else:
            graph.output_predictions(self.link_)
