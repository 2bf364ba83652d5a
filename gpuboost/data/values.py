"""What single Python and NumPy values mean as cells of a table."""

from __future__ import annotations

import datetime as dt
import enum
import math
from collections.abc import Callable
from decimal import Decimal
from functools import cache
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np

Level: TypeAlias = str | int | float

EXACT_INTEGERS = 2**53  # float64 holds every integer up to here
NANOSECONDS = 10**9
_EPOCH = dt.datetime(1970, 1, 1)
_KINDS: tuple[tuple[Any, str], ...] = (
    ((str, bytes, enum.Enum), "text"),
    ((dt.date, np.datetime64), "datetime"),
    ((dt.timedelta, dt.time, np.timedelta64), "duration"),  # timedelta64 is also Integral
    ((Real, Decimal, np.bool_), "number"),
    ((complex, np.complexfloating, list, dict, set, np.ndarray), "unusable"),
)


def _kind_of_type(kind: type) -> str:
    """One of null, text, datetime, duration, number and unusable."""
    if kind.__name__ in ("NoneType", "NAType", "NaTType", "MaskedConstant"):
        return "null"
    for types, name in _KINDS:
        if issubclass(kind, types):
            return name
    # Intervals, tuples, UUIDs and the like are known by their text, unless it is an address.
    printable = kind.__str__ is not object.__str__ or kind.__repr__ is not object.__repr__
    return "text" if printable and kind.__hash__ is not None else "unusable"


kind_of_type: Callable[[type], str] = cache(_kind_of_type)


def is_null(value: Any) -> bool:
    return kind_of_type(type(value)) == "null" or bool(value != value)


def is_usable(value: Any) -> bool:
    """Whether a cell can hold this. A tuple can be a level, unless a list is inside it."""
    if isinstance(value, tuple):
        return all(map(is_usable, value))
    return kind_of_type(type(value)) != "unusable"


def datetime_kind(zone: Any) -> str:
    if zone is None:
        return "datetime"
    return "UTC datetime" if str(zone).upper() in ("UTC", "ETC/UTC", "+00:00") else "zoned datetime"


def kind_of(value: Any) -> str:
    kind = kind_of_type(type(value))
    return datetime_kind(getattr(value, "tzinfo", None)) if kind == "datetime" else kind


def number_of(value: Any) -> int | float:
    """The value as a float, or as an int where it is whole."""
    if isinstance(value, (Integral, np.bool_)):
        return int(value)
    return int(value) if math.isfinite(value) and value == int(value) else float(value)


def nanoseconds_of(value: Any) -> int:
    """The length of a duration, or the time since 1970 (UTC) or since midnight."""
    if isinstance(value, (np.datetime64, np.timedelta64)):
        ticks, per_second = ticks_of(np.asarray(value))
        return int(ticks) * (NANOSECONDS // per_second)
    extra = getattr(value, "nanosecond", 0) + getattr(value, "nanoseconds", 0)  # pandas' own
    if isinstance(value, dt.time):
        value = dt.datetime.combine(_EPOCH, value, tzinfo=None)
    elif isinstance(value, dt.date) and not isinstance(value, dt.datetime):
        value = dt.datetime.combine(value, dt.time())
    if isinstance(value, dt.datetime):
        value = value - (_EPOCH if value.tzinfo is None else _EPOCH.replace(tzinfo=dt.UTC))
    return (value.days * 86_400 + value.seconds) * NANOSECONDS + value.microseconds * 1000 + extra


def ticks_of(times: np.ndarray) -> tuple[np.ndarray, int]:
    """A datetime64 or timedelta64 array as int64, and how many of those make a second."""
    unit = np.datetime_data(times.dtype)[0]
    unit = {"ms": "ms", "us": "us", "ns": "ns", "ps": "ns", "fs": "ns", "as": "ns"}.get(unit, "s")
    ticks = times.astype(f"{times.dtype.kind}8[{unit}]", copy=False).view(np.int64)
    return ticks, ticks_per_second(unit)


def ticks_per_second(unit: str) -> int:
    return 1000 ** ("s", "ms", "us", "ns").index(unit)


def level_of(value: Any) -> Level:
    """The form in which a category is compared and saved, whatever held it."""
    kind = kind_of(value)
    if kind == "number":
        if isinstance(value, (np.float32, np.float16)) and not value.is_integer():
            value = float(str(value))  # so that float32(0.1) is the level 0.1
        return bool(value) if isinstance(value, (bool, np.bool_)) else number_of(value)
    if isinstance(value, enum.Enum):
        return level_of(value.value)
    if kind == "text":
        return value.decode("utf-8", "surrogateescape") if isinstance(value, bytes) else str(value)
    seconds, fraction = divmod(nanoseconds_of(value), NANOSECONDS)
    if kind == "duration":
        return f"{Decimal(seconds) + Decimal(fraction) / NANOSECONDS:f} s"
    return f"{np.datetime64(seconds, 's')}.{fraction:09d}".rstrip("0").rstrip(".")


def shown(value: Any) -> str:
    """A value as an error message quotes it."""
    text = repr(value.item() if isinstance(value, (np.number, np.str_, np.bool_)) else value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def level_to_json(level: Level) -> Any:
    return {"float": str(level)} if level in (math.inf, -math.inf) else level


def level_from_json(data: Any) -> Level:
    if isinstance(data, (str, int, float)):
        return data
    if data in ({"float": "inf"}, {"float": "-inf"}):
        return float(data["float"])
    raise ValueError(f"{shown(data)} is neither a number nor a string")
