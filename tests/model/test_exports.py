"""Exported models, run in the real XGBoost, Treelite and ONNX Runtime."""

import json
import re
import warnings

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import treelite
import xgboost

import gpuboost as gb
from tests.model.forests import numbers, random_model, random_rows, shop

pytestmark = pytest.mark.filterwarnings("ignore:The exported model reads .* as codes")


def in_xgboost(model, X, folder, **options):
    model.to_xgboost(folder / "model.json", **options)
    with warnings.catch_warnings(action="error"):
        booster = xgboost.Booster(model_file=folder / "model.json")
    return booster.predict(xgboost.DMatrix(X), validate_features=False)


def in_treelite(model, X, folder, **options):
    model.to_xgboost(folder / "model.json", **options)
    loaded = treelite.frontend.load_xgboost_model(folder / "model.json")
    return treelite.gtil.predict(loaded, X, nthread=1)


def onnx_outputs(model, X, folder, **options):
    model.to_onnx(folder / "model.onnx", **options)
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    return onnxruntime.InferenceSession(folder / "model.onnx").run(None, {"X": X})


def in_onnx(model, X, folder, **options):
    return onnx_outputs(model, X, folder, **options)[-1]


each_target = pytest.mark.parametrize("run", [in_xgboost, in_treelite, in_onnx])
each_format = pytest.mark.parametrize("method", ["to_xgboost", "to_onnx"])


def assert_agrees(run, model, X, folder, **options):
    """Within 1e-5 of each prediction; of the typical one, where float32 sums may cancel."""
    expected = model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)
    inputs = model.export_inputs(X) if options or isinstance(X, pd.DataFrame) else X
    found = run(model, inputs, folder, **options).reshape(len(X), -1)
    expected = expected.reshape(len(X), -1)[:, -found.shape[1] :]
    floor = 0 if run is in_onnx and expected.min() < 0 else 1e-6 * np.abs(expected).mean()
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=floor)


def around_thresholds(model, X, dtype=np.float32):
    """For each finite threshold, rows with the nearest `dtype` and both its neighbours."""
    forest = model.forest_
    nodes = np.flatnonzero((forest.feature >= 0) & np.isfinite(forest.threshold))
    nearest, parts = forest.threshold[nodes].astype(dtype), []
    for values in (np.nextafter(nearest, -np.inf), nearest, np.nextafter(nearest, np.inf)):
        parts.append(np.resize(X, (len(nodes), X.shape[1])))
        parts[-1][np.arange(len(nodes)), forest.feature[nodes]] = values
    return np.concatenate([X, *parts])


@each_target
def test_deep_trees_on_their_thresholds_and_single_rows(run, tmp_path):
    X, y = numbers(1500)
    model = gb.GPUBoostRegressor(n_estimators=5, max_depth=0, grow_policy="lossguide")
    model.fit(X, y + 10)
    assert np.isinf(model.forest_.threshold).any()
    assert_agrees(run, model, around_thresholds(model, X), tmp_path)
    assert_agrees(run, model, X[:1], tmp_path)


@each_target
@pytest.mark.parametrize("seed", range(3))
def test_random_forests_with_unseen_levels(run, seed, tmp_path):
    X = random_rows(seed, 400)
    X[:5, 1:], X[5:10, 1:], X[10:20, 0] = np.finfo("f4").max, np.finfo("f4").min, -1
    assert_agrees(run, random_model(seed, depth=7, n_trees=6, n_outputs=2), X, tmp_path)


@pytest.mark.parametrize("run", [in_treelite, in_onnx])
def test_infinite_values(run, tmp_path):
    X, y = numbers()
    X[:50, 0], X[50:100, 0], X[100:110, 3], X[110:120, 3] = np.inf, -np.inf, np.inf, -np.inf
    y[:100] += np.repeat([9, -9], 50)
    assert_agrees(run, gb.GPUBoostRegressor(n_estimators=5, max_bin=999).fit(X, y), X, tmp_path)


