"""Writing a model as ONNX. It reads float32 and writes float32, and sums in float64 between."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import gpuboost
from gpuboost.boosting.links import sorted_places
from gpuboost.data.schema import Schema
from gpuboost.model.atomic import write_atomically
from gpuboost.model.exportable import (
    check_columns,
    exportable_forest,
    exported_codes,
    needs_export_inputs,
    within_float32,
)
from gpuboost.model.files import FilePath
from gpuboost.model.forest import Forest
from gpuboost.model.onnx_trees import Ensemble, Lookups

_TREES_DOMAIN = "ai.onnx.ml"
_OPSETS = {"": 17, _TREES_DOMAIN: 3}
_IR_VERSION = 8  # of the release that brought those
_LINKS = {"identity": "Identity", "exp": "Exp", "softmax": "Softmax"}


class Graph:
    """A model in the making, from its input "X" to its margins and on to its outputs."""

    def __init__(self, schema: Schema, encoded_inputs: bool) -> None:
        self._schema, self._encoded_inputs = schema, encoded_inputs
        self._nodes: list[onnx.NodeProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []

    def _add(self, operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        """Append a node, with arrays as constants, and return the name of its result."""
        names = [
            own
            if isinstance(own, str)
            else self._add("Constant", value=numpy_helper.from_array(own))
            for own in inputs
        ]
        result = f"{operator}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def _output(self, name: str, source: str, kind: int, *shape: int) -> None:
        self._nodes.append(helper.make_node("Identity", [source], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, kind, ["rows", *shape]))

    def _numbers(self) -> str:
        """The input as float64, with NaN for the marker of missing values."""
        inputs, missing = self._add("Cast", "X", to=TensorProto.DOUBLE), self._schema.missing
        if self._encoded_inputs or isinstance(missing, str) or missing != missing:
            return inputs
        with np.errstate(over="ignore"):
            marker = np.array(float(missing)).astype(np.float32)
        if np.isinf(marker) != np.isinf(float(missing)) or (marker == 0) != (missing == 0):
            raise needs_export_inputs(f"float32 cannot hold missing={missing}")
        return self._add("Where", self._add("Equal", "X", marker), np.array(np.nan), inputs)

    def _look_up(self, source: str, default: int, values: np.ndarray, **keys: Any) -> str:
        return self._add(
            "LabelEncoder",
            source,
            domain=_TREES_DOMAIN,
            values_int64s=values.tolist(),
            default_int64=default,
            **keys,
        )

    def _levels(self, column: int) -> str:
        """(rows, 1): each level's position, or the number of levels if it is missing or unseen."""
        codes = exported_codes(self._schema.encoding(column))
        inputs = self._add("Gather", "X", np.array([column]), axis=1)
        keys = codes.astype(float).tolist()
        return self._look_up(inputs, len(codes), np.arange(len(codes)), keys_floats=keys)

    def _depths(self, levels: str, lookups: Lookups) -> str:
        own_levels = self._add("Gather", levels, lookups.sources, axis=1)
        keys = self._add("Add", own_levels, lookups.offsets)
        return self._look_up(keys, 0, lookups.depths, keys_int64s=lookups.keys.tolist())

    def add_forest(self, forest: Forest) -> None:
        forest = exportable_forest(forest, self._schema, self._encoded_inputs)
        within_float32(np.append(forest.value, forest.base_margin))
        ensemble, features = Ensemble(forest, self._schema), self._numbers()
        if ensemble.columns:
            levels = self._add("Concat", *map(self._levels, ensemble.columns), axis=1)
            parts = [self._add("Neg", levels)]
            if ensemble.lookups:
                parts.append(self._depths(levels, ensemble.lookups))
            parts = [self._add("Cast", part, to=TensorProto.DOUBLE) for part in parts]
            features = self._add("Concat", features, *parts, axis=1)
        self._n_outputs = forest.n_outputs
        self._margins = self._add(
            "TreeEnsembleRegressor", features, domain=_TREES_DOMAIN, **ensemble.attributes()
        )

    def add_linear(
        self, coefficients: np.ndarray, intercepts: np.ndarray, missing_is_zero: bool = False
    ) -> None:
        """`coefficients` is (outputs, features)."""
        check_columns(self._schema, np.flatnonzero(coefficients.any(axis=0)), self._encoded_inputs)
        inputs = self._numbers()
        if missing_is_zero:
            present = self._add("Equal", inputs, inputs)
            inputs = self._add("Where", present, inputs, np.zeros(1))
        sums = self._add("Add", self._add("MatMul", inputs, coefficients.T), intercepts)
        self._n_outputs = len(intercepts)
        self._margins = self._add("Cast", sums, to=TensorProto.FLOAT)

    def _linked(self, link: str) -> str:
        if link.startswith("sorted"):
            ascending = self._add("TopK", self._margins, np.array([self._n_outputs]), largest=0)
            self._nodes[-1].output.append("order")
            places = np.array(sorted_places(link, self._n_outputs))
            return self._add("Gather", ascending, places, axis=1)
        if link == "logistic":  # runtimes' Sigmoid is rough for small probabilities
            one, odds = np.ones(1, np.float32), self._add("Exp", self._add("Neg", self._margins))
            return self._add("Div", one, self._add("Add", one, odds))
        return self._add(_LINKS[link], self._margins)

    def output_predictions(self, link: str) -> None:
        self._output("predictions", self._linked(link), TensorProto.FLOAT, self._n_outputs)

    def output_classes(self, link: str, classes: np.ndarray, multilabel: bool) -> None:
        probabilities = self._linked(link)
        positive = self._add("Greater", self._margins, np.zeros(1, np.float32))
        flags = self._add("Cast", positive, to=TensorProto.INT64)
        if multilabel:
            self._output("label", flags, TensorProto.INT64, len(classes))
        else:
            if self._n_outputs == 1:
                codes = self._add("Squeeze", flags, np.array([1]))
                others = self._add("Sub", np.ones(1, np.float32), probabilities)
                probabilities = self._add("Concat", others, probabilities, axis=1)
            else:
                codes = self._add("ArgMax", self._margins, axis=1, keepdims=0)
            labels = _as_tensor_values(classes)
            kind = helper.np_dtype_to_tensor_dtype(labels.dtype)
            self._output("label", self._add("Gather", labels, codes), kind)
        self._output("probabilities", probabilities, TensorProto.FLOAT, len(classes))

    def write(self, path: FilePath) -> None:
        shape: list[int | str] = ["rows", self._schema.n_features]
        inputs = [helper.make_tensor_value_info("X", TensorProto.FLOAT, shape)]
        model = helper.make_model(
            helper.make_graph(self._nodes, "gpuboost", inputs, self._outputs),
            opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
            ir_version=_IR_VERSION,
            producer_name="gpuboost",
            producer_version=gpuboost.__version__,
        )
        write_atomically(path, model.SerializeToString())


def _as_tensor_values(classes: np.ndarray) -> np.ndarray:
    """Numbers stay numbers, and any other label becomes its text."""
    if classes.dtype.kind in "biuf":
        return classes
    if classes.dtype.kind == "O" and (numbers := np.array(classes.tolist())).dtype.kind in "biuf":
        return numbers if numbers.ndim == 1 else np.array(list(map(str, classes)), object)
    return np.array([str(label) for label in classes], object)
