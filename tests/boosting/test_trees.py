"""Trees against a brute-force search of the gain formula, and against XGBoost."""

import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets
from sklearn.metrics import log_loss

import gpuboost as gb


def few_values(rows=600, features=5, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 9, (rows, features)).astype(float)
    y = X[:, 0] * (X[:, 1] > 3) + np.sin(X[:, 2]) * 3 + rng.normal(size=rows)
    missing = rng.random(X.shape) < 0.15
    X[missing] = np.nan
    return X, y + 2 * missing[:, 3]


def brute_force(X, g, h, depth, l2, l1, gamma, least, subsets=False):
    """Each row's leaf weight in the greedy tree, by trying every partition at every node."""

    def shrunk(rows):
        return np.sign(g[rows].sum()) * max(abs(g[rows].sum()) - l1, 0)

    def score(rows):
        return shrunk(rows) ** 2 / (h[rows].sum() + l2)

    def partitions(column):
        values, missing = np.unique(column[~np.isnan(column)]), np.isnan(column)
        if subsets:
            sizes = range(len(values) + 1)
            lefts = [np.isin(column, s) for k in sizes for s in itertools.combinations(values, k)]
        else:
            lefts = [column <= value for value in values]
        return [side for left in lefts for side in (left, left | missing)]

    everything = np.ones(len(g), bool)
    best_gain, best = 1e-9, None
    for column in X.T if depth else ():
        for left in partitions(column):
            if left.any() and not left.all() and min(h[left].sum(), h[~left].sum()) >= least:
                gain = score(left) + score(~left) - score(everything)
                if gain > best_gain and gain >= gamma:
                    best_gain, best = gain, left
    weights = np.full(len(g), -shrunk(everything) / (h.sum() + l2))
    for side in () if best is None else (best, ~best):
        weights[side] = brute_force(
            X[side], g[side], h[side], depth - 1, l2, l1, gamma, least, subsets
        )
    return weights


@pytest.mark.parametrize(
    ("l2", "l1", "gamma", "least"), [(1, 0, 0, 1), (0, 0, 0, 0), (5, 8, 0, 20), (1, 0, 40, 1)]
)
def test_a_tree_is_the_brute_force_one(each_backend, l2, l1, gamma, least):
    X, g = few_values(seed=l2 + gamma)
    h = np.random.default_rng(1).uniform(0.1, 2, len(g))
    model = gb.GPUBoostRegressor(
        objective=lambda y, margin: (g, h),
        n_estimators=1,
        learning_rate=0.5,
        base_score=0,
        max_depth=4,
        reg_lambda=l2,
        reg_alpha=l1,
        gamma=gamma,
        min_child_weight=least,
    )
    want = 0.5 * brute_force(X, g, h, 4, l2, l1, gamma, least)
    assert len(np.unique(want)) > 3
    np.testing.assert_allclose(model.fit(X, g).predict(X), want, atol=1e-9)


def test_set_splits_are_the_best_of_all_subsets(each_backend):
    X, y = few_values(features=4)
    X = X % 6
    model = gb.GPUBoostRegressor(
        n_estimators=1, learning_rate=1, max_depth=3, reg_lambda=0, base_score=0,
        categorical_features=[0, 1, 2, 3],
    )  # fmt: skip
    want = brute_force(X, -y, np.ones(len(y)), 3, 0, 0, 0, 1, subsets=True)
    np.testing.assert_allclose(model.fit(X, y).predict(X), want, atol=1e-9)


def test_exact_method_is_the_brute_force_one():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(400, 2)), rng.normal(size=400)
    model = gb.GPUBoostRegressor(
        n_estimators=1, learning_rate=1, max_depth=3, base_score=0, tree_method="exact"
    )
    want = brute_force(X, -y, np.ones(400), 3, 1, 0, 0, 1)
    np.testing.assert_allclose(model.fit(X, y).predict(X), want, atol=1e-9)
    with pytest.raises(ValueError, match="65,535 distinct values.*column 0 has 70,000"):
        model.fit(np.arange(70_000.0)[:, None], np.arange(70_000) % 2)


