"""What n_estimators="auto" chooses, and what it leaves to the user."""

from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_diabetes
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import check_sample_weight_equivalence_on_dense_data

import gpuboost as gb
from gpuboost.automatic import trials
from gpuboost.callback import TrainingCheckPoint
from tests.automatic.tables import error, numbers, shops
from tests.boosting.harness import assert_same_forest


def test_it_beats_xgboosts_defaults():
    X, y = load_diabetes(return_X_y=True)
    auto, fixed = gb.GPUBoostRegressor(), gb.GPUBoostRegressor(n_estimators=100)
    assert auto.get_params()["n_estimators"] == "auto"
    errors = [error(own.fit(X[:300], y[:300]), X[300:], y[300:]) for own in (auto, fixed)]
    assert errors[0] < 0.95 * errors[1]


def test_params_make_the_same_model_from_all_rows_and_are_saved(tmp_path):
    X, y = numbers(400)
    model = gb.GPUBoostRegressor().fit(X, y)
    assert_same_forest(model.forest_, gb.GPUBoostRegressor(**model.params_).fit(X, y).forest_)
    model.save_model(tmp_path / "m.json")
    assert gb.load_model(tmp_path / "m.json").params_ == model.params_


@pytest.mark.parametrize("rows", [20, 400])
def test_the_users_parameters_win(rows):
    X, y = numbers(rows)
    given = {"max_depth": 1, "subsample": 1.0, "reg_lambda": 7.0, "min_child_weight": 2.0}
    model = gb.GPUBoostRegressor(eta=0.25, **given).fit(X, y)
    assert model.params_ | given | {"learning_rate": 0.25} == model.params_
    assert np.diff(model.forest_.tree_starts).max() == 3


def test_a_lower_rate_gets_more_rounds():
    X, y = numbers(400)
    slow, fast = (gb.GPUBoostRegressor(learning_rate=r).fit(X, y) for r in (0.01, 0.1))
    assert slow.forest_.n_rounds == pytest.approx(10 * fast.forest_.n_rounds, rel=0.1)


def test_depth_follows_the_interactions():
    rng = np.random.default_rng(0)
    X, noise = rng.integers(0, 2, (6000, 10)), rng.normal(size=6000)
    additive = gb.GPUBoostRegressor().fit(X, X.sum(axis=1) + noise)
    tangled = gb.GPUBoostRegressor().fit(
        X, rng.normal(size=1024)[X @ 2 ** np.arange(10)] + noise / 9
    )
    assert additive.params_["max_depth"] < 5 < 7 < tangled.params_["max_depth"]


def test_a_clean_signal_in_few_columns_gets_them_all():
    X = np.random.default_rng(0).uniform(size=(1000, 6))
    assert gb.GPUBoostRegressor().fit(X, X[:, 0] * X[:, 1]).params_["colsample_bynode"] == 1


def test_noise_is_not_learned():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2000, 5)), rng.normal(size=2000)
    assert gb.GPUBoostRegressor().fit(X, y).predict(X + 0.1).std() < 0.1


def test_a_validation_set_stops_the_fit():
    (X, y), (X_val, y_val) = numbers(400), numbers(400, 1)
    model = gb.GPUBoostRegressor().fit(X, y, X_val=X_val, y_val=y_val)
    curve = model.evals_result()["validation_0"]["rmse"]
    assert model.params_["n_estimators"] == np.argmin(curve) + 1 == model.best_iteration + 1
    assert 50 < model.forest_.n_rounds < len(curve)
    assert gb.GPUBoostRegressor().fit(X, y, X_val=X_val, y_val=-y_val).forest_.n_rounds == 1
    assert gb.GPUBoostRegressor(validation_fraction=0.2).fit(X, y).best_iteration > 10


def test_a_set_that_is_only_watched_changes_nothing():
    X, y = numbers(300)
    plain = gb.GPUBoostRegressor().fit(X, y).forest_
    assert_same_forest(plain, gb.GPUBoostRegressor().fit(X, y, eval_set=[(X, y)]).forest_)
    watched = gb.GPUBoostRegressor().fit(X, y, eval_set=[(X, y), (-X, y)])
    assert_same_forest(plain, watched.forest_)
    unstopped = gb.GPUBoostRegressor(early_stopping_rounds=0).fit(X, y, X_val=-X, y_val=y)
    assert_same_forest(plain, unstopped.forest_)


