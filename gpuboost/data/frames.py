"""Frames and series of pandas, Polars and Arrow, and of whatever else narwhals knows.

narwhals recognises the container. The three common libraries then hand over their columns
themselves, since narwhals has no dictionary encoding and adds microseconds to every column.
"""

from __future__ import annotations

import sys
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from gpuboost.data.columns import (
    Coded,
    Column,
    Numbers,
    float_type,
    read_array,
    read_objects,
    unusable_type,
)
from gpuboost.data.values import EXACT_INTEGERS, datetime_kind, is_null, ticks_per_second

FEW_ROWS = 16  # up to here, a Python loop over cells beats NumPy calls over columns
_CHEAP_CELLS = 2**18
_SHORT_SERIES = 2000  # Polars takes longer to plan a query than Python to code this many


class Frame:
    """Columns that may differ in type. Subclasses implement `column`."""

    home: Any = None  # as in Table

    def __init__(self, native: Any, labels: list[Any] | None, shape: tuple[int, int]) -> None:
        self.native, self.labels = native, labels
        self.n_rows, self.n_columns = shape

    def column(self, position: int, name: str) -> Column:
        raise NotImplementedError

    def xgboost_names(self) -> list[str]:
        """The columns' names in a model that XGBoost fitted on this frame."""
        return list(map(str, self.labels or ()))

    def copies(self, position: int) -> bool:
        """Whether `column` has to copy these numbers. If so, `stretch` reads a part of them."""
        return False

    def stretch(self, position: int, rows: slice, name: str) -> Column:
        raise NotImplementedError

    def view(self) -> Any:
        """The frame as a 2-D numeric array or sparse matrix, if it is one underneath."""
        return None

    def numeric_copy(self) -> np.ndarray | None:
        """The frame as a 2-D array in one call, if all its columns are plain numbers."""
        return None

    def rows(self) -> Any:
        """The frame as rows of Python values, if that is quick. For a handful of rows."""
        return None


class PandasFrame(Frame):
    def __init__(self, native: Any) -> None:
        labels = native.columns.to_numpy(object).tolist()
        if not set(map(type, labels)) <= {str}:
            labels = [int(label) if isinstance(label, Integral) else str(label) for label in labels]
        super().__init__(native, labels, (len(native), len(labels)))
        self._series: list[Any] = []

    def column(self, position: int, name: str) -> Column:
        self._series = self._series or [series for _, series in self.native.items()]
        return _read_pandas(self._series[position], name)

    def xgboost_names(self) -> list[str]:
        columns = self.native.columns
        if isinstance(columns, sys.modules["pandas"].MultiIndex):
            return [" ".join(map(str, label)) for label in columns]
        return list(map(str, columns))

    def copies(self, position: int) -> bool:
        dtype = self._series[position].dtype
        return not isinstance(dtype, np.dtype) and dtype.kind in "iuf"

    def stretch(self, position: int, rows: slice, name: str) -> Column:
        return _read_pandas(self._series[position].iloc[rows], name)

    @cached_property
    def _types(self) -> list[Any]:
        return list(set(self.native.dtypes.to_numpy()))

    def view(self) -> Any:
        if self.n_rows <= FEW_ROWS:  # asking for the types would take longer than reading it
            return None
        if all(map(_is_sparse_with_zeros, self._types)):
            return self.native.sparse.to_coo()
        if len(self._types) > 1 or not _is_real(self._types[0]):
            return None
        if self.n_rows * self.n_columns > _CHEAP_CELLS:
            first = self.native.iloc[:1]
            if not np.may_share_memory(first.to_numpy(), first.iloc[:, 0].to_numpy()):
                return None  # pandas holds it in pieces
        return self.native.to_numpy()

    def numeric_copy(self) -> np.ndarray | None:
        if all(map(_is_real, self._types)):
            return self.native.to_numpy(np.result_type(*map(float_type, self._types)))
        return None

    def rows(self) -> Any:
        return self.native.to_numpy(object).tolist()


class PolarsFrame(Frame):
    def __init__(self, native: Any) -> None:
        super().__init__(native, native.columns, native.shape)

    def column(self, position: int, name: str) -> Column:
        return _read_polars(self.native.to_series(position), name)

    def copies(self, position: int) -> bool:
        series = self.native.to_series(position)
        plain = series.dtype.is_float() or series.dtype.is_integer()
        return plain and (series.null_count() > 0 or series.n_chunks() > 1)

    def stretch(self, position: int, rows: slice, name: str) -> Column:
        return _read_polars(self.native.to_series(position)[rows], name)

    def numeric_copy(self) -> np.ndarray | None:
        polars = sys.modules["polars"]
        plain = polars.Float64, polars.Float32, polars.Int64, polars.Int32
        if set(map(type, self.native.dtypes)).issubset(plain):
            return self.native.to_numpy()
        return None

    def rows(self) -> Any:
        return self.native.rows()


