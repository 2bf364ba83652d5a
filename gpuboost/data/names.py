"""Finding columns by name."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import compress
from numbers import Integral
from typing import Any, NamedTuple, cast

import numpy as np

from gpuboost.backends.arrays import host_value
from gpuboost.data.frames import Frame
from gpuboost.data.values import shown


def match_columns(
    frame: Frame, names: list[str] | None, numbered: bool, n_features: int
) -> list[int] | None:
    """Where the frame has each of a model's columns; None if it has just those, in order."""
    if frame.labels is not None and (names or numbered):
        wanted = names or list(map(str, range(n_features)))
        if frame.labels == wanted or (given := list(map(str, frame.labels))) == wanted:
            return None
        if not set(given).issuperset(wanted):  # an imported model spells some labels otherwise
            given = max(given, frame.xgboost_names(), key=lambda own: len(set(own) & set(wanted)))
        place = {name: position for position, name in enumerate(given)}
        absent = [name for name in wanted if name not in place]
        if not absent:
            if len(place) < len(given):
                refuse_repeats(given, wanted)
            return [place[name] for name in wanted]
        # Default labels on one side and real names on the other leave only the positions.
        unrelated = len(absent) == n_features
        if not (unrelated and (numbered or is_numbered(frame.labels))):
            others = sorted(place.keys() - set(wanted))
            raise ValueError(
                f"X lacks columns that the model was fitted on: {_listed(absent)}."
                + (f" It has instead: {_listed(others)}." if others else "")
                + " Add or rename the missing ones; their order does not matter."
            )
    if frame.n_columns != n_features:
        raise ValueError(
            f"X has {frame.n_columns} features, but gpuboost is expecting {n_features} "
            "features as input. Pass the columns that the model was fitted on."
        )
    return None


def by_label(value: Any) -> Any:
    """A pandas Series as a dict by its index. Anything else is left as it is."""
    is_series = isinstance(value, getattr(sys.modules.get("pandas"), "Series", ()))
    return dict(value.items()) if is_series else value


def listed(value: Any) -> Any:
    """The values of a dict, where only their order counts."""
    return list(value.values()) if isinstance(value, Mapping) else value


class Labels(NamedTuple):
    """What parameters may call a table's columns."""

    n_columns: int
    names: list[str] | None
    has_integers: bool  # some of the names were integers

    def positions(self, parameter: str, keys: Iterable[Any]) -> list[int]:
        """Integers are labels if the table has any of them as a label, and otherwise positions."""
        keys, place = list(keys), {name: position for position, name in enumerate(self.names or ())}
        numbers = [key for key in keys if _is_integer(key)]
        as_labels = self.has_integers and any(str(key) in place for key in numbers)
        found = []
        for key in keys:
            if _is_integer(key) and not as_labels:
                found.append(int(key) if 0 <= key < self.n_columns else None)
            else:
                found.append(place.get(str(key)))
            if found[-1] is None:
                ways = (
                    "labels"
                    if as_labels
                    else f"{'names or ' * bool(place)}positions from 0 to {self.n_columns - 1}"
                )
                raise ValueError(
                    f"{parameter} names {shown(key)}, which is not a column of X. Give {ways}."
                )
        return cast(list[int], found)


def _is_integer(key: Any) -> bool:
    return isinstance(key, Integral) and not isinstance(key, bool)


def declared_positions(features: Any, labels: Labels) -> set[int]:
    """The columns that `categorical_features` marks."""
    if features is None or (isinstance(features, str) and features == "from_dtype"):
        return set()
    features = by_label(host_value(features))
    is_one = isinstance(features, str) or not np.iterable(features)
    values = [features] if is_one else list(listed(features))
    if not (values and all(isinstance(value, (bool, np.bool_)) for value in values)):
        return set(labels.positions("categorical_features", values))
    if isinstance(features, Mapping):
        return set(compress(labels.positions("categorical_features", features), values))
    if len(values) != labels.n_columns:
        raise ValueError(
            f"categorical_features is a mask of {len(values)} for {labels.n_columns} columns of X"
        )
    return set(np.flatnonzero(values).tolist())


def describe(names: list[str] | None, position: int) -> str:
    return f"column {names[position]!r}" if names else f"column {position}"


def is_numbered(labels: list[Any]) -> bool:
    return labels == list(range(len(labels)))


def refuse_repeats(given: list[str], wanted: list[str]) -> None:
    counts = Counter(given)
    if repeated := [name for name in dict.fromkeys(wanted) if counts[name] > 1]:
        raise ValueError(
            f"X has repeated (duplicate) column names: {_listed(repeated)}. Rename or drop them."
        )


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - 10} more" if len(names) > 10 else ""
    return ", ".join(map(repr, names[:10])) + more
