"""How one column becomes floats: learned at `fit`, and applied to every later table."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from gpuboost.backends import Array, array_module, to_host
from gpuboost.data.columns import NAN, Coded, Column, Numbers, blank_marker, float_type
from gpuboost.data.frames import Frame
from gpuboost.data.table import ALL, Selection
from gpuboost.data.values import (
    EXACT_INTEGERS,
    Level,
    kind_of,
    kind_of_type,
    level_from_json,
    level_of,
    level_to_json,
    shown,
)

MAX_LEVELS = 2**24  # so that every code is exact in float32
DATETIME_KINDS = ("datetime", "UTC datetime", "zoned datetime")
KINDS = ("number", "category", "duration", "empty", *DATETIME_KINDS)
MOST_COPIED_CELLS = 2**24
_WIDEST_REREAD = 1024  # beyond it, a block's stretch of a column is too short to pay for a call
_MOST_BINS = 65_536
_PLURALS = {
    "number": "numbers",
    "text": "text",
    "duration": "durations",
    "datetime": "dates without a time zone",
    "UTC datetime": "dates in UTC",
    "zoned datetime": "dates with a time zone",
}


@dataclass(frozen=True)
class Encoding:
    """A category becomes its position in `levels`, and anything else its distance from `origin`.

    Times are measured in seconds. An "empty" column held only nulls at `fit`.
    """

    kind: str = "number"
    origin: float = 0.0
    levels: list[Level] | None = None

    @cached_property
    def code_of(self) -> dict[Any, int]:
        return {level: code for code, level in enumerate(self.levels or ())}

    @cached_property
    def holds_text(self) -> bool:
        return bool(self.levels and isinstance(self.levels[-1], str))

    def apply(self, column: Column, name: str, missing: Any) -> Any:
        """Something with a `dtype` that gives the column's floats when indexed by rows."""
        if self.levels is not None:
            coded = column.coded()
            return self.codes(coded, _levels_used(coded, missing), name)
        if isinstance(column, Coded):
            used = _without_marker(column.used(), missing)
            strangers = [code for code, value in used.items() if not self._takes(kind_of(value))]
            if strangers and self.kind != "empty":
                raise self._changed(name, column.first(strangers[0]))
            kind = "number" if self.kind == "empty" else self.kind
            column = column.numbers({} if strangers else used, kind)
        elif not (self._takes(column.kind) or self.kind == "empty" or column.all_null()):
            raise self._changed(name, _PLURALS[column.kind])
        plain = column.kind == "number" and column.absent is None and missing != missing
        if plain and not self.origin and column.values.dtype.kind != "O":
            return column.values
        return _Converted(column, self.origin, missing)

    def codes(self, column: Coded, used: dict[int, Level], name: str) -> Array:
        assert self.levels
        # Numbers in place of text, or the reverse, would all pass as unseen levels.
        text = isinstance(self.levels[0], str)
        if text == self.holds_text and set(map(type, used.values())) != {str if text else int}:
            for code, level in used.items():
                if isinstance(level, str) != text:
                    raise self._changed(name, column.first(code), "text" if text else "number")
        entries = list(map(self.code_of.get, used.values(), repeat(NAN)))
        return column.spread(used, entries, NAN, np.float32)

    def to_dict(self) -> dict[str, Any]:
        if self.levels is None:
            return {"kind": self.kind, "origin": self.origin}
        return {"kind": self.kind, "levels": list(map(level_to_json, self.levels))}

    @classmethod
    def from_dict(cls, data: dict[str, Any], name: str) -> Encoding:
        kind = data["kind"]
        if kind not in KINDS:
            raise ValueError(f"{name} has the unknown kind {shown(kind)}")
        if kind != "category":
            if type(origin := data["origin"]) not in (int, float) or not float(origin).is_integer():
                raise ValueError(f"{name} has the origin {shown(origin)}")
            return cls(kind, float(origin))
        levels = list(map(level_from_json, data["levels"]))
        if not isinstance(data["levels"], list) or not 0 < len(levels) <= MAX_LEVELS:
            raise ValueError(f"{name} has no levels, or too many")
        if levels != _in_order(set(levels)):
            raise ValueError(f"the levels of {name} are repeated or out of order")
        return cls(kind, levels=levels)

    def _takes(self, kind: str) -> bool:
        kinds = {kind, "number" if self.kind == "empty" else self.kind}
        return len(kinds) == 1 or ("UTC datetime" in kinds and kinds <= set(DATETIME_KINDS))

    def _changed(self, name: str, found: str, kind: str | None = None) -> ValueError:
        return ValueError(
            f"{name} held {_PLURALS[kind or self.kind]} when the model was fitted, but now holds "
            f"{found}. Give the column the type that it had then."
        )


