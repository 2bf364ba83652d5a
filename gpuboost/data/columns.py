"""One column, whatever held it: either `Numbers` or `Coded` values."""

from __future__ import annotations

from collections import defaultdict
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, TypeAlias

import numpy as np

from gpuboost.backends import Array, array_module, is_on_gpu, placed_like, to_host
from gpuboost.backends.arrays import as_floats, count_true, value_range
from gpuboost.data.values import (
    EXACT_INTEGERS,
    NANOSECONDS,
    is_null,
    is_usable,
    kind_of_type,
    nanoseconds_of,
    number_of,
    shown,
    ticks_of,
)

NAN = float("nan")
_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_PLAIN_NUMBERS = frozenset({float, int, type(None), np.float64, np.int64})
_COUNTABLE_SPAN = 1 << 16  # whole numbers this close together are their own codes


@dataclass
class Numbers:
    """Ordered values. Dates and durations are whole ticks, `per_second` to the second."""

    values: Array  # of any real type; Python numbers where no NumPy type is exact
    absent: Array | None = None  # True at nulls; NaN values are null as well
    kind: str = "number"
    per_second: int = 1

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> Numbers:
        absent = None if self.absent is None else self.absent[rows]
        return Numbers(self.values[rows], absent, self.kind, self.per_second)

    def nulls(self) -> Array:
        nulls = self.values != self.values
        return nulls if self.absent is None else nulls | self.absent

    def all_null(self) -> bool:
        return count_true(self.nulls()) == len(self)

    def floats(self, origin: float = 0.0, missing: Any = NAN) -> Array:
        """The values less `origin` (in seconds, for times), with NaN at nulls."""
        values = self.values
        if self.per_second > 1:
            # Whole seconds and a fraction give one instant the same float in every unit.
            seconds, ticks = values // self.per_second, values % self.per_second
            floats = _less(seconds, origin) + ticks.astype(np.float64) / self.per_second
        else:
            floats = _less(values, origin)
        if self.absent is not None:
            floats = array_module(floats).where(self.absent, floats.dtype.type(NAN), floats)
        return blank_marker(floats, values, missing) if self.kind == "number" else floats

    def coded(self) -> Coded:
        values, xp = self.values, array_module(self.values)
        nulls = self.nulls()
        if (n_nulls := count_true(nulls)) == len(values):
            return Coded(xp.full(len(values), -1, np.int8), [])
        if n_nulls:
            values = xp.where(nulls, values[int(nulls.argmin())], values)
        distinct, codes = _factorise(values)
        if n_nulls:
            codes[nulls] = -1
        return Coded(codes, self._as_objects(distinct))

    def _as_objects(self, distinct: np.ndarray) -> list[Any]:
        if self.kind != "number":
            unit = {1: "s", 10**3: "ms", 10**6: "us", 10**9: "ns"}[self.per_second]
            time = np.timedelta64 if self.kind == "duration" else np.datetime64
            return [time(ticks, unit) for ticks in distinct.tolist()]  # type: ignore[call-overload]
        narrow = distinct.dtype.kind == "f" and distinct.itemsize < 8
        return list(distinct) if narrow else distinct.tolist()


