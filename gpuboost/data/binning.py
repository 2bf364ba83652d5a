"""Learning a table's bins, and binning tables on a backend."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpuboost.backends import Array, Backend, to_host
from gpuboost.backends.records import OPEN_ENDED
from gpuboost.backends.structures import (
    GROUP_WIDTH,
    Binning,
    Bins,
    DenseBins,
    SparseBins,
    Thrift,
    bin_dtype,
)
from gpuboost.cluster import ALONE, Cluster
from gpuboost.data.blocks import dense_blocks
from gpuboost.data.cuts import MOST_BINS, is_open_ended, level_bins
from gpuboost.data.schema import Schema
from gpuboost.data.table import Table
from gpuboost.data.tallies import column_cuts, sampled_rows, tally_columns
from gpuboost.data.targets import rows_with_weight
from gpuboost.model.forest import starts_of

_LEAST_SAMPLE = 1 << 15
_SAMPLE_PER_BIN = 64
_MOST_CELLS = (1 << 31) - 1


def sample_size(n_bins: int) -> int:
    """How many rows the cuts come from."""
    return max(_LEAST_SAMPLE, _SAMPLE_PER_BIN * n_bins)


def make_binning(
    columns: np.ndarray, categorical: np.ndarray, edges: Sequence[np.ndarray]
) -> Binning:
    """A host Binning from each feature's edges, or each level's bin."""
    n_bins = [
        max(int(own.max(initial=0)) + 1, 2) if is_categorical else len(own) + 2
        for own, is_categorical in zip(edges, categorical.tolist(), strict=True)
    ]
    if sum(n_bins) > _MOST_CELLS:
        raise ValueError(f"The columns need {sum(n_bins):,} bins in all, over 2^31. Lower max_bin.")
    return Binning(
        columns=columns.astype(np.int64),
        categorical=categorical.astype(np.uint8),
        edge_starts=starts_of(np.array([len(own) for own in edges])),
        edges=np.concatenate(edges),
        offsets=starts_of(np.array(n_bins)),
    )


class Binner:
    """A Binning made ready on one backend and device."""

    def __init__(self, backend: Backend, binning: Binning, thrift: Thrift = Thrift.NONE) -> None:
        self.backend, self.host, self.thrift = backend, binning, thrift
        self.device = Binning(*map(backend.to_device, binning))
        self._dtype = bin_dtype(binning.offsets)
        self._zero_bins: Array = None

    def block(self, block: Array) -> Bins:
        """One dense block with all the table's columns, for running trees on."""
        bins = self._empty(len(block))
        self.backend.bin_block(block, self.device, bins, 0)
        return bins

    def stretches(self, table: Table, fill_device: bool) -> Iterator[tuple[int, int, Bins]]:
        """A dense table's first row, size and bins, for each block or else each longer stretch."""
        backend, length = self.backend, 0
        if fill_device:
            length = backend.rows_at_once(
                self._dtype.itemsize * (len(self.host.columns) + GROUP_WIDTH)
            )
        start = stop = 0
        for first, block in backend.resident_blocks(table.blocks()):
            while len(block):
                if first == stop:
                    start, stop = stop, min(stop + max(length, len(block)), table.n_rows)
                    bins = self._empty(stop - start)
                part, block = block[: stop - first], block[stop - first :]
                backend.bin_block(part, self.device, bins, first - start)
                first += len(part)
                if first == stop:
                    yield start, stop - start, bins

    def table(self, table: Table, training: bool = False) -> Bins:
        return self.tables([table], training)[0]

    def tables(
        self, tables: Sequence[Table], training: bool, checks: Sequence[Array] = ()
    ) -> list[Bins]:
        """Only the first may be for `training`, or have the `checks` that `bin_block` takes."""
        bins = [
            self.backend.with_columns(self._sparse(own))
            if own.sparse
            else self._empty(own.n_rows, training and own is tables[0], self.thrift)
            for own in tables
        ]
        for number, first_row, block in dense_blocks(self.backend, tables):
            own_checks = () if number else checks
            self.backend.bin_block(block, self.device, bins[number], first_row, *own_checks)
        return bins

    def _empty(self, n_rows: int, training: bool = False, thrift: Thrift = Thrift.NONE) -> Bins:
        return self.backend.empty_bins(self.device.offsets, self._dtype, n_rows, training, thrift)

    def _sparse(self, table: Table) -> SparseBins:
        backend, columns = self.backend, self.host.columns
        if self._zero_bins is None:
            zero_cells = self._cells_of(np.zeros(len(columns)), np.arange(len(columns)))
            zero_bins = (zero_cells - self.device.offsets[:-1]).astype(np.uint32)
            backend.synchronize()  # other threads may share this Binner
            self._zero_bins = zero_bins
        sizes, cells = [np.zeros(0, np.int64)], [backend.xp.zeros(0, np.uint32)]
        for _, block in table.blocks(None if len(columns) == table.n_features else columns):
            sizes.append(block.indptr[1:] - block.indptr[:-1])
            cells.append(self._cells_of(block.data, block.indices))
        return SparseBins(
            offsets=self.device.offsets,
            row_starts=backend.to_device(starts_of(np.concatenate(sizes))),
            cells=backend.xp.concatenate(cells),
            zero_bins=self._zero_bins,
        )

    def _cells_of(self, values: np.ndarray, features: np.ndarray) -> Array:
        typed = values.astype(np.float64, copy=False), features.astype(np.int32, copy=False)
        return self.backend.bin_entries(*map(self.backend.to_device, typed), self.device)


