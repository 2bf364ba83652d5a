import numpy as np
import pytest
import sklearn
from numpy.testing import assert_array_equal
from sklearn.datasets import load_diabetes
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from gpuboost import GPUBoostClassifier, GPUBoostRegressor
from gpuboost.data.examples import Examples
from gpuboost.data.folds import hold_out
from gpuboost.data.table import FloatTable
from tests.estimators.tables import assert_same_model


def held_rows(targets, fraction, seed=0, stratified=False, **others):
    table = FloatTable(np.arange(len(targets), dtype=float)[:, None])
    parts = hold_out(Examples(table, targets[None] * 1.0, **others), fraction, seed, stratified)
    kept, held = (part.table.take(slice(None))[:, 0].astype(int) for part in parts)
    assert sorted([*kept, *held]) == list(range(len(targets)))
    return held


def test_classes_give_their_share_and_keep_a_row():
    labels = np.repeat([0, 1, 2, 3], [500, 50, 2, 1])
    assert np.bincount(labels[held_rows(labels, 0.2, 0, True)], minlength=4)[:2].tolist() == [
        100,
        10,
    ]
    assert np.bincount(labels[held_rows(labels, 0.9, 0, True)], minlength=4)[2:].tolist() == [1, 0]


def test_the_seed_chooses_rows_from_all_over_the_table():
    first, again, other = (held_rows(np.zeros(1000), 0.2, seed) for seed in (0, 0, 1))
    assert_array_equal(first, again)
    assert len(np.intersect1d(first, other)) < 70
    assert np.bincount(first // 250).min() > 30


def test_queries_stay_whole_and_weightless_rows_are_not_held():
    queries = np.tile(np.arange(20), 5)
    held = held_rows(np.zeros(100), 0.25, queries=queries)
    assert np.unique(queries[held], return_counts=True)[1].tolist() == [5] * 5
    assert (held_rows(np.zeros(100), 0.5, weights=np.arange(100) % 2.0) % 2).tolist() == [1] * 25


def test_a_fraction_equals_the_same_split_made_by_hand(data, each_backend):
    options = {"n_estimators": 3, "max_depth": 2, "early_stopping_rounds": 1}
    options["class_weight"] = "balanced"
    model = GPUBoostClassifier(validation_fraction=0.2, **options).fit(data.X, data.labels)
    rows = held_rows(np.unique(data.labels, return_inverse=True)[1], 0.2, stratified=True)
    held = np.isin(np.arange(len(data.X)), rows)
    by_hand = GPUBoostClassifier(**options).fit(
        data.X[~held], data.labels[~held], eval_set=[(data.X[held], data.labels[held])]
    )
    assert_same_model(model, by_hand)
    assert model.evals_result() == by_hand.evals_result()


def test_a_pipeline_transforms_and_routes_the_validation_set():
    X, y = load_diabetes(return_X_y=True)
    weights, scaler = np.arange(142) % 3, StandardScaler().fit(X[:300])
    direct = GPUBoostRegressor(n_estimators=99, early_stopping_rounds=4)
    with sklearn.config_context(enable_metadata_routing=True):
        last = sklearn.clone(direct).set_fit_request(X_val=True, y_val=True, sample_weight_val=True)
        pipeline = Pipeline([("scale", scaler), ("boost", last)], transform_input=["X_val"])
        pipeline.fit(X[:300], y[:300], X_val=X[300:], y_val=y[300:], sample_weight_val=weights)
    X = scaler.transform(X)
    direct.fit(X[:300], y[:300], eval_set=[(X[300:], y[300:])], sample_weight_eval_set=[weights])
    assert last.evals_result() == direct.evals_result()
    assert last.best_iteration == direct.best_iteration < 90


def test_refusals(data):
    with pytest.raises(ValueError, match="need eval_set, X_val or validation_fraction"):
        GPUBoostRegressor(early_stopping_rounds=2).fit(data.X, data.y)
    with pytest.raises(ValueError, match="need X_val"):
        GPUBoostRegressor().fit(data.X, data.y, y_val=data.y)
    with pytest.raises(ValueError, match="leaves none"):
        GPUBoostRegressor(validation_fraction=0.1).fit(data.X[:3], data.y[:3])


def test_a_faulty_evaluation_table_is_named(data):
    sets = [(data.X, data.y), (data.X.iloc[:, 1:], data.y)]
    with pytest.raises(ValueError, match=r"eval_set\[1\]: .*lacks columns"):
        GPUBoostRegressor(n_estimators=1).fit(data.X, data.y, eval_set=sets)
