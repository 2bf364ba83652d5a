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
from gpuboost.model.exportable import check_columns
from gpuboost.model.files import FilePath
from gpuboost.model.forest import Forest, starts_of
from gpuboost.model.topology import Topology

_TREES_DOMAIN = "ai.onnx.ml"
_OPSETS = {"": 17, _TREES_DOMAIN: 3}
_IR_VERSION = 8  # of the release that brought those
_LINKS = {"identity": "Identity", "exp": "Exp", "softmax": "Softmax"}


class Graph:
    """A model in the making, from its input "X" to its margins and on to its outputs."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._nodes: list[onnx.NodeProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._inputs = self._add("Cast", "X", to=TensorProto.DOUBLE)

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

    def add_forest(self, forest: Forest) -> None:
        """`forest` is from `exportable_forest`."""
        self._n_outputs = forest.n_outputs
        self._margins = self._add(
            "TreeEnsembleRegressor", self._inputs, domain=_TREES_DOMAIN, **_ensemble(forest)
        )

    def add_linear(
        self, coefficients: np.ndarray, intercepts: np.ndarray, missing_is_zero: bool = False
    ) -> None:
        """`coefficients` is (outputs, features)."""
        check_columns(self._schema, np.flatnonzero(coefficients.any(axis=0)), False)
        inputs = self._inputs
        if missing_is_zero:
            inputs = self._add("Where", self._add("IsNaN", "X"), np.zeros(1), inputs)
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


def _ensemble(forest: Forest) -> dict[str, Any]:
    """The attributes of a TreeEnsembleRegressor.

    A categorical split becomes a chain of tests for equality that share their true branch. (ONNX
    Runtime expands the newer operator's set tests by copying that branch for each member.)
    """
    shape = Topology(forest)
    lengths = np.maximum(np.diff(forest.level_starts), 1)
    starts, owner = starts_of(lengths), np.repeat(np.arange(len(lengths)), lengths)
    tree, is_split, is_test = shape.tree[owner], shape.is_split[owner], forest.categorical[owner]
    places, roots = np.arange(len(owner)), starts[shape.roots][tree]
    left, right = starts[shape.left[owner]], starts[shape.left[owner] + 1]
    otherwise = np.where(places + 1 < starts[owner + 1], places + 1, left)
    values = forest.threshold[owner]
    values[is_test] = forest.levels
    modes = np.where(is_test, "BRANCH_EQ", np.where(is_split, "BRANCH_LT", "LEAF"))
    integers = {
        "nodes_treeids": tree,
        "nodes_nodeids": places - roots,
        "nodes_featureids": forest.feature[owner] * is_split,
        "nodes_truenodeids": (np.where(is_test, right, left) - roots) * is_split,
        "nodes_falsenodeids": (np.where(is_test, otherwise, right) - roots) * is_split,
        "nodes_missing_value_tracks_true": forest.default_left[owner] & ~is_test,
        "target_treeids": tree[~is_split],
        "target_nodeids": (places - roots)[~is_split],
        "target_ids": tree[~is_split] % forest.n_outputs,
    }
    return {
        "n_targets": forest.n_outputs,
        "nodes_modes": modes.tolist(),
        "nodes_values_as_tensor": numpy_helper.from_array(values),
        "target_weights_as_tensor": numpy_helper.from_array(forest.value[~shape.is_split]),
        "base_values_as_tensor": numpy_helper.from_array(forest.base_margin),
        **{name: array.astype(np.int64).tolist() for name, array in integers.items()},
    }
