"""Columns: their names, types and values."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from gpuboost import GPUBoostRegressor
from tests.ordinary.cases import EXACT, FIT, close, generator, must_refuse, reloaded, steps

pytestmark = pytest.mark.usefixtures("each_backend")


def test_columns_reordered_at_predict():
    """lightgbm-org/LightGBM#4102"""
    X, y = steps()
    frame = pd.DataFrame(X, columns=["age", "rooms", "floor"])
    model = GPUBoostRegressor(**FIT).fit(frame, y)
    close(model.predict(frame[["floor", "age", "rooms"]]), y, 0.1)


def test_wrong_column_count_is_refused():
    X, y = steps()
    model = GPUBoostRegressor(**FIT).fit(X, y)
    for bad in (X[:, :2], np.c_[np.arange(len(X)), X]):
        must_refuse("feature|column|shape", partial(model.predict, bad))


def test_nullable_dtypes():
    """dmlc/xgboost#8213"""
    X, y = steps()
    X[:, 2] %= 2
    X[::7, 0], X[::5, 1], X[::3, 2] = np.nan, np.nan, np.nan
    y = y + 4 * np.isnan(X[:, 0]) + 3 * np.isnan(X[:, 2])
    plain = pd.DataFrame(X, columns=list("abc"))
    nullable = plain.astype({"a": "Int64", "b": "Float64", "c": "boolean"})
    want = GPUBoostRegressor(**FIT).fit(plain, y).predict(plain)
    got = GPUBoostRegressor(**FIT).fit(nullable, pd.Series(y, dtype="Float64")).predict(nullable)
    close(got, want, 1e-4)


def test_integer_dates_above_2_to_24():
    """dmlc/xgboost#3960"""
    day = np.tile(np.arange(20260301, 20260309, dtype=np.int64), 60)
    X, y = day[:, None], (day % 2) * 10.0
    close(GPUBoostRegressor(**dict(FIT, max_depth=6)).fit(X, y).predict(X), y, 0.5)


def test_float32_copy_of_float64_training_rows():
    tenths = np.tile(np.arange(1, 17), 40)  # float32(0.1) != 0.1: cuts must not sit on values
    X, y = tenths[:, None] / 10, tenths * 1.0
    model = GPUBoostRegressor(**EXACT).fit(X, y)
    close(model.predict(X.astype(np.float32)), model.predict(X), 1e-4)


def test_infinity_is_an_ordered_value():
    """dmlc/xgboost#6741"""
    X = np.tile([-np.inf, -1.0, 1.0, np.inf, np.nan], 100)[:, None]
    y = np.tile([0.0, 3.0, 6.0, 9.0, 20.0], 100)
    model = GPUBoostRegressor(**FIT).fit(X, y)
    close(model.predict(X), y, 0.1)
    for how, again in reloaded(model):
        close(again.predict(X), y, 0.1, how)


def test_empty_and_constant_columns_are_ignored():
    X, y = steps()
    X = np.c_[np.full(len(X), np.nan), X, np.full(len(X), 5.0)]
    model = GPUBoostRegressor(**FIT).fit(X, y)
    X[:, 0], X[:, -1] = 1.0, np.nan
    close(model.predict(X), y, 0.1)


def test_nothing_to_learn_gives_the_mean():
    """catboost/catboost#1838 and #266"""
    X, y = steps()
    flat = np.ones_like(X)
    close(GPUBoostRegressor(**FIT).fit(flat, y).predict(flat), np.full(len(y), y.mean()), 1e-3)
    for level in (0.0, 42.0):  # every gradient is zero: no dividing by max|g|
        same = np.full(len(y), level)
        close(GPUBoostRegressor(**FIT).fit(X, same).predict(X), same, 1e-3)


def test_missing_bin_beside_a_full_set_of_bins():
    x = np.r_[np.arange(3000.0), np.full(300, np.nan)]
    y = np.where(np.isnan(x), 50.0, x / 300)
    close(GPUBoostRegressor(**FIT).fit(x[:, None], y).predict(x[:, None]), y, 1.0)


def test_rare_values_survive_binning():
    """lightgbm-org/LightGBM#428"""
    x = np.zeros(600_000, np.float32)  # 12 rare codes, two rows each
    x[generator().choice(len(x), 24, replace=False)] = np.repeat(np.arange(1, 13), 2)
    model = GPUBoostRegressor(**EXACT).fit(x[:, None], 100.0 * x)
    codes = np.arange(13, dtype=np.float32)
    close(model.predict(codes[:, None]), 100.0 * codes, 10)


def test_sparse_zeros_are_zeros():
    """dmlc/xgboost#5960"""
    X, y = np.tile([-1.0, 0.0, 1.0], 200)[:, None], np.tile([0.0, 10.0, 3.0], 200)
    close(GPUBoostRegressor(**FIT).fit(sparse.csr_matrix(X), y).predict(X), y, 0.1, "csr fit")
    close(GPUBoostRegressor(**FIT).fit(X, y).predict(sparse.csr_matrix(X)), y, 0.1, "csr predict")
