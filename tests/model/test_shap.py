"""SHAP values against the definition and against XGBoost, and importances."""

import itertools
import math
import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError

import gpuboost as gb
from gpuboost.data import table
from gpuboost.model import shap as tree_shap
from tests.conftest import BACKENDS
from tests.model.forests import N_LEVELS, numbers, random_model, random_rows, shop
from tests.optional import shap, xgboost

pytestmark = pytest.mark.filterwarnings("ignore:The exported model reads")


def mean_given(forest, root, node, X, known):
    """Each row's mean leaf under `node`, when only the features in `known` are seen."""
    feature, left = forest.feature[node], root + forest.left[node]
    if feature < 0:
        return forest.value[node]
    if feature not in known:
        covers = forest.cover[left : left + 2]
        share = covers[0] / covers.sum() if covers.any() else 0.5
    elif forest.categorical[node]:
        listed = np.isin(X[:, feature], forest.levels_of(node))
        share = np.where(X[:, feature] < N_LEVELS, listed, forest.default_left[node])
    else:
        below = X[:, feature] < forest.threshold[node]
        share = np.where(np.isnan(X[:, feature]), forest.default_left[node], below)
    sides = [mean_given(forest, root, child, X, known) for child in (left, left + 1)]
    return share * sides[0] + (1 - share * 1.0) * sides[1]


def brute_force(forest, X):
    n = X.shape[1]
    values = np.zeros((len(X), forest.n_outputs, n + 1))
    values[:, :, -1] = forest.base_margin
    subsets = [
        frozenset(c) for size in range(n + 1) for c in itertools.combinations(range(n), size)
    ]
    for number, root in enumerate(forest.tree_starts[:-1]):
        means = {known: mean_given(forest, root, root, X, known) for known in subsets}
        own = values[:, number % forest.n_outputs]
        own[:, -1] += means[frozenset()]
        for known in subsets:
            for feature in set(range(n)) - known:
                gain = means[known | {feature}] - means[known]
                own[:, feature] += gain / (n * math.comb(n - 1, len(known)))
    return values


def as_booster(model, folder):
    model.to_xgboost(folder / "model.json")
    return xgboost.Booster(model_file=folder / "model.json")


@pytest.mark.parametrize("seed", range(4))
def test_equals_brute_force(each_backend, seed):
    model, X = random_model(seed, n_outputs=2), random_rows(seed, 70)
    np.testing.assert_allclose(model.shap_values(X), brute_force(model.forest_, X), atol=1e-13)


@pytest.mark.parametrize("n_features, depth", [(6, 6), (7, 7), (8, 40)])
def test_long_paths_equal_brute_force(each_backend, n_features, depth):
    model = random_model(0, n_features, depth, n_trees=1, chain=True)
    X = random_rows(0, 70, n_features)
    expected = brute_force(model.forest_, X)[:, 0]
    np.testing.assert_allclose(model.shap_values(X), expected, atol=1e-13)


def test_a_path_of_300_features_sums_to_the_margin():
    model, X = random_model(1, 300, 300, n_trees=1, chain=True), np.zeros((3, 300))
    X[1, 150], X[:, 0] = -2, [0, 1, 2]
    np.testing.assert_allclose(model.shap_values(X).sum(axis=1), model.predict(X), atol=1e-11)


@pytest.mark.parametrize("depth_per_feature", [1, 2])
def test_the_set_up_takes_steps_in_proportion_to_the_depth(switch_backend, depth_per_feature):
    def lines_run(depth):
        n_features, events = depth // depth_per_feature, []

        def trace(frame, event, argument):
            events.append(event)
            return trace if "gpuboost.model" in frame.f_globals.get("__name__", "") else None

        model, before = random_model(0, n_features, depth, n_trees=1, chain=True), sys.gettrace()
        sys.settrace(trace)
        try:
            model.shap_values(np.zeros((0, n_features)))
        finally:
            sys.settrace(before)
        return events.count("line")

    switch_backend("numpy")
    assert lines_run(400) < 4 * lines_run(100)


@pytest.mark.parametrize("layout", ["dense", "sparse", "wide bins"])
def test_every_backend_gives_the_same_bits(switch_backend, layout):
    X, y = numbers(2000, 9)
    X = np.where(np.abs(X) < 0.5, 0, X)
    extra = {"max_bin": 2000, "n_estimators": 30} if layout == "wide bins" else {"n_estimators": 2}
    switch_backend("numba")
    model = gb.GPUBoostRegressor(max_depth=9, **extra).fit(X[:, :2] if "max_bin" in extra else X, y)
    assert layout != "wide bins" or len(np.unique(model.forest_.threshold)) > 2 * 256
    rows = X[:140, : model.n_features_in_]
    expected = model.shap_values(rows)
    for name in BACKENDS:
        switch_backend(name)
        found = model.shap_values(sparse.csr_array(rows) if layout == "sparse" else rows)
        np.testing.assert_array_equal(found, expected)


def test_blocks_threads_and_unkept_tables_change_nothing(monkeypatch):
    X, y = numbers(700, 9)
    model = gb.GPUBoostRegressor(n_estimators=4, max_depth=12, n_jobs=3, device="cpu").fit(X, y)
    expected = model.shap_values(X)
    monkeypatch.setattr(table, "BLOCK_BYTES", 5000)
    monkeypatch.setattr(tree_shap, "_KEPT_TABLE_BYTES", 0)
    copy = pickle.loads(pickle.dumps(model)).set_params(n_jobs=1)
    np.testing.assert_array_equal(copy.shap_values(X), expected)
    np.testing.assert_array_equal(copy.shap_values(X[5:6]), expected[5:6])
    assert copy.shap_values(X[:0]).shape == (0, 10)


