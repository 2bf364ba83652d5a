"""Recognising what the user passed, and checking its shape."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from gpuboost.backends import Array, as_gpu_array, is_on_gpu, is_sparse_on_gpu, to_host
from gpuboost.data.columns import Column, read_array
from gpuboost.data.frames import Frame, as_frame
from gpuboost.data.values import EXACT_INTEGERS

MAX_ROWS = 2**31 - 1
MAX_COLUMNS = 2**24 - 1


class ArrayFrame(Frame):
    """A 2-D NumPy, masked or CuPy array."""

    def __init__(self, native: Array) -> None:
        super().__init__(native, None, native.shape)

    def column(self, position: int, name: str) -> Column:
        return read_array(self.native[:, position], name)

    def view(self) -> Array | None:
        plain = is_real(self.native) and not np.ma.isMaskedArray(self.native)
        return self.native if plain else None

    def rows(self) -> Any:
        plain = type(self.native) is np.ndarray and self.native.dtype.kind in "biufOU"
        return self.native.tolist() if plain else None


class RecordFrame(Frame):
    """A 1-D structured array."""

    def __init__(self, native: np.ndarray) -> None:
        self._fields = list(native.dtype.names or ())
        super().__init__(native, self._fields, (len(native), len(self._fields)))

    def column(self, position: int, name: str) -> Column:
        field = self.native[self._fields[position]]
        if field.ndim != 1:
            raise ValueError(f"{name} holds several values a row. Split it into plain columns.")
        return read_array(field, name)


class SparseFrame(Frame):
    """A SciPy matrix, or a CuPy one, which is read on the host."""

    def __init__(self, native: Any) -> None:
        super().__init__(to_host(native), None, native.shape)
        if is_sparse_on_gpu(native):
            self.home = native.data

    def view(self) -> Any:
        return self.native


def is_sparse(data: Any) -> bool:
    return sparse.issparse(data) or is_sparse_on_gpu(data)


def is_real(array: Array) -> bool:
    return array.dtype.kind in "biuf" or array.dtype.name == "bfloat16"


def open_frame(X: Any) -> Frame:
    """Any supported table, within the size limits."""
    frame = None if isinstance(X, (np.ndarray, list, tuple)) else as_frame(X)
    if frame is None:
        array = X if is_sparse(X) else as_array(X, "X")
        if array.dtype.kind == "c":
            raise ValueError("Complex data not supported: split X into real and imaginary parts")
        if array.dtype.names and array.ndim == 1:
            frame = RecordFrame(array)
        elif array.ndim != 2:
            raise _not_a_table(X, array.shape)
        else:
            frame = SparseFrame(array) if is_sparse(array) else ArrayFrame(array)
    if frame.n_rows > MAX_ROWS or frame.n_columns > MAX_COLUMNS:
        raise ValueError(
            f"X has {frame.n_rows:,} rows and {frame.n_columns:,} columns, but the limits are "
            f"{MAX_ROWS:,} rows and {MAX_COLUMNS:,} columns. Use a part of it."
        )
    return frame


def as_array(data: Any, name: str) -> Array:
    """A NumPy, masked or CuPy array in which no value has changed."""
    if isinstance(data, (list, tuple)) and data and np.ma.isMaskedArray(data[0]):
        data = np.ma.array(data)
    if isinstance(data, np.ndarray):
        if np.ma.isMaskedArray(data) and (data.dtype.names or np.ma.is_masked(data)):
            return np.ma.MaskedArray(np.asarray(data), np.ma.getmaskarray(data))
        return np.asarray(data)
    if is_on_gpu(data):
        return as_gpu_array(data)
    if hasattr(data, "__array__"):
        return np.asarray(data)
    if hasattr(data, "__dlpack__"):
        return np.from_dlpack(data)
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"The rows of {name} differ in length, or a cell is a list") from error
    # NumPy would make text or durations of numbers beside those, and round large integers.
    rounded = array.dtype.kind == "f" and (np.abs(array) >= np.float64(EXACT_INTEGERS)).any()
    return np.array(data, object) if rounded or array.dtype.kind in "USm" else array


def _not_a_table(X: Any, shape: tuple[int, ...]) -> Exception:
    if not shape:
        return TypeError(
            f"X must be a 2-D array, a data frame or a sparse matrix, not a {type(X).__name__}"
        )
    return ValueError(
        f"X must be 2-D, but has shape {shape}. Reshape your data: X.reshape(-1, 1) makes one "
        "column, X.reshape(1, -1) one row, and frame[[name]] or frame.iloc[[row]] keeps a frame."
    )
