"""Choosing and entering a backend. Nothing outside this package knows the device.

A backend is a module with the names that `gpuboost.backends.numpy` exports.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from gpuboost.backends.detection import Choice, choose, cuda_obstacle

Array: TypeAlias = Any  # a NumPy or CuPy array
Backend: TypeAlias = ModuleType

CHOICE = choose()
UNLIMITED = sys.maxsize  # the free bytes of a backend whose memory is the system's to manage
_DLPACK_GPU_KINDS = (2, 13)  # kDLCUDA and kDLCUDAManaged


@cache
def load(name: str) -> Backend:
    return import_module(f"gpuboost.backends.{name}")


def resolve(device: str) -> tuple[str, int | None]:
    """The backend's name and the GPU's number (None: the current one) that `device` asks for."""
    if device == "auto":
        return CHOICE.name, None
    if device == "cpu":
        return CHOICE.cpu_name, None
    match = re.fullmatch(r"cuda(?::(\d+))?", device) if isinstance(device, str) else None
    if match is None:
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {device!r}")
    if CHOICE.name != "cuda" and (obstacle := cuda_obstacle()):
        raise RuntimeError(f"device={device!r} cannot be used: {obstacle}")
    return "cuda", None if match[1] is None else int(match[1])


def use(device: str = "auto", n_jobs: int | None = None) -> Any:
    """A context manager that gives the backend, with its GPU or threads made current."""
    name, ordinal = resolve(device)
    if n_jobs is not None and not isinstance(n_jobs, int | np.integer):
        n_jobs = np.asarray(to_host(n_jobs))[()]
        if not isinstance(n_jobs, np.integer):
            raise ValueError(f"n_jobs must be a whole number or None, not {n_jobs!r}")
    return load(name).Session(ordinal, n_jobs)


@contextmanager
def chosen(name: str) -> Iterator[None]:
    """For comparing backends: make device="auto" mean this one, in every thread."""
    global CHOICE
    before = CHOICE
    CHOICE = Choice(name, before.cpu_name if name == "cuda" else name, "chosen for a comparison")
    try:
        yield
    finally:
        CHOICE = before


def is_on_gpu(data: Any) -> bool:
    if isinstance(data, np.ndarray) or not hasattr(type(data), "__dlpack_device__"):
        return False
    return data.__dlpack_device__()[0] in _DLPACK_GPU_KINDS


def as_gpu_array(data: Any) -> Array:
    """A CuPy view of anything for which `is_on_gpu` holds."""
    if CHOICE.name != "cuda" and (obstacle := cuda_obstacle()):
        raise RuntimeError(f"an array on the GPU cannot be read: {obstacle}")
    return load("cuda").view_of(data)


def array_module(array: Array) -> ModuleType:
    """`numpy` or `cupy`, whichever holds this array."""
    return sys.modules["cupy"] if is_on_gpu(array) else np


def is_sparse_on_gpu(data: Any) -> bool:
    return type(data).__module__.startswith("cupyx.scipy.sparse")


def to_host(array: Array) -> Any:
    """Anything that is not on a GPU comes back as it is."""
    if type(array) is np.ndarray:
        return array
    if is_sparse_on_gpu(array):
        return array.get()
    return load("cuda").view_of(array).get() if is_on_gpu(array) else array


def placed_like(array: Array, example: Array) -> Array:
    """`array`, moved if need be to where `example` lives."""
    if not is_on_gpu(example):
        return to_host(array)
    with example.device:
        return load("cuda").to_device(array)
