"""The absolute and quantile losses, whose leaves are quantiles of residuals."""

import dataclasses
import json

import numpy as np
import onnxruntime
import pytest

import gpuboost as gb
from gpuboost import backends
from gpuboost.boosting.parameters import with_defaults
from gpuboost.boosting.quantiles import target_quantiles
from gpuboost.boosting.training import Task, train
from gpuboost.data.examples import Examples
from gpuboost.data.schema import learn_schema
from tests.boosting.harness import assert_same_forest, on_cluster, rows_of
from tests.conftest import BACKENDS
from tests.cuda import emulator
from tests.optional import xgboost

ALPHAS = [0.9, 0.1, 0.5]


def skewed(n_rows, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 3))
    return X, 1000 * (X[:, 0] + np.sin(3 * X[:, 1]) + random.exponential(size=n_rows))


def quantile_model(alphas=ALPHAS, **settings):
    settings = {"n_estimators": 2, "max_depth": 3} | settings
    return gb.GPUBoostRegressor(objective="reg:quantileerror", quantile_alpha=alphas, **settings)


@pytest.mark.parametrize(
    "values",
    [
        [7.0],
        [-0.0, 0.0, 0.0, 5e-324, -5e-324],
        1.7e9 + np.arange(300) * 2.0**-22,
        np.random.default_rng(0).normal(size=700) * np.logspace(-60, 59, 700),
        np.random.default_rng(0).integers(-2, 3, 500),
    ],
    ids=["one", "zeros", "neighbours", "wide", "ties"],
)
def test_selection_is_exact_and_whole_weights_are_copies(each_backend, values):
    values, alphas = np.asarray(values, float), np.array([0, 0.03, 0.5, 0.77, 1])
    copies = np.random.default_rng(1).integers(0, 4, len(values)) + (len(values) < 9)
    with backends.use() as backend:
        for weights, sample in (None, values), (copies * 1.0, values.repeat(copies)):
            found = target_quantiles(rows_of(backend, values, weights), alphas)
            expected = np.quantile(sample, alphas, method="weibull")
            np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-323)


@pytest.mark.parametrize("depth", [3, 9])  # digits of 8 bits, and of 4
def test_each_leaf_is_the_quantile_of_its_rows(depth):
    X, y = skewed(15_000)
    model = quantile_model(0.8, n_estimators=1, learning_rate=1, max_depth=depth).fit(X, y)
    leaves, predictions = model.apply(X)[:, 0], model.predict(X)
    for leaf in np.unique(leaves):
        expected = np.quantile(y[leaves == leaf], 0.8, method="weibull")
        np.testing.assert_allclose(predictions[leaves == leaf], expected, rtol=1e-9)


def test_first_tree_is_xgboosts():
    X, y = skewed(1001)
    settings = {"objective": "reg:absoluteerror", "n_estimators": 1, "max_depth": 2}
    ours, theirs = (
        kind(**settings).fit(X.round(1), y).predict(X.round(1))
        for kind in (gb.GPUBoostRegressor, xgboost.XGBRegressor)
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {"subsample": 0.6},
        {"monotone_constraints": (1, -1, 0), "max_delta_step": 900},
        {"max_depth": 9, "quantile_alpha": 0.3, "n_estimators": 1},
        {"objective": "reg:absoluteerror", "quantile_alpha": None, "max_leaves": 5},
    ],
    ids=["sampled", "constrained", "deep", "two targets"],
)
def test_same_trees_on_every_backend(switch_backend, settings):
    X, y = skewed(400)
    y = np.column_stack([y, X[:, 2].round()]) if "objective" in settings else y
    weights, forests = np.random.default_rng(0).exponential(size=400), []
    for name in BACKENDS:
        switch_backend(name)
        model = quantile_model().set_params(**settings)
        forests.append(model.fit(X, y, sample_weight=weights).forest_)
        assert_same_forest(forests[0], forests[-1])


def test_row_order_and_threads_change_nothing():
    X, y = skewed(30_000)
    order = np.random.default_rng(0).permutation(len(y))
    X = X.round(1)
    first = quantile_model(n_jobs=1).fit(X, y)
    assert_same_forest(first.forest_, quantile_model(n_jobs=3).fit(X[order], y[order]).forest_)


