"""What a linear model asks of a table's columns."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np
from scipy import sparse

from gpuboost import backends
from gpuboost.backends.arrays import as_floats
from gpuboost.data.columns import beside
from gpuboost.data.schema import Schema


def refuse_categories(schema: Schema) -> None:
    for position, encoding in schema.encodings.items():
        if encoding.levels is not None:
            raise ValueError(
                f"{schema.describe(position)} holds text or categories, but a linear model needs "
                "numbers. Encode it (with OneHotEncoder, say), or use trees."
            )


def in_callers_units(schema: Schema, block: Any) -> Any:
    """Add back what the schema took off huge integers, since `coef_` refers to the real values."""
    if not schema.encodings or not schema.origins.any():
        return block
    with beside(block):
        dense = block.toarray() if sparse.issparse(block) else block
        return as_floats(dense) + backends.placed_like(schema.origins, dense)


def refuse_non_finite(schema: Schema, matrix: Any) -> None:
    if sparse.issparse(matrix):
        columns = matrix.indices[~np.isfinite(matrix.data)]
    else:
        columns = np.flatnonzero(~np.isfinite(backends.to_host(matrix)).all(axis=0))
    if len(columns):
        position = int(columns.min())
        refuse_column(schema.describe(position), matrix[:, position : position + 1])


def refuse_column(name: str, values: Any) -> NoReturn:
    """Raise the error for a column whose sums are not usable."""
    values = values.data if sparse.issparse(values) else backends.to_host(values)
    if np.isfinite(values).all() and len(values):
        raise ValueError(
            f"{name} holds values whose squares float64 cannot hold (the largest here is "
            f"{np.abs(values).max():g}), or is not finite on another worker. Change its unit."
        )
    found = "infinity" if np.isinf(values).any() else "NaN or a missing value"
    raise ValueError(
        f"{name} holds {found}, but a linear model needs finite numbers. Impute or drop such "
        "rows, or use trees, which accept them."
    )