def test_gpu_rows_are_explained_on_the_gpu(switch_backend):
    switch_backend("cuda")
    import cupy

    X, y = numbers(100)
    X[:, 4] = 1  # a column without splits
    model = gb.GPUBoostRegressor(n_estimators=2, max_depth=3).fit(X, y)
    values = model.shap_values(cupy.asarray(X))
    assert isinstance(values, cupy.ndarray)
    np.testing.assert_array_equal(values.get(), model.shap_values(X))


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("data, depth", [(numbers, 10), (shop, 6)])
def test_equals_xgboost(tmp_path, data, depth, n_classes):
    X, y = data()
    model = gb.GPUBoostClassifier(n_estimators=6, max_depth=depth, min_child_weight=0.1)
    model.fit(X, pd.qcut(y, n_classes, labels=False))
    matrix = xgboost.DMatrix(model.export_inputs(X))
    booster = as_booster(model, tmp_path)
    expected = booster.predict(matrix, pred_contribs=True, validate_features=False)
    values = model.shap_values(X)
    assert values.shape == expected.shape
    np.testing.assert_allclose(values, expected, atol=1e-5)
    np.testing.assert_allclose(
        values.sum(axis=-1), model.predict(X, output_margin=True), atol=1e-12
    )


def test_linear_booster_equals_xgboost(tmp_path):
    X, y = numbers()
    model = gb.GPUBoostClassifier(booster="gblinear", n_estimators=5).fit(X, np.digitize(y, [0, 1]))
    expected = as_booster(model, tmp_path).predict(xgboost.DMatrix(X), pred_contribs=True)
    np.testing.assert_allclose(model.shap_values(X), expected, atol=1e-6)
    assert (
        model.feature_importances_.argmax()
        == np.abs(model.model_.coefficients).sum(axis=0).argmax()
    )
    with pytest.raises(ValueError, match="gblinear"):
        model.importances("gain")


def test_each_output_keeps_its_own_precision():
    X, y = numbers()
    model = gb.GPUBoostRegressor(n_estimators=5).fit(X, np.c_[y * 2.0**-100, y * 2.0**100])
    values = model.shap_values(X)
    np.testing.assert_allclose(values[:, 0] * 2.0**100, values[:, 1] * 2.0**-100, atol=1e-12)


def test_iteration_range_and_models_without_splits(each_backend):
    X, y = numbers(80)
    model = gb.GPUBoostRegressor(n_estimators=4, max_depth=2).fit(X, y)
    for rounds in [(0, 2), (1, 4), (2, 2), None]:
        sums = model.shap_values(X, rounds).sum(axis=1)
        np.testing.assert_allclose(sums, model.predict(X, iteration_range=rounds), atol=1e-12)
    stumps = gb.GPUBoostRegressor(n_estimators=2, gamma=1e9).fit(X, y)
    np.testing.assert_allclose(stumps.shap_values(X[:1]), [[0] * 6 + [y.mean()]])
    assert not stumps.feature_importances_.any()


@pytest.mark.parametrize("n_classes", [2, 3])
def test_explanation_has_the_users_names_and_plots(n_classes):
    import matplotlib

    matplotlib.use("agg")
    X, y = shop(200)
    labels = np.array(["high", "low", "mid"])[pd.qcut(y, n_classes, labels=False)]
    model = gb.GPUBoostClassifier(n_estimators=3).fit(X, labels)
    explanation, values = model.explain(X[["price", "store", "city"]]), model.shap_values(X)
    assert isinstance(explanation, shap.Explanation)
    if n_classes == 3:
        explanation, values = explanation[:, :, "low"], values[:, 1]
    assert list(explanation.feature_names) == ["city", "store", "price"]
    np.testing.assert_array_equal(np.c_[explanation.values, explanation.base_values], values)
    row = int(X["city"].notna().argmax())
    axes = shap.plots.waterfall(explanation[row], show=False)
    assert f"{X['city'][row]} = city" in [label.get_text() for label in axes.get_yticklabels()]
    matplotlib.pyplot.close("all")


@pytest.mark.parametrize("kind", ["gain", "weight", "cover", "total_gain", "total_cover"])
def test_importances_equal_xgboosts(kind):
    X, y = numbers()
    X[:, 4] = 0
    theirs = xgboost.XGBRegressor(n_estimators=5, importance_type=kind).fit(X, y)
    ours = gb.from_xgboost(theirs).set_params(importance_type=kind)
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, rtol=1e-5)
    scores = theirs.get_booster().get_score(importance_type=kind)
    assert ours.get_booster().get_score(importance_type=kind) == pytest.approx(scores, rel=1e-5)


def test_unfitted_models_and_unknown_kinds_are_refused():
    assert not hasattr(gb.GPUBoostRegressor(), "feature_importances_")
    with pytest.raises(NotFittedError):
        gb.GPUBoostRegressor().shap_values([[1.0]])
    with pytest.raises(ValueError, match="importance_type"):
        random_model(0).importances("split")
