"""What a model remembers of its training table, so as to read every later one the same way."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from functools import cached_property, partial
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy.sparse import issparse

from gpuboost.backends import is_on_gpu
from gpuboost.data import sparse
from gpuboost.data.columns import NAN, Numbers, beside
from gpuboost.data.containers import MAX_COLUMNS, open_frame
from gpuboost.data.encoding import KINDS, MAX_LEVELS, NUMBER, Encoding, learn_encoding, may_round
from gpuboost.data.frames import Frame
from gpuboost.data.table import ALL, BLOCK_BYTES, FLOATS, ArrayTable, ColumnTable, FloatTable, Table
from gpuboost.data.values import Level, level_of, shown

_FEW_ROWS = 16  # up to here, a Python loop over cells beats NumPy calls over columns


class Schema:
    """The names of a table's columns, and how each becomes floats."""

    def __init__(
        self,
        n_features: int,
        names: list[str] | None = None,
        encodings: dict[int, Encoding] | None = None,
        missing: Level = NAN,
        numbered: bool = False,
    ) -> None:
        self.n_features, self.names, self.missing = n_features, names, missing
        self.encodings = encodings or {}  # by position; plain numbers need none
        self.numbered = numbered  # whether the columns had pandas' default labels 0, 1, 2...
        self._recoded = [j for j, encoding in self.encodings.items() if encoding.kind != "empty"]
        self._plain = not self._recoded and missing != missing

    @cached_property
    def levels(self) -> list[list[Level] | None]:
        """Each categorical column's levels, numbers before text and ascending; otherwise None."""
        return [self.encoding(position).levels for position in range(self.n_features)]

    @cached_property
    def origins(self) -> np.ndarray:
        """What was subtracted from each column: zero, unless float64 would have rounded it."""
        origins = np.zeros(self.n_features)
        origins[list(self.encodings)] = [encoding.origin for encoding in self.encodings.values()]
        return origins

    def encoding(self, position: int) -> Encoding:
        return self.encodings.get(position, NUMBER)

    def describe(self, position: int) -> str:
        """A column as an error message names it."""
        return _describe(self.names, position)

    def table(self, X: Any) -> Table:
        """`X` read as the training table was: columns matched by name, and levels by value."""
        if self._plain and type(X) is np.ndarray and X.dtype in FLOATS and X.ndim == 2:
            rows, columns = X.shape
            if columns == self.n_features and rows < 2**31:
                return FloatTable(X)
        frame = open_frame(X)
        order = self._match(frame)
        if (floats := self._small_floats(frame, order)) is not None:
            return FloatTable(floats)
        view = frame.view()
        if issparse(view):
            matrix = sparse.canonical(view)
            return self._sparse_table(
                matrix if order is None else matrix[:, order].sorted_indices()
            )
        if view is not None and order is None and not self._recoded:
            return ArrayTable(view, self.missing)
        with beside(view):
            columns = [
                self._encode(position, frame.column(source, self.describe(position)))
                for position, source in enumerate(order or range(self.n_features))
            ]
        return ColumnTable(columns, frame.n_rows, view)

    def _encode(self, position: int, column: Any) -> Any:
        return self.encoding(position).apply(column, self.describe(position), self.missing)

    def _match(self, frame: Frame) -> list[int] | None:
        """Where the frame has each of the model's columns; None if it has just those, in order."""
        if frame.labels is not None and (self.names or self.numbered):
            if frame.labels == self.names:
                return None
            wanted = self.names or list(map(str, range(self.n_features)))
            given = list(map(str, frame.labels))
            if given == wanted:
                return None
            place = {name: position for position, name in enumerate(given)}
            absent = [name for name in wanted if name not in place]
            if not absent:
                _refuse_repeats(given, wanted)
                return [place[name] for name in wanted]
            unnamed = _is_numbered(frame.labels) or (self.numbered and len(absent) == len(wanted))
            if not unnamed:
                others = set(wanted)
                others = {name for name in given if name not in others}
                raise ValueError(
                    f"X lacks columns that the model was fitted on: {_listed(absent)}."
                    + (f" It has instead: {_listed(sorted(others))}." if others else "")
                    + " Add or rename them; their order does not matter."
                )
        if frame.n_columns != self.n_features:
            raise ValueError(
                f"X has {frame.n_columns} features, but gpuboost is expecting {self.n_features} "
                "features as input. Pass the columns that the model was fitted on."
            )
        return None

    def _small_floats(self, frame: Frame, order: list[int] | None) -> np.ndarray | None:
        """A small frame of common values in one go; None leaves it to the column-wise path."""
        if self.missing == self.missing or self._cell_readers is None:
            return None
        rows = None
        if 0 < frame.n_rows <= _FEW_ROWS and (self._recoded or frame.n_columns <= 256):
            rows = frame.rows()
        if rows is None and self._plain and frame.n_rows * frame.n_columns * 8 <= BLOCK_BYTES:
            rows = frame.numeric_copy()
        if rows is None:
            return None
        if isinstance(rows, np.ndarray):
            rows = rows if order is None else rows[:, order]
            if self._plain and rows.dtype.kind in "biuf":
                return rows if rows.dtype in FLOATS else rows.astype(np.float64)
            if rows.dtype.kind not in "OUiu" and frame.labels is not None:
                return None  # a frame's integers may have been rounded to suit its floats
            rows = rows.tolist() if rows.dtype.kind in "OUbiuf" else None
        elif order is not None:
            rows = [[row[source] for source in order] for row in rows]
        return None if rows is None else self._read_cells(rows)

    @cached_property
    def _cell_readers(self) -> list[dict[Any, int] | None] | None:
        """Each column's codes (None for numbers), if no column needs more than that."""
        encodings = list(map(self.encoding, range(self.n_features))) if self._recoded else []
        if any(e.origin or e.kind not in ("number", "category", "empty") for e in encodings):
            return None
        return [e.code_of if e.levels else None for e in encodings]

    def _read_cells(self, rows: Sequence[Sequence[Any]]) -> np.ndarray | None:
        readers = self._cell_readers or [None] * self.n_features
        cells: list[Any] = []
        for row in rows:
            for value, code_of in zip(row, readers, strict=True):
                kind = type(value)
                if value is None or (kind is float and value != value):
                    value = NAN
                elif code_of is None:
                    if kind is not float and kind is not int and kind is not bool:
                        return None
                elif (kind is str or kind is int or kind is float) and value in code_of:
                    value = code_of[value]
                else:
                    return None
                cells.append(value)
        return np.array(cells, np.float64).reshape(len(rows), -1)

    def _sparse_table(self, matrix: Any) -> Table:
        if self.missing == 0 and not self._recoded:
            return sparse.MissingZerosTable(matrix)
        table = sparse.SparseTable(matrix, self.missing)
        if self.missing == 0:
            everything = range(self.n_features)
            dense = zip(everything, sparse.dense_columns(matrix, everything), strict=True)
            return ColumnTable([self._encode(j, Numbers(v)) for j, v in dense], matrix.shape[0])
        if not self._recoded:
            return table
        converters: dict[int, Any] = {j: partial(self._convert, j) for j in self._recoded}
        return sparse.SparseTable(sparse.recoded(table, matrix, converters), NAN)

    def _convert(self, position: int, values: np.ndarray) -> np.ndarray:
        return self._encode(position, Numbers(values))[ALL]

    def __reduce__(self) -> tuple[Any, ...]:
        return Schema.from_dict, (self.to_dict(),)  # without the cached look-up tables

    def to_dict(self) -> dict[str, Any]:
        columns = []
        for position, encoding in sorted(self.encodings.items()):
            columns.append({"position": position, "kind": encoding.kind, "origin": encoding.origin})
            if encoding.levels is not None:
                columns[-1]["levels"] = list(map(_level_to_json, encoding.levels))
        return {
            "n_features": self.n_features,
            "names": self.names,
            "numbered": self.numbered,
            "missing": None if self.missing != self.missing else _level_to_json(self.missing),
            "columns": columns,
        }

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Schema:
        n_features, names = data["n_features"], data["names"]
        if type(n_features) is not int or not 0 < n_features <= MAX_COLUMNS:
            raise ValueError(f"the number of features is {shown(n_features)}")
        if names is not None and not (
            isinstance(names, list)
            and set(map(type, names)) == {str}
            and len(set(names)) == len(names) == n_features
        ):
            raise ValueError(f"the column names are not {n_features} different strings")
        encodings = {}
        for column in data["columns"]:
            position = column["position"]
            if type(position) is not int or not 0 <= position < n_features or position in encodings:
                raise ValueError(f"the column position {shown(position)} is repeated or not valid")
            encodings[position] = _encoding_from_json(column, _describe(names, position))
        missing = NAN if data["missing"] is None else _level_from_json(data["missing"])
        return cls(n_features, names, encodings, missing, bool(data["numbered"]))


