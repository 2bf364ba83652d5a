"""Every container gives the same floats, however they are selected."""

import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gpuboost.data import encoding, table
from gpuboost.data import sparse as sparse_tables
from gpuboost.data.schema import learn_schema
from tests.data.containers import (
    ALL,
    MIXED_CONTAINERS,
    NUMERIC_CONTAINERS,
    cells,
    learned_cells,
    random_columns,
)
from tests.optional import polars as pl

WHOLE = np.random.default_rng(0).integers(-2, 4, (40, 5)).astype(np.float64)
ROWS = [ALL, slice(3, 17), slice(30, 99), slice(None, None, -3), np.array([7, 2, 2, 39])]
ROWS += [np.array([1, 5, 5, 20]), np.zeros(0, int)]
COLUMNS = [None, slice(1, 3), np.array([3, 0])]


def expected_floats(columns):
    towns = sorted(set(columns["town"]) - {None})
    codes = [None if town is None else towns.index(town) for town in columns["town"]]
    return np.array([columns["price"], columns["count"], columns["flag"], codes], float).T


def check_selections(found, expected):
    for rows in ROWS:
        for columns in COLUMNS:
            block = found.take(rows, columns)
            assert block.dtype in (np.dtype("=f4"), np.dtype("=f8"))
            if found.sparse:
                fresh = sparse.csr_array((block.data, block.indices, block.indptr), block.shape)
                assert block.format == "csr" and fresh.has_canonical_format
                block = block.toarray()
            block = block.get() if found.on_gpu else block
            assert block.flags.aligned
            assert_array_equal(block, expected[rows][:, ALL if columns is None else columns])
    order = np.arange(len(expected))[::-2]
    assert_array_equal(cells(found.subset(order).subset(slice(2, 9))), expected[order][2:9])


@pytest.mark.parametrize("name", NUMERIC_CONTAINERS)
def test_numbers_in_any_container(name):
    X = NUMERIC_CONTAINERS[name](WHOLE)
    schema, found = learn_schema(X)
    check_selections(found, WHOLE)
    check_selections(schema.table(X), WHOLE)
    assert_array_equal(cells(learn_schema(WHOLE)[0].table(X)), WHOLE)


@pytest.mark.parametrize("name", NUMERIC_CONTAINERS)
@pytest.mark.parametrize("missing", [np.nan, -1, 0])
def test_declared_categories_and_a_marker_in_any_container(name, missing):
    expected = np.where(np.equal(WHOLE, missing), np.nan, WHOLE)
    X = NUMERIC_CONTAINERS[name](WHOLE)
    assert_array_equal(learned_cells(X, missing=missing), expected)
    levels = [level for level in range(-2, 4) if level != missing]
    expected[:, 1] = [np.nan if v == missing else levels.index(v) for v in WHOLE[:, 1]]
    assert_array_equal(learned_cells(X, missing=missing, categorical_features=[1]), expected)


@pytest.mark.parametrize("name", MIXED_CONTAINERS)
def test_mixed_columns_in_any_container(name):
    for seed in range(3):
        columns = random_columns(seed)
        X, expected = MIXED_CONTAINERS[name](columns), expected_floats(columns)
        schema, found = learn_schema(X)
        assert schema.levels == [None, None, None, sorted(set(columns["town"]) - {None})]
        check_selections(found, expected)
        from_pandas = learn_schema(pd.DataFrame(columns))[0]
        assert_array_equal(cells(from_pandas.table(X)), expected)
        for start, stop in [(0, 1), (1, 2), (2, 3), (5, 12), (20, 45)]:
            assert_array_equal(cells(from_pandas.table(X[start:stop])), expected[start:stop])


@pytest.mark.parametrize("name", ["pandas categories", "polars", "polars enum", "arrow chunks"])
def test_long_columns_with_many_levels(name):
    columns = random_columns(0, 2500)
    if "enum" not in name:
        columns["town"] = [
            town and f"{town}{row % 300}" for row, town in enumerate(columns["town"])
        ]
    X, expected = MIXED_CONTAINERS[name](columns), expected_floats(columns)
    assert_array_equal(learned_cells(X), expected)
    assert_array_equal(cells(learn_schema(X)[0].table(X[100:130])), expected[100:130])


