"""Arguments that name columns or classes, and targets that are no classes at all."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import gpuboost as gb

_random = np.random.default_rng(0)
X = _random.integers(0, 6, (300, 3)) * 1.0
Y = X[:, 0] * X[:, 1] - X[:, 2] % 3 + _random.normal(size=300)


def fitted(table, **parameters):
    return gb.GPUBoostRegressor(n_estimators=3, **parameters).fit(table, Y)


@pytest.mark.parametrize(
    "labels", [["c", "a", "b"], [2, 0, 1], [2019, 2020, 2021], [1, "a", 0]], ids=str
)
def test_columns_are_found_by_label(labels, tmp_path):
    frame, (first, second, third) = pd.DataFrame(X, columns=labels), labels
    backwards = labels[::-1]
    for name, by_position, by_label in [
        ("monotone_constraints", (-1, 0, 0), {first: -1}),
        ("monotone_constraints", (-1, 0, 0), pd.Series([0, 0, -1], backwards)),
        ("interaction_constraints", [[0, 2], [1]], [[first, third], [second]]),
        ("interaction_constraints", [[0, 2], [1]], pd.Series([[first, third], [second]])),
        ("categorical_features", [2], [third]),
        ("categorical_features", [2], pd.Series([third])),
        ("categorical_features", [2], pd.Series([True, False, False], backwards)),
        ("feature_types", ["q", "q", "c"], pd.Series(["c", "q", "q"], backwards)),
    ]:
        want, model = fitted(X, **{name: by_position}).predict(X), fitted(frame, **{name: by_label})
        assert not np.array_equal(want, fitted(X).predict(X))
        assert_array_equal(model.predict(frame), want, name)
        model.save_model(tmp_path / "model.json")
        refitted = gb.load_model(tmp_path / "model.json").fit(frame, Y)
        assert_array_equal(refitted.predict(frame), want, name)


def test_integers_are_positions_where_none_is_a_label():
    frame, want = pd.DataFrame(X, columns=[7, 8, 9]), fitted(X, monotone_constraints=(-1, 0, 0))
    assert_array_equal(fitted(frame, monotone_constraints={0: -1}).predict(frame), want.predict(X))
    with pytest.raises(ValueError, match="names 0, which is not a column of X. Give labels"):
        fitted(frame, monotone_constraints={0: -1, 8: 1})


def test_classes_are_found_by_label():
    labels = np.array(["low", "high"])[(Y > 4) * 1]
    as_dict, as_series = (
        gb.GPUBoostClassifier(n_estimators=2, class_weight=weights).fit(X, labels).predict_proba(X)
        for weights in ({"high": 1, "low": 9}, pd.Series({"low": 9, "high": 1}))
    )
    assert_array_equal(as_dict, as_series)


def test_targets_in_another_order_are_refused():
    targets, model = pd.DataFrame({"a": Y, "b": -Y}), gb.GPUBoostRegressor(n_estimators=1)
    with pytest.raises(ValueError, match="Order them as"):
        model.fit(X, targets, eval_set=[(X, targets[["b", "a"]])])
    with pytest.raises(ValueError, match="base_score goes by position"):
        model.set_params(base_score=pd.Series({"b": 1, "a": 2})).fit(X, targets)


def test_prices_are_not_classes():
    with pytest.raises(ValueError, match=r"different labels in 300 rows.*GPUBoostRegressor"):
        gb.GPUBoostClassifier().fit(X, np.round(Y * 1000))
    assert gb.GPUBoostClassifier(n_estimators=1).fit(X[:5], range(5)).n_classes_ == 5


@pytest.mark.parametrize("n_estimators", [1, "auto"])
def test_a_fit_that_the_host_cannot_hold_is_refused(monkeypatch, n_estimators):
    monkeypatch.setattr("gpuboost.boosting.memory.available_bytes", lambda: 10**8)
    rows, model = np.arange(40_000), gb.GPUBoostClassifier(n_estimators=n_estimators, device="cpu")
    with pytest.raises(MemoryError, match=r"at least 3,2.* 10,000 classes"):
        model.fit(rows[:, None], rows % 10_000)


def test_a_file_that_does_not_record_integer_labels_goes_on_by_label(tmp_path):
    frame, path = pd.DataFrame(X, columns=[2, 1, 0]), tmp_path / "model.json"
    fitted(frame).save_model(path)
    model = gb.GPUBoostRegressor(n_estimators=3, monotone_constraints={2: -1})
    want, document = (
        model.fit(frame, Y, xgb_model=path).predict(frame),
        json.loads(path.read_text()),
    )
    del document["schema"]["integer_labels"]
    path.write_text(json.dumps(document))
    assert_array_equal(model.fit(frame, Y, xgb_model=path).predict(frame), want)
