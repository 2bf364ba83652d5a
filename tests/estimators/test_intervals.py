import json
import pickle

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError

import gpuboost as gb


def noisy(rows, seed):
    """The noise grows with the second column."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(rows, 2))
    return X, 3 * X[:, 0] + (0.1 + 2 * X[:, 1]) * rng.normal(size=rows)


def covered(bounds, y):
    return (bounds[..., 0] <= y) & (y <= bounds[..., 1])


@pytest.fixture(params=["trees", "linear"])
def model(request):
    trees = gb.GPUBoostRegressor(n_estimators=20, max_depth=3)
    return (trees if request.param == "trees" else gb.LinearRegression()).fit(*noisy(1000, 0))


@pytest.mark.parametrize("coverage", [0.5, 0.9, 0.99])
def test_intervals_cover_new_rows(model, coverage):
    assert model.calibrate(*noisy(5000, 1)) is model
    X, y = noisy(20_000, 2)
    bounds = model.predict_interval(X, coverage=coverage)
    assert bounds.shape == (20_000, 2)
    assert covered(bounds, y).mean() == pytest.approx(coverage, abs=0.02)


@pytest.mark.parametrize(("rows", "coverage", "rank"), [(9, 0.9, 9), (19, 0.9, 18), (20, 0.9, 19)])
def test_the_width_has_the_finite_sample_correction(model, rows, coverage, rank):
    X, y = noisy(rows, 1)
    errors = np.sort(np.abs(y - model.predict(X)))
    low, high = model.calibrate(X, y).predict_interval(X, coverage).T
    np.testing.assert_allclose(high - low, 2 * errors[rank - 1])
    np.testing.assert_allclose((low + high) / 2, model.predict(X))


def test_each_target_has_its_own_width(model):
    def two(seed):
        X, y = noisy(4000, seed)
        return X, np.c_[y, 100 * y]

    X, y = two(2)
    bounds = model.fit(*two(0)).calibrate(*two(1)).predict_interval(X)
    assert bounds.shape == (4000, 2, 2)
    np.testing.assert_allclose(covered(bounds, y).mean(axis=0), 0.9, atol=0.02)


def test_quantile_models_widen_where_the_noise_is():
    model = gb.GPUBoostRegressor(
        n_estimators=30, max_depth=3, objective="reg:quantileerror", quantile_alpha=[0.2, 0.5, 0.8]
    )
    X, y = noisy(20_000, 2)
    bounds = model.fit(*noisy(3000, 0)).calibrate(*noisy(4000, 1)).predict_interval(X)
    widths, quiet, loud = bounds[:, 1] - bounds[:, 0], X[:, 1] < 0.25, X[:, 1] > 0.75
    assert widths[loud].mean() > 2.5 * widths[quiet].mean()
    assert covered(bounds, y).mean() == pytest.approx(0.9, abs=0.02)
    assert covered(bounds, y)[loud].mean() > 0.85  # a constant width covers about 0.72


def test_rounding_does_not_lose_targets_that_lie_on_a_bound():
    """Two values only, which the quantiles meet exactly."""
    X, is_high = np.zeros((40, 1)), np.arange(40) % 2 == 0
    model = gb.GPUBoostRegressor(
        n_estimators=1, objective="reg:quantileerror", quantile_alpha=[0.05, 0.95]
    )
    for low, high in np.sort(np.random.default_rng(0).normal(size=(20, 2))):
        y = np.where(is_high, high, low)
        assert covered(model.fit(X, y).calibrate(X, y).predict_interval(X), y).all()


def test_base_margin_moves_the_interval():
    X, y = noisy(500, 0)
    model = gb.GPUBoostRegressor(n_estimators=5).fit(X, y, base_margin=X[:, 0])
    model.calibrate(X, y, base_margin=X[:, 0])
    np.testing.assert_allclose(
        model.predict_interval(X, base_margin=X[:, 0] + 7),
        model.predict_interval(X, base_margin=X[:, 0]) + 7,
    )


def test_calibration_is_saved_and_a_new_fit_clears_it(model, tmp_path):
    X, y = noisy(200, 1)
    expected = model.calibrate(X, y).predict_interval(X, 0.8)
    model.save_model(tmp_path / "m.json")
    for copy in (gb.load_model(tmp_path / "m.json"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict_interval(X, 0.8), expected)
    with pytest.raises(ValueError, match="needs calibrate"):
        model.fit(X, y).predict_interval(X)


def test_a_damaged_calibration_is_refused(model, tmp_path):
    path = tmp_path / "m.json"
    model.calibrate(*noisy(20, 1)).save_model(path)
    document = json.loads(path.read_text())
    document["state"]["calibration"]["scores"].reverse()
    path.write_text(json.dumps(document))
    with pytest.raises(ValueError, match="out of order"):
        gb.load_model(path)


def test_errors_name_their_cause(model):
    X, y = noisy(8, 1)
    with pytest.raises(NotFittedError):
        type(model)().calibrate(X, y)
    with pytest.raises(ValueError, match="y has 2 columns"):
        model.calibrate(X, np.c_[y, y])
    with pytest.raises(ValueError, match="at least 9 calibration rows, and calibrate was given 8"):
        model.calibrate(X, y).predict_interval(X)
    for coverage in (0, 1, 90, float("nan"), "0.9"):
        with pytest.raises(ValueError, match="coverage must be"):
            model.predict_interval(X, coverage)
