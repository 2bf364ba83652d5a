"""Writing a fitted estimator in other libraries' formats. See docs/exporting.md."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from gpuboost.estimators.base import Estimator
from gpuboost.estimators.predicting import Predicting
from gpuboost.model.exportable import exportable_forest, exported_inputs
from gpuboost.model.files import FilePath
from gpuboost.model.linear import LinearModel
from gpuboost.model.xgboost_writer import write_xgboost


class OnnxExporting(Estimator):
    def _describe_in(self, graph: Any) -> None:
        """Add the model's margins and outputs to an `onnx_writer.Graph`."""
        raise NotImplementedError

    def to_onnx(self, path: FilePath) -> None:
        """Write an ONNX model whose input "X" is float32, or refuse and name the cause."""
        from gpuboost.model.onnx_writer import Graph  # needs the `onnx` extra

        check_is_fitted(self, "schema_")
        graph = Graph(self.schema_)
        self._describe_in(graph)
        graph.write(path)

    def export_inputs(self, X: Any) -> np.ndarray:
        """`X` as the float32 matrix that an exported model reads: levels as codes, and NaN."""
        check_is_fitted(self, "schema_")
        return exported_inputs(self.schema_, self.schema_.table(X))


class LinearExporting(OnnxExporting):
    coef_: np.ndarray
    intercept_: Any

    def _describe_in(self, graph: Any) -> None:
        graph.add_linear(np.atleast_2d(self.coef_), np.atleast_1d(self.intercept_))
        graph.output_predictions("identity")


class Exporting(Predicting, OnnxExporting):
    def to_xgboost(self, path: FilePath) -> None:
        """Write XGBoost's JSON model, which Treelite also reads, or refuse and name the cause."""
        check_is_fitted(self)
        parameters, targets = self.get_params(deep=False), self._export_targets()
        write_xgboost(
            path, self.model_, self.schema_, self.objective_, self.link_, parameters, targets
        )

    def _describe_in(self: Any, graph: Any) -> None:
        if isinstance(model := self.model_, LinearModel):
            graph.add_linear(model.coefficients, model.base_margin + model.bias, True)
        else:
            graph.add_forest(exportable_forest(model, self.schema_))
        if is_classifier(self):
            graph.output_classes(self.link_, self.classes_, self.multilabel_)
        else:
            graph.output_predictions(self.link_)
