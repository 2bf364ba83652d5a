"""One table in the many containers that users hold it in."""

import narwhals
import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from gpuboost.data.schema import learn_schema
from tests.optional import polars as pl

ALL = slice(None)


def cells(table):
    block = table.take(ALL)
    block = block.toarray() if table.sparse else block.get() if table.on_gpu else block
    return block.astype(np.float64)


def learned_cells(X, **options):
    """The table's floats, checked to be the same when it is read again for prediction."""
    schema, table = learn_schema(X, **options)
    np.testing.assert_array_equal(cells(schema.table(X)), cells(table))
    return cells(table)


def random_columns(seed, n_rows=60):
    """Lists of floats, integers, booleans and text, with None for missing."""
    rng = np.random.default_rng(seed)
    columns = {
        "price": rng.normal(size=n_rows).round(2).tolist(),
        "count": rng.integers(-3, 9, n_rows).tolist(),
        "flag": (rng.random(n_rows) < 0.5).tolist(),
        "town": rng.choice(["Oslo", "", "Łódź", "nan", "a<b"], n_rows).tolist(),
    }
    return {
        name: [None if rng.random() < 0.15 else value for value in values]
        for name, values in columns.items()
    }


def _rows(columns):
    return [list(row) for row in zip(*columns.values(), strict=True)]


def _unused_levels(columns):
    levels = ["zzz", *sorted(set(columns["town"]) - {None}, reverse=True), "0"]
    return pd.DataFrame(columns).assign(town=pd.Categorical(columns["town"], levels, ordered=True))


def _chunked(columns):
    half = len(columns["town"]) // 2
    parts = [{k: v[rows] for k, v in columns.items()} for rows in (slice(half), slice(half, None))]
    tables = [pa.table(part, pa.table(columns).schema) for part in parts]
    return pa.concat_tables(
        table.set_column(3, "town", table["town"].dictionary_encode()) for table in tables
    )


def _masked(columns):
    values = np.array(_rows(columns), object)
    mask = np.equal(values, None)
    values[mask] = "hidden"
    return np.ma.MaskedArray(values, mask)


def _polars_town(dtype):
    return lambda columns: pl.DataFrame(columns).with_columns(pl.col("town").cast(dtype()))


MIXED_CONTAINERS = {
    "lists": _rows,
    "objects": lambda columns: np.array(_rows(columns), object),
    "masked": _masked,
    "masked rows": lambda columns: list(_masked(columns)),
    "narwhals": lambda columns: narwhals.from_native(pl.DataFrame(columns)),
    "pandas": pd.DataFrame,
    "pandas objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "pandas nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "pandas python strings": lambda columns: pd.DataFrame(columns).astype(
        {"town": "string[python]"}
    ),
    "pandas arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "pandas categories": _unused_levels,
    "polars": lambda columns: pl.DataFrame(columns),
    "polars categorical": _polars_town(lambda: pl.Categorical),
    "polars enum": _polars_town(lambda: pl.Enum(["zzz", "nan", "Oslo", "", "a<b", "Łódź"])),
    "arrow": pa.table,
    "arrow batch": pa.record_batch,
    "arrow views": lambda columns: pl.DataFrame(columns).to_arrow(
        compat_level=pl.CompatLevel.newest()
    ),
    "arrow chunks": _chunked,
}


def _unaligned(array):
    records = np.zeros(len(array), [("pad", "u1"), ("cells", "f8", array.shape[1])])
    records["cells"] = array
    return records["cells"]


def _unsorted_csr(array):
    """Every entry stored twice, as halves, and in descending order of column."""
    matrix = sparse.csr_array(array[:, ::-1])
    columns = array.shape[1] - 1 - matrix.indices
    entries = np.repeat(matrix.data / 2, 2), np.repeat(columns, 2), matrix.indptr * 2
    return sparse.csr_array(entries, shape=array.shape)


class OnlyDLPack:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


NUMERIC_CONTAINERS = {
    **{
        str(dtype): lambda array, dtype=dtype: array.astype(dtype)
        for dtype in ("f2", "f4", ">f4", ">f8", "g", "i1", ">i2", "i4", "i8", "O")
    },
    "fortran": np.asfortranarray,
    "reversed": lambda array: array[::-1, ::-1].copy()[::-1, ::-1],
    "unaligned": _unaligned,
    "matrix": lambda array: array.view(np.matrix),
    "records": lambda array: np.rec.fromarrays(array.T),
    "tuples": lambda array: tuple(map(tuple, array.tolist())),
    "dlpack": OnlyDLPack,
    "pandas": pd.DataFrame,
    "pandas sparse": lambda array: pd.DataFrame(array).astype(pd.SparseDtype(float, 0.0)),
    "polars": lambda array: pl.DataFrame(array, orient="row"),
    "arrow": lambda array: pa.table(pd.DataFrame(array)),
    "csr": sparse.csr_matrix,
    "csc": sparse.csc_array,
    "coo": lambda array: sparse.coo_array(array.astype(np.int64)),
    "lil": sparse.lil_matrix,
    "unsorted csr": _unsorted_csr,
}
