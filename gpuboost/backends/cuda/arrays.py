"""Launchers for `kernels/arrays.cu`. See `gpuboost.backends.arrays`."""

from __future__ import annotations

from typing import Any

import cupy
import numpy as np

from gpuboost.backends import Array
from gpuboost.backends.cuda.launching import blocks_for, launch
from gpuboost.backends.cuda.source import Variant
from gpuboost.backends.selection import residual_of

_THREADS, _ITEMS = 256, 8
_ARRAYS = Variant("arrays.cu")
VARIANTS = [_ARRAYS]


def _over(values: Array, kernel: str, *arguments: Any) -> None:
    blocks = blocks_for(values.size, _ITEMS * _THREADS)
    launch(_ARRAYS, kernel, blocks, _THREADS, values, values.size, *arguments)


def _in_memory_order(array: Array) -> Array:
    return cupy.ascontiguousarray(array.T if array.flags.f_contiguous else array)


def as_floats(array: Array, dtype: np.dtype) -> Array:
    if array.dtype.name == "bfloat16":  # the upper half of a float32
        array = (array.view(np.uint16).astype(np.uint32) << np.uint32(16)).view(np.float32)
    if (array.dtype, dtype) != (np.float32, np.float64):
        return array.astype(dtype, copy=False)
    narrow = _in_memory_order(array)
    wide = cupy.empty(narrow.shape)
    _over(narrow, "widen_floats", wide)
    return (wide.T if array.flags.f_contiguous else wide).reshape(array.shape)


def count_true(mask: Array) -> int:
    count = cupy.zeros(1, np.int64)
    _over(_in_memory_order(mask), "count_true", count)
    return int(count[0])


def find_range(values: Array, keys: Array) -> None:
    """Raise two uint64 zeros to the keys of minus the lowest float64 and of the highest."""
    _over(_in_memory_order(values), "find_range", keys)


def value_range(values: Array) -> tuple[float, float]:
    find_range(values, keys := cupy.zeros(2, np.uint64))
    minus_lowest, highest = residual_of(keys.get().view(np.int64)).tolist()
    return 0.0 - minus_lowest, highest


def hashed(key: np.uint64, ids: Array) -> Array:
    hashes = cupy.empty(len(ids), np.uint64)
    _over(cupy.ascontiguousarray(ids), "hash_ids", hashes, key)
    return hashes
