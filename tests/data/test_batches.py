"""A Dataset from batches gives the model of the whole table, in few passes and little memory."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import gpuboost as gb
from tests.backends.test_same_model import assert_same_forest, numbers, sparse, with_levels
from tests.optional import polars as pl
from tests.optional import require


def awkward_frame():
    require("distributed")
    from tests.dask import test_same_model

    return test_same_model.awkward_frame()


class Source:
    def __init__(self, *arrays, size):
        self.arrays, self.size, self.passes = arrays, size, 0

    def __call__(self):
        self.passes += 1
        yield tuple(own[:0] for own in self.arrays)
        for start in range(0, self.arrays[0].shape[0], self.size):
            yield tuple(own[start : start + self.size] for own in self.arrays)


def check(dataset, X, y, model=None, **options):
    model = model or gb.GPUBoostRegressor(n_estimators=2, max_depth=3, subsample=0.8)
    got, want = clone(model).fit(dataset), clone(model).fit(X, y, **options)
    assert got.schema_.to_dict() == want.schema_.to_dict()
    assert_same_forest(got.forest_, want.forest_)
    np.testing.assert_array_equal(got.predict(dataset), want.predict(X))


@pytest.mark.parametrize("make", [lambda: numbers(700, 5), sparse, awkward_frame])
def test_same_model(each_backend, make):
    X, y = make()
    weights = np.arange(len(y)) // 170 % 3  # whole batches have none
    check(gb.Dataset.from_batches(Source(X, y, weights, size=170)), X, y, sample_weight=weights)


@pytest.mark.parametrize("n_features", [3, 70])
def test_passes_do_not_grow_with_the_table(n_features):
    X = np.random.default_rng(0).normal(size=(40_000, n_features))
    y = X[:, 0] * X[:, -1]
    source = Source(X, y, size=3000)
    dataset = gb.Dataset.from_batches(source)
    gb.GPUBoostRegressor(n_estimators=2).fit(dataset)
    assert source.passes == 3
    check(dataset, X, y)


def test_most_passes_with_categories_and_values_that_the_sample_missed():
    X, y = with_levels(70_000)
    X.loc[40_001:40_010, "b"] = np.arange(10) + 0.25
    source = Source(X, y, size=9000)
    dataset = gb.Dataset.from_batches(source)
    assert source.passes == 6
    check(dataset, X, y)


def test_a_source_that_refills_one_buffer():
    X, y = numbers(40_000, 3)

    def batches():
        buffer = np.empty((4000, 4))
        for start in range(0, len(X), len(buffer)):
            buffer[:] = np.c_[X, y][start : start + len(buffer)]
            yield buffer[:, :3], buffer[:, 3]

    dataset = gb.Dataset.from_batches(batches)
    check(dataset, X, y)
    rows = np.random.default_rng(0).integers(len(X), size=100)
    np.testing.assert_array_equal(dataset.table.take(rows, np.array([2, 0])), X[rows][:, [2, 0]])
    np.testing.assert_array_equal(dataset.table.take(slice(3990, 8010)), X[3990:8010])


def test_the_raw_table_is_never_held(switch_backend):
    switch_backend("numpy")

    def batches():
        for seed in range(40):
            yield np.random.default_rng(seed).normal(size=(15_000, 8))

    tracemalloc.start()
    dataset = gb.Dataset.from_batches(batches, max_bin=4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * np.prod(dataset.shape) / 3


def test_one_copy_of_the_bins_on_the_cpu(switch_backend, monkeypatch):
    switch_backend("numba")
    monkeypatch.setattr("gpuboost.backends.numba.binning._LEAST_BYTES_TO_SAVE", 0)
    X, y = with_levels(3000)
    dataset = gb.Dataset.from_batches(Source(X, y, size=1000))
    assert np.shares_memory(*dataset.binned().bins[1:])
    check(dataset, X, y)


@pytest.mark.parametrize(
    "model",
    [
        gb.GPUBoostRegressor(n_estimators=3, validation_fraction=0.3),
        gb.GPUBoostRegressor(learning_rate=0.5),
    ],
    ids=["held out", "automatic"],
)
def test_fits_that_read_the_rows_again(model):
    X, y = with_levels(300)
    X = X[["a", "c", "levels70"]]
    check(gb.Dataset.from_batches(Source(X, y, size=160)), X, y, model)


def test_evaluation_sets_continuing_and_pickles():
    X, y = numbers(900, 4)
    train = gb.Dataset.from_batches([X[:200], X[200:600]], y=y[:600])
    valid = gb.Dataset.from_batches(Source(X[600:], y[600:], size=99), reference=train)
    model = gb.GPUBoostRegressor(n_estimators=2)
    got = clone(model).fit(pickle.loads(pickle.dumps(train)), eval_set=[valid])
    want = clone(model).fit(X[:600], y[:600], eval_set=[(X[600:], y[600:])])
    assert got.evals_result() == want.evals_result()
    got, want = clone(model).fit(train, xgb_model=got), model.fit(X[:600], y[:600], xgb_model=want)
    assert_same_forest(got.forest_, want.forest_)


def test_a_memory_mapped_array(tmp_path):
    X, y = numbers(900, 4)
    np.save(tmp_path / "X.npy", X)
    check(gb.Dataset(np.load(tmp_path / "X.npy", mmap_mode="r"), y), X, y)


def test_parquet_files(tmp_path):
    X, y = awkward_frame()
    labels, weights = np.where(y > 2, "high", "low"), np.arange(len(y)) % 3
    frame = X.assign(label=labels, weight=weights).set_index(np.arange(len(y)) ** 2)
    frame["late text"] = frame["late text"].astype("string")
    frame[:300].to_parquet(tmp_path / "a.parquet", row_group_size=120)
    frame[300:].to_parquet(tmp_path / "b.parquet")
    dataset = gb.Dataset.from_parquet(tmp_path, "label", weight="weight")
    check(dataset, X, labels, gb.GPUBoostClassifier(n_estimators=2), sample_weight=weights)

    frame = frame.assign(first=y.to_numpy(), second=np.arange(len(y)))
    frame.to_parquet(path := tmp_path / "whole.parquet")
    dataset = gb.Dataset.from_parquet(path, ["first", "second"], columns=["time", "level"])
    check(dataset, frame[["time", "level"]], frame[["first", "second"]])
    with pytest.raises(ValueError, match="no column 'lable'"):
        gb.Dataset.from_parquet(tmp_path, "lable")


def test_columns_are_matched_by_name():
    X, y = numbers(400, 3)
    X = pd.DataFrame(X, columns=list("abc"))
    check(gb.Dataset.from_batches([X[:100], pl.from_pandas(X[100:][list("cab")])], y=y), X, y)


ROWS = np.arange(12.0).reshape(6, 2)
SHRINKING = iter([[ROWS, ROWS], [ROWS]])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (iter([ROWS]), "read several times"),
        ([], "0 sample"),
        ([ROWS, ROWS[:, :1]], "has 2 columns, and another has 1"),
        ([(ROWS, ROWS[:, 0]), ROWS], "Only 1 of the 2 batches have y"),
        ([(ROWS, ROWS[:5, 0])], r"y of batch 0 has shape \(5,\)"),
        (lambda: next(SHRINKING), "Batch 1 had 6 rows when first read, and now has 0"),
    ],
)
def test_faulty_sources_are_named(source, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gb.Dataset.from_batches(source)
