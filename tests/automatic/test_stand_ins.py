"""Large categorical columns train as statistics, and come out as ordinary sets of levels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuboost as gb
from gpuboost import backends
from gpuboost.automatic import choosing, trials
from gpuboost.automatic.substitution import substitute
from gpuboost.boosting.parameters import with_defaults
from gpuboost.boosting.training import Task, train
from gpuboost.data.examples import Examples
from gpuboost.data.schema import learn_schema
from gpuboost.data.table import ALL
from gpuboost.model.validation import check_forest
from tests.automatic.tables import error, shops
from tests.boosting.harness import assert_same_forest, on_cluster


def test_they_beat_splits_on_sets():
    X, y = shops(1500)
    auto = gb.GPUBoostRegressor().fit(X, y)
    on_sets = gb.GPUBoostRegressor(max_cat_threshold=64).fit(X, y)
    X, y = shops(1500, 1)
    assert error(auto, X, y) < 0.95 * error(on_sets, X, y)


def test_levels_that_matter_only_in_pairs_are_split_as_sets():
    rng = np.random.default_rng(0)
    codes = rng.integers(20, size=(7000, 2))
    X, y = pd.DataFrame(codes.astype(str)), rng.normal(size=(20, 20))[*codes.T]
    model = gb.GPUBoostRegressor(max_depth=4).fit(X, y + rng.normal(size=7000))
    assert error(model, X, y) < 0.3


def test_a_column_of_identifiers_leaks_nothing():
    rng = np.random.default_rng(0)
    X, y = pd.DataFrame({"id": (np.arange(2000) // 4).astype(str)}), rng.normal(size=2000)
    assert gb.GPUBoostRegressor().fit(X, y).predict(X).std() < 0.1


def test_a_training_row_cannot_see_its_own_target():
    rng = np.random.default_rng(0)
    X, y = pd.DataFrame({"id": (np.arange(4000) // 4).astype(str)}), rng.normal(size=4000)
    schema, table = learn_schema(X)
    rows = Examples(table, y[None])
    task = Task("reg:squarederror", 1, with_defaults({}), schema, rows, {"same rows": rows})
    with backends.use("cpu", 1) as backend:
        task = substitute(backend, task)
    in_training, afterwards = (
        abs(np.corrcoef(own.table.take(ALL)[:, 1], y)[0, 1])
        for own in (task.train, task.evaluations["same rows"])
    )
    assert in_training < 0.06
    assert afterwards > 0.4


def test_the_forest_predicts_what_training_scored(tmp_path):
    (X, y), (X_val, y_val) = shops(900), shops(2000, 1)  # with unseen and missing levels
    model = gb.GPUBoostRegressor().fit(X, y, X_val=X_val, y_val=y_val)
    assert error(model, X_val, y_val) == pytest.approx(model.best_score, rel=1e-12)
    check_forest(model.forest_, model.schema_)
    contributions = model.shap_values(X_val[:20])
    assert_allclose(np.ptp(model.predict(X_val[:20]) - contributions[:, :5].sum(1)), 0, atol=1e-9)
    forest = model.forest_
    splits = np.flatnonzero(forest.feature >= 0)
    roots = forest.tree_starts[forest.tree_starts.searchsorted(splits, "right") - 1]
    left = roots + forest.left[splits]
    assert_allclose(forest.cover[left] + forest.cover[left + 1], forest.cover[splits])


def test_constraints_hold():
    X, y = shops(600)
    groups = [["price", "shop"], ["size", "colour", "ticket"]]
    model = gb.GPUBoostRegressor(monotone_constraints={"size": -1}, interaction_constraints=groups)
    model.fit(X, y + 3 * X["size"] * (X["shop"].cat.codes % 2))
    assert (model.predict(X.assign(size=X["size"] + 0.5)) <= model.predict(X)).all()
    effects = [
        model.predict(own.assign(shop="shop 1")) - model.predict(own.assign(shop="shop 2"))
        for own in (X, X.assign(size=-X["size"], colour="red"))
    ]
    assert np.abs(effects[0]).max() > 0.01
    assert_allclose(*effects, atol=1e-9)


@pytest.fixture
def short_fits(monkeypatch):
    """Few rounds and folds, which the slower backends can afford."""
    monkeypatch.setattr(choosing, "_TRIAL_ROUNDS", 3)
    monkeypatch.setattr(trials, "_ENOUGH_HELD_ROWS", 60)
    return {"learning_rate": 0.3}


@pytest.mark.parametrize("name", ["numpy", "cuda"])
def test_every_backend_gives_one_model(switch_backend, short_fits, name):
    X, y = shops(200, n_shops=20)
    X, y = X.drop(columns="colour"), np.digitize(y, [-1, 1])
    switch_backend("numba")
    want = gb.GPUBoostClassifier(n_jobs=2, **short_fits).fit(X, y)
    switch_backend(name)
    got = gb.GPUBoostClassifier(**short_fits).fit(X, y)
    assert want.forest_.categorical.any()
    assert_same_forest(got.forest_, want.forest_)


@pytest.mark.parametrize("objective", ["binary:logistic", "rank:ndcg"])
def test_any_cluster_gives_one_machines_model(switch_backend, short_fits, monkeypatch, objective):
    switch_backend("numpy")
    monkeypatch.setattr(trials, "MOST_ROWS", 250)
    X, y = shops(400, n_shops=20)
    schema, table = learn_schema(X)
    ids, ranking = np.arange(400), objective.startswith("rank")
    queries = ids % 40
    weights = np.random.default_rng(0).choice([0, 0.3, 1.7], 40)[queries]

    def fit(rows, **cluster):
        own = Examples(table, (y[None] > 0) * 1.0, weights, None, queries if ranking else None, ids)
        settings, given = with_defaults(short_fits), frozenset(short_fits)
        task = Task(
            objective, 1, settings, schema, own.subset(rows), automatic=True, given=given, **cluster
        )
        return train(task)

    alone = fit(ids)
    parts = [ids[queries < 9], ids[:0], ids[queries >= 9]]
    for outcome in on_cluster(parts, lambda cluster, rows: fit(rows, cluster=cluster)):
        assert outcome.params == alone.params
        assert_array_equal(outcome.model.levels, alone.model.levels)
        assert_same_forest(outcome.model, alone.model)
