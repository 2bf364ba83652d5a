"""Every backend's prediction against a plain walk of the forest's documented rules."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import gpuboost as gb


def walk(forest, row):
    margin = forest.base_margin[0]
    for root in forest.tree_starts[:-1]:
        node = root
        while forest.feature[node] >= 0:
            x = row[forest.feature[node]]
            if np.isnan(x):
                left = forest.default_left[node]
            elif forest.categorical[node]:
                left = x in forest.levels_of(node)
            else:
                left = min(x, np.finfo(float).max) < forest.threshold[node]
            node = root + forest.left[node] + (not left)
        margin += forest.value[node]
    return margin


@pytest.mark.parametrize(
    "shape",
    [
        {"max_depth": 3},
        {"max_depth": 11},
        {"max_depth": 0},
        {"max_depth": 0, "grow_policy": "lossguide", "max_leaves": 100},
        {"max_depth": 0, "grow_policy": "lossguide", "max_leaves": 400},
    ],
    ids=str,
)
@pytest.mark.parametrize("levels", [0, 90])
def test_margins_follow_the_forest(each_backend, shape, levels):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(3000, 3)), columns=list("abc"))
    X = X.mask(rng.random(X.shape) < 0.2).mask(rng.random(X.shape) < 0.02, np.inf)
    if levels:
        X["d"] = pd.Categorical.from_codes(rng.integers(-1, levels, len(X)), range(levels))
    model = gb.GPUBoostRegressor(n_estimators=2, reg_lambda=0, device="cpu", **shape)
    model.fit(X[:1200], rng.normal(size=1200)).set_params(device="auto")
    rows = model.schema_.table(X).take(slice(None))
    want = [walk(model.forest_, row) for row in rows[-300:]]
    assert model.predict(X)[-300:].tolist() == want
    assert model.predict(X[-5:]).tolist() == want[-5:]


@pytest.mark.parametrize("rows", [1, 40, 600])
@pytest.mark.parametrize("missing", [np.nan, 0, 2])
def test_sparse_rows_predict_as_dense_ones(rows, missing):
    rng = np.random.default_rng(0)
    X = rng.poisson(0.7, (600, 5)).astype(float)
    model = gb.GPUBoostRegressor(n_estimators=3, missing=missing).fit(X, X @ np.arange(5))
    assert (
        model.predict(scipy.sparse.csr_array(X[:rows])).tolist() == model.predict(X[:rows]).tolist()
    )


@pytest.mark.parametrize(("part", "value"), [("indices", 3), ("indices", -1), ("indptr", 7)])
def test_a_damaged_sparse_row_is_refused(part, value):
    model = gb.GPUBoostRegressor(n_estimators=1).fit(np.eye(3), np.arange(3))
    rows = scipy.sparse.csr_array(np.ones((2, 3)))
    getattr(rows, part)[1] = value
    with pytest.raises(ValueError, match="not a valid sparse matrix"):
        model.predict(rows)