@dataclass
class Coded:
    """Positions in a list of Python values, which may hold nulls and unused entries."""

    codes: Array  # -1 at nulls
    values: list[Any]
    declared: bool = False  # whether its type said that it is categorical

    def __len__(self) -> int:
        return len(self.codes)

    def coded(self) -> Coded:
        return self

    def used(self) -> dict[int, Any]:
        """The values that occur and are not null, by code."""
        seen = array_module(self.codes).zeros(len(self.values) + 1, bool)
        seen[self.codes] = True
        codes = np.flatnonzero(to_host(seen)[:-1]).tolist()
        values = zip(codes, map(self.values.__getitem__, codes), strict=True)
        return {code: value for code, value in values if type(value) is str or not is_null(value)}

    def spread(self, codes: Any, entries: Any, fill: Any, dtype: Any) -> Array:
        """Each row's entry, given those of some codes; the other rows get `fill`."""
        lookup = np.full(len(self.values) + 1, fill, dtype)
        lookup[list(codes)] = entries
        return placed_like(lookup, self.codes)[self.codes]

    def first(self, code: int) -> str:
        """Where a value first occurs, for an error message."""
        return f"{shown(self.values[code])} in row {int((self.codes == code).argmax())}"

    def numbers(self, used: dict[int, Any], kind: str) -> Numbers:
        """The column as ordered values, given that those in `used` are all of this kind."""
        exact = list(map(number_of if kind == "number" else nanoseconds_of, used.values()))
        per_second = 1
        if kind != "number":
            step = next(s for s in (NANOSECONDS, 1000, 1) if not any(v % s for v in exact))
            exact, per_second = [value // step for value in exact], NANOSECONDS // step
        if all(type(value) is int and abs(value) < 2**63 for value in exact):
            dtype: type = np.int64
        elif any(type(value) is int and abs(value) > EXACT_INTEGERS for value in exact):
            dtype = object
        else:
            dtype = np.float64
        values = self.spread(used, np.array(exact, dtype), 0, dtype)
        return Numbers(values, self.spread(used, False, True, bool), kind, per_second)


Column: TypeAlias = Numbers | Coded


def read_array(array: Array, name: str) -> Column:
    """A 1-D NumPy, masked or CuPy array as a column."""
    if isinstance(array, np.ma.MaskedArray):
        column, mask = read_array(np.asarray(array.data), name), np.ma.getmaskarray(array)
        if isinstance(column, Coded):
            return replace(column, codes=np.where(mask, -1, column.codes))
        return replace(column, absent=mask if column.absent is None else mask | column.absent)
    kind = array.dtype.kind
    if kind in "biuf":
        return Numbers(array)
    if kind in "Mm":
        ticks, per_second = ticks_of(array)
        return Numbers(
            ticks, np.isnat(array), "datetime" if kind == "M" else "duration", per_second
        )
    if kind in "OUST":
        return read_objects(array.tolist(), name)
    if kind == "c":
        raise ValueError(f"Complex data not supported: split {name} into real and imaginary parts")
    if np.can_cast(array.dtype, np.float32):  # bfloat16 and its relatives
        return Numbers(as_floats(array, np.float32))
    raise unusable_type(name, array.dtype)


def read_objects(values: list[Any], name: str) -> Column:
    if values and not isinstance(values[0], str) and (numbers := _plain_numbers(values)):
        return numbers
    code_of: dict[Any, int] = defaultdict(count().__next__)
    try:
        codes = np.fromiter(map(code_of.__getitem__, values), np.int32, len(values))
    except TypeError:  # something cannot be hashed
        _refuse_unusable(values, name)
        return read_objects([None if is_null(value) else value for value in values], name)
    if "unusable" in map(kind_of_type, set(map(type, code_of))):
        _refuse_unusable(values, name)
    return Coded(codes, list(code_of))


def _plain_numbers(values: list[Any]) -> Numbers | None:
    """Floats, integers and None, if one NumPy type holds them all exactly."""
    types, whole = set(map(type, values)), {int, np.int64}
    if types <= whole:
        integers = np.array(values)
        return Numbers(integers) if integers.dtype.kind in "iu" else None
    if not types <= _PLAIN_NUMBERS:
        return None
    floats = np.array(values, np.float64)
    rounded = types & whole and (np.abs(floats) >= EXACT_INTEGERS).any()
    return None if rounded else Numbers(floats)


def _refuse_unusable(values: list[Any], name: str) -> None:
    for row, value in enumerate(values):
        if isinstance(value, (complex, np.complexfloating)):
            raise ValueError(f"Complex data not supported: {name} holds one in row {row}")
        if not is_usable(value):
            raise TypeError(
                f"{name} holds a {type(value).__name__} in row {row}, but each cell of the "
                "argument must be a string, a number, a date or None. Convert or drop the column."
            )


def unusable_type(name: str, dtype: Any) -> TypeError:
    return TypeError(
        f"{name} has the type {dtype}, which is neither numbers, dates nor categories. "
        "Split it into plain columns, or drop it."
    )


def float_type(dtype: np.dtype) -> np.dtype:
    """float32 where that holds every value of `dtype`, otherwise float64."""
    return _FLOAT32 if dtype.itemsize <= (4 if dtype.kind == "f" else 2) else _FLOAT64


def blank_marker(floats: Array, values: Array, missing: Any) -> Array:
    """`floats` with NaN where `values` equals the marker, compared in their own precision."""
    if missing != missing or isinstance(missing, str):
        return floats
    dtype = values.dtype
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            marker = dtype.type(float(missing))
        if np.isinf(marker) != np.isinf(float(missing)) or (marker == 0) != (missing == 0):
            return floats
        if is_on_gpu(values) and dtype == _FLOAT32 and abs(marker) < np.finfo(dtype).tiny:
            values, marker = as_floats(values), np.float64(marker)
    elif dtype.kind in "iu":
        if (
            not isinstance(missing, int)
            or not np.iinfo(dtype).min <= missing <= np.iinfo(dtype).max
        ):
            return floats
        marker = dtype.type(missing)
    elif dtype.kind == "b" and missing not in (0, 1):
        return floats
    else:
        marker = missing
    return array_module(floats).where(values == marker, floats.dtype.type(NAN), floats)


def beside(array: Array) -> AbstractContextManager[Any]:
    """A context in which new arrays are made on this one's device."""
    return array.device if is_on_gpu(array) else nullcontext()


def select(selection: Any, example: Array) -> Any:
    """A slice or host index array, in the form that indexes `example`."""
    return selection if isinstance(selection, slice) else placed_like(selection, example)


def _less(values: Array, origin: float) -> Array:
    """`values - origin` as floats, rounded once. The origin is a whole number."""
    if not origin:
        return values.astype(float_type(values.dtype), copy=False)
    if values.dtype.kind == "O":
        return (values - int(origin)).astype(np.float64)
    if values.dtype.kind not in "iu" or values.dtype.itemsize < 8:
        return as_floats(values) - origin
    # Halves, because the difference of two 64-bit integers may not fit in one.
    high, low = divmod(int(origin), 2**32)
    word = values.dtype.type(2**32)
    highs, lows = (values // word).astype(np.float64), (values % word).astype(np.float64)
    return (highs - float(high)) * 2.0**32 + (lows - float(low))


def _factorise(values: Array) -> tuple[np.ndarray, Array]:
    """Ascending host values that include all of these, and each one's position among them."""
    xp, dtype, kind = array_module(values), values.dtype, values.dtype.kind
    if is_on_gpu(values) and dtype == _FLOAT32:
        values = as_floats(values)
    if kind in "biuf":
        low, high = value_range(values)
        if low >= -(2**31) and high < 2**31 and high - low < min(_COUNTABLE_SPAN, len(values)):
            codes = values.astype(np.int32)
            if kind != "f" or not count_true(codes != values):
                codes -= np.int32(low)
                return np.arange(int(low), int(high) + 1).astype(dtype), codes
    distinct = xp.unique(values)
    return to_host(distinct).astype(dtype, copy=False), xp.searchsorted(distinct, values)
