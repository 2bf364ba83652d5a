"""Which query each row belongs to, and the queries' weights."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuboost.backends import Array, array_module, placed_like, to_host
from gpuboost.backends.arrays import count_true
from gpuboost.data.columns import beside
from gpuboost.data.containers import as_array
from gpuboost.data.frames import ArrowFrame, as_frame
from gpuboost.data.targets import learn_codes, numeric_targets, row_weights


def split_off_qid(X: Any) -> tuple[Any, Any]:
    """`X` without its column "qid", and that column, or None if it has none."""
    frame = None if isinstance(X, np.ndarray) else as_frame(X)
    if frame is None or "qid" not in (frame.labels or ()):
        return X, None
    if isinstance(frame, ArrowFrame):  # narwhals does not know record batches
        return frame.native.drop_columns("qid"), frame.native.column("qid")
    import narwhals

    columns = narwhals.from_native(frame.native, eager_only=True)
    return columns.drop("qid").to_native(), columns.get_column("qid").to_native()


def read_queries(qid: Any, group: Any, n_rows: int, place: str) -> tuple[Array, int]:
    """Each row's query, numbered in the order of `group` or of sorted `qid`, and their count."""
    if (qid is None) == (group is None):
        raise ValueError(
            f"{place}Ranking needs exactly one of qid, group, or a column 'qid' in X "
            "(eval_qid or eval_group for evaluation sets)"
        )
    if qid is not None:
        distinct, numbers = learn_codes(qid, n_rows, f"{place}qid")
        with beside(numbers):
            return numbers.astype(np.int64), len(distinct)
    name = f"{place}group"
    sizes = to_host(numeric_targets(group, _length(group, name), name))
    if sizes.ndim > 1 or (sizes < 0).any() or (sizes % 1).any() or sizes.sum() != n_rows:
        raise ValueError(
            f"{name} must list each query's number of rows, adding up to X's {n_rows}; "
            f"it adds up to {sizes.sum():g}. To name each row's query, pass qid."
        )
    return np.repeat(np.arange(len(sizes)), sizes.astype(np.int64)), len(sizes)


def spread_weights(given: Any, queries: Array, n_queries: int, name: str) -> Array:
    """Each row's weight, from one for each query, or one for each row that its query shares."""
    if given is None or not as_array(given, name).ndim:
        return row_weights(given, len(queries), name)
    count = _length(given, name)
    if count not in (n_queries, len(queries)):
        raise ValueError(
            f"{name} has {count} weights, but needs one for each of the {n_queries} queries"
        )
    weights: Array = row_weights(given, count, name)
    with beside(weights):
        queries = placed_like(queries, weights)
        if count != len(queries):
            return weights[queries]
        by_query = array_module(weights).zeros(n_queries)
        by_query[queries] = weights
        if count_true(differs := by_query[queries] != weights):
            raise ValueError(
                f"{name} differs within the query of row {int(differs.argmax())}. "
                "A ranker weighs queries, not rows: give one weight for each query."
            )
    return weights


def _length(values: Any, name: str) -> int:
    shape = as_array(values, name).shape
    if not shape or not shape[0]:
        raise ValueError(f"{name} must hold a number for each query, not {values!r}")
    return shape[0]