@pytest.mark.parametrize("rows", [1, 2, 20, 49, 50])
def test_few_rows(rows):
    X, y = numbers(rows)
    model = gb.GPUBoostRegressor().fit(X, y)
    assert error(model, X, y) <= 0.8 * y.std()


@pytest.mark.parametrize("members", [1, 2])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_rare_class(members, n_classes):
    X, y = numbers(200)
    labels = (y > 0) * (n_classes - 2)
    labels[:members], X[:members, 3] = n_classes - 1, 9
    probabilities = gb.GPUBoostClassifier().fit(X, labels).predict_proba(X)
    shares = np.tile(np.bincount(labels) / 200, (200, 1))
    assert log_loss(labels, probabilities) <= log_loss(labels, shares) + 1e-3


@pytest.mark.parametrize("rows", [20, 300])
def test_the_scale_of_weights_does_not_matter(rows, recwarn):
    X, y = shops(rows)
    weights = np.random.default_rng(0).uniform(0.1, 2, rows)
    usual, small, large = (
        gb.GPUBoostRegressor().fit(X, y, sample_weight=weights * scale).predict(X)
        for scale in (1, 2.0**-30, 2.0**30)
    )
    assert_allclose(small, usual)
    assert_allclose(large, usual)
    assert not recwarn.list


def test_rows_of_no_weight_might_as_well_be_absent():
    X, y = shops(400)
    kept = np.arange(400) % 3 > 0
    wild = X.assign(
        price=X["price"].where(kept, 1e9),
        size=X["size"].where(kept),
        colour=X["colour"].where(kept, X["ticket"]),
    )
    weighted = gb.GPUBoostRegressor().fit(wild, np.where(kept, y, 1e6), sample_weight=kept)
    dropped = gb.GPUBoostRegressor().fit(X[kept], y[kept], sample_weight=kept[kept])
    assert_array_equal(weighted.predict(X), dropped.predict(X))


@pytest.mark.parametrize("kind", [gb.GPUBoostRegressor, gb.GPUBoostClassifier])
def test_on_a_tiny_table_weights_are_copies(kind):
    check_sample_weight_equivalence_on_dense_data(kind.__name__, kind())


@pytest.mark.parametrize(
    "objective",
    [
        "reg:absoluteerror",
        "reg:pseudohubererror",
        "reg:squaredlogerror",
        "count:poisson",
        "reg:gamma",
        "reg:tweedie",
    ],
)
def test_every_objective_learns(objective):
    (X, y), (X_new, y_new) = shops(1000), shops(1000, 1)
    model = gb.GPUBoostRegressor(objective=objective).fit(X, np.exp(y / 3))
    assert model.score(X_new, np.exp(y_new / 3)) > 0.65


def test_several_outputs():
    (X, y), (X_new, y_new) = shops(1000), shops(1000, 1)
    model = gb.GPUBoostRegressor().fit(X, np.c_[y, -y])
    assert model.score(X_new, np.c_[y_new, -y_new]) > 0.75
    model = gb.GPUBoostRegressor(objective="reg:quantileerror", quantile_alpha=[0.1, 0.9]).fit(X, y)
    low, high = model.predict(X_new).T
    assert 0.65 < np.mean((low < y_new) & (y_new < high)) < 0.9
    model = gb.GPUBoostClassifier().fit(X, np.digitize(y, [-1, 1]))
    assert model.score(X_new, np.digitize(y_new, [-1, 1])) > 0.7


def test_the_ranker_holds_out_whole_queries(monkeypatch):
    (X, y), (X_new, y_new) = shops(900), shops(900, 1)
    qid, seen, run = np.arange(900) % 90, [], trials._Run
    monkeypatch.setattr(
        trials, "_Run", lambda folds, values: seen.append(folds) or run(folds, values)
    )
    model = gb.GPUBoostRanker().fit(X, np.digitize(y, [-1, 0, 1]), qid=qid)
    assert model.score(X_new, np.digitize(y_new, [-1, 0, 1]), qid=qid) > 0.95
    assert seen
    for held_out in (own for folds in seen for own in folds.train.held_out):
        assert held_out.any() and not np.isin(qid[held_out], qid[~held_out]).any()


