import enum
import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from gpuboost import GPUBoostClassifier, GPUBoostRegressor
from tests.estimators.tables import assert_same_model

SAMPLING = {"subsample": 0.7, "colsample_bytree": 0.8, "colsample_bynode": 0.7, "max_depth": 3}
DART = {"booster": "dart", "rate_drop": 0.3, "sample_type": "weighted"}


@pytest.mark.parametrize("booster", [{}, DART], ids=str)
@pytest.mark.parametrize("route", ["object", "file", "pickle", "booster"])
def test_fifty_and_fifty_are_a_hundred(data, tmp_path, booster, route):
    def fit(rounds, earlier=None):
        model = GPUBoostClassifier(n_estimators=rounds, **SAMPLING, **booster)
        return model.fit(data.X, data.labels, xgb_model=earlier)

    half = fit(50)
    half.save_model(tmp_path / "half.json")
    earlier = {
        "object": half,
        "file": tmp_path / "half.json",
        "pickle": pickle.loads(pickle.dumps(half)),
        "booster": half.get_booster(),
    }
    assert_same_model(fit(50, earlier[route]), fit(100))
    assert half.forest_.n_rounds == 50


@pytest.mark.parametrize("booster", [{}, DART | {"one_drop": True}], ids=str)
def test_two_halves_on_any_backend_equal_one_fit(data, each_backend, switch_backend, booster):
    def fit(rounds, earlier=None):
        model = GPUBoostRegressor(n_estimators=rounds, **SAMPLING, **booster)
        return model.fit(data.X, data.y, eval_set=data.test, xgb_model=earlier)

    halves = fit(3, fit(2))
    switch_backend("numpy")
    assert_same_model(halves, whole := fit(5))
    assert (
        halves.evals_result_["validation_0"]["rmse"]
        == whole.evals_result_["validation_0"]["rmse"][2:]
    )


def test_an_early_stopped_model_goes_on_from_its_best_round(data):
    stopped = GPUBoostRegressor(n_estimators=99, early_stopping_rounds=3)
    stopped.fit(data.X, data.y, eval_set=data.test)
    longer = GPUBoostRegressor(n_estimators=4).fit(data.X, data.y, xgb_model=stopped)
    whole = GPUBoostRegressor(n_estimators=stopped.best_iteration + 5).fit(data.X, data.y)
    assert_same_model(longer, whole)
    assert not hasattr(longer, "best_iteration")


def test_labels_of_the_users_own_type_go_on(data):
    Side = enum.Enum("Side", "LOW HIGH")
    labels = np.where(data.y > np.median(data.y), Side.HIGH, Side.LOW)
    first = GPUBoostClassifier(n_estimators=2).fit(data.X, labels)
    longer = GPUBoostClassifier(n_estimators=2).fit(data.X, labels, xgb_model=first)
    whole = GPUBoostClassifier(n_estimators=4).fit(data.X, labels)
    assert longer.predict(data.X).tolist() == whole.predict(data.X).tolist()
    assert set(longer.classes_) == set(Side)


def test_other_quantiles_are_refused(data):
    def model(alphas):
        return GPUBoostRegressor(
            n_estimators=1, objective="reg:quantileerror", quantile_alpha=alphas
        )

    first = model([0.1, 0.9]).fit(data.X, data.y)
    assert model((0.1, 0.9)).fit(data.X, data.y, xgb_model=first).forest_.n_rounds == 2
    with pytest.raises(ValueError, match=r"quantile_alpha=\[0.1, 0.9\].* with \[0.9, 0.1\]"):
        model([0.9, 0.1]).fit(data.X, data.y, xgb_model=first)


def test_new_levels_are_learned_and_old_trees_keep_their_answers(data):
    first = GPUBoostRegressor(n_estimators=10).fit(data.X.assign(late=None), data.y)
    rows = np.arange(len(data.X))
    towns = np.where(rows % 4 == 0, "a", np.where(rows % 4 == 1, "e", data.X["town"]))
    X = data.X.assign(town=towns, late=np.where(rows % 3, "u", "v")).iloc[:, ::-1]
    y = data.y + 20 * (towns == "a") - 20 * (towns == "e") + 20 * (rows % 3 == 0)
    second = GPUBoostRegressor(n_estimators=30).fit(X, y, xgb_model=first)
    assert_array_equal(second.predict(X, iteration_range=(0, 10)), first.predict(X))
    assert np.abs(second.predict(X) - y).mean() < 0.5
    assert "a" not in first.schema_.levels[3]


def test_new_levels_in_a_sparse_matrix():
    codes = np.tile([0.0, 2, 4, 1, 3], 20)[:, None]
    X, y, old = scipy.sparse.csr_array(codes), codes[:, 0] ** 2, codes[:, 0] % 2 == 0
    model = GPUBoostRegressor(n_estimators=30, categorical_features=[0]).fit(X[old], y[old])
    assert_allclose(model.fit(X, y, xgb_model=model).predict(X), y, atol=0.01)


def test_what_cannot_be_continued_is_refused(data):
    first = GPUBoostClassifier(n_estimators=1).fit(data.X, data.labels)
    with pytest.raises(ValueError, match="not among the training classes"):
        GPUBoostClassifier().fit(data.X, np.char.upper(data.labels), xgb_model=first)
    with pytest.raises(ValueError, match="fitted GPUBoostRegressor"):
        GPUBoostRegressor().fit(data.X, data.y, xgb_model=first)
    with pytest.raises(ValueError, match="held text"):
        GPUBoostClassifier().fit(data.X.assign(town=1), data.labels, xgb_model=first)
    with pytest.raises(ValueError, match="missing=-1 conflicts"):
        GPUBoostClassifier(missing=-1).fit(data.X, data.labels, xgb_model=first)
    with pytest.raises(ValueError, match="column 'a'"):
        GPUBoostClassifier(categorical_features=["a"]).fit(data.X, data.labels, xgb_model=first)


def test_ranges_margins_and_leaves_add_up(data, each_backend):
    model = GPUBoostClassifier(n_estimators=3, max_depth=2).fit(data.X, data.labels)
    forest, leaves = model.forest_, model.apply(data.X_test)
    nodes = forest.tree_starts[:-1] + leaves
    assert (forest.feature[nodes] == -1).all()
    values = forest.value[nodes].reshape(-1, 3, 3)
    for start, stop in (0, 0), (0, 1), (1, 3):
        margins = model.predict(data.X_test, output_margin=True, iteration_range=(start, stop))
        assert_allclose(margins, forest.base_margin + values[:, start : stop or 3].sum(axis=1))
        odds = np.exp(margins)
        probabilities = model.predict_proba(data.X_test, iteration_range=(start, stop))
        assert_allclose(probabilities, odds / odds.sum(axis=1, keepdims=True))
    assert_array_equal(model.apply(data.X_test, (1, 2)), leaves[:, 3:6])
    with pytest.raises(ValueError, match="outside the model's 3 rounds"):
        model.predict(data.X_test, iteration_range=(0, 4))
