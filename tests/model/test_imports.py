"""Models trained by the real XGBoost, brought here."""

import json

import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import sparse

import gpuboost as gb
from tests.model.forests import numbers, shop

pytestmark = pytest.mark.filterwarnings("ignore:The exported model reads .* as codes")


def one_decimal():
    """float64 values that lie on XGBoost's thresholds, to either side of their float32."""
    X, y = numbers()
    return X.astype(np.float64).round(1), y


def through_a_file(model, folder, **options):
    model.save_model(folder / "theirs.json")
    return gb.from_xgboost(folder / "theirs.json", **options)


def assert_same(ours, theirs, X):
    method = "predict_proba" if hasattr(theirs, "predict_proba") else "predict"
    expected = getattr(theirs, method)(X)
    floor = 1e-6 * np.abs(expected).mean()
    np.testing.assert_allclose(getattr(ours, method)(X), expected, rtol=1e-5, atol=floor)


CASES = {
    "deep": {"max_depth": 14},
    "lossguide": {"grow_policy": "lossguide", "max_leaves": 40, "max_depth": 0},
    "pruned": {"tree_method": "exact", "gamma": 0.05},
    "dart": {"booster": "dart", "rate_drop": 0.5},
    "linear": {"booster": "gblinear"},
    "no trees": {"n_estimators": 0},
    "quantiles": {"objective": "reg:quantileerror", "quantile_alpha": [0.45, 0.5]},
    **{
        name: {"objective": name}
        for name in [
            "reg:logistic",
            "binary:logistic",
            "reg:gamma",
            "reg:tweedie",
            "count:poisson",
            "reg:absoluteerror",
            "reg:pseudohubererror",
            "reg:squaredlogerror",
        ]
    },
}


@pytest.mark.parametrize("case", CASES)
def test_regressors_on_float64_and_float32(case, tmp_path):
    X, y = one_decimal()
    theirs = xgboost.XGBRegressor(**{"n_estimators": 5} | CASES[case]).fit(X, 1 / (1 + np.exp(y)))
    ours = through_a_file(theirs, tmp_path)
    assert type(ours) is gb.GPUBoostRegressor
    ours.save_model(tmp_path / "ours.json")
    for rows in (X, X.astype(np.float32), X[:1]):
        assert_same(gb.load_model(tmp_path / "ours.json"), theirs, rows)
    if case == "pruned":
        trees = document_of(theirs)["learner"]["gradient_booster"]["model"]["trees"]
        assert any(int(tree["tree_param"]["num_deleted"]) for tree in trees)


def test_values_on_each_rounding_boundary_go_the_same_way():
    X, y = one_decimal()
    theirs = xgboost.XGBRegressor(n_estimators=5).fit(X[:, :1], y)
    ours = gb.from_xgboost(theirs)
    edges = np.unique(ours.forest_.threshold)
    assert_same(ours, theirs, np.r_[edges, np.nextafter(edges, -np.inf)][:, None])


@pytest.mark.parametrize("booster", ["gbtree", "dart", "gblinear"])
@pytest.mark.parametrize("kind", ["binary", "rare", "classes", "multilabel"])
def test_classifiers(kind, booster, tmp_path):
    X, y = one_decimal()
    labels = {"binary": y > 0, "rare": y > y.min(), "multilabel": np.c_[y > 0, y > 1]}
    theirs = xgboost.XGBClassifier(n_estimators=4, booster=booster)
    theirs.fit(X, labels.get(kind, np.digitize(y, [0, 1, 2])))
    ours = through_a_file(theirs, tmp_path)
    assert_same(ours, theirs, X)
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))


def test_parallel_trees_stop_at_the_best_iteration(tmp_path):
    X, y = one_decimal()
    y = np.digitize(y, [0, 1])
    theirs = xgboost.XGBClassifier(
        num_parallel_tree=2, subsample=0.7, learning_rate=1, early_stopping_rounds=2
    ).fit(X[:400], y[:400], eval_set=[(X[400:], y[400:])], verbose=False)
    assert theirs.best_iteration + 1 < theirs.get_booster().num_boosted_rounds()
    assert_same(through_a_file(theirs, tmp_path), theirs, X)


