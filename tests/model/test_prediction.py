"""Every backend's prediction against a plain walk of the forest's documented rules."""

import numpy as np
import pandas as pd
import pytest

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