@pytest.mark.parametrize("classes", [0, 2, 4])
@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"gamma": 3, "reg_lambda": 4, "reg_alpha": 1, "min_child_weight": 5, "learning_rate": 0.1},
        {"grow_policy": "lossguide", "max_leaves": 9, "max_depth": 0},
        {"max_leaves": 9},
        {"max_delta_step": 0.4},
        {"monotone_constraints": (1, 0, -1, 0, 0)},
        {"interaction_constraints": "[[0, 1], [1, 2, 3]]"},
    ],
    ids=lambda parameters: next(iter(parameters), "defaults"),
)
def test_predictions_match_xgboost(classes, parameters):
    xgboost = pytest.importorskip("xgboost")
    X, y = few_values(5000)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    if classes:
        y = np.digitize(y, np.quantile(y, np.arange(1, classes) / classes))
    if classes > 2 and "monotone_constraints" in parameters:
        with pytest.raises(ValueError, match="cannot hold for the probabilities"):
            gb.XGBClassifier(**parameters).fit(X, y)
        return
    margins = []
    for library in (gb, xgboost):
        kind = library.XGBClassifier if classes else library.XGBRegressor
        model = kind(**{"n_estimators": 10, "max_depth": 4} | parameters)
        margins.append(model.fit(X, y, sample_weight=weights).predict(X, output_margin=True))
    assert (np.abs(margins[0] - margins[1]) < 1e-3).mean() > 0.99


@pytest.mark.parametrize(
    "sampling", ["subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode"]
)
def test_sampled_fits_are_as_accurate_as_xgboosts(sampling):
    xgboost = pytest.importorskip("xgboost")
    X, y = datasets.make_classification(8000, 20, n_informative=10, flip_y=0.1, random_state=0)
    losses = []
    for library in (gb, xgboost):
        model = library.XGBClassifier(n_estimators=60, learning_rate=0.1, **{sampling: 0.5})
        losses.append(log_loss(y[4000:], model.fit(X[:4000], y[:4000]).predict_proba(X[4000:])))
    assert losses[0] < 1.02 * losses[1]


def test_sampling_takes_the_stated_shares():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 10))
    model = gb.GPUBoostRegressor(
        n_estimators=200, learning_rate=0, subsample=0.25, colsample_bytree=0.3
    )
    forest = model.fit(X, X.sum(axis=1)).forest_
    used = [set(features) - {-1} for features in np.split(forest.feature, forest.tree_starts[1:-1])]
    assert {len(features) for features in used} == {3}
    draws = np.bincount([feature for features in used for feature in features])
    assert 40 < draws.min() <= draws.max() < 80
    assert len(set(map(frozenset, used))) > 80  # of the 120 possible
    assert forest.cover[forest.tree_starts[:-1]].mean() == pytest.approx(1000, rel=0.01)


def test_monotone_constraints_hold_everywhere(each_backend):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(1500, 3)), columns=["up", "down", "free"])
    y = np.sin(3 * X["up"]) + X["up"] - X["down"] * X["free"] - X["down"]
    X = X.mask(rng.random(X.shape) < 0.1)
    model = gb.GPUBoostRegressor(n_estimators=8, monotone_constraints={"up": 1, "down": -1}).fit(
        X, y
    )
    for name, direction in ("up", 1), ("down", -1):
        sweep = np.array(
            [model.predict(X[:100].assign(**{name: x})) for x in np.linspace(-3, 3, 25)]
        )
        steps = np.diff(sweep, axis=0) * direction
        assert steps.min() >= 0 < steps.max()


def test_ordinary_rows_keep_their_precision_beside_many_huge_ones(each_backend):
    x = np.arange(6000) % 20
    y = np.where(x < 2, 1e7, x / 100)
    model = gb.GPUBoostRegressor(
        n_estimators=1, learning_rate=1, reg_lambda=0, base_score=0, max_depth=8
    )
    np.testing.assert_allclose(model.fit(x[:, None], y).predict(x[:, None]), y, atol=1e-5)


def test_divergence_is_an_error(each_backend):
    X, y = few_values(50)
    with pytest.raises(ValueError, match="diverged.*learning_rate"):
        gb.GPUBoostRegressor(n_estimators=5, learning_rate=1e80).fit(X, y)


@pytest.mark.parametrize(
    "parameter",
    [
        {"n_estimators": -1},
        {"n_estimators": 2.5},
        {"learning_rate": float("nan")},
        {"max_depth": -2},
        {"max_bin": 1},
        {"max_bin": 65_537},
        {"subsample": 0},
        {"colsample_bynode": 1.5},
        {"reg_lambda": -1},
        {"gamma": "1"},
        {"objective": "reg:unknown"},
        {"eval_metric": "mlogloss"},
        {"base_score": float("inf")},
        {"tree_method": "approx"},
        {"monotone_constraints": (1, 0)},
        {"interaction_constraints": [[0, 7]]},
        {"early_stopping_rounds": 3},
        {"device": "tpu"},
    ],
    ids=str,
)
def test_bad_parameters_are_refused_by_name_before_binning(monkeypatch, parameter):
    monkeypatch.delattr(gb.backends.load(gb.backends.CHOICE.name), "bin_block")
    with pytest.raises(ValueError, match=next(iter(parameter))):
        gb.GPUBoostRegressor(**{"n_estimators": 2} | parameter).fit(*few_values(50))