def test_a_booster_keeps_the_rounds_after_its_best_iteration(tmp_path):
    X, y = one_decimal()
    stopped = xgboost.XGBRegressor(early_stopping_rounds=2)
    stopped.fit(X, y, eval_set=[(X, -y)], verbose=False).save_model(tmp_path / "stopped.json")
    loaded = xgboost.Booster(model_file=tmp_path / "stopped.json")
    longer = xgboost.train({}, xgboost.DMatrix(X, y), 4, xgb_model=stopped.get_booster())
    for ours, booster in [
        (gb.from_xgboost(loaded), loaded),
        (gb.from_xgboost(longer), longer),
        (through_a_file(longer, tmp_path), longer),
        (gb.from_xgboost(stopped, use_best_iteration=False), loaded),
    ]:
        np.testing.assert_allclose(ours.predict(X), booster.inplace_predict(X), atol=1e-5)
    assert_same(gb.from_xgboost(stopped), stopped, X)
    assert_same(gb.from_xgboost(longer, use_best_iteration=True), stopped, X)


@pytest.mark.parametrize("base_score", [0, 1e-9, 1e-5, 1 - 1e-7, 1])
def test_a_logistic_base_score_is_clipped_as_xgboost_clips_it(base_score):
    X, y = one_decimal()
    theirs = xgboost.XGBClassifier(n_estimators=2, base_score=base_score).fit(X, y > 0)
    found = gb.from_xgboost(theirs).predict(X, output_margin=True)
    np.testing.assert_allclose(found, theirs.predict(X, output_margin=True), rtol=1e-6)


def test_a_base_score_of_zero_in_a_release_that_did_not_clip_is_refused(tmp_path):
    X, y = one_decimal()
    document = document_of(xgboost.XGBClassifier(n_estimators=1, base_score=0).fit(X, y > 0))
    (tmp_path / "model.json").write_text(json.dumps(document | {"version": [3, 1, 0]}))
    with pytest.raises(ValueError, match="base_score .* is impossible"):
        gb.from_xgboost(tmp_path / "model.json")


def test_an_estimator_keeps_its_type_whatever_its_objective():
    X, y = one_decimal()
    theirs = xgboost.XGBRegressor(n_estimators=2, objective="binary:logistic").fit(X, y > 0)
    assert_same(gb.from_xgboost(theirs), theirs, X)
    theirs = xgboost.XGBClassifier(n_estimators=2, objective="reg:logistic").fit(X, y > 0)
    np.testing.assert_array_equal(gb.from_xgboost(theirs).predict(X), theirs.predict(X))


