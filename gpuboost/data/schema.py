"""What a model remembers of its training table, so as to read every later one the same way."""

from __future__ import annotations

import math
from decimal import Decimal
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
from scipy.sparse import issparse

from gpuboost.backends import Array, to_host
from gpuboost.backends.arrays import host_value
from gpuboost.data import sparse
from gpuboost.data.columns import NAN, Numbers, beside
from gpuboost.data.containers import MAX_COLUMNS, MAX_ROWS, open_frame
from gpuboost.data.encoding import (
    NUMBER,
    Encoding,
    kept,
    learn_encoding,
    may_round,
    read_cells,
)
from gpuboost.data.frames import FEW_ROWS, Frame
from gpuboost.data.names import (
    Labels,
    declared_positions,
    describe,
    is_numbered,
    match_columns,
    refuse_repeats,
)
from gpuboost.data.table import (
    ALL,
    BLOCK_BYTES,
    FLOATS,
    ArrayTable,
    ColumnTable,
    FloatTable,
    RecodedTable,
    Table,
)
from gpuboost.data.values import (
    EXACT_INTEGERS,
    Level,
    level_from_json,
    level_of,
    level_to_json,
    shown,
)


class Schema:
    """The names of a table's columns, and how each becomes floats."""

    def __init__(
        self,
        n_features: int,
        names: list[str] | None = None,
        encodings: dict[int, Encoding] | None = None,
        missing: Level = NAN,
        numbered: bool = False,
        dense_only: bool = False,
        integer_labels: bool = False,
    ) -> None:
        self.n_features, self.names, self.missing = n_features, names, missing
        self.encodings = encodings or {}  # by position; plain numbers need none
        self.numbered = numbered  # whether the columns had pandas' default labels 0, 1, 2...
        self.dense_only = dense_only  # from XGBoost, which reads sparse tables otherwise
        self.labels = Labels(n_features, names, integer_labels)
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

    def with_encodings(self, encodings: dict[int, Encoding]) -> Schema:
        flags = self.numbered, self.dense_only, self.labels.has_integers
        return Schema(self.n_features, self.names, encodings, self.missing, *flags)

    def encoding(self, position: int) -> Encoding:
        return self.encodings.get(position, NUMBER)

    def describe(self, position: int) -> str:
        """A column as an error message names it."""
        return describe(self.names, position)

    def table(self, X: Any) -> Table:
        """`X` read as the training table was: columns matched by name, and levels by value."""
        if self._plain and type(X) is np.ndarray and X.dtype in FLOATS and X.ndim == 2:
            rows, width = X.shape
            if width == self.n_features and rows <= MAX_ROWS and X.flags.aligned:
                return FloatTable(X)
        frame = open_frame(X)
        order = match_columns(frame, self.names, self.numbered, self.n_features)
        view = frame.view()
        if issparse(view):
            matrix = sparse.canonical(view)
            ordered = self._sparse_table(
                matrix if order is None else matrix[:, order].sorted_indices()
            )
            ordered.home = frame.home
            return ordered
        if view is not None and order is None and not self._recoded:
            return ArrayTable(view, self.missing)
        if (table := self._small_table(frame, order)) is not None:
            return table
        if view is not None and order is None:
            with beside(view):
                recoded = {
                    j: self._encode(j, frame.column(j, self.describe(j))) for j in self._recoded
                }
            return RecodedTable(view, self.missing, recoded)
        columns = []
        for position, source in enumerate(order or range(self.n_features)):
            encoding, name = self.encoding(position), self.describe(position)
            column = encoding.apply(frame.column(source, name), name, self.missing)
            columns.append(kept(column, frame, source, encoding, name, self.missing))
        return ColumnTable(columns, frame.n_rows)

    def _encode(self, position: int, column: Any) -> Any:
        return self.encoding(position).apply(column, self.describe(position), self.missing)

    def _small_table(self, frame: Frame, order: list[int] | None) -> Table | None:
        """A small frame of common values in one go; None leaves it to the column-wise path."""
        cells = frame.n_rows * frame.n_columns
        if self._plain and cells * 8 <= BLOCK_BYTES and (frame.n_rows > FEW_ROWS or cells > 256):
            array = frame.numeric_copy()
            if array is not None:
                return ArrayTable(array if order is None else array[:, order])
        if not 0 < frame.n_rows <= FEW_ROWS or self._cell_readers is None:
            return None
        if (rows := frame.rows()) is None:
            return None
        if order is not None:
            rows = [[row[source] for source in order] for row in rows]
        floats = read_cells(rows, self._cell_readers)
        return None if floats is None else FloatTable(floats)

    @cached_property
    def _cell_readers(self) -> list[Encoding | None] | None:
        """Each column's categories (None for numbers), if no column needs more than that."""
        special = [self.encodings[position] for position in self._recoded]
        if self.missing == self.missing or not all(encoding.levels for encoding in special):
            return None
        return [self.encodings[j] if levels else None for j, levels in enumerate(self.levels)]

    def _sparse_table(self, matrix: Any) -> Table:
        if self.dense_only:
            raise ValueError(
                "This model came from XGBoost, where a sparse matrix's absent entries are missing; "
                "here they are zeros. Use from_xgboost(path, missing=0), or make X dense."
            )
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
        columns = [{"position": j, **self.encodings[j].to_dict()} for j in sorted(self.encodings)]
        flags = {"dense_only": self.dense_only, "integer_labels": self.labels.has_integers}
        return {
            "n_features": self.n_features,
            "names": self.names,
            "numbered": self.numbered,
            "missing": None if self.missing != self.missing else level_to_json(self.missing),
            "columns": columns,
        } | {name: True for name, flag in flags.items() if flag}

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
            encodings[position] = Encoding.from_dict(column, describe(names, position))
        missing = NAN if data["missing"] is None else level_from_json(data["missing"])
        flags = (
            bool(data["numbered"]),
            bool(data.get("dense_only")),
            bool(data.get("integer_labels")),
        )
        return cls(n_features, names, encodings, missing, *flags)


