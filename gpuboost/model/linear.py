"""The linear booster's model: its numbers, its predictions and its part of a model file."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from gpuboost import backends
from gpuboost.backends import Array, Backend
from gpuboost.backends.arrays import count_true
from gpuboost.data.columns import beside
from gpuboost.data.schema import Schema
from gpuboost.data.table import Table
from gpuboost.linear.columns import in_callers_units, refuse_non_finite
from gpuboost.linear.problem import linear_passes
from gpuboost.model.json_values import array_from, array_to_json


@dataclass(frozen=True, eq=False)
class LinearModel:
    """A margin is `base_margin + bias + x @ coefficients`, where a missing value counts as 0."""

    base_margin: np.ndarray  # (outputs,)
    bias: np.ndarray  # (outputs,)
    coefficients: np.ndarray  # (outputs, features)
    n_rounds: int

    @property
    def n_outputs(self) -> int:
        return len(self.base_margin)

    def rounds(self, start: int, stop: int) -> LinearModel:
        if (start, stop) != (0, self.n_rounds):
            raise ValueError("iteration_range needs trees: booster='gblinear' keeps only their sum")
        return self

    def to_dict(self) -> dict[str, Any]:
        arrays = {name: getattr(self, name) for name in ("base_margin", "bias", "coefficients")}
        return {"n_rounds": self.n_rounds} | {k: array_to_json(v) for k, v in arrays.items()}

    @classmethod
    def from_dict(cls, data: dict[str, Any], schema: Schema) -> LinearModel:
        base_margin = array_from(data["base_margin"], np.float64, name="base_margin")
        k, n_rounds = len(base_margin), data["n_rounds"]
        if not k or type(n_rounds) is not int or n_rounds < 0:
            raise ValueError(f"its linear model has {k} outputs and {n_rounds!r} rounds")
        bias = array_from(data["bias"], np.float64, (k,), "bias")
        shape = k, schema.n_features
        coefficients = array_from(data["coefficients"], np.float64, shape, "coefficients")
        return cls(base_margin, bias, coefficients, n_rounds)


def zero_filled(schema: Schema, block: Any) -> Any:
    """A block of a table with 0 for each missing value. Infinity is refused."""
    block = in_callers_units(schema, block)
    values = block.data if sparse.issparse(block) else block
    xp = backends.array_module(values)
    with beside(values):
        if not count_true(~xp.isfinite(values)):
            return block
        filled = xp.where(xp.isnan(values), values.dtype.type(0), values)
    if sparse.issparse(block):
        filled = type(block)((filled, block.indices, block.indptr), shape=block.shape)
    refuse_non_finite(schema, filled)
    return filled


class LinearPredictor:
    """A linear model made ready on one backend and device."""

    def __init__(self, backend: Backend, model: LinearModel, schema: Schema) -> None:
        self._backend, self._schema = backend, schema
        parts = model.base_margin[:, None], model.bias[:, None], model.coefficients
        self._base_margin, self._bias, self._coefficients = map(backend.to_device, parts)

    def margins(self, table: Table, base_margin: Array = None) -> Array:
        """(outputs, rows) on the device. A `base_margin` of that shape replaces the model's."""
        backend, passes = self._backend, linear_passes(self._backend)
        margins = backend.xp.empty((len(self._bias), table.n_rows))
        margins[...] = self._base_margin if base_margin is None else backend.to_device(base_margin)
        margins += self._bias
        for first, block in table.blocks():
            matrix = passes.resident(zero_filled(self._schema, block))
            products = passes.linear_predict(matrix, self._coefficients)
            margins[:, first : first + len(products)] += products.T
        return margins
