"""A table that comes in pieces: batches that are read again when needed, or a worker's share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from scipy.sparse import issparse

from gpuboost.backends import Array, is_on_gpu, to_host
from gpuboost.cluster import ALONE, Cluster
from gpuboost.data.containers import MAX_ROWS, as_array, open_frame
from gpuboost.data.encoding import origin_of
from gpuboost.data.merging import distinct_numbers, joined_numbers, merged_schema
from gpuboost.data.names import match_columns
from gpuboost.data.pieces import PieceTable
from gpuboost.data.schema import Schema, learn_schema
from gpuboost.data.table import Table

_SCHEMAS_KEPT_APART = 64


class Pieces:
    """Iterating gives this worker's pieces that have rows, in order. A subclass implements that.

    Every worker of the cluster makes the same calls.
    """

    cluster = ALONE
    streamed = False
    sizes: list[int] | None = None  # known after the first pass
    sparse = on_gpu = False

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError

    def learn(self, categorical_features: Any, missing: Any) -> tuple[Schema, Table]:
        """What `learn_schema` would give for all workers' pieces put together."""
        schemas: list[Schema] = []
        for piece in self:
            schemas.append(learn_schema(piece, categorical_features, missing, whole=False)[0])
            if len(schemas) > _SCHEMAS_KEPT_APART:
                schemas = [merged_schema(schemas)]
        schemas = list(chain(*self.cluster.gather([merged_schema(schemas)] if schemas else [])))
        if not schemas:
            raise ValueError("X has 0 sample(s), in all of its parts. Pass some rows.")
        schema = self._with_origins(merged_schema(schemas))
        return schema, self.table(schema)

    def table(self, schema: Schema) -> Table:
        if self.sizes is None:
            for _ in self:
                pass
        assert self.sizes is not None
        if sum(self.sizes) > MAX_ROWS:
            raise ValueError(
                f"X has {sum(self.sizes):,} rows on one machine, but the limit is {MAX_ROWS:,}. "
                "Use a part of it, or more Dask workers."
            )
        table = PieceTable(self.__iter__, schema.table, self.sizes, schema.n_features)
        table.sparse = any(self.cluster.gather(self.sparse)) and schema.missing != 0
        table.on_gpu, table.streamed = self.on_gpu, self.streamed
        return table

    def _measure(self, piece: Any) -> int:
        frame = open_frame(piece)
        if frame.n_rows and not (self.sparse or self.on_gpu):
            self.sparse, self.on_gpu = issparse(view := frame.view()), is_on_gpu(view)
        return frame.n_rows

    def _with_origins(self, schema: Schema) -> Schema:
        """A column that float64 would round is measured from the middle of all its values."""
        wanted = [position for position, own in schema.encodings.items() if own.origin]
        if not wanted:
            return schema
        found: dict[int, list[Any]] = {position: [] for position in wanted}
        for frame in map(open_frame, self):
            order = match_columns(frame, schema.names, schema.numbered, schema.n_features)
            for position, parts in found.items():
                name = schema.describe(position)
                column = frame.column(order[position] if order else position, name)
                parts.append(distinct_numbers(column, name, schema.missing))
        encodings = dict(schema.encodings)
        for position, parts in found.items():
            column = joined_numbers(list(chain(*self.cluster.gather(parts))))
            origin = origin_of(column, schema.describe(position), schema.missing)
            encodings[position] = replace(encodings[position], origin=origin)
        return schema.with_encodings(encodings)


class Share(Pieces):
    """The partitions that one worker holds, by their numbers in the whole table."""

    def __init__(self, partitions: Mapping[int, Any], cluster: Cluster) -> None:
        self.cluster = cluster
        measured = {number: self._measure(partitions[number]) for number in sorted(partitions)}
        self.rows_in = {number: size for number, size in measured.items() if size}
        self.sizes = list(self.rows_in.values())
        self._pieces = [partitions[number] for number in self.rows_in]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._pieces)

    def row_ids(self) -> np.ndarray | None:
        if self.cluster.size == 1:
            return None
        everyone = dict(sorted(chain(*self.cluster.gather(list(self.rows_in.items())))))
        ends = dict(zip(everyone, np.cumsum(list(everyone.values())).tolist(), strict=True))
        own = (
            np.arange(ends[number] - size, ends[number]) for number, size in self.rows_in.items()
        )
        return np.concatenate([np.zeros(0, np.int64), *own])