def test_base_margin_is_not_learned_again():
    X, y = shops(600)
    offset = 50.0 * X["shop"].cat.codes.to_numpy()
    model = gb.GPUBoostRegressor(base_score=0).fit(X, y + offset, base_margin=offset)
    plain = gb.GPUBoostRegressor(base_score=0).fit(X, y)
    assert error(model, X, y + offset, base_margin=offset) < 1.1 * error(plain, X, y)


def test_containers_give_one_model():
    X, y = numbers(300)
    X[np.abs(X) < 0.5] = 0
    dense = gb.GPUBoostRegressor().fit(X, y).forest_
    assert_same_forest(dense, gb.GPUBoostRegressor().fit(scipy.sparse.csr_array(X), y).forest_)
    X, y = shops(300)
    frame = gb.GPUBoostRegressor().fit(X, y).forest_
    assert_same_forest(frame, gb.GPUBoostRegressor().fit(gb.Dataset(X, y)).forest_)


def test_large_tables_are_tried_on_a_sample(monkeypatch):
    monkeypatch.setattr(trials, "MOST_ROWS", 500)
    X, y = numbers(5000)
    model = gb.GPUBoostRegressor(subsample=1.0).fit(X, y)
    assert model.forest_.cover[0] == 5000
    assert model.params_["max_depth"] in (3, 5)  # one more than a trial of so few rows has
    assert error(model, *numbers(2000, 1)) < 0.55


def test_max_time_covers_the_trials_too():
    model = gb.GPUBoostRegressor(max_time=1e-9).fit(*numbers(400))
    assert model.forest_.n_rounds == 1
    unhurried = gb.GPUBoostRegressor(max_time=1e6).fit(*numbers(400))
    assert_same_forest(unhurried.forest_, gb.GPUBoostRegressor().fit(*numbers(400)).forest_)


@pytest.mark.parametrize("make", [numbers, shops])
def test_callbacks_see_only_the_real_fit_which_can_be_resumed(make, tmp_path):
    X, y = make(300)
    epochs = []
    note = SimpleNamespace(after_iteration=lambda model, epoch, log: epochs.append(epoch))
    whole = gb.GPUBoostRegressor(callbacks=[note]).fit(X, y).forest_
    assert epochs == list(range(whole.n_rounds))
    saver = TrainingCheckPoint(tmp_path, interval=25, resume=True)
    stop = SimpleNamespace(after_iteration=lambda model, epoch, log: epoch == 30)
    gb.GPUBoostRegressor(callbacks=[saver, stop]).fit(X, y)
    assert_same_forest(whole, gb.GPUBoostRegressor(callbacks=[saver]).fit(X, y).forest_)


def test_continued_training_keeps_the_earlier_choice():
    first = gb.GPUBoostRegressor().fit(*numbers(300))
    second = gb.GPUBoostRegressor().fit(*numbers(300, 1), xgb_model=first)
    assert second.params_ == first.params_ | {"n_estimators": first.forest_.n_rounds + 100}


@pytest.mark.parametrize(
    "options",
    [{"booster": "dart"}, {"objective": lambda y, m: (m - y, m * 0 + 1)}],
    ids=["dart", "custom"],
)
def test_other_fits_have_xgboosts_defaults(options):
    X, y = numbers(100)
    auto, fixed = (gb.GPUBoostRegressor(n_estimators=n, **options).fit(X, y) for n in ("auto", 100))
    assert_array_equal(auto.predict(X), fixed.predict(X))


def test_cv_scores_the_chosen_model():
    X, y = shops(600)
    auto, fixed = (
        gb.cv(gb.GPUBoostRegressor(n_estimators=n), X, y, folds=3) for n in ("auto", 100)
    )
    assert auto.mean["test"]["rmse"][-1] < 0.9 * fixed.mean["test"]["rmse"][-1]


def test_faults_name_the_users_own_row():
    X, y = numbers(300)
    with pytest.raises(ValueError, match="row 299 of y"):
        gb.GPUBoostRegressor(objective="count:poisson").fit(X, np.r_[np.ones(299), -1])
    with pytest.raises(ValueError, match="n_estimators must be 'auto', or a whole number"):
        gb.GPUBoostRegressor(n_estimators="many").fit(X, y)
