"""Parquet files as a source of batches."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

_BATCH_CELLS = 1 << 22
_FEWEST_ROWS = 1024
_BUFFER_BYTES = 1 << 16  # for each column; without one, a whole row group is read at once


class ParquetSource:
    """Iterating gives `(X, y, sample_weight)`, in the order of the files and of their rows."""

    def __init__(
        self,
        source: Any,
        target: str | Sequence[str] | None,
        weight: str | None,
        columns: Sequence[str] | None,
    ) -> None:
        from pyarrow import dataset

        self._files = dataset.dataset(source, format="parquet", partitioning="hive")
        names = self._files.schema.names
        self._targets = [target] if isinstance(target, str) else list(target or ())
        self._weights = [] if weight is None else [weight]
        index = (self._files.schema.pandas_metadata or {}).get("index_columns", [])
        others = [*self._targets, *self._weights, *index]
        self._features = [n for n in names if n not in others] if columns is None else list(columns)
        self._wanted = list(dict.fromkeys(self._features + self._targets + self._weights))
        if absent := [name for name in self._wanted if name not in names]:
            raise ValueError(f"The Parquet data has no column {absent[0]!r}, only {names}")

    def __iter__(self) -> Iterator[tuple[Any, Any, Any]]:
        from pyarrow import dataset

        buffered = dataset.ParquetFragmentScanOptions(
            use_buffered_stream=True, buffer_size=_BUFFER_BYTES, pre_buffer=False
        )
        for fragment in self._files.get_fragments():
            for batch in fragment.to_batches(
                self._files.schema,
                columns=self._wanted,
                batch_size=max(_BATCH_CELLS // len(self._wanted), _FEWEST_ROWS),
                batch_readahead=0,
                fragment_scan_options=buffered,
            ):
                values = (_values(batch, names) for names in (self._targets, self._weights))
                yield batch.select(self._features), *values


def _values(batch: Any, names: list[str]) -> Any:
    if len(names) > 1:
        return batch.select(names).to_tensor(null_to_nan=True).to_numpy()
    return batch.column(names[0]).to_numpy(zero_copy_only=False) if names else None