REGRESSORS = {
    "no trees": {"n_estimators": 0},
    "no splits": {"gamma": 1e9},
    "dart": {"booster": "dart", "rate_drop": 0.5},
    "custom": {"objective": lambda y, margin: (margin - y, np.ones_like(y))},
    "quantile": {"objective": "reg:quantileerror", "quantile_alpha": 0.8},
    **{
        name: {"objective": name}
        for name in [
            "reg:logistic",
            "reg:gamma",
            "reg:tweedie",
            "count:poisson",
            "reg:absoluteerror",
            "reg:pseudohubererror",
            "reg:squaredlogerror",
        ]
    },
}


@each_target
@pytest.mark.parametrize("case", REGRESSORS)
def test_objectives_and_boosters(run, case, tmp_path):
    X, y = numbers(300)
    model = gb.GPUBoostRegressor(**{"n_estimators": 4} | REGRESSORS[case])
    assert_agrees(run, model.fit(X, 1 / (1 + np.exp(y))), X, tmp_path)


@each_target
@pytest.mark.parametrize("objective", ["rank:ndcg", "rank:pairwise"])
def test_rankers(run, objective, tmp_path):
    X, y = numbers(300)
    model = gb.GPUBoostRanker(n_estimators=4, objective=objective)
    assert_agrees(run, model.fit(X, y > 0, qid=np.arange(300) // 10), X, tmp_path)


@each_target
@pytest.mark.parametrize("kind", ["binary", "rare", "classes", "softmax", "multilabel"])
def test_classifiers_on_a_frame_with_categories(run, kind, tmp_path):
    X, y = shop()
    X["price"] = X["price"].astype(np.float32)
    labels = {"binary": y > 1, "rare": y > y.min(), "multilabel": np.c_[y > 0, y > 1, y > 3]}
    model = gb.GPUBoostClassifier(
        n_estimators=5, objective="multi:softmax" if kind == "softmax" else None
    ).fit(X, labels.get(kind, np.digitize(y, [0, 1, 3])))
    X["city"] = X["city"].cat.rename_categories({"Lima": "unseen"})
    assert_agrees(run, model, X, tmp_path)


@pytest.mark.parametrize("classes", [["no", "sí"], [3, 7, 9], [False, True], ["a", "b", "c"]])
@pytest.mark.parametrize("dtype", [None, object])
def test_onnx_gives_the_users_labels(classes, dtype, tmp_path):
    X, y = numbers(200)
    labels = np.array(classes, dtype)[pd.qcut(y, len(classes), labels=False)]
    model = gb.GPUBoostClassifier(n_estimators=3).fit(X, labels)
    assert onnx_outputs(model, X, tmp_path)[0].tolist() == model.predict(X).tolist()


@each_target
def test_whole_number_levels_stand_for_themselves(run, tmp_path):
    X, y = numbers()
    X[:, 0] = np.round(4 * X[:, 0] + 20) * 3
    model = gb.GPUBoostRegressor(n_estimators=5, categorical_features=[0]).fit(X, y)
    X[:30, 0] += 1
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert_agrees(run, model, X, tmp_path)


@pytest.mark.parametrize("n_targets", [1, 2])
def test_linear_regression_in_onnx(n_targets, tmp_path):
    X, y = numbers()
    X = np.nan_to_num(X) + np.float32(1000)
    model = gb.LinearRegression().fit(X, y if n_targets == 1 else np.c_[y, 2 - y])
    assert_agrees(in_onnx, model, X, tmp_path)


@pytest.mark.parametrize("run", [in_xgboost, in_onnx])
def test_linear_booster(run, tmp_path):
    X, y = numbers()
    for model, target in [(gb.GPUBoostRegressor(), y + 5), (gb.GPUBoostClassifier(), y // 2)]:
        model.set_params(booster="gblinear", n_estimators=5).fit(X, target)
        assert_agrees(run, model, X, tmp_path)


@pytest.mark.parametrize("alphas", [[0.45, 0.5, 0.55], [0.5, 0.55, 0.45]])
def test_several_quantiles_are_sorted_in_onnx_and_refused_by_xgboost(alphas, tmp_path):
    X, y = numbers()
    model = gb.GPUBoostRegressor(objective="reg:quantileerror", quantile_alpha=alphas)
    model.set_params(n_estimators=10).fit(X, y)
    assert (np.diff(model.predict(X, output_margin=True)) < 0).any()
    assert_agrees(in_onnx, model, X, tmp_path)
    with pytest.raises(ValueError, match="quantiles are sorted"):
        model.to_xgboost(tmp_path / "model.json")


@each_format
@pytest.mark.parametrize(
    "column, cause",
    [
        (1.7e9 + np.arange(40), "merge in float32"),
        (1 + 1e-9 * np.arange(40), "merge in float32"),
        (1e50 * (np.arange(40) > 19), "range of float32"),
        (1e-50 * (np.arange(40) > 19), "range of float32"),
        (2**60 + np.arange(40), "integers beyond"),
        (pd.date_range("2020", periods=40), "dates"),
    ],
)
def test_what_float32_cannot_hold_is_refused_and_the_old_file_kept(method, column, cause, tmp_path):
    model = gb.GPUBoostRegressor(n_estimators=2).fit(pd.DataFrame({"when": column}), np.arange(40))
    (path := tmp_path / "model.json").write_text("earlier")
    with pytest.raises(ValueError, match="'when'") as refusal:
        getattr(model, method)(path)
    assert cause in str(refusal.value)
    assert [own.read_text() for own in tmp_path.iterdir()] == ["earlier"]


@each_format
def test_text_columns_point_to_export_inputs(method, tmp_path):
    export = getattr(gb.GPUBoostRegressor(n_estimators=2).fit(*shop()), method)
    with pytest.warns(UserWarning, match="'city' as codes") as caught:
        export(tmp_path / "model.json")
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        export(tmp_path / "model.json", encoded_inputs=True)


@each_target
@pytest.mark.parametrize(
    "values, parameters, cause",
    [
        ([1.7e9, 1.7e9 + 1], {}, "steps of 128"),
        ([-1, 0, 1], {"categorical_features": [0]}, "not their own codes"),
        ([0, 1, 10**6], {"categorical_features": [0]}, "not their own codes"),
        (["1", "10", "2"], {}, "not their own codes"),
        ([1, 2, 1e300], {"missing": 1e300}, "missing="),
    ],
)
def test_what_would_misread_plain_numbers_needs_encoded_inputs(
    run, values, parameters, cause, tmp_path
):
    y = np.arange(60) % len(values)
    X = pd.DataFrame({"a": np.array(values)[y]})
    model = gb.GPUBoostRegressor(n_estimators=3, **parameters).fit(X, y + 1)
    with pytest.raises(ValueError, match=f"{cause}.*encoded_inputs=True"):
        run(model, model.export_inputs(X), tmp_path)
    assert not list(tmp_path.iterdir())
    assert_agrees(run, model, X, tmp_path, encoded_inputs=True)


@pytest.mark.parametrize("marker", [0, -999.9])
@pytest.mark.parametrize("booster", ["gbtree", "gblinear"])
def test_onnx_reads_the_marker_and_xgboost_is_refused_it(marker, booster, tmp_path):
    X, y = numbers()
    X = np.nan_to_num(X, nan=marker)
    model = gb.GPUBoostRegressor(n_estimators=4, booster=booster, missing=marker).fit(X, y + 9)
    assert_agrees(in_onnx, model, X, tmp_path)
    assert_agrees(in_xgboost, model, X, tmp_path, encoded_inputs=True)
    if booster == "gblinear" and marker == 0:
        assert_agrees(in_xgboost, model, X, tmp_path)
    else:
        with pytest.raises(ValueError, match=f"does not record missing={marker}"):
            model.to_xgboost(tmp_path / "model.json")


def test_the_code_zero_is_not_the_marker_zero(tmp_path):
    X, y = shop()
    model = gb.GPUBoostRegressor(n_estimators=4, missing=0).fit(X, y + 9)
    assert_agrees(in_onnx, model, X, tmp_path)


@each_target
def test_export_inputs_keeps_float64_on_its_side_of_every_threshold(run, tmp_path):
    X, y = numbers()
    model = gb.GPUBoostRegressor(n_estimators=5).fit(X := X.astype(np.float64) / 3, y + 9)
    rows = around_thresholds(model, X, np.float64)
    assert not np.allclose(model.predict(rows.astype(np.float32)), model.predict(rows))
    np.testing.assert_allclose(model.export_inputs(rows), rows, rtol=2**-23, atol=1e-44)
    assert_agrees(run, model, rows, tmp_path, encoded_inputs=True)


@pytest.mark.parametrize("names", [["city", "store", "price"], ["a<", "b", "c"], [0, 1, 2]])
def test_xgboost_refuses_a_frame_whose_codes_it_would_misread(names, tmp_path):
    X, y = shop()
    model = gb.GPUBoostRegressor(n_estimators=2).fit(X := X.set_axis(names, axis=1), y)
    model.to_xgboost(tmp_path / "model.json")
    theirs = xgboost.XGBRegressor(enable_categorical=True)
    theirs.load_model(tmp_path / "model.json")
    with pytest.raises(ValueError, match="export_inputs"):
        theirs.predict(X)
    np.testing.assert_allclose(theirs.predict(model.export_inputs(X)), model.predict(X), atol=1e-5)


@each_format
def test_predictions_beyond_float32_are_refused(method, tmp_path):
    X, y = numbers(100)
    model = gb.GPUBoostRegressor(n_estimators=1).fit(X, 1e40 * y)
    with pytest.raises(ValueError, match="values are outside the range of float32"):
        getattr(model, method)(tmp_path / "model.json")


@pytest.mark.parametrize("name", ["größe 日本", 'a "b" \\ c', "a[0] < 1", "two\nlines"])
def test_xgboost_opens_any_column_name(name, tmp_path):
    X, y = numbers(100)
    frame = pd.DataFrame(X[:, :2], columns=[name, "other"])
    model = gb.GPUBoostRegressor(n_estimators=2).fit(frame, y)
    assert_agrees(in_treelite, model, frame, tmp_path)
    booster = xgboost.Booster(model_file=tmp_path / "model.json")
    assert booster.feature_names == (None if name[1] in "[w" else [name, "other"])
    assert list(gb.from_xgboost(booster).feature_names_in_) == [name, "other"]


def test_base_score_is_a_scalar_short_enough_for_xgboost_2(tmp_path):
    X, y = numbers(100)
    gb.GPUBoostRegressor(n_estimators=1).fit(X, y).to_xgboost(tmp_path / "model.json")
    learner = json.loads((tmp_path / "model.json").read_text())["learner"]
    assert re.fullmatch(r"\d\.\d{8}e[-+]\d+", learner["learner_model_param"]["base_score"])


def test_xgboosts_own_estimator_and_shap_read_the_file(tmp_path):
    import shap

    X, y = numbers(200)
    model = gb.GPUBoostClassifier(n_estimators=3).fit(X, np.digitize(y, [0, 1]))
    model.to_xgboost(tmp_path / "model.json")
    theirs = xgboost.XGBClassifier()
    theirs.load_model(tmp_path / "model.json")
    np.testing.assert_array_equal(theirs.predict(X), model.predict(X))
    values = shap.TreeExplainer(theirs).shap_values(X)
    np.testing.assert_allclose(values, model.explain(X).values, atol=1e-5)