NUMBER = Encoding()
EMPTY = Encoding("empty")


class _Converted:
    """A column that is turned into floats only as its rows are asked for."""

    def __init__(self, column: Numbers, origin: float, missing: Any) -> None:
        self._column, self._origin, self._missing = column, origin, missing
        narrow = not origin and column.per_second == 1
        self.dtype = float_type(column.values.dtype) if narrow else np.dtype(np.float64)

    def __getitem__(self, rows: Any) -> Array:
        return self._column[rows].floats(self._origin, self._missing)


class _Reread:
    """A long column that cannot be viewed in place, so is read a stretch at a time."""

    def __init__(self, read: Callable[[slice], Any], n_rows: int, dtype: np.dtype) -> None:
        self._read, self._n_rows = read, n_rows
        self._whole: Any = None
        self.dtype = dtype

    def __getitem__(self, rows: Selection) -> np.ndarray:
        if isinstance(rows, slice):
            start, stop, step = rows.indices(self._n_rows)
            if step == 1:
                return self._read(slice(start, max(start, stop)))[ALL]
        elif len(rows) and rows[0] >= 0 and (rows[1:] >= rows[:-1]).all():
            return self._read(slice(int(rows[0]), int(rows[-1]) + 1))[rows - rows[0]]
        if self._whole is None:  # shuffled rows would read all of it every time
            self._whole = self._read(ALL)
        return self._whole[rows]


def kept(
    column: Any, frame: Frame, position: int, encoding: Encoding, name: str, missing: Any
) -> Any:
    """An encoded column, or a stand-in for it where keeping it would copy a large frame."""
    large = (
        frame.n_rows * frame.n_columns >= MOST_COPIED_CELLS and frame.n_columns <= _WIDEST_REREAD
    )
    if not large or encoding.levels or not frame.copies(position):
        return column

    def read(rows: slice) -> Any:
        return encoding.apply(frame.stretch(position, rows, name), name, missing)

    return _Reread(read, frame.n_rows, column.dtype)


def read_cells(rows: Sequence[Sequence[Any]], readers: list[Encoding | None]) -> np.ndarray | None:
    """A few rows of Python numbers and known kinds of level; None on meeting anything else."""
    cells: list[Any] = []
    for row in rows:
        for value, encoding in zip(row, readers, strict=True):
            kind = type(value)
            if kind is float or kind is int or kind is bool:
                if encoding is not None:
                    value = encoding.code_of.get(value) if value == value else NAN
            elif kind is str and encoding is not None and encoding.holds_text:
                value = encoding.code_of.get(value, NAN)
            else:
                value = NAN if kind_of_type(kind) == "null" else None
            if value is None:
                return None
            cells.append(value)
    return np.array(cells, np.float64).reshape(len(rows), -1)


def learn_encoding(
    column: Column, name: str, declared: bool, missing: Any, whole: bool = True
) -> tuple[Encoding, Any]:
    """A column's encoding, and the column as `Encoding.apply` would give it.

    Unless the column is `whole`, the origin is just 1 if it needs one.
    """
    if isinstance(column, Coded) and not (declared or column.declared):
        column = ordered_values(column, name, missing)
    if declared or isinstance(column, Coded):
        return _learn_levels(column.coded(), name, declared, missing)
    if column[:1].all_null() and column.all_null():
        encoding = EMPTY
    else:
        encoding = Encoding(column.kind, origin_of(column, name, missing, whole))
    return encoding, encoding.apply(column, name, missing)


def ordered_values(column: Coded, name: str, missing: Any) -> Column:
    """The column as Numbers, unless it holds text."""
    used = _without_marker(column.used(), missing)
    kind = _common_kind(column, used, name)
    return column if kind == "text" else column.numbers(used, kind)


