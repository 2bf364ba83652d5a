"""A table as the float32 matrix that an exported model reads."""

from __future__ import annotations

from weakref import WeakKeyDictionary

import numpy as np

from gpuboost.data.schema import Schema
from gpuboost.data.table import Table
from gpuboost.model.exportable import dense_on_host, exported_codes, rounded_up
from gpuboost.model.forest import Forest

_EDGES: WeakKeyDictionary[Forest, dict[int, np.ndarray]] = WeakKeyDictionary()


def exported_inputs(schema: Schema, table: Table, forest: Forest | None) -> np.ndarray:
    """The float32 matrix that an exported model reads."""
    exact = dense_on_host(table)
    for position, encoding in schema.encodings.items():
        if encoding.levels is not None:
            known = ~np.isnan(exact[:, position])
            codes = exact[known, position].astype(np.int64)
            exact[known, position] = exported_codes(encoding)[codes]
    with np.errstate(over="ignore"):
        inputs = (exact + schema.origins).astype(np.float32, order="C")
    if forest is not None:
        moved = (inputs != exact).any(axis=0) & (schema.origins == 0)
        for position, edges in _edges_by_column(forest).items():
            if moved[position]:
                inputs[:, position] = _rounded_between(exact[:, position], edges)
    return inputs


def _edges_by_column(forest: Forest) -> dict[int, np.ndarray]:
    """The distinct finite thresholds. Kept, as finding them costs more than encoding a few rows."""
    if (edges := _EDGES.get(forest)) is None:
        numeric = (forest.feature >= 0) & ~forest.categorical & np.isfinite(forest.threshold)
        nodes = np.flatnonzero(numeric)[np.argsort(forest.feature[numeric])]
        columns, firsts = np.unique(forest.feature[nodes], return_index=True)
        groups = np.split(forest.threshold[nodes], firsts)[1:]
        edges = _EDGES[forest] = dict(zip(columns.tolist(), map(np.unique, groups), strict=True))
    return edges


def _rounded_between(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The nearest float32 to each value that is on the same side of every edge."""
    bins, above = edges.searchsorted(values, side="right"), rounded_up(edges)
    with np.errstate(over="ignore"):
        below = np.nextafter(above, np.float32(-np.inf))
        rounded = values.astype(np.float32)
    return rounded.clip(np.r_[-np.inf, above][bins], np.r_[below, np.inf][bins])
