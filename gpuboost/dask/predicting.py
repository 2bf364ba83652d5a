"""A fitted estimator's method as a lazy function of a Dask collection."""

from __future__ import annotations

import copy
from typing import Any

import dask
import dask.array
import numpy as np

from gpuboost.backends import to_host
from gpuboost.dask.placing import aligned, in_whole_rows


def lazily(model: Any, method: str, X: Any, base_margin: Any = None, **options: Any) -> Any:
    """An array for an array. For a frame, a series or frame with its index."""
    X = in_whole_rows("X", X)
    is_array = isinstance(X, dask.array.Array)
    if is_array and X.ndim != 2:
        raise ValueError(f"X must be 2-D, but has shape {X.shape}")
    # A call on no rows gives the result's type and width, and refuses wrong columns at once.
    on_client = copy.copy(model).set_params(device="cpu")
    no_rows = np.zeros((0, X.shape[1]), X.dtype) if is_array else X._meta
    example = _call(no_rows, on_client, method, options)
    shared = dask.delayed(model, traverse=False)
    margins = [] if base_margin is None else [aligned(X, "base_margin", base_margin)]
    if margins and isinstance(margins[0], dask.array.Array) != is_array:
        raise TypeError("X and base_margin must both be Dask arrays, or neither")
    if not is_array:
        return X.map_partitions(
            _call, shared, method, options, *margins, meta=example, align_dataframes=False
        )
    width = dict(zip("klm", example.shape[1:], strict=False))
    indexed = [part for own in margins for part in (own, "in"[: own.ndim])]
    return dask.array.blockwise(
        _call,
        "i" + "".join(width),
        *(X, "ij", shared, None, method, None, options, None, *indexed),
        new_axes=width,
        concatenate=True,
        align_arrays=False,
        meta=example,
    )


def _call(X: Any, model: Any, method: str, options: Any, base_margin: Any = None) -> Any:
    margin = {} if base_margin is None or not X.shape[0] else {"base_margin": base_margin}
    values = getattr(model, method)(X, **options, **margin)
    if not hasattr(X, "iloc"):
        return values
    kind = X._constructor_sliced if values.ndim == 1 else X._constructor
    return kind(to_host(values), index=X.index)
