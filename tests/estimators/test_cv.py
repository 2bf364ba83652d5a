import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import KFold, TimeSeriesSplit, cross_val_predict

from gpuboost import Dataset, GPUBoostClassifier, GPUBoostRanker, GPUBoostRegressor, callback, cv
from tests.estimators.tables import assert_same_model
from tests.optional import xgboost


def test_folds_are_ordinary_fits(data, each_backend, switch_backend):
    estimator = GPUBoostClassifier(n_estimators=2, max_depth=2, class_weight="balanced")
    result = cv(estimator, Dataset(data.X, data.labels), folds=2)
    switch_backend("numba")
    for model, (train, _) in zip(result.models, result.folds, strict=True):
        assert_same_model(model, clone(estimator).fit(data.X.iloc[train], data.labels[train]))
    expected = cross_val_predict(
        estimator, data.X, data.labels, cv=result.folds, method="predict_proba"
    )
    assert_array_equal(result.predictions, expected)
    assert not hasattr(estimator, "classes_")


def test_curves_and_stopping_agree_with_xgboost():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 5, (900, 3)).astype(float)
    y, folds = X[:, 0] + 2 * rng.normal(size=900), list(KFold(3).split(X))
    estimator = GPUBoostRegressor(n_estimators=99, max_depth=2, early_stopping_rounds=4)
    ours = cv(estimator, X, y, folds=folds)
    theirs = xgboost.cv(
        {"max_depth": 2}, xgboost.DMatrix(X, y), 99, folds=folds, early_stopping_rounds=4
    )
    assert [model.forest_.n_rounds for model in ours.models] == [len(theirs)] * 3
    assert ours.best_score == min(ours.mean["test"]["rmse"])
    for column in theirs:
        name, metric, summary = column.split("-")
        curve = getattr(ours, summary)[name][metric]
        assert_allclose(curve[: ours.best_iteration + 1], theirs[column], atol=1e-5)


def test_classes_are_stratified_and_groups_stay_whole(data):
    estimator, rare = GPUBoostClassifier(n_estimators=1), np.arange(300) < 10
    assert [rare[test].sum() for _, test in cv(estimator, data.X, rare).folds] == [2] * 5
    groups = np.array([f"shop {row % 30}" for row in range(300)])
    for model, y in (estimator, data.labels), (GPUBoostRegressor(n_estimators=1), data.y):
        for train, test in cv(model, data.X, y, groups=groups).folds:
            assert not set(groups[train]) & set(groups[test])


def test_untested_rows_are_nan_and_margins_follow_their_rows(data):
    estimator, margin = GPUBoostRegressor(n_estimators=1, learning_rate=0), np.arange(300.0)
    result = cv(estimator, data.X, data.y, folds=TimeSeriesSplit(2), base_margin=margin)
    assert_array_equal(result.predictions, np.where(margin < 100, np.nan, margin))


def test_callbacks_see_the_mean_curve(data, capsys):
    result = cv(GPUBoostRegressor(n_estimators=2), data.X, data.y, train_scores=False, verbose=5)
    last = f"[1]\ttest-rmse:{result.mean['test']['rmse'][1]:.5f}"
    assert capsys.readouterr().out.splitlines()[1:] == [last]


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({}, {"folds": [([0, 1], [1, 2])]}, "also trains on"),
        ({}, {"folds": [([0, 1], [300])]}, "row positions"),
        ({}, {"folds": []}, "empty"),
        ({}, {"qid": np.arange(300)}, "qid"),
        ({}, {"sample_weight": np.arange(300) < 1}, "zero in all"),
        ({"validation_fraction": 0.1}, {}, "validation_fraction"),
        ({"callbacks": [callback.TrainingCheckPoint(".")]}, {}, "TrainingCheckPoint"),
    ],
)
def test_refusals(data, parameters, arguments, message):
    with pytest.raises(ValueError, match=message):
        cv(GPUBoostRegressor(**parameters), data.X, data.y, **arguments)


def test_a_ranker_is_split_by_query_and_stops_at_its_highest_score(data):
    qid, grades = np.arange(300) % 30, np.digitize(data.y, [0, 1])
    result = cv(GPUBoostRanker(n_estimators=30, early_stopping_rounds=3), data.X, grades, qid=qid)
    assert not any(set(qid[train]) & set(qid[test]) for train, test in result.folds)
    assert result.best_score == max(result.mean["test"]["ndcg@32"])


@pytest.mark.parametrize(
    "options", [{"booster": "gblinear"}, {"booster": "dart", "rate_drop": 0.5}]
)
def test_other_boosters_return_to_the_best_mean_round(data, options):
    estimator = GPUBoostRegressor(n_estimators=40, early_stopping_rounds=2, **options)
    result = cv(estimator, data.X[["a", "b", "c"]], data.y)
    assert result.best_iteration < 37
    errors = (result.predictions - data.y) ** 2
    losses = [np.sqrt(errors[test].mean()) for _, test in result.folds]
    assert np.mean(losses) == pytest.approx(result.best_score)