def test_ranker():
    X, y = one_decimal()
    theirs = xgboost.XGBRanker(n_estimators=4).fit(X, y > 0, qid=np.arange(len(y)) // 10)
    assert type(ours := gb.from_xgboost(theirs)) is gb.GPUBoostRanker
    assert_same(ours, theirs, X)


def test_categories_are_matched_by_name(tmp_path):
    X, y = shop()
    theirs = xgboost.XGBRegressor(n_estimators=5, enable_categorical=True).fit(X, y)
    ours = through_a_file(theirs, tmp_path)
    assert_same(ours, theirs, X)
    as_text = X.astype({"city": object, "store": float})[["price", "store", "city"]]
    np.testing.assert_array_equal(ours.predict(as_text), ours.predict(X))
    matrix = xgboost.DMatrix(X, enable_categorical=True)
    expected = theirs.get_booster().predict(matrix, pred_contribs=True)
    np.testing.assert_allclose(ours.shap_values(X), expected, atol=1e-5)


def test_levels_that_the_file_garbles_must_be_given():
    X, y = shop()
    X["city"] = X["city"].cat.rename_categories({"Bern": "Zürich"})
    theirs = xgboost.XGBRegressor(n_estimators=5, enable_categorical=True).fit(X, y)
    if document_of(theirs)["version"] < [3, 4]:
        with pytest.raises(ValueError, match="'city' has levels that are not ASCII"):
            gb.from_xgboost(theirs)
    else:
        assert_same(gb.from_xgboost(theirs), theirs, X)
    assert_same(gb.from_xgboost(theirs, levels={"city": X["city"].cat.categories}), theirs, X)
    with pytest.raises(ValueError, match="'city' has 2 levels"):
        gb.from_xgboost(theirs, levels={"city": ["a", "b"]})
    with pytest.raises(ValueError, match="'price', which is not a categorical"):
        gb.from_xgboost(theirs, levels={"price": ["a"]})


@pytest.mark.parametrize("missing_goes_left", [True, False])
def test_categories_without_levels_are_codes(missing_goes_left, tmp_path):
    X, y = shop()
    codes = np.c_[X["store"].astype(float), X["price"]]
    theirs = xgboost.XGBRegressor(n_estimators=5, enable_categorical=True, feature_types=["c", "q"])
    document = document_of(theirs.fit(codes, y))
    for tree in document["learner"]["gradient_booster"]["model"]["trees"]:
        tree["default_left"] = [int(missing_goes_left)] * len(tree["default_left"])
    (path := tmp_path / "theirs.json").write_text(json.dumps(document))
    theirs.load_model(path)
    codes[:50, 0] += 5000
    if not missing_goes_left:
        with pytest.raises(ValueError, match=r"how many codes column 0 has.*0: range\(n\)"):
            gb.from_xgboost(path)
    levels = None if missing_goes_left else {0: range(6000)}
    assert_same(gb.from_xgboost(path, levels=levels), theirs, codes)


def test_a_marker_is_compared_with_codes_as_xgboost_does():
    X, y = shop()
    X = X[["city", "price"]]
    theirs = xgboost.XGBRegressor(n_estimators=5, enable_categorical=True, missing=0)
    assert_same(gb.from_xgboost(theirs.fit(X, y + 5 * X["city"].isna())), theirs, X)

    X["city"] = X["city"].cat.rename_categories(range(-1, 5))
    with pytest.raises(ValueError, match="'city' has the level -1"):
        gb.from_xgboost(theirs.set_params(missing=-1).fit(X, y))
    ours = gb.from_xgboost(theirs, levels={"city": range(10, 16)})
    renamed = X.assign(city=X["city"].astype(float) + 11)
    np.testing.assert_allclose(ours.predict(renamed), theirs.predict(X), atol=1e-5)


@pytest.mark.parametrize(
    "columns",
    [
        pd.MultiIndex.from_product([["a", "b c"], [2020]]),
        pd.MultiIndex.from_tuples([("a", "", 1.5), ("b", "x", 2.5)]),
        pd.Index([False, True]),
        pd.Index([7, 3]),
        pd.Index([0.5, 2.0]),
        pd.date_range("2020", periods=2),
    ],
)
def test_a_model_reads_the_frame_it_was_fitted_on_whatever_its_labels(columns):
    X, y = one_decimal()
    X = pd.DataFrame(X[:, :2], columns=columns)
    theirs = xgboost.XGBRegressor(n_estimators=3).fit(X, y)
    ours = gb.from_xgboost(theirs)
    assert_same(ours, theirs, X)
    np.testing.assert_array_equal(ours.predict(X.iloc[:, ::-1]), ours.predict(X))
    with pytest.raises(ValueError, match="lacks columns") as refusal:
        ours.predict(X.iloc[:, 1:])
    assert f"on: {ours.feature_names_in_[0]!r}." in str(refusal.value)
    longer = gb.GPUBoostRegressor(n_estimators=3).fit(X, y, xgb_model=ours)
    assert longer.score(X, y) > ours.score(X, y)


def test_sparse_input_needs_zero_to_mean_missing(tmp_path):
    X, y = one_decimal()
    X = sparse.csr_matrix(np.where(np.abs(X) > 0.5, X, 0))
    theirs = xgboost.XGBRegressor(n_estimators=5).fit(X, y)
    assert_same(through_a_file(theirs, tmp_path, missing=0), theirs, X)
    gb.from_xgboost(theirs).save_model(tmp_path / "ours.json")
    with pytest.raises(ValueError, match="missing=0"):
        gb.load_model(tmp_path / "ours.json").predict(X)


def test_an_estimator_brings_its_missing_marker():
    X, y = one_decimal()
    X = np.nan_to_num(X, nan=-999)
    theirs = xgboost.XGBRegressor(n_estimators=5, missing=-999).fit(X, y)
    assert_same(gb.from_xgboost(theirs), theirs, X)


def test_round_trips_keep_names_levels_labels_and_thresholds(tmp_path):
    X, y = shop()
    X["price"] = X["price"].astype(np.float32)
    ours = gb.GPUBoostClassifier(n_estimators=4).fit(X, pd.qcut(y, 3, labels=["a", "b", "ç"]))
    ours.to_xgboost(tmp_path / "model.json")
    back = gb.from_xgboost(tmp_path / "model.json")
    assert_same(back, ours, X)
    np.testing.assert_array_equal(back.predict(X), ours.predict(X))

    X, y = one_decimal()
    theirs = xgboost.XGBRegressor(n_estimators=4).fit(X * 1e9, y)
    gb.from_xgboost(theirs).to_xgboost(tmp_path / "model.json")
    again = xgboost.XGBRegressor()
    again.load_model(tmp_path / "model.json")
    assert_same(again, theirs, X * 1e9)


def test_levels_that_xgboost_added_to_an_exported_model_are_not_dropped(tmp_path):
    X = np.arange(60.0)[:, None] % 4
    ours = gb.GPUBoostRegressor(n_estimators=2, categorical_features=[0]).fit(X, X[:, 0])
    ours.to_xgboost(tmp_path / "model.json")
    X[::2] = 9
    matrix = xgboost.DMatrix(X, 10 * X, feature_types=["c"], enable_categorical=True)
    longer = xgboost.train({"max_cat_to_onehot": 99}, matrix, 2, xgb_model=tmp_path / "model.json")
    with pytest.raises(ValueError, match="code 9 of column 0"):
        gb.from_xgboost(longer)


def test_training_goes_on_from_an_imported_model():
    X, y = one_decimal()
    imported = gb.from_xgboost(xgboost.XGBRegressor(n_estimators=3).fit(X, y))
    longer = gb.GPUBoostRegressor(n_estimators=3).fit(X, y, xgb_model=imported)
    np.testing.assert_array_equal(longer.predict(X, iteration_range=(0, 3)), imported.predict(X))
    assert longer.score(X, y) > imported.score(X, y)


@pytest.mark.parametrize(
    "parameters, cause",
    [
        ({"objective": "survival:cox"}, "survival:cox"),
        ({"objective": "binary:logitraw"}, "binary:logitraw"),
        ({"multi_strategy": "multi_output_tree"}, "multi_output_tree"),
    ],
)
def test_other_models_are_refused_by_name(parameters, cause):
    X, y = one_decimal()
    y = np.c_[y, y] if "multi_strategy" in parameters else y > 0
    with pytest.raises(ValueError, match=cause):
        gb.from_xgboost(xgboost.XGBRegressor(n_estimators=1, **parameters).fit(X, y))


def document_of(model):
    return json.loads(model.get_booster().save_raw("json"))


@pytest.mark.parametrize(
    "name, node, value, cause",
    [
        ("left_children", 0, 999, "outside its tree"),
        ("right_children", 0, -1, "outside its tree"),
        ("left_children", 1, 1, "cycle"),
        ("right_children", 2, 3, "child of two"),
        ("split_indices", 0, 6, "feature number"),
        ("split_indices", 0, -5, "node 0 of tree 0"),
        ("split_conditions", 0, float("nan"), "NaN"),
        ("split_conditions", -1, 1e99, "not finite"),
        ("sum_hessian", 1, -1.0, "cover"),
        ("split_type", 0, 1, "Cannot import"),
        ("default_left", slice(3), [], "default_left"),
    ],
)
def test_damaged_trees_are_refused(name, node, value, cause, tmp_path):
    document = document_of(xgboost.XGBRegressor(n_estimators=1, max_depth=2).fit(*one_decimal()))
    document["learner"]["gradient_booster"]["model"]["trees"][0][name][node] = value
    (tmp_path / "model.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match=cause):
        gb.from_xgboost(tmp_path / "model.json")


@pytest.mark.parametrize(
    "entry, cause",
    [({"cats": {}}, "levels of column 'city'"), ({"tree_scales": [2]}, "tree_scales")],
)
def test_files_of_older_and_newer_releases_are_not_guessed_at(entry, cause, tmp_path):
    theirs = xgboost.XGBRegressor(n_estimators=1, enable_categorical=True).fit(*shop())
    document = document_of(theirs)
    document["learner"]["gradient_booster"]["model"] |= entry
    (tmp_path / "model.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match=cause):
        gb.from_xgboost(tmp_path / "model.json")


def test_other_files_are_refused_by_name(tmp_path):
    X, y = one_decimal()
    theirs = xgboost.XGBRegressor(n_estimators=1).fit(X, y)
    theirs.save_model(tmp_path / "binary.ubj")
    gb.from_xgboost(theirs).save_model(tmp_path / "own format")
    (tmp_path / "truncated").write_text(json.dumps(document_of(theirs))[:-9])
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match=f": it is .*{path.stem}"):
            gb.from_xgboost(path)
