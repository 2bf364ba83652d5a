"""The schema of a whole table, from what its pieces show."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpuboost.backends import to_host
from gpuboost.data.columns import Coded, Column, Numbers
from gpuboost.data.encoding import (
    DATETIME_KINDS,
    EMPTY,
    NUMBER,
    Encoding,
    encoding_of_levels,
    ordered_values,
)
from gpuboost.data.schema import Schema


def merged_schema(schemas: Sequence[Schema]) -> Schema:
    """The columns of the first, which the others must have too, with the levels of all."""
    first = schemas[0]
    found: dict[int, list[Encoding]] = {}
    places = {name: position for position, name in enumerate(first.names or ())}
    for schema in schemas:
        if schema.n_features != first.n_features or set(schema.names or ()) != set(places):
            ours, theirs = (own.names or f"{own.n_features} columns" for own in (first, schema))
            raise ValueError(f"One part of X has {ours}, and another has {theirs}")
        for position, encoding in schema.encodings.items():
            place = places[schema.names[position]] if schema.names else position
            found.setdefault(place, []).append(encoding)
    encodings = {
        position: merged_encoding(
            own + [NUMBER] * (len(own) < len(schemas)), first.describe(position)
        )
        for position, own in sorted(found.items())
    }
    special = {position: own for position, own in encodings.items() if own != NUMBER}
    return first.with_encodings(special)


def merged_encoding(encodings: Sequence[Encoding], name: str) -> Encoding:
    filled = [own for own in encodings if own != EMPTY]
    kinds = {own.kind for own in filled}
    if len(kinds) > 1 and kinds <= set(DATETIME_KINDS):
        kinds.discard("UTC datetime")
    if len(kinds) > 1:
        raise ValueError(
            f"{name} differs in type between parts of X: {' and '.join(sorted(kinds))}. "
            "Give it one type, or name it in categorical_features."
        )
    if kinds == {"category"}:
        return encoding_of_levels({level for own in filled for level in own.levels or ()}, name)
    if not filled:
        return EMPTY
    return Encoding(kinds.pop(), max((own.origin for own in filled), key=abs))


def distinct_numbers(column: Column, name: str, missing: object) -> Numbers:
    """A numeric column's different values, on the host."""
    if isinstance(column, Coded):
        column = ordered_values(column, name, missing)
    assert isinstance(column, Numbers)
    values = np.unique(to_host(column.values[~column.nulls()]))
    return replace(column, values=values, absent=None)


def joined_numbers(parts: Sequence[Numbers]) -> Numbers:
    """Host columns without nulls as one, in the finest of their units and with no rounding."""
    parts = [part for part in parts if len(part)]
    per_second = max(part.per_second for part in parts)
    alike = len({(part.values.dtype, part.per_second) for part in parts}) == 1
    values = [
        part.values if alike else part.values.astype(object) * (per_second // part.per_second)
        for part in parts
    ]
    return Numbers(np.concatenate(values), None, parts[0].kind, per_second)
