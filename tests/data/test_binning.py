"""Cuts and bins."""

import numpy as np
import pytest
import scipy.sparse

import gpuboost as gb
from gpuboost import backends
from gpuboost.data.binning import bin_tables
from gpuboost.data.cuts import numeric_edges, tally_sorted
from gpuboost.data.schema import learn_schema


def edges_of(X, max_bin=256):
    with backends.use() as backend:
        schema, table = learn_schema(X)
        binning = bin_tables(backend, schema, [table], max_bin)[0].binner.host
    return np.split(binning.edges, binning.edge_starts[1:-1])


def test_few_values_are_cut_midway():
    (edges,) = edges_of(np.array([[1.0], [4], [2], [np.nan], [2]]))
    assert edges.tolist() == [1.5, 3]


def test_neighbouring_subnormal_and_infinite_values_stay_apart(each_backend):
    for dtype in (np.float32, np.float64):
        tiny, one, huge = np.finfo(dtype).smallest_subnormal, dtype(1), np.finfo(dtype).max / 2
        x = np.array(
            [-np.inf, -huge, -tiny, 0, tiny, one, np.nextafter(one, 2), huge, np.inf], dtype
        )
        model = gb.GPUBoostRegressor(n_estimators=1, learning_rate=1, reg_lambda=0)
        predicted = model.fit(x[:, None], np.arange(9)).predict(x[:, None])
        np.testing.assert_allclose(predicted, np.arange(9), atol=1e-9)


def test_a_heavy_value_takes_one_bin_and_the_rest_share_evenly():
    x = np.r_[np.zeros(9000), np.random.default_rng(0).normal(size=9900)]
    (edges,) = edges_of(x[:, None], 101)
    sizes = np.sort(np.bincount(edges.searchsorted(x, "right")))
    assert len(sizes) == 100
    assert sizes[-1] < 9100
    assert sizes[-2] <= 101


@pytest.mark.parametrize("rare", [5, 1000])
def test_values_that_the_sample_misses_are_found_dense_or_sparse(each_backend, rare):
    rng = np.random.default_rng(0)
    X = np.zeros((150_000, 2))
    X[rng.choice(len(X), rare, replace=False), 0] = rng.normal(size=rare)
    X[:, 1] = rng.normal(size=len(X)) * (rng.random(len(X)) < 0.3)
    dense, sparse = edges_of(X), edges_of(scipy.sparse.csr_array(X))
    assert len(dense[0]) >= min(rare, 250)
    for got, want in zip(sparse, dense, strict=True):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("seed", range(40))
def test_an_outline_gives_the_cuts_of_the_whole_tally(seed):
    rng = np.random.default_rng(seed)
    n_bins = int(rng.integers(2, 60))
    values = np.round(rng.normal(size=rng.integers(8, 60) * n_bins), rng.integers(1, 5))
    values[: rng.choice([0, 3, 40])] = rng.choice([0, np.nan, np.inf, -np.inf])
    values.sort()
    outlined, whole = tally_sorted(values, n_bins), tally_sorted(values)
    np.testing.assert_array_equal(numeric_edges(outlined, n_bins), numeric_edges(whole, n_bins))