@pytest.mark.parametrize("name", ["pandas nullable", "pandas arrow", "polars", "arrow chunks"])
def test_large_frames_are_read_a_stretch_at_a_time(name, monkeypatch):
    monkeypatch.setattr(encoding, "MOST_COPIED_CELLS", 1)
    columns = random_columns(0)
    X = MIXED_CONTAINERS[name](columns)
    schema, found = learn_schema(X)
    check_selections(found, expected_floats(columns))
    check_selections(schema.table(X), expected_floats(columns))


@pytest.mark.parametrize("name", ["f4", "i8", "polars", "csr"])
def test_blocks_cover_the_rows_in_order(name, monkeypatch):
    monkeypatch.setattr(table, "BLOCK_BYTES", 300)
    monkeypatch.setattr(sparse_tables, "BLOCK_BYTES", 300)
    found = learn_schema(NUMERIC_CONTAINERS[name](WHOLE))[1]
    starts, blocks = zip(*found.blocks(np.array([4, 1, 2])), strict=True)
    blocks = [block.toarray() if found.sparse else block for block in blocks]
    assert len(blocks) > 1
    assert list(starts) == np.cumsum([0, *map(len, blocks)])[:-1].tolist()
    assert_array_equal(np.vstack(blocks), WHOLE[:, [4, 1, 2]])


def test_no_rows_give_no_blocks():
    frame = pd.DataFrame(random_columns(0))
    assert not list(learn_schema(frame)[0].table(frame[:0]).blocks())


def test_float_arrays_are_viewed():
    view = np.ones((200_000, 5), np.float32)[::2, ::-1]
    for X in (view, pd.DataFrame(view, copy=False)):
        block = learn_schema(X)[1].take(slice(2, 9), slice(1, 4))
        assert block.dtype == np.float32 and np.shares_memory(block, view)


@pytest.mark.parametrize("dtype", ["int64", "Float64", "float64"])
def test_a_table_is_never_copied_whole(dtype, monkeypatch):
    monkeypatch.setattr(table, "BLOCK_BYTES", 1 << 16)
    monkeypatch.setattr(encoding, "MOST_COPIED_CELLS", 1)
    frame = pd.DataFrame({j: pd.array(np.ones(10_000), dtype) for j in range(30)}, copy=False)
    frame.iloc[0, :] = None if dtype == "Float64" else 2
    learn_schema(frame[:2])
    tracemalloc.start()
    n_rows = sum(len(block) for _, block in learn_schema(frame)[1].blocks())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert n_rows == len(frame) and peak < frame.size * 8 / 3


def test_precision_is_kept():
    assert learned_cells(np.array([[2**24 + 1]], np.int32))[0, 0] == 2**24 + 1
    frame = pd.DataFrame({"a": np.float32([0.5]), "b": [0.1], "c": ["x"]})
    assert learned_cells(frame).tolist() == [[0.5, 0.1, 0.0]]


@pytest.mark.parametrize("hold", [pd.DataFrame, lambda columns: pl.DataFrame(columns), pa.table])
def test_integers_beside_float32_keep_their_precision(hold):
    columns = {"a": np.full(20, 2**24 + 1, np.int32), "b": np.full(20, 0.5, np.float32)}
    assert learned_cells(hold(columns)).tolist() == [[2**24 + 1, 0.5]] * 20


def test_numbers_beside_durations_stay_numbers():
    assert learned_cells([[np.timedelta64(1, "h"), 2]]).tolist() == [[3600, 2]]


def test_masked_records():
    records = np.ma.array([(1, 2.0)], dtype=[("a", "i4"), ("b", "f8")], mask=[(True, False)])
    assert_array_equal(learned_cells(records), [[np.nan, 2]])


