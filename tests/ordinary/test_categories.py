"""Categorical columns."""

import numpy as np
import pandas as pd
import pytest

from gpuboost import GPUBoostRegressor
from tests.optional import polars as pl
from tests.ordinary.cases import FIT, close, explains, generator

pytestmark = pytest.mark.usefixtures("each_backend")
PRICE = {"apple": 1.0, "fig": 9.0, "lime": 4.0, "plum": 6.0}


def fruit(names):
    return pd.DataFrame({"fruit": pd.Categorical(names)})


def fruit_model():
    names = list(PRICE) * 150
    return GPUBoostRegressor(**FIT).fit(fruit(names), np.array([PRICE[n] for n in names]))


def test_category_codes_differ_at_predict():
    """dmlc/xgboost#11160"""
    close(fruit_model().predict(fruit(["plum", "fig"])), [6.0, 9.0], 0.1)


def test_unseen_category_acts_as_missing():
    """dmlc/xgboost#11826"""
    names = (list(PRICE) + [None]) * 150
    y = np.array([PRICE.get(n, 20.0) for n in names])
    model = GPUBoostRegressor(**FIT).fit(fruit(names), y)
    close(model.predict(fruit(["fig", None])), [9.0, 20.0], 0.1, "null category")
    close(model.predict(fruit(["banana", "fig"])), [20.0, 9.0], 0.1, "unseen category")


def test_more_than_255_categories():
    """scikit-learn/scikit-learn#26277"""
    town = np.tile(np.arange(400), 30)
    y = generator().integers(0, 2, 400)[town] * 10.0
    X = fruit([f"t{t:03d}" for t in town])
    explains(GPUBoostRegressor(**FIT).fit(X, y).predict(X), y, 0.9)


def test_polars_categories_match_by_value():
    """dmlc/xgboost#10554"""

    def frame(names, order):
        return pl.DataFrame({"fruit": pl.Series(names, dtype=pl.Enum(order))})

    names = list(PRICE) * 150
    y = np.array([PRICE[n] for n in names])
    model = GPUBoostRegressor(**FIT).fit(frame(names, list(PRICE)), y)
    close(model.predict(frame(["plum", "fig"], ["plum", "fig"])), [6.0, 9.0], 0.1)


def test_missing_values_are_learned_among_many_recurring_levels():
    names = np.array([f"level {n % 300}" for n in range(900)] + [None] * 60, object)
    model = GPUBoostRegressor(**FIT).fit(pd.DataFrame({"name": names}), pd.isna(names) * 10.0)
    close(model.predict(pd.DataFrame({"name": ["level 7", None]})), [0, 10], 0.1)


def test_a_few_missing_values_do_not_speak_for_all_unseen_levels():
    names = np.array([f"level {n}" for n in range(900)] + [None] * 5, object)
    y = np.append(generator().normal(size=900), [10.0] * 5)
    model = GPUBoostRegressor(n_estimators=1, max_depth=1, learning_rate=1)
    model.fit(pd.DataFrame({"name": names}), y)
    close(model.predict(pd.DataFrame({"name": ["unseen"]})), [0], 0.5)