@pytest.mark.parametrize("name", ["numpy", "numba"])
def test_a_cluster_with_an_idle_worker_grows_the_same_trees(switch_backend, name):
    switch_backend(name)
    X, y = skewed(600)
    schema, table = learn_schema(X)
    whole = Examples(table, y[None], row_ids=np.arange(600))
    settings = {"n_estimators": 2, "max_depth": 3, "subsample": 0.7, "quantile_alpha": ALPHAS}
    task = Task("reg:quantileerror", 3, with_defaults(settings), schema, whole)

    def work(cluster, rows):
        return train(dataclasses.replace(task, train=whole.subset(rows), cluster=cluster)).model

    for forest in on_cluster(np.split(np.arange(600), [0, 170]), work):
        assert_same_forest(forest, train(task).model)


def test_quantiles_come_in_the_order_given_and_never_cross(tmp_path):
    alphas = [0.52, 0.1, 0.5, 0.9]
    (X, y), (X_new, y_new) = skewed(4000), skewed(4000, 1)
    model = quantile_model(alphas, n_estimators=30).fit(X, y)
    predictions, ascending = model.predict(X_new), np.argsort(alphas)
    assert (np.diff(model.predict(X_new, output_margin=True)[:, ascending]) < 0).any()
    assert (np.diff(predictions[:, ascending]) >= 0).all()
    np.testing.assert_allclose((y_new[:, None] < predictions).mean(axis=0), alphas, atol=0.04)

    model.save_model(path := tmp_path / "model.json")
    np.testing.assert_array_equal(gb.load_model(path).predict(X_new), predictions)
    document = json.loads(path.read_text())
    document["state"]["link"] = "sorted:0,1,2,7"
    path.write_text(json.dumps(document))
    with pytest.raises(ValueError, match="link"):
        gb.load_model(path)


def test_exports_keep_the_order_or_refuse(tmp_path):
    X, y = skewed(300)
    model, X = quantile_model().fit(X, y), X.astype(np.float32)
    model.to_onnx(tmp_path / "model.onnx")
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"X": X})
    np.testing.assert_allclose(found, model.predict(X), atol=0.01)
    with pytest.raises(ValueError, match="never cross"):
        model.to_xgboost(tmp_path / "model.json")


def test_constraints_hold_at_the_scale_of_the_targets():
    X, y = skewed(3000)
    model = quantile_model(n_estimators=20, max_depth=5, monotone_constraints=(1, -1, 0)).fit(X, y)
    for column, direction in (0, 1), (1, -1):
        grid = np.repeat(X[:50, None], 60, axis=1)
        grid[..., column] = np.linspace(-3, 3, 60)
        curves = model.predict(grid.reshape(-1, 3)).reshape(50, 60, 3)
        assert (direction * np.diff(curves, axis=1) >= 0).all()
    small = model.predict(X)
    np.testing.assert_allclose(model.fit(X, y * 1024).predict(X), small * 1024)
    assert np.corrcoef(small[:, 2], y)[0, 1] > 0.6
    limited = quantile_model(max_delta_step=10, learning_rate=0.5).fit(X, y)
    assert abs(limited.forest_.value).max() == 5


@pytest.mark.parametrize("alphas", [None, [], 1.5, [0.5, np.nan], "0.5", [[0.1, 0.2]]])
def test_bad_alphas_are_refused(alphas):
    with pytest.raises(ValueError, match="quantile_alpha"):
        quantile_model(alphas).fit(*skewed(20))


@pytest.mark.emulator
def test_refitting_takes_few_launches_and_never_waits(switch_backend):
    switch_backend("cuda")
    seen = []
    for rounds in 1, 3:
        emulator.counters.reset()
        quantile_model(n_estimators=rounds).fit(*skewed(300))
        launches = emulator.counters.launches
        own = launches["count_digits"] + launches["choose_digits"] + launches["settle_leaves"]
        seen.append((own, emulator.counters.synchronisations))
    assert np.subtract(seen[1], seen[0]).tolist() == [2 * 17, 0]
