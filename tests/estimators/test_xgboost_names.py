import inspect
import re
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal

import gpuboost
from gpuboost import GPUBoostClassifier, GPUBoostRegressor
from gpuboost.boosting.parameters import Parameters
from tests.estimators.tables import assert_same_model


@pytest.mark.parametrize("name", ["XGBRegressor", "XGBClassifier", "XGBRanker"])
def test_every_public_name_and_keyword_of_xgboost_exists(name):
    ours, theirs = getattr(gpuboost, name), getattr(xgboost, name)
    assert theirs().get_params().keys() <= ours().get_params().keys()
    public = {own for own in dir(theirs) if own[0] != "_" and not own.endswith("_request")}
    assert public - set(dir(ours)) <= {"classes_"}  # which fit sets
    for method in {"fit", "predict", "predict_proba", "apply"} & public:
        own, wanted = (inspect.signature(getattr(kind, method)) for kind in (ours, theirs))
        assert wanted.parameters.keys() - own.parameters.keys() <= {"feature_weights"}


def test_the_reference_names_every_parameter():
    text = (Path(__file__).parents[2] / "docs" / "parameters.md").read_text(encoding="utf-8")
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", text, re.MULTILINE))
    assert {field.name for field in fields(Parameters)} <= set(re.findall(r"`(\w+)`", first_cells))


@pytest.mark.parametrize("kind", ["XGBRegressor", "XGBClassifier"])
def test_the_booster_and_intercept_answer_as_xgboosts(data, kind):
    X, y = data.X[["a", "b"]], (data.y > 1).astype(int)
    ours, theirs = (getattr(own, kind)(n_estimators=3).fit(X, y) for own in (gpuboost, xgboost))
    assert_allclose(ours.intercept_, theirs.intercept_, rtol=1e-6)
    assert ours.get_num_boosting_rounds() == theirs.get_num_boosting_rounds()
    assert ours.get_booster().feature_names == theirs.get_booster().feature_names
    for method in "num_features", "num_boosted_rounds":
        assert getattr(ours.get_booster(), method)() == getattr(theirs.get_booster(), method)()
    assert ours.get_booster().get_score().keys() == theirs.get_booster().get_score().keys()
    assert sum(ours.get_booster().get_score().values()) == (ours.forest_.feature >= 0).sum()
    with pytest.raises(AttributeError, match="to_xgboost"):
        ours.get_booster().get_dump()
    with pytest.raises(AttributeError, match="gpuboost.Dataset"):
        gpuboost.DMatrix(X)


def test_feature_types_mark_categories():
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, 9, (99, 2)), rng.normal(size=99)
    typed = GPUBoostRegressor(n_estimators=2, feature_types=["q", "c"]).fit(X, y)
    assert_same_model(typed, GPUBoostRegressor(n_estimators=2, categorical_features=[1]).fit(X, y))
    assert typed.forest_.categorical.any()


def test_without_validate_features_columns_go_by_position(data):
    model = GPUBoostClassifier(n_estimators=2).fit(data.X, data.labels)
    renamed = data.X.add_prefix("new_")
    with pytest.raises(ValueError, match="lacks columns"):
        model.predict_proba(renamed)
    expected = model.predict_proba(data.X)
    assert_array_equal(model.predict_proba(renamed, validate_features=False), expected)


@pytest.mark.parametrize(
    "parameters",
    [
        {"rate_drop": 0.1},
        {"normalize_type": "tree"},
        {"huber_slope": 2},
        {"tweedie_variance_power": 1.2, "objective": "reg:gamma"},
        {"quantile_alpha": 0.5},
        {"max_bin": 16, "tree_method": "exact"},
        {"feature_weights": [1, 2, 3, 4]},
        {"feature_types": ["c", "text", "q", "q"]},
        {"num_parallel_tree": 4},
        {"sampling_method": "gradient_based"},
    ],
    ids=str,
)
def test_a_parameter_that_would_do_nothing_is_refused_by_name(data, parameters):
    with pytest.raises(ValueError, match=f"^{next(iter(parameters))} "):
        GPUBoostRegressor(**parameters).fit(data.X, data.y)


def test_a_metric_may_use_another_objectives_parameter(data):
    models = (GPUBoostRegressor(n_estimators=1, eval_metric="mphe", huber_slope=s) for s in (1, 9))
    gentle, steep = (model.fit(data.X, data.y, eval_set=data.test) for model in models)
    assert (
        gentle.evals_result()["validation_0"]["mphe"] < steep.evals_result()["validation_0"]["mphe"]
    )


def test_lambda_is_reg_lambda():
    model = gpuboost.XGBRegressor(**{"lambda": 7})
    assert model.get_params()["reg_lambda"] == 7
    with pytest.raises(ValueError, match="only one of them"):
        gpuboost.XGBRegressor(reg_lambda=1, **{"lambda": 7})