class ArrowFrame(Frame):
    def __init__(self, native: Any) -> None:
        super().__init__(native, native.column_names, native.shape)

    def column(self, position: int, name: str) -> Column:
        return _read_arrow(self.native.column(position), name)

    def copies(self, position: int) -> bool:
        column, types = self.native.column(position), sys.modules["pyarrow"].types
        plain = types.is_floating(column.type) or types.is_integer(column.type)
        return plain and (column.null_count > 0 or getattr(column, "num_chunks", 1) > 1)

    def stretch(self, position: int, rows: slice, name: str) -> Column:
        return _read_arrow(self.native.column(position)[rows], name)

    def numeric_copy(self) -> np.ndarray | None:
        plain = {"double", "float", "int64", "int32"}
        if not self.n_rows or not plain.issuperset(map(str, self.native.schema.types)):
            return None
        batch = self.native
        if isinstance(batch, sys.modules["pyarrow"].Table):
            (batch,) = batch.combine_chunks().to_batches()
        return batch.to_tensor(null_to_nan=True).to_numpy()

    def rows(self) -> Any:
        return list(zip(*(column.to_pylist() for column in self.native.columns), strict=True))


def as_frame(data: Any) -> Frame | None:
    import narwhals
    from narwhals import dependencies

    if isinstance(data, narwhals.DataFrame):
        data = data.to_native()
    if isinstance(data, narwhals.Series):
        return None
    if dependencies.is_pandas_dataframe(data):
        return PandasFrame(data)
    if dependencies.is_polars_dataframe(data):
        return PolarsFrame(data)
    if (arrow := dependencies.get_pyarrow()) and isinstance(data, (arrow.Table, arrow.RecordBatch)):
        return ArrowFrame(data)
    frame = narwhals.from_native(data, pass_through=True)
    if isinstance(frame, narwhals.LazyFrame):
        raise TypeError(
            f"A lazy {type(data).__name__} holds no rows yet. Call its collect() or compute()."
        )
    if not isinstance(frame, narwhals.DataFrame):
        return None
    return as_frame(frame.to_arrow())


def read_series(data: Any, name: str) -> Column | None:
    """The column, if `data` is a series or an extension array of one of the libraries."""
    import narwhals
    from narwhals import dependencies

    if isinstance(data, narwhals.Series):
        data = data.to_native()
    if pandas := dependencies.get_pandas():
        if isinstance(data, pandas.Series):
            return _read_pandas(data, name)
        if isinstance(data, (pandas.Index, pandas.api.extensions.ExtensionArray)):
            return _read_pandas(pandas.Series(data), name)
    if dependencies.is_polars_series(data):
        return _read_polars(data, name)
    if (arrow := dependencies.get_pyarrow()) and isinstance(
        data, (arrow.Array, arrow.ChunkedArray)
    ):
        return _read_arrow(data, name)
    series = narwhals.from_native(data, pass_through=True, allow_series=True)
    if not isinstance(series, narwhals.Series):
        return None
    return read_series(series.to_arrow(), name)


