"""The current GPU and its memory."""

from __future__ import annotations

import os
import traceback
from types import ModuleType, TracebackType
from typing import Any

import cupy
import numpy as np

from gpuboost import backends
from gpuboost.backends import Array

_first_user: int | None = None  # the process in which CUDA was first used


class Session:
    """Makes a GPU current, and gives its memory back when the work inside fails."""

    def __init__(self, ordinal: int | None, n_jobs: int | None) -> None:
        global _first_user
        _first_user = _first_user or os.getpid()
        if _first_user != os.getpid():
            raise RuntimeError(
                "CUDA cannot be used in a process forked after it was started. "
                "Use the 'spawn' start method, or device='cpu' in the child."
            )
        if ordinal is not None and ordinal >= (count := cupy.cuda.runtime.getDeviceCount()):
            raise ValueError(f"device='cuda:{ordinal}' was asked for, but {count} GPUs are visible")
        self._device = cupy.cuda.Device(ordinal)

    def __enter__(self) -> ModuleType:
        self._device.__enter__()
        return backends.load("cuda")

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        try:
            if error is None:
                return
            traceback.clear_frames(trace)  # a notebook keeps the traceback, and so its arrays
            cupy.get_default_memory_pool().free_all_blocks()
            if isinstance(error, cupy.cuda.memory.OutOfMemoryError):
                raise MemoryError(
                    f"The GPU has too little memory. {error} Use fewer rows, columns or "
                    "evaluation sets, lower max_bin or max_depth, or pass device='cpu'."
                ) from None
        finally:
            self._device.__exit__(kind, error, trace)


def device_name() -> str:
    return f"cuda:{cupy.cuda.Device().id}"


def view_of(data: Any) -> Array:
    if isinstance(data, cupy.ndarray):
        return data
    with cupy.cuda.Device(data.__dlpack_device__()[1]):
        return cupy.from_dlpack(data)


def to_device(array: Array) -> Array:
    if isinstance(array, np.ndarray) and array.dtype.names:
        array = np.ascontiguousarray(array).view(np.uint8).reshape(*array.shape, array.itemsize)
    return cupy.asarray(array)


def empty_records(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    return cupy.empty((*shape, dtype.itemsize), np.uint8)


def read_records(records: Array, dtype: np.dtype) -> np.ndarray:
    return records.get().view(dtype)[..., 0]


def free_bytes() -> int:
    return cupy.cuda.Device().mem_info[0] + cupy.get_default_memory_pool().free_bytes()


def histogram_budget() -> int:
    return min(free_bytes() // 3, 4 << 30)


def batch_budget() -> int:
    return min(free_bytes() // 8, 256 << 20)


def reads_are_free() -> bool:
    return False