def learn_schema(
    X: Any, categorical_features: Any = None, missing: Any = NAN
) -> tuple[Schema, Table]:
    """The schema of a training table, and the table as that schema reads it."""
    missing = _checked_marker(missing)
    frame = open_frame(X)
    shape = frame.n_rows, frame.n_columns
    for size, unit in zip(shape, ("sample", "feature"), strict=True):
        if not size:
            raise ValueError(
                f"X has 0 {unit}(s) (shape={shape}) while a minimum of 1 is required. "
                "Pass a table that is not empty."
            )
    numbered = frame.labels is not None and _is_numbered(frame.labels)
    names = None if frame.labels is None or numbered else list(map(str, frame.labels))
    if names:
        _refuse_repeats(names, names)
    declared = _declared_positions(categorical_features, names, frame.n_columns)

    def learn(position: int, column: Any) -> tuple[Encoding, Any]:
        return learn_encoding(column, _describe(names, position), position in declared, missing)

    def schema_of(encodings: dict[int, Encoding]) -> Schema:
        special = {j: encoding for j, encoding in encodings.items() if encoding != NUMBER}
        return Schema(frame.n_columns, names, special, missing, numbered)

    view = frame.view()
    if issparse(view):
        if missing == 0:
            sparse.refuse_too_many_missing_zeros(shape)
        matrix = sparse.canonical(view)
        large = matrix.indices[np.abs(matrix.data) >= 2**53] if may_round(matrix.data) else ()
        positions = sorted(declared.union(map(int, np.unique(large))))
        dense = zip(positions, sparse.dense_columns(matrix, positions), strict=True)
        schema = schema_of({j: learn(j, Numbers(values))[0] for j, values in dense})
        return schema, schema._sparse_table(matrix)
    with beside(view):
        # A frame's empty columns are noted, as they may turn out to hold text at prediction.
        if view is not None and not declared and not may_round(view):
            empty = () if is_on_gpu(view) or not names else np.flatnonzero(view[0] != view[0])
            schema = schema_of({int(j): learn(j, Numbers(view[:, j]))[0] for j in empty})
            return schema, ArrayTable(view, missing)
        learned = [learn(j, frame.column(j, _describe(names, j))) for j in range(frame.n_columns)]
    schema = schema_of({j: encoding for j, (encoding, _) in enumerate(learned)})
    return schema, ColumnTable([column for _, column in learned], frame.n_rows, view)


