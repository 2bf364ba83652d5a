"""Monotone and interaction constraints, from the forms that users write to arrays."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from itertools import chain, islice
from typing import Any

import numpy as np

from gpuboost.data.names import by_label, listed
from gpuboost.data.schema import Schema


def _literal(parameter: str, value: Any) -> Any:
    try:
        return ast.literal_eval(value.strip()) if isinstance(value, str) else value
    except (SyntaxError, ValueError):
        raise ValueError(f"{parameter} cannot be read: {value!r}") from None


def monotone_directions(constraints: Any, schema: Schema) -> np.ndarray:
    """1, 0 or -1 for each column."""
    name, directions = "monotone_constraints", [0] * schema.n_features
    constraints = by_label(_literal(name, constraints))
    if isinstance(constraints, Mapping):
        columns = schema.labels.positions(name, constraints)
        for column, direction in zip(columns, constraints.values(), strict=True):
            directions[column] = direction
    elif constraints is not None and np.size(constraints):
        directions = np.ravel(constraints).tolist()
    if len(directions) != schema.n_features or any(d not in (-1, 0, 1) for d in directions):
        raise ValueError(
            f"{name} must give 1, 0 or -1 for each of the {schema.n_features} columns, "
            f"or be a dict of them; got {constraints!r}"
        )
    for column in np.flatnonzero(directions).tolist():
        if schema.levels[column] is not None:
            raise ValueError(f"{name} names column {column}, whose categories have no order")
    return np.array(directions, np.int32)


def interaction_groups(constraints: Any, schema: Schema) -> np.ndarray | None:
    """(columns, words) uint64, with a bit for each group that a column is in."""
    name = "interaction_constraints"
    groups = (
        _literal(name, constraints or None) if isinstance(constraints, str) else listed(constraints)
    )
    if groups is None:
        return None
    if not np.iterable(groups) or any(isinstance(g, str) or not np.iterable(g) for g in groups):
        raise ValueError(f"{name} must be a list of lists of columns, not {constraints!r}")
    groups = list(map(list, groups))
    columns = iter(schema.labels.positions(name, chain(*groups)))
    bits = np.zeros((schema.n_features, -(-len(groups) // 64)), np.uint64)
    for number, group in enumerate(groups):
        for column in islice(columns, len(group)):
            bits[column, number // 64] |= np.uint64(1 << number % 64)
    return bits if len(groups) else None
