"""Where this backend's arrays live: on the host."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

import numpy as np

from gpuboost import backends
from gpuboost.backends import Array


class Session:
    """Entered around all work on a backend; `backends.use` makes one."""

    def __init__(self, ordinal: int | None, n_jobs: int | None) -> None:
        # Formulas work out both sides of a `where`, and hashes wrap around.
        self._quiet = np.errstate(all="ignore")

    def __enter__(self) -> ModuleType:
        self._quiet.__enter__()
        return backends.load("numpy")

    def __exit__(self, *error: Any) -> None:
        self._quiet.__exit__(*error)


def device_name() -> str:
    return "cpu"


def to_device(array: Array) -> Array:
    """`array` where this backend can read it, copied only if it is elsewhere."""
    return backends.to_host(array)


def resident_blocks(blocks: Iterable[tuple[int, Array]]) -> Iterator[tuple[int, Array]]:
    """A table's dense blocks where this backend can read them, each until the next is asked for."""
    return ((first_row, backends.to_host(block)) for first_row, block in blocks)


def rows_at_once(row_bytes: int) -> int:
    """How many rows of bins it takes to keep the device busy; 0 if any block will."""
    return 0


def synchronize() -> None:
    """Wait for the queued work. Call it before other threads or streams can see its results."""


def empty_records(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """An array of records. On a GPU a record is a last axis of bytes."""
    return np.empty(shape, dtype)


def read_records(records: Array, dtype: np.dtype) -> np.ndarray:
    return records


def free_bytes() -> int:
    return backends.UNLIMITED


def histogram_budget() -> int:
    """The most bytes that a fit's histograms may take."""
    return 512 << 20


def batch_budget() -> int:
    """How many bytes the trees that grow together may work on; on a CPU, about its cache."""
    return 4 << 20


def buffer_budget() -> int:
    """How many bytes of finished trees may wait before the host reads them."""
    return 1 << 20


def reads_are_free() -> bool:
    """Whether the host can look at a record without making the device wait."""
    return True
