"""A training or evaluation set during a fit, on the device."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from gpuboost.backends import Array, Backend
from gpuboost.backends.arrays import count_true
from gpuboost.backends.portable import Formula
from gpuboost.backends.records import UNIT_RANGE
from gpuboost.backends.structures import Thrift
from gpuboost.boosting.sums import exact_sum
from gpuboost.cluster import Cluster
from gpuboost.data.examples import Examples


class Rows:
    """This worker's rows. Totals and means are over the whole cluster."""

    margins: Array  # (outputs, rows); the booster sets them and keeps them current
    held_out: Array = None  # (outputs, rows) bool: rows that an output's trees do not learn from
    intercept: np.ndarray | None = None  # (outputs,) beside offsets, for the first trees to hold
    thrift = Thrift.NONE  # for bins that are learned from these rows

    def __init__(self, backend: Backend, examples: Examples, cluster: Cluster) -> None:
        def placed(array: Array) -> Array:
            return None if array is None else backend.xp.ascontiguousarray(backend.to_device(array))

        self.backend, self.examples, self.cluster = backend, examples, cluster
        self.n_rows = examples.table.n_rows
        self.targets, self.weights = placed(examples.targets), placed(examples.weights)
        self.row_ids = placed(examples.row_ids)

        # Not cached properties: Python 3.11 locks those, which deadlocks workers in one process.
        weights = self.weights
        with_weight = self.n_rows if weights is None else count_true(weights != 0)
        self.all_count = with_weight == self.n_rows
        self.total_rows: int = sum(cluster.gather(with_weight))
        self.total_weight: float = self.total_rows if weights is None else self.total(weights)

    def with_values(self, targets: Array, weights: Array = None) -> Rows:
        """The same rows with other targets, and perhaps other weights."""
        weights = self.weights if weights is None else weights
        return Rows(
            self.backend, replace(self.examples, targets=targets, weights=weights), self.cluster
        )

    @cached_property
    def weight_unit(self) -> float:
        """The power of two in which all weights add up to a whole number near 2^52."""
        return math.ldexp(1.0, max(math.frexp(self.total_weight)[1] - 52, -UNIT_RANGE))

    def whole_weights(self) -> Array:
        """(rows,) int64, in `weight_unit`."""
        weights = self.backend.xp.ones(self.n_rows) if self.weights is None else self.weights
        return self.backend.xp.rint(weights / self.weight_unit).astype(np.int64)

    def targets_of(self, outputs: slice) -> Array:
        """These outputs' columns of targets, or the one that they share."""
        return self.targets if len(self.targets) == 1 else self.targets[outputs]

    def total(self, values: Array) -> float:
        return exact_sum(self.backend, values, self.cluster)

    def mean(self, values: Array) -> float:
        """The weighted mean of one value for each row."""
        weighted = values if self.weights is None else values * self.weights
        return self.total(weighted) / self.total_weight

    def mean_of(self, formula: Formula, predictions: Array, parameters: np.ndarray) -> float:
        """The weighted mean of `formula(prediction, target, parameter)` over rows and outputs."""
        losses = self.backend.xp.empty(predictions.shape)
        on_device = self.backend.to_device(parameters)
        self.backend.evaluate(
            formula, predictions, None, self.targets, on_device, self.weights, losses
        )
        return self.total(losses) / self.total_weight / len(losses)
