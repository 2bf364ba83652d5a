"""Learning a table's bins, and binning tables on a backend."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuboost.backends import Array, Backend, to_host
from gpuboost.backends.records import OPEN_ENDED
from gpuboost.backends.structures import Binning, Bins, SparseBins, Thrift, bin_dtype
from gpuboost.cluster import ALONE, Cluster
from gpuboost.data.cuts import MOST_BINS, Tally, is_open_ended, level_bins, numeric_edges
from gpuboost.data.schema import Schema
from gpuboost.data.table import Table
from gpuboost.data.tallies import sampled_rows, tally_columns
from gpuboost.data.targets import rows_with_weight
from gpuboost.model.forest import starts_of

_LEAST_SAMPLE = 1 << 15
_SAMPLE_PER_BIN = 64
_MOST_CELLS = (1 << 31) - 1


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
        bins = self.backend.empty_bins(self.device.offsets, self._dtype, len(block), False)
        self.backend.bin_block(block, self.device, bins, 0)
        return bins

    def table(
        self, table: Table, training: bool = False, expected: Array = None, surprised: Array = None
    ) -> Bins:
        if table.sparse:
            return self.backend.with_columns(self._sparse(table))
        bins = self.backend.empty_bins(
            self.device.offsets, self._dtype, table.n_rows, training, self.thrift
        )
        for first_row, block in table.blocks():
            self.backend.bin_block(block, self.device, bins, first_row, expected, surprised)
        return bins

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


def bin_training_table(
    backend: Backend,
    schema: Schema,
    table: Table,
    max_bin: int | None,
    weights: Array = None,
    row_ids: np.ndarray | None = None,
    cluster: Cluster = ALONE,
    thrift: Thrift = Thrift.NONE,
) -> BinnedTable:
    """Learn bins from the rows that have weight, and bin all rows.

    With `max_bin=None`, every distinct value gets a bin.
    """
    learner = _EdgeLearner(schema, table, max_bin, weights, row_ids, cluster)
    guessed = learner.learn()
    binner = Binner(backend, learner.binning(), thrift)
    if not guessed:
        return BinnedTable(binner, binner.table(table, True))

    # The sample showed few values in these columns. Binning checks that no row has another.
    expected = np.full(binner.host.offsets[-1], np.nan)
    for column, values in guessed.items():
        first = binner.host.offsets[column] + 1
        expected[first : first + len(values)] = values
    surprised = backend.xp.zeros(table.n_features, np.int64)
    bins = binner.table(table, True, backend.to_device(expected), surprised)
    if len(wrong := np.flatnonzero(to_host(cluster.sum(surprised)))):
        del bins
        learner.learn_from_all_rows(wrong)
        binner = Binner(backend, learner.binning(), thrift)
        bins = binner.table(table, True)
    return BinnedTable(binner, bins)


class _EdgeLearner:
    def __init__(
        self,
        schema: Schema,
        table: Table,
        max_bin: int | None,
        weights: Array,
        row_ids: np.ndarray | None,
        cluster: Cluster,
    ) -> None:
        self._schema, self._table, self._cluster = schema, table, cluster
        self._exact = max_bin is None
        self._n_bins = (max_bin or MOST_BINS) - 1  # one is kept for missing values
        self._categorical = np.array([levels is not None for levels in schema.levels])
        self._flags = self._categorical.astype(np.uint8)
        self._edges = [np.zeros(0)] * table.n_features
        self._all_rows = sum(self._cluster.gather(self._table.n_rows))
        self._rows, self._row_ids = self._table, row_ids
        if (kept := rows_with_weight(weights)) is not None:
            self._rows = self._table.subset(kept)
            self._row_ids = kept if row_ids is None else row_ids[kept]
        self._with_weight = sum(self._cluster.gather(self._rows.n_rows))

    def learn(self) -> dict[int, np.ndarray]:
        """Set every column's edges. Return the values of those that may have unseen ones."""
        size = (
            max(_LEAST_SAMPLE, _SAMPLE_PER_BIN * self._n_bins) * self._all_rows // self._with_weight
        )
        if self._exact or size >= self._all_rows:
            self.learn_from_all_rows(np.arange(self._table.n_features))
            return {}
        sample = self._rows.subset(sampled_rows(self._all_rows, size, self._row_ids))
        numeric, guessed = np.flatnonzero(~self._categorical), {}
        unsure = self._categorical.copy()
        tallies = tally_columns(sample, numeric, self._cluster, self._n_bins)
        for column, tally in zip(numeric.tolist(), tallies, strict=True):
            if len(tally.values) <= self._n_bins:
                if self._table.sparse or not len(tally.values):
                    unsure[column] = True
                    continue
                guessed[column] = tally.values
            self._set(column, tally)
        self.learn_from_all_rows(np.flatnonzero(unsure))
        return guessed

    def learn_from_all_rows(self, columns: np.ndarray) -> None:
        tallies = tally_columns(self._rows, columns, self._cluster)
        for column, tally in zip(columns, tallies, strict=True):
            self._set(column, tally)

    def _set(self, column: int, tally: Tally) -> None:
        if (levels := self._schema.levels[column]) is not None:
            self._edges[column] = level_bins(tally, len(levels))
            if is_open_ended(tally, self._with_weight):
                self._flags[column] = OPEN_ENDED
        elif self._exact and len(tally.values) > self._n_bins:
            name = column if self._schema.names is None else repr(self._schema.names[column])
            raise ValueError(
                f"tree_method='exact' takes up to {self._n_bins:,} distinct values a column, and "
                f"column {name} has {len(tally.values):,}. Use tree_method='hist' with max_bin."
            )
        else:
            self._edges[column] = numeric_edges(tally, self._n_bins)

    def binning(self) -> Binning:
        return make_binning(np.arange(len(self._edges)), self._flags, self._edges)
