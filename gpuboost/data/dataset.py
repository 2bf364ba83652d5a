"""A table that is read and binned once, for many fits."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from gpuboost import backends
from gpuboost.backends import Array, to_host
from gpuboost.backends.arrays import host_value
from gpuboost.backends.structures import Thrift
from gpuboost.boosting.memory import thrift_for_table
from gpuboost.boosting.parameters import check_value
from gpuboost.data.batches import Batches, learn_table, table_of
from gpuboost.data.binning import BinnedTable, bin_tables
from gpuboost.data.parquet import ParquetSource
from gpuboost.data.schema import Schema
from gpuboost.data.table import Table
from gpuboost.data.targets import row_weights, rows_with_weight
from gpuboost.model.files import fall_back_from_absent_gpu


class Dataset:
    """A table, with its targets and weights if given, binned once and kept on the device.

    `X` is not copied, so it must not change. An evaluation set names the training set as its
    `reference`, whose columns, bins and device it then shares. On a GPU, bins stay in host memory
    if `paged`, or if the card would have no room left for a fit.
    """

    def __init__(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        reference: Dataset | None = None,
        categorical_features: Any = None,
        missing: Any = np.nan,
        max_bin: int | None = None,
        tree_method: str | None = None,
        device: str = "auto",
        paged: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        max_bin, missing, n_jobs = host_value((max_bin, missing, n_jobs))
        own = {"max_bin": max_bin, "tree_method": tree_method, "n_jobs": n_jobs}
        for name, value in own.items():
            if value is not None:
                check_value(name, value)
        self.X, self.y, self.reference, self.n_jobs = X, y, reference, n_jobs
        self.max_bin: int | None  # None gives every distinct value a bin
        self.schema: Schema
        self.device: str
        self.paged = paged
        if reference is None:
            if tree_method == "exact" and max_bin is not None:
                raise ValueError("max_bin is not for tree_method='exact'")
            self.max_bin = None if tree_method == "exact" else max_bin or 256
            self.device = device
            self.schema, self.table = learn_table(X, categorical_features, missing)
        else:
            unset = max_bin is tree_method is categorical_features is None
            if not (unset and device == "auto" and missing != missing and not paged):
                raise ValueError(
                    "A Dataset takes max_bin, tree_method, categorical_features, missing, paged "
                    "and device from its reference; leave them unset"
                )
            self.max_bin, self.device = reference.max_bin, reference.device
            self.schema, self.table = reference.schema, table_of(reference.schema, X)
        if isinstance(X, Batches):
            self.y, sample_weight = X.beside(y, sample_weight)
        self.sample_weight = row_weights(sample_weight, self.table.n_rows)
        self._lock = threading.Lock()
        self._binned: BinnedTable | None = None
        self.binned()

    @classmethod
    def from_batches(
        cls, batches: Callable[[], Iterable[Any]] | Iterable[Any], **options: Any
    ) -> Dataset:
        """A table that is read a batch at a time, several times over, and never held whole.

        `batches` is a function that returns an iterator, or else anything that can be iterated
        again. It gives `X`, `(X, y)` or `(X, y, sample_weight)`, the same ones every time.
        """
        return cls(Batches(batches), **options)

    @classmethod
    def from_parquet(
        cls,
        source: Any,
        target: str | Sequence[str] | None = None,
        *,
        weight: str | None = None,
        columns: Sequence[str] | None = None,
        **options: Any,
    ) -> Dataset:
        """`from_batches` on a Parquet file, a folder or a list of files. Needs pyarrow.

        The features are `columns`, or else all but `target`, `weight` and a pandas index.
        """
        return cls.from_batches(ParquetSource(source, target, weight, columns), **options)

    @property
    def shape(self) -> tuple[int, int]:
        return self.table.n_rows, self.table.n_features

    def __repr__(self) -> str:
        return f"Dataset(shape={self.shape}, max_bin={self.max_bin}, device={self.device!r})"

    def table_for(self, schema: Schema) -> Table:
        """The rows as a model with this schema reads them."""
        return self.table if schema is self.schema else table_of(schema, self.X)

    def binned(self) -> BinnedTable:
        """The bins, which fits only read. A pickle leaves them out, to be made again here."""
        with self._lock, backends.use(self.device, self.n_jobs) as backend:
            if self._binned is None or self._binned.binner.backend is not backend:
                self.device = backend.device_name()
                if self.reference is None:
                    what = backend, self.schema, self.table, self.max_bin
                    thrift = Thrift.ON_HOST if self.paged else thrift_for_table(*what)
                    (self._binned,) = bin_tables(
                        backend,
                        self.schema,
                        [self.table],
                        self.max_bin,
                        self.sample_weight,
                        thrift=thrift,
                    )
                else:
                    binner = self.reference.binned().binner
                    self._binned = BinnedTable(binner, binner.table(self.table))
            return self._binned

    def bins_suit(self, weights: Array) -> bool:
        """Whether a fit with these weights would learn the same bins: rows of weight 0 add none."""
        ours, theirs = rows_with_weight(self.sample_weight), rows_with_weight(weights)
        return self.reference is None and np.array_equal(to_host(ours), to_host(theirs))

    def __getstate__(self) -> dict[str, Any]:
        state = {k: v for k, v in vars(self).items() if k not in ("table", "_lock", "_binned")}
        return {name: to_host(value) for name, value in state.items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock(), _binned=None)
        self.table = table_of(self.schema, self.X)
        fall_back_from_absent_gpu(self)