def test_arrow_chunks_may_outgrow_their_index_type():
    narrow = pa.dictionary(pa.int8(), pa.string())
    chunks = [pa.array([f"{start + n:03d}" for n in range(100)], narrow) for start in (0, 100)]
    assert learned_cells(pa.table({"a": pa.chunked_array(chunks)}))[:, 0].tolist() == [*range(200)]


def test_a_sparse_matrix_is_left_as_it_was():
    matrix = NUMERIC_CONTAINERS["unsorted csr"](WHOLE)
    before = [part.copy() for part in (matrix.data, matrix.indices, matrix.indptr)]
    learned_cells(matrix, missing=1, categorical_features=[0])
    assert all(map(np.array_equal, before, (matrix.data, matrix.indices, matrix.indptr)))


def test_a_huge_sparse_matrix_stays_sparse():
    matrix = sparse.eye_array(300_000, format="csc")
    found = learn_schema(matrix, categorical_features=[5])[1]
    assert found.sparse and sum(block.nnz for _, block in found.blocks()) == 300_000
    with pytest.raises(ValueError, match="missing=0 would make a sparse matrix"):
        learn_schema(matrix, missing=0)


@pytest.mark.parametrize("layout", [sparse.csr_matrix, sparse.csc_matrix])
def test_a_sparse_index_out_of_range_is_refused(layout):
    matrix = layout(WHOLE)
    matrix.indices[3] = 1000
    with pytest.raises(ValueError, match="not a valid sparse matrix"):
        learn_schema(matrix)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "i8"])
@pytest.mark.parametrize("options", [{}, {"missing": -1}, {"categorical_features": [0, 3]}])
def test_gpu_arrays_stay_on_the_gpu(switch_backend, dtype, options):
    switch_backend("cuda")
    import cupy

    X = cupy.asarray(WHOLE.astype(dtype))
    schema, found = learn_schema(X, **options)
    assert found.on_gpu and schema.table(X).on_gpu
    check_selections(found, learned_cells(WHOLE, **options))
    check_selections(schema.table(X), learned_cells(WHOLE, **options))


def test_large_integers_on_the_gpu(switch_backend):
    switch_backend("cuda")
    import cupy

    X = WHOLE.astype(np.int64) + 2**60
    assert_array_equal(learned_cells(cupy.asarray(X)), learned_cells(X))


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        (np.ones(3), ValueError, "Reshape your data"),
        (pd.Series([1.0]), ValueError, "Reshape your data"),
        (np.ones((2, 2, 2)), ValueError, r"2-D, but has shape \(2, 2, 2\)"),
        (np.ones((0, 2)), ValueError, "0 sample"),
        (pd.DataFrame(index=[0]), ValueError, "0 feature"),
        ([[1, 2], [3]], ValueError, "differ in length"),
        (None, TypeError, "not a NoneType"),
        ({"a": [1]}, TypeError, "not a dict"),
        (np.ones((2, 2), complex), ValueError, "Complex data"),
        (pd.DataFrame({"a": [1j], "b": [1]}), ValueError, "Complex data.*'a'"),
        (pd.DataFrame({"a": ["x", [1]]}), TypeError, "'a' holds a list in row 1"),
        (pd.DataFrame({"a": [1, (1, [])]}), TypeError, "'a' holds a tuple in row 1"),
        (pd.DataFrame({"a": [1, object()]}), TypeError, "'a' holds a object in row 1"),
        (pa.table({"a": [{"b": 1}]}), TypeError, "'a' has the type struct"),
        (np.broadcast_to(0.0, (2**31, 1)), ValueError, "limits are 2,147,483,647 rows"),
        (sparse.csr_array((1, 2**24)), ValueError, "16,777,215 columns"),
    ],
)
def test_what_is_not_a_table_is_refused(X, error, message):
    with pytest.raises(error, match=message):
        learn_schema(X)


def test_lazy_and_nested_polars_frames_are_refused():
    with pytest.raises(TypeError, match="collect"):
        learn_schema(pl.LazyFrame({"a": [1]}))
    with pytest.raises(TypeError, match="'a' has the type List"):
        learn_schema(pl.DataFrame({"a": [[1]]}))