def _is_real(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _is_sparse_with_zeros(dtype: Any) -> bool:
    sparse = isinstance(dtype, sys.modules["pandas"].SparseDtype)
    return (
        sparse
        and _is_real(dtype.subtype)
        and not is_null(dtype.fill_value)
        and not dtype.fill_value
    )


def _read_pandas(series: Any, name: str) -> Column:
    pandas, dtype = sys.modules["pandas"], series.dtype
    if isinstance(dtype, np.dtype):
        return read_array(series.values, name)
    array = series.array
    if isinstance(dtype, pandas.CategoricalDtype):
        if len(dtype.categories) > len(array):
            array = array.remove_unused_categories()
        return Coded(array.codes, _pandas_values(array.categories), declared=True)
    if isinstance(array, pandas.arrays.ArrowExtensionArray):
        return _read_arrow(sys.modules["pyarrow"].array(array), name)
    if isinstance(dtype, pandas.PeriodDtype):
        return read_array(np.asarray(array.to_timestamp()), name)
    if isinstance(dtype, pandas.DatetimeTZDtype):
        times = Numbers(array.asi8, array.isna(), datetime_kind(dtype.tz))
        times.per_second = ticks_per_second(dtype.unit)
        return times
    if _is_real(plain := getattr(dtype, "numpy_dtype", None)):
        return Numbers(array.to_numpy(plain, na_value=0), array.isna())
    return read_array(np.asarray(array), name)


def _pandas_values(index: Any) -> list[Any]:
    if index.dtype == np.float32:
        return list(index.to_numpy())
    return index.to_numpy(object).tolist()


def _read_polars(series: Any, name: str) -> Column:
    polars, dtype = sys.modules["polars"], series.dtype
    if dtype.is_float():
        return Numbers(series.to_numpy())
    if isinstance(dtype, (polars.String, polars.Categorical, polars.Enum)):
        return _polars_text(series, name)
    if dtype.is_nested():
        raise unusable_type(name, dtype)
    if dtype.is_decimal() or (dtype.is_integer() and "128" in str(dtype)):
        floats = series.cast(polars.String).cast(polars.Float64).to_numpy()
        return _decimals(floats) or read_objects(series.to_list(), name)
    if not (dtype.is_integer() or dtype.is_temporal() or isinstance(dtype, polars.Boolean)):
        return read_objects(series.to_list(), name)
    physical, absent = series.to_physical(), None
    if series.null_count():
        physical, absent = physical.fill_null(strategy="zero"), series.is_null().to_numpy()
    values = physical.to_numpy()
    if isinstance(dtype, polars.Date):
        return Numbers(values * np.int64(86_400), absent, "datetime")
    if dtype.is_temporal():
        kind = datetime_kind(dtype.time_zone) if isinstance(dtype, polars.Datetime) else "duration"
        return Numbers(values, absent, kind, ticks_per_second(getattr(dtype, "time_unit", "ns")))
    return Numbers(values, absent)


def _polars_text(series: Any, name: str) -> Coded:
    polars = sys.modules["polars"]
    if len(series) <= _SHORT_SERIES:
        column = read_objects(series.to_list(), name).coded()
        return replace(column, declared=not isinstance(series.dtype, polars.String))
    distinct = series.unique().drop_nulls()
    if isinstance(series.dtype, polars.String):
        codes = series.cast(polars.Enum(distinct)).to_physical()
        return Coded(codes.cast(polars.Int32).fill_null(-1).to_numpy(), distinct.to_list())
    physical = distinct.to_physical().to_numpy()
    lookup = np.full(int(physical.max(initial=0)) + 2, -1, np.int32)
    lookup[physical] = np.arange(len(physical))
    codes = series.to_physical().cast(polars.Int64).fill_null(-1).to_numpy()
    return Coded(lookup[codes], distinct.to_list(), declared=True)


def _read_arrow(column: Any, name: str) -> Column:
    arrow = sys.modules["pyarrow"]
    types, dtype = arrow.types, column.type
    if types.is_floating(dtype):
        return Numbers(column.to_numpy(zero_copy_only=False))
    if types.is_string_view(dtype):
        return _read_arrow(column.cast(arrow.large_string()), name)
    if types.is_string(dtype) or types.is_large_string(dtype):
        return _arrow_dictionary(column.dictionary_encode(), declared=False)
    if types.is_dictionary(dtype):
        return _arrow_dictionary(column, declared=True)
    if types.is_nested(dtype):
        raise unusable_type(name, dtype)
    if types.is_decimal(dtype):
        floats = column.cast(arrow.string()).cast(arrow.float64()).to_numpy(zero_copy_only=False)
        return _decimals(floats) or read_objects(column.to_pylist(), name)
    kind, per_second = "number", 1
    if types.is_date(dtype):
        return _read_arrow(column.cast(arrow.timestamp("ms")), name)
    if types.is_timestamp(dtype) or types.is_duration(dtype) or types.is_time(dtype):
        kind = datetime_kind(dtype.tz) if types.is_timestamp(dtype) else "duration"
        per_second = ticks_per_second(dtype.unit)
        column = column.cast(f"int{dtype.bit_width}")
    elif not (types.is_integer(dtype) or types.is_boolean(dtype)):
        return read_objects(column.to_pylist(), name)
    absent = None
    if column.null_count:
        absent = column.is_null().to_numpy(zero_copy_only=False)
        column = column.fill_null(False if types.is_boolean(dtype) else 0)
    return Numbers(column.to_numpy(zero_copy_only=False), absent, kind, per_second)


def _arrow_dictionary(column: Any, declared: bool) -> Coded:
    arrow = sys.modules["pyarrow"]
    if isinstance(column, arrow.ChunkedArray):
        if column.type.index_type.bit_width < 32:  # too narrow for all the chunks' values
            column = column.cast(arrow.dictionary(arrow.int32(), column.type.value_type))
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    codes, values = column.indices, column.dictionary
    if len(values) > 8 * len(codes):  # a slice keeps its parent's dictionary
        recoded = codes.dictionary_encode()
        codes, values = recoded.indices, values.take(recoded.dictionary)
    if codes.null_count or not arrow.types.is_signed_integer(codes.type):
        codes = codes.cast(arrow.int32()).fill_null(-1)
    if arrow.types.is_string(values.type) or arrow.types.is_large_string(values.type):
        return Coded(codes.to_numpy(), values.to_numpy(zero_copy_only=False).tolist(), declared)
    if arrow.types.is_float32(values.type):
        return Coded(codes.to_numpy(), list(values.to_numpy(zero_copy_only=False)), declared)
    return Coded(codes.to_numpy(), values.to_pylist(), declared)


def _decimals(floats: np.ndarray) -> Numbers | None:
    """Decimals come by way of their text, which rounds correctly; None if units were lost."""
    return None if (np.abs(floats) >= EXACT_INTEGERS).any() else Numbers(floats)
