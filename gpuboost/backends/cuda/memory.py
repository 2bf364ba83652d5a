"""The current GPU and its memory."""

from __future__ import annotations

import math
import os
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from importlib import import_module
from types import ModuleType, TracebackType
from typing import Any

import cupy
import numpy as np

from gpuboost import backends
from gpuboost.backends import Array, gpu_sizes
from gpuboost.backends.cores import thread_count

_first_user: int | None = None  # the process in which CUDA was first used
_n_jobs: ContextVar[int | None] = ContextVar("n_jobs", default=None)
_MOST_COPYING_THREADS = 8  # which is more than the bus needs
_INITIALIZATION_ERROR = 3  # what CUDA answers in a child of any process that had used it
_FORKED = (
    "CUDA cannot be used in a process forked after it was started. "
    "Use the 'spawn' start method, or device='cpu' in the child."
)


# CuPy imports cupyx lazily, cupyx imports Optuna, and Optuna keeps a traceback for ever. On a
# thread of its own, that traceback leads to no frame that holds arrays.
with ThreadPoolExecutor(1) as _thread:
    _thread.submit(lambda: dir(import_module("cupyx"))).result()


class Session:
    """Makes a GPU current, and gives its memory back when the work inside fails.

    Leaving waits for that work, so any stream may then use, or free, the arrays that it touched.
    """

    def __init__(self, ordinal: int | None, n_jobs: int | None) -> None:
        global _first_user
        _first_user = _first_user or os.getpid()
        if _first_user != os.getpid():
            raise RuntimeError(_FORKED)
        try:
            count = cupy.cuda.runtime.getDeviceCount()
        except cupy.cuda.runtime.CUDARuntimeError as error:
            advice = _FORKED if error.status == _INITIALIZATION_ERROR else "Pass device='cpu'."
            raise RuntimeError(f"The GPU cannot be used ({error}). {advice}") from error
        if ordinal is not None and ordinal >= count:
            raise ValueError(f"device='cuda:{ordinal}' was asked for, but {count} GPUs are visible")
        self._device = cupy.cuda.Device(ordinal)
        self._n_jobs = n_jobs
        self._quiet = np.errstate(all="ignore")  # the host's share of the work, as on the CPU

    def __enter__(self) -> ModuleType:
        self._device.__enter__()
        self._quiet.__enter__()
        self._outer_jobs = _n_jobs.set(self._n_jobs)
        return backends.load("cuda")

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        try:
            synchronize()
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
            _n_jobs.reset(self._outer_jobs)
            self._quiet.__exit__(kind, error, trace)
            self._device.__exit__(kind, error, trace)


def device_name() -> str:
    return f"cuda:{cupy.cuda.Device().id}"


def copying_threads() -> int:
    return min(thread_count(_n_jobs.get()), _MOST_COPYING_THREADS)


def synchronize() -> None:
    cupy.cuda.get_current_stream().synchronize()


def view_of(data: Any) -> Array:
    if isinstance(data, cupy.ndarray):
        return data
    with cupy.cuda.Device(data.__dlpack_device__()[1]):
        return cupy.from_dlpack(data)


def to_device(array: Array) -> Array:
    if isinstance(array, np.ndarray) and array.dtype.names:
        array = np.ascontiguousarray(array).view(np.uint8).reshape(*array.shape, array.itemsize)
    elif backends.is_on_gpu(array):
        array = view_of(array)
        if array.data.device_id != cupy.cuda.runtime.getDevice():
            return _from_other_gpu(array)
    return cupy.asarray(array)


def _from_other_gpu(array: Array) -> Array:
    """CuPy refuses a strided source, and does not order the copy with the source GPU's work."""
    with array.device:
        source = array if array.flags.forc else cupy.ascontiguousarray(array)
        synchronize()
    copied = cupy.asarray(source)
    synchronize()  # before the source's memory can be reused
    return copied


def empty_on_host(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """A device array in pinned host memory, whose address is the same in kernels."""
    size, runtime = math.prod(shape) * dtype.itemsize, cupy.cuda.runtime
    try:  # not from CuPy's pool, which would round the size up to a power of two, and keep it
        pinned = cupy.cuda.PinnedMemory(size, runtime.hostAllocMapped | runtime.hostAllocPortable)
    except runtime.CUDARuntimeError as error:
        raise MemoryError(
            f"The bins do not fit on the GPU, and the host could not pin {size:,} bytes for them "
            f"({error}). Use fewer rows or columns, or gpuboost.dask."
        ) from None
    memory = cupy.cuda.UnownedMemory(pinned.ptr, size, pinned, runtime.getDevice())
    return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0))


def empty_records(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    return cupy.empty((*shape, dtype.itemsize), np.uint8)


def read_records(records: Array, dtype: np.dtype) -> np.ndarray:
    return records.get().view(dtype)[..., 0]


def free_bytes() -> int:
    pool = cupy.get_default_memory_pool()
    free, limit = cupy.cuda.Device().mem_info[0] + pool.free_bytes(), pool.get_limit()
    return min(free, max(limit - pool.used_bytes(), 0)) if limit else free


def histogram_budget() -> int:
    return gpu_sizes.histogram_share(free_bytes())


def batch_budget() -> int:
    return gpu_sizes.batch_share(free_bytes())


def buffer_budget() -> int:
    return gpu_sizes.buffer_share(free_bytes())


def reads_are_free() -> bool:
    return False