def _checked_marker(missing: Any) -> Level:
    if missing is None or (isinstance(missing, (float, np.floating)) and math.isnan(missing)):
        return NAN
    if not isinstance(missing, (Real, Decimal, str)):
        raise ValueError(f"missing must be a number or a string, not {shown(missing)}")
    return level_of(missing)


def _declared_positions(features: Any, names: list[str] | None, n_features: int) -> set[int]:
    if features is None or (isinstance(features, str) and features == "from_dtype"):
        return set()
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


def _describe(names: list[str] | None, position: int) -> str:
    return f"column {names[position]!r}" if names else f"column {position}"


def _is_numbered(labels: list[Any]) -> bool:
    return labels == list(range(len(labels)))


def _refuse_repeats(given: list[str], wanted: list[str]) -> None:
    counts = Counter(given)
    if repeated := [name for name in dict.fromkeys(wanted) if counts[name] > 1]:
        raise ValueError(
            f"X has repeated (duplicate) column names: {_listed(repeated)}. Rename or drop them."
        )


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - 10} more" if len(names) > 10 else ""
    return ", ".join(map(repr, names[:10])) + more


def _level_to_json(level: Level) -> Any:
    return {"float": str(level)} if level in (math.inf, -math.inf) else level


def _level_from_json(data: Any) -> Level:
    if isinstance(data, (str, int, float)):
        return data
    if data in ({"float": "inf"}, {"float": "-inf"}):
        return float(data["float"])
    raise ValueError(f"{shown(data)} is neither a number nor a string")


def _encoding_from_json(data: dict[str, Any], name: str) -> Encoding:
    kind, origin = data["kind"], data["origin"]
    if kind not in KINDS:
        raise ValueError(f"{name} has the unknown kind {shown(kind)}")
    if type(origin) not in (int, float) or not float(origin).is_integer():
        raise ValueError(f"{name} has the origin {shown(origin)}")
    if kind != "category":
        return Encoding(kind, float(origin))
    levels = list(map(_level_from_json, data["levels"]))
    ordered = sorted(set(levels), key=lambda level: (isinstance(level, str), level))
    if not 0 < len(levels) <= MAX_LEVELS or data["levels"] != list(map(_level_to_json, ordered)):
        raise ValueError(f"the levels of {name} are absent, repeated or out of order")
    return Encoding(kind, levels=levels)
