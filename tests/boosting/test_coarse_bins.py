"""cuts_per_tree thins the cuts that a round may use, and leaves the trees true to the data."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import gpuboost as gb
from tests.boosting.harness import assert_same_forest


def table():
    """Columns of 40 values, 40 with gaps, 3 values, and mostly zeros with and without signs."""
    rng = np.random.default_rng(0)
    X = rng.integers(-9, 31, (400, 4)).astype(float)
    X[:, 2] %= 3
    X[rng.random(400) < 0.9, 3] = 0
    X = np.c_[X, np.abs(X[:, 3])]
    y = np.sin(X / 5).sum(axis=1)
    X[::9, 1] = np.nan
    return X, y


def cuts(forest, column):
    return set(forest.threshold[forest.feature == column])


def test_a_round_has_few_cuts_and_the_forest_many():
    forest = gb.GPUBoostRegressor(n_estimators=32, cuts_per_tree=4).fit(*table()).forest_
    rounds = [forest.rounds(number, number + 1) for number in range(32)]
    assert max(len(cuts(own, 0)) for own in rounds) == 4
    assert max(len(cuts(own, 1)) for own in rounds) > 4  # it has missing values
    assert len(cuts(forest, 0)) > 30


def test_the_cut_above_a_common_lowest_value_is_always_on_offer():
    X = np.maximum(np.arange(400.0) - 300, 0)[:, None]
    model = gb.GPUBoostRegressor(n_estimators=16, max_depth=1, cuts_per_tree=3)
    assert cuts(model.fit(X, X[:, 0] > 0).forest_, 0) == {0.5}


def test_leaves_hold_the_rows_that_they_were_grown_on():
    X, y = table()
    model = gb.GPUBoostRegressor(n_estimators=16, cuts_per_tree=3).fit(X, y)
    forest = model.forest_
    reached = (model.apply(X) + forest.tree_starts[:-1]).ravel()
    counts, leaves = np.bincount(reached, minlength=len(forest.cover)), forest.feature < 0
    assert_allclose(counts[leaves], forest.cover[leaves])


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("name", ["numba", "cuda"])
def test_equals_numpy(switch_backend, name, container):
    X, y = table()
    options = {"n_estimators": 4, "max_depth": 3, "cuts_per_tree": 3}
    switch_backend("numpy")
    want = gb.GPUBoostRegressor(**options).fit(X, y).forest_
    switch_backend(name)
    assert_same_forest(gb.GPUBoostRegressor(**options).fit(container(X), y).forest_, want)