def may_round(values: Array, limit: int = EXACT_INTEGERS) -> bool:
    """Whether these are integers of which some lie where float64 skips integers."""
    if values.dtype.kind not in "iuO" or values.dtype.itemsize < 8 or not values.size:
        return False
    return float(values.max()) >= limit or float(values.min()) <= -limit


def _learn_levels(column: Coded, name: str, declared: bool, missing: Any) -> tuple[Encoding, Any]:
    used = _levels_used(column, missing)
    distinct = set(used.values())
    if not distinct:
        return EMPTY, column.spread((), (), NAN, np.float32)
    levels = (encoding := encoding_of_levels(distinct, name)).levels or []
    if not (declared or column.declared) and _look_like_measurements(levels):
        warnings.warn(
            f"{name} holds numbers as text, such as {levels[0]!r}, so each is taken as a category. "
            "Convert the column to numbers, or name it in categorical_features.",
            stacklevel=2,
        )
    return encoding, encoding.codes(column, used, name)


def encoding_of_levels(distinct: set[Level], name: str) -> Encoding:
    if len(distinct) > MAX_LEVELS:
        raise ValueError(
            f"{name} has {len(distinct):,} levels, but the limit is {MAX_LEVELS:,}. "
            "Drop the column, or group its levels."
        )
    return Encoding("category", levels=_in_order(distinct))


def _in_order(levels: set[Level]) -> list[Level]:
    texts = [level for level in levels if isinstance(level, str)]
    return [*sorted(levels.difference(texts)), *sorted(texts)]


def _look_like_measurements(texts: list[Any]) -> bool:
    return len(texts) > 20 and all(map(re.compile(r"\s*[-+]?\d*\.\d+(e.\d+)?\s*").fullmatch, texts))


def _levels_used(column: Coded, missing: Any) -> dict[int, Level]:
    used = column.used()
    if set(map(type, used.values())) - {str, int}:
        used = dict(zip(used, map(level_of, used.values()), strict=True))
    return _without_marker(used, missing)


def _without_marker(used: dict[int, Any], missing: Any) -> dict[int, Any]:
    if missing != missing:
        return used
    return {code: value for code, value in used.items() if level_of(value) != missing}


def _common_kind(column: Coded, used: dict[int, Any], name: str) -> str:
    if set(map(type, used.values())) == {str}:
        return "text"
    examples = {kind_of(value): code for code, value in reversed(used.items())}
    if len(examples) > 1 and "UTC datetime" in examples and set(examples) <= set(DATETIME_KINDS):
        del examples["UTC datetime"]
    if len(examples) > 1:
        mixture = " and ".join(
            f"{_PLURALS[kind]} ({column.first(code)})" for kind, code in sorted(examples.items())
        )
        raise ValueError(
            f"{name} mixes {mixture}. Give it one type, pass a placeholder for absent values as "
            "missing=, or name the column in categorical_features."
        )
    return next(iter(examples), "number")


def origin_of(column: Numbers, name: str, missing: Any, whole: bool = True) -> float:
    """Zero, unless float64 would round the values: then one from their middle."""
    limit = EXACT_INTEGERS if column.per_second == 1 else EXACT_INTEGERS // 2
    if not may_round(column.values, limit):
        return 0.0
    xp = array_module(column.values)
    values = column.values[~column.nulls()]
    if column.kind == "number":
        values = values[~xp.isnan(blank_marker(xp.zeros(len(values)), values, missing))]
    if column.per_second == 10**9 and not bool((values % 1000).any()):
        column, values = Numbers(values, None, column.kind, 10**6), values // 1000
    if not may_round(values, limit):
        return 0.0
    distinct = Numbers(to_host(xp.unique(values)), None, column.kind, column.per_second)
    if column.per_second == 1 and distinct.floats().tolist() == distinct.values.tolist():
        return 0.0
    if not whole:
        return 1.0
    finite = distinct.values[np.isfinite(distinct.floats())]
    origin = float(int(finite[len(finite) // 2]) // column.per_second)
    if merged := np.count_nonzero(np.diff(distinct.floats(origin)) == 0):
        message = (
            f"{name} spans too wide a range for float64 to tell {merged:,} of its values from "
            "their neighbours. Round it, split it in two, or name it in categorical_features."
        )
        if len(distinct) <= _MOST_BINS:
            raise ValueError(message)
        warnings.warn(message, stacklevel=2)  # binning merges more of them than this does
    return origin
