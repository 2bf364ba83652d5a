"""Finding columns by name."""

from __future__ import annotations

from collections import Counter
from numbers import Integral
from typing import Any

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


def declared_positions(features: Any, names: list[str] | None, n_features: int) -> set[int]:
    if features is None or (isinstance(features, str) and features == "from_dtype"):
        return set()
    features = host_value(features)
    features = (
        list(features) if np.iterable(features) and not isinstance(features, str) else [features]
    )
    if features and all(isinstance(feature, (bool, np.bool_)) for feature in features):
        if len(features) != n_features:
            raise ValueError(
                f"categorical_features is a mask of {len(features)}, but X has {n_features} columns"
            )
        return set(np.flatnonzero(features).tolist())
    place = {name: position for position, name in enumerate(names or ())}
    positions = set()
    for feature in features:
        if isinstance(feature, str) and feature in place:
            positions.add(place[feature])
        elif isinstance(feature, Integral) and 0 <= int(feature) < n_features:
            positions.add(int(feature))
        else:
            raise ValueError(
                f"categorical_features holds {shown(feature)}, which is not a column of X. "
                f"Give {'names or ' if names else ''}positions from 0 to {n_features - 1}."
            )
    return positions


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
