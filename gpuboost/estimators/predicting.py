"""Predicting with a fitted boosted estimator."""

from __future__ import annotations

from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy.sparse import issparse
from sklearn.utils.validation import check_is_fitted

from gpuboost import backends
from gpuboost.backends import Array, Backend
from gpuboost.backends.arrays import host_value
from gpuboost.boosting.boosters import MODEL_KINDS, Model
from gpuboost.boosting.links import apply_link
from gpuboost.boosting.task import check_margin
from gpuboost.data.schema import Schema
from gpuboost.data.sparse import few_rows_in_full
from gpuboost.data.table import Table, beside_table
from gpuboost.estimators.arguments import read_margin, read_table
from gpuboost.estimators.state import BoostedState
from gpuboost.model.forest import Forest
from gpuboost.model.prediction import Predictor

IterationRange = tuple[int, int] | None

# Kept outside the estimators, which predicting must not change and a pickle must not tie to a GPU.
_PREDICTORS: WeakKeyDictionary[Model, tuple[Any, Predictor]] = WeakKeyDictionary()


class Predicting(BoostedState):
    def _session(self) -> Any:
        if "model_" not in self.__dict__:
            check_is_fitted(self)
        return backends.use(self.device or "auto", self.n_jobs or self.nthread)

    def _table(self, X: Any, validate_features: bool = True) -> Table:
        """`X`, which may be a Dataset. Without `validate_features`, columns go by position."""
        schema = self.schema_
        if not validate_features and type(X) is not np.ndarray:
            reading = schema.encodings, schema.missing, False, schema.dense_only
            schema = Schema(schema.n_features, None, *reading)
        return read_table(schema, X)

    def _rounds(self, iteration_range: IterationRange) -> Any:
        if iteration_range is None:
            return self.model_
        (start, stop), n_rounds = host_value(iteration_range), self.model_.n_rounds
        if not 0 <= start <= (stop or n_rounds) <= n_rounds:
            raise ValueError(
                f"iteration_range {iteration_range} is outside the model's {n_rounds} rounds"
            )
        return self.model_.rounds(start, stop or n_rounds)

    def _predictor(self, backend: Backend, iteration_range: IterationRange) -> Predictor:
        """The last one made is kept, since making one costs more than predicting a few rows."""
        rounds = None if iteration_range is None else tuple(host_value(iteration_range))
        key = backend, backend.device_name(), rounds
        kept = _PREDICTORS.get(self.model_)
        if kept is None or kept[0] != key:
            make = MODEL_KINDS[type(self.model_)].predictor
            kept = key, make(backend, self._rounds(iteration_range), self.schema_)
            backend.synchronize()  # before another thread can find it
            _PREDICTORS[self.model_] = kept
        return kept[1]

    def _predict(
        self,
        X: Any,
        output_margin: bool,
        base_margin: Any,
        iteration_range: IterationRange,
        validate_features: bool = True,
    ) -> Array:
        """(outputs, rows), on the GPU if X is and otherwise on the host."""
        with self._session() as backend:
            full = few_rows_in_full(X) if issparse(X) and not self.schema_.dense_only else None
            table = self._table(X if full is None else full, validate_features)
            if base_margin is not None:
                base_margin = read_margin(base_margin, table.n_rows, "base_margin")
                check_margin(base_margin, self.model_.n_outputs)
            margins = self._predictor(backend, iteration_range).margins(table, base_margin)
            return beside_table(
                margins if output_margin else apply_link(backend, self.link_, margins), table
            )

    def apply(self, X: Any, iteration_range: IterationRange = None) -> Array:
        """(rows, trees): the number, within its tree, of the leaf that each row reaches."""
        with self._session() as backend:
            table, forest = self._table(X), self._rounds(iteration_range)
            if not isinstance(forest, Forest):
                raise ValueError(f"apply needs trees, and booster={self.booster!r} has none")
            roots = np.repeat(forest.tree_starts[:-1], np.diff(forest.tree_starts))
            numbers = (np.arange(len(roots)) - roots).astype(np.float64)
            numbered = replace(forest, value=numbers, base_margin=np.zeros(forest.n_trees))
            leaves = Predictor(backend, numbered, self.schema_).margins(table)
            return beside_table(leaves.T.astype(np.int32), table)


def rows_first(values: Array) -> Array:
    """(outputs, rows) as users expect it: (rows,) for one output, else (rows, outputs)."""
    return values[0] if len(values) == 1 else values.T
