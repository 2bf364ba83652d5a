"""Operations on an array wherever it lives, for which CuPy has none that would do.

CuPy's arithmetic turns float32 subnormals into zero, and each of its `any`, `all` and
`count_nonzero` takes seconds to compile.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuboost.backends import Array, array_module, is_on_gpu, load, to_host
from gpuboost.backends.hashing import mix


def as_floats(array: Array, dtype: Any = np.float64) -> Array:
    """The same values as aligned float32 or float64, copied only if need be."""
    if is_on_gpu(array):
        with array.device:
            return load("cuda").arrays.as_floats(array, np.dtype(dtype))
    return array.astype(dtype, copy=not array.flags.aligned)


def count_true(mask: Array) -> int:
    if is_on_gpu(mask):
        with mask.device:
            return load("cuda").arrays.count_true(mask)
    return int(np.count_nonzero(mask))


def value_range(values: Array) -> tuple[float, float]:
    """The lowest and highest of some values, or NaN for both if one is NaN."""
    if is_on_gpu(values):
        with values.device:
            return load("cuda").arrays.value_range(as_floats(values))
    return float(values.min()), float(values.max())


def largest_magnitude(values: Array) -> float:
    return max(map(abs, value_range(values))) if values.size else 0.0


def hashed(key: np.uint64, ids: Array) -> Array:
    """`mix(key, id)` for each int64 id."""
    if is_on_gpu(ids):
        with ids.device:
            return load("cuda").arrays.hashed(key, ids)
    return mix(key, ids)


def sum_by(groups: Array, n_groups: int, values: Array = None) -> Array:
    """Each group's count, or its exact sum of int64 values."""
    xp = array_module(groups)
    sums = xp.zeros(n_groups, np.uint64)  # every CuPy can add these atomically
    xp.add.at(sums, groups, np.uint64(1) if values is None else values.view(np.uint64))
    return sums.view(np.int64)


def host_value(value: Any) -> Any:
    """A parameter with its arrays on the host, and integers as Python's, which cannot overflow."""
    if type(value) in (list, tuple):
        return type(value)(map(host_value, value))
    if type(value) is dict:
        return {key: host_value(item) for key, item in value.items()}
    value = to_host(value)
    value = value[()] if isinstance(value, np.ndarray) and not value.ndim else value
    return value.item() if isinstance(value, np.integer) and value.dtype.kind != "m" else value