class Batches(Pieces):
    """A source of `X`, `(X, y)` or `(X, y, sample_weight)`. The first pass keeps the last two."""

    streamed = True
    y: Array = None
    sample_weight: Array = None

    def __init__(self, source: Callable[[], Iterable[Any]] | Iterable[Any]) -> None:
        if isinstance(source, Iterator | str) or not (callable(source) or np.iterable(source)):
            raise TypeError(
                f"The batches are read several times, which a {type(source).__name__} does not "
                "allow. Pass a function that returns an iterator over them, or a list."
            )
        self._source = source

    def __iter__(self) -> Iterator[Any]:
        return self._first_pass() if self.sizes is None else self._later_pass(self.sizes)

    def beside(self, y: Any, sample_weight: Any) -> tuple[Any, Any]:
        """The targets and weights, whether the batches held them or they were given whole."""
        for name, given in {"y": y, "sample_weight": sample_weight}.items():
            if given is not None and getattr(self, name) is not None:
                raise ValueError(f"{name} was given both whole and in the batches")
        return (
            self.y if y is None else y,
            self.sample_weight if sample_weight is None else sample_weight,
        )

    def _batches(self) -> Iterator[tuple[int, tuple[Any, ...]]]:
        for batch in self._source() if callable(self._source) else self._source:
            parts = batch if isinstance(batch, tuple) else (batch,)
            if not 1 <= len(parts) <= 3:
                raise ValueError("A batch must be X, (X, y) or (X, y, sample_weight)")
            if n_rows := self._measure(parts[0]):
                yield n_rows, (*parts, None, None)[:3]

    def _first_pass(self) -> Iterator[Any]:
        sizes: list[int] = []
        kept: dict[str, list[Any]] = {"y": [], "sample_weight": []}
        for n_rows, (X, *others) in self._batches():
            for (name, parts), values in zip(kept.items(), others, strict=True):
                if values is not None:
                    parts.append(_copied(values, n_rows, f"{name} of batch {len(sizes)}"))
            sizes.append(n_rows)
            yield X
        for name, parts in kept.items():
            if 0 < len(parts) < len(sizes):
                raise ValueError(f"Only {len(parts)} of the {len(sizes)} batches have {name}")
        self.y, self.sample_weight = (joined_values(own) if own else None for own in kept.values())
        self.sizes = sizes

    def _later_pass(self, sizes: list[int]) -> Iterator[Any]:
        found = self._batches()
        for number, size in enumerate([*sizes, 0]):
            n_rows, parts = next(found, (0, ()))
            if n_rows != size:
                raise ValueError(
                    f"Batch {number} had {size} rows when first read, and now has {n_rows}. "
                    "The source must give the same batches, in the same order, every time."
                )
            if size:
                yield parts[0]


def joined_values(parts: list[np.ndarray]) -> np.ndarray:
    """Host arrays end to end. NumPy would make text of numbers that stand beside text."""
    kinds = {part.dtype.kind for part in parts}
    if len(kinds) > 1 and not kinds <= set("biuf"):
        parts = [part.astype(object) for part in parts]
    return (np.ma if any(map(np.ma.isMaskedArray, parts)) else np).concatenate(parts)


def _copied(values: Any, n_rows: int, name: str) -> np.ndarray:
    """A copy, since a view would keep its whole batch alive."""
    array = as_array(to_host(values), name)
    if array.shape[:1] != (n_rows,):
        raise ValueError(f"{name} has shape {array.shape}, but its X has {n_rows} rows")
    return array.copy()


def learn_table(X: Any, categorical_features: Any, missing: Any) -> tuple[Schema, Table]:
    """`learn_schema`, for a table that may be in pieces."""
    if isinstance(X, Pieces):
        return X.learn(categorical_features, missing)
    return learn_schema(X, categorical_features, missing)


def table_of(schema: Schema, X: Any) -> Table:
    """`schema.table`, for a table that may be in pieces."""
    return X.table(schema) if isinstance(X, Pieces) else schema.table(X)


def cluster_of(X: Any) -> Cluster:
    return X.cluster if isinstance(X, Pieces) else ALONE