class BinnedTable(NamedTuple):
    binner: Binner
    bins: Bins

    def rows(self, rows: Array, thrift: Thrift) -> BinnedTable:
        """Some rows of dense training bins."""
        backend, bins = self.binner.backend, self.bins
        assert isinstance(bins, DenseBins)
        rows = backend.to_device(rows)
        if thrift is not Thrift.NONE:  # which only a GPU needs
            taken = backend.empty_bins(bins.offsets, bins.groups.dtype, len(rows), True, thrift)
            for group, own in zip(bins.groups, taken.groups, strict=True):
                own[...] = group[rows]
            return BinnedTable(Binner(backend, self.binner.host, thrift), taken)
        groups, columns = (None if own is None else own.take(rows, axis=1) for own in bins[1:])
        return BinnedTable(self.binner, DenseBins(bins.offsets, groups, columns))


def bin_tables(
    backend: Backend,
    schema: Schema,
    tables: Sequence[Table],
    max_bin: int | None,
    weights: Array = None,
    row_ids: np.ndarray | None = None,
    cluster: Cluster = ALONE,
    thrift: Thrift = Thrift.NONE,
) -> list[BinnedTable]:
    """Learn bins from the first table's rows that have weight, and bin all rows of all tables.

    With `max_bin=None`, every distinct value gets a bin.
    """
    learner = _EdgeLearner(backend, schema, tables[0], max_bin, weights, row_ids, cluster)
    guessed = learner.learn()
    binner, checks = Binner(backend, learner.binning(), thrift), []
    if guessed:  # The sample showed few values in these columns. Binning checks for any others.
        expected = np.full(binner.host.offsets[-1], np.nan)
        for column, values in guessed.items():
            first = binner.host.offsets[column] + 1
            expected[first : first + len(values)] = values
        checks = [backend.to_device(expected), backend.xp.zeros(schema.n_features, np.int64)]
    bins = binner.tables(tables, True, checks)
    if guessed and len(wrong := np.flatnonzero(to_host(cluster.sum(checks[1])))):
        del bins
        learner.learn_from_all_rows(wrong)
        binner = Binner(backend, learner.binning(), thrift)
        bins = binner.tables(tables, True)
    return [BinnedTable(binner, own) for own in bins]


class _EdgeLearner:
    def __init__(
        self,
        backend: Backend,
        schema: Schema,
        table: Table,
        max_bin: int | None,
        weights: Array,
        row_ids: np.ndarray | None,
        cluster: Cluster,
    ) -> None:
        self._schema, self._table, self._cluster = schema, table, cluster
        self._backend, self._exact = backend, max_bin is None
        self._n_bins = (max_bin or MOST_BINS) - 1  # one is kept for missing values
        self._categorical = np.array([levels is not None for levels in schema.levels])
        self._flags = self._categorical.astype(np.uint8)
        self._edges = [np.zeros(0)] * table.n_features
        self._all_rows = sum(self._cluster.gather(self._table.n_rows))
        self._rows, self._row_ids = self._table, row_ids
        if (kept := rows_with_weight(weights)) is not None:
            self._rows = self._table.subset(kept)
            self._row_ids = kept if row_ids is None else row_ids[to_host(kept)]
        self._with_weight = sum(self._cluster.gather(self._rows.n_rows))

    def learn(self) -> dict[int, np.ndarray]:
        """Set every column's edges. Return the values of those that may have unseen ones."""
        size = sample_size(self._n_bins) * self._all_rows // self._with_weight
        if self._exact or size >= self._all_rows:
            self.learn_from_all_rows(np.arange(self._table.n_features))
            return {}
        sample = self._rows.subset(sampled_rows(self._all_rows, size, self._row_ids))
        numeric, guessed = np.flatnonzero(~self._categorical), {}
        unsure = self._categorical.copy()
        found = column_cuts(self._backend, sample, numeric, self._n_bins, self._cluster, True)
        for column, cuts in zip(numeric.tolist(), found, strict=True):
            if cuts.values is not None:
                if self._table.sparse or not cuts.n_values:
                    unsure[column] = True
                    continue
                guessed[column] = cuts.values
            self._edges[column] = cuts.edges
        self.learn_from_all_rows(np.flatnonzero(unsure))
        return guessed

    def learn_from_all_rows(self, columns: np.ndarray) -> None:
        numeric, categorical = (
            columns[~self._categorical[columns]],
            columns[self._categorical[columns]],
        )
        found = column_cuts(self._backend, self._rows, numeric, self._n_bins, self._cluster)
        for column, cuts in zip(numeric, found, strict=True):
            if self._exact and cuts.values is None:
                name = column if self._schema.names is None else repr(self._schema.names[column])
                raise ValueError(
                    f"tree_method='exact' takes up to {self._n_bins:,} distinct values a column, "
                    f"and column {name} has {cuts.n_values:,}. Use tree_method='hist' with max_bin."
                )
            self._edges[column] = cuts.edges
        tallies = tally_columns(self._rows, categorical, self._cluster)
        for column, tally in zip(categorical, tallies, strict=True):
            self._edges[column] = level_bins(tally, len(self._schema.levels[column] or ()))
            if is_open_ended(tally, self._with_weight):
                self._flags[column] = OPEN_ENDED

    def binning(self) -> Binning:
        return make_binning(np.arange(len(self._edges)), self._flags, self._edges)
