"""Sizes at the edges of the kernels' tiles, runs and grids give NumPy's results exactly.

tests/backends/test_same_model.py has the sizes that are awkward for every backend.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gpuboost as gb
from gpuboost import backends
from tests.backends.test_same_model import assert_same_forest, classes, numbers, with_levels
from tests.cuda import emulator

pytestmark = pytest.mark.usefixtures("cupy")


def fitted_alike(X, y, kind=gb.GPUBoostRegressor, arguments=(), **parameters):
    parameters = {"n_estimators": 1} | parameters
    with backends.chosen("numpy"):
        want = kind(**parameters).fit(X, y, **dict(arguments)).forest_
    assert_same_forest(kind(**parameters).fit(X, y, **dict(arguments)).forest_, want)
    return want


@pytest.mark.parametrize("max_bin", [2, 33, 34, 256, 257, 258, 514])
def test_bins_around_a_warp_and_a_stretch(max_bin):
    fitted_alike(*numbers(1200, 1), max_bin=max_bin, max_depth=4)


@pytest.mark.parametrize("n_rows", [31, 2047, 2048, 2049])
def test_rows_around_a_warp_and_a_tile(n_rows):
    fitted_alike(*numbers(n_rows, 2), max_depth=3)


@pytest.mark.parametrize("max_leaves", [0, 900])
def test_levels_of_more_nodes_than_a_block_has_threads(max_leaves):
    X = np.arange(1024.0)[:, None]
    forest = fitted_alike(
        X, X[:, 0], max_depth=10, max_bin=1025, reg_lambda=0, max_leaves=max_leaves
    )
    assert (forest.feature < 0).sum() == (max_leaves or 1024)


def test_a_root_without_rows():
    forest = fitted_alike(*numbers(5, 2), subsample=1e-6)
    assert forest.cover.tolist() == [0]


def test_levels_without_nodes():
    X = np.arange(40.0)[:, None]
    assert len(fitted_alike(X, X[:, 0] > 9, max_depth=5).value) == 3


def test_shared_cells_that_carry_many_times():
    X, y = numbers(2000, 2)  # so few rows keep 44 bits each
    fitted_alike(np.sign(X), y, max_depth=2)


@pytest.mark.parametrize("seed", [1, 2])
def test_a_large_card_cuts_nodes_and_groups_between_blocks(emulated, seed):
    with emulator.configured(card=emulator.H100, multiprocessors=132, seed=seed):
        backends.load("cuda").launching._card.cache_clear()
        try:
            fitted_alike(*classes(2500, 33, 3), gb.GPUBoostClassifier, max_depth=2)
        finally:
            backends.load("cuda").launching._card.cache_clear()


@pytest.mark.parametrize("objective", ["rank:ndcg", "rank:pairwise"])
def test_queries_around_a_warp_and_a_tile(objective):
    sizes = [1, 31, 33, 128, 129, 300]
    X, grades = classes(sum(sizes), 3, 4)
    options = {"objective": objective, "n_estimators": 2, "max_depth": 2}
    fitted_alike(X, grades, gb.GPUBoostRanker, {"group": sizes}, **options)


@pytest.mark.parametrize("max_depth", [2, 9])  # whose leaves take digits of eight and four bits
def test_quantiles_of_few_and_many_leaves(max_depth):
    X, y = numbers(300, 2)
    options = {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.9]}
    weights = {"sample_weight": np.arange(300) % 4 * 0.7}
    fitted_alike(X, y, arguments=weights, max_depth=max_depth, **options)


@pytest.mark.parametrize("n_rows", [8, 65])  # the deeper tree outgrows a T4's shared memory
def test_shap_values_of_a_shallow_and_a_deep_tree(n_rows):
    X = np.arange(float(n_rows))[:, None]
    with backends.chosen("numpy"):
        model = gb.GPUBoostRegressor(n_estimators=1, max_depth=0, reg_lambda=0)
        want = model.fit(X, 3 ** X[:, 0]).shap_values(X)
    assert_allclose(model.shap_values(X), want, rtol=0, atol=1e-9 * np.abs(want).max())


TABLES = {
    "dense": lambda: numbers(60, 4),
    "wide": lambda: numbers(60, 200),
    "sparse": lambda: (sparse.csr_array(np.maximum(numbers(60, 4)[0], 0)), numbers(60, 4)[1]),
    "categories": lambda: with_levels(60),
    "classes": lambda: classes(40, 4, 3),
}


@pytest.mark.parametrize("rounds", [15, 32, 33])
@pytest.mark.parametrize("table", TABLES)
def test_few_rows_under_many_trees(table, rounds):
    X, y = TABLES[table]()
    kind = gb.GPUBoostClassifier if table == "classes" else gb.GPUBoostRegressor
    with backends.chosen("numpy"):
        model = kind(n_estimators=rounds, max_depth=3, colsample_bytree=0.5).fit(X, y)
        want = model.predict(X, output_margin=True)
    emulator.counters.reset()
    assert_array_equal(model.predict(X, output_margin=True), want)
    if not emulator.real_gpu_present():
        assert emulator.counters.launches["add_trees_by_warps"] == (rounds > 15)


def test_more_leaves_than_two_levels_of_the_heap_hold():
    """Evenly spaced targets give many leaves the same gain, so their order shows too."""
    X, settings = np.arange(1024.0)[:, None], {"grow_policy": "lossguide", "max_depth": 0}
    forest = fitted_alike(X, X[:, 0], max_bin=1025, reg_lambda=0, max_leaves=600, **settings)
    assert (forest.feature < 0).sum() == 600


@pytest.mark.parametrize(
    "parameters",
    [{"max_depth": np.int32(3)}, {"max_leaves": np.int8(5)}, {"max_bin": np.int16(256)}],
)
def test_narrow_numpy_integers_as_parameters(parameters):
    fitted_alike(*numbers(300, 2), **parameters)