def learn_schema(
    X: Any, categorical_features: Any = None, missing: Any = NAN, whole: bool = True
) -> tuple[Schema, Table]:
    """The schema of a training table, and the table as that schema reads it.

    One that is not `whole` is a piece of a table, and its origins are left for later.
    """
    missing = checked_marker(missing)
    frame = open_frame(X)
    shape = frame.n_rows, frame.n_columns
    for size, unit in zip(shape, ("sample", "feature"), strict=True):
        if not size:
            raise ValueError(
                f"X has 0 {unit}(s) (shape={shape}) while a minimum of 1 is required. "
                "Pass a table that is not empty."
            )
    numbered = frame.labels is not None and is_numbered(frame.labels)
    names = None if frame.labels is None or numbered else list(map(str, frame.labels))
    if names:
        refuse_repeats(names, names)
    integers = bool(names) and any(type(label) is int for label in frame.labels or ())
    plain = Schema(frame.n_columns, names, None, missing, numbered, integer_labels=integers)
    declared = declared_positions(categorical_features, plain.labels)

    def learn(position: int, column: Any) -> tuple[Encoding, Any]:
        name = describe(names, position)
        return learn_encoding(column, name, position in declared, missing, whole)

    def schema_of(encodings: dict[int, Encoding]) -> Schema:
        special = {j: encoding for j, encoding in encodings.items() if encoding != NUMBER}
        return plain.with_encodings(special)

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
    if view is not None:
        with beside(view):
            special = sorted(declared.union(_unusual_columns(view, bool(names))))
            learned = {j: learn(j, frame.column(j, describe(names, j))) for j in special}
        schema = schema_of({j: encoding for j, (encoding, _) in learned.items()})
        recoded = {j: learned[j][1] for j in schema._recoded}
        table = RecodedTable(view, missing, recoded) if recoded else ArrayTable(view, missing)
        return schema, table
    encodings, columns = {}, []
    for position in range(frame.n_columns):
        name = describe(names, position)
        encodings[position], column = learn(position, frame.column(position, name))
        columns.append(kept(column, frame, position, encodings[position], name, missing))
    return schema_of(encodings), ColumnTable(columns, frame.n_rows)


def _unusual_columns(array: Array, named: bool) -> list[int]:
    """Those that float64 may round, and a frame's that may be empty and later hold text."""
    if may_round(array):
        ends = np.array([to_host(array.min(axis=0)), to_host(array.max(axis=0))], np.float64)
        return np.flatnonzero(np.abs(ends).max(axis=0) >= EXACT_INTEGERS).tolist()
    return np.flatnonzero(array[0] != array[0]).tolist() if named else []


def checked_marker(missing: Any) -> Level:
    missing = host_value(missing)
    if missing is None or (isinstance(missing, (float, np.floating)) and math.isnan(missing)):
        return NAN
    if not isinstance(missing, (Real, Decimal, str)):
        raise ValueError(f"missing must be a number or a string, not {shown(missing)}")
    return level_of(missing)
