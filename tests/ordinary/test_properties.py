"""The container, the backend and a trip through a file make no difference to a model."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuboost import GPUBoostClassifier, GPUBoostRegressor, LinearRegression
from tests.conftest import BACKENDS
from tests.data.containers import MIXED_CONTAINERS, NUMERIC_CONTAINERS, random_columns
from tests.ordinary.cases import reloaded

SMALL = {"n_estimators": 4, "max_depth": 4, "min_child_weight": 0.1}


def mixed_case(seed):
    """Columns to train on, their noisy target, and other columns with an unseen level."""
    columns, later = random_columns(seed, 150), random_columns(seed + 100, 40)
    later["town"][0] = "Bergen"
    frame = pd.DataFrame(columns)
    y = frame["price"].fillna(2) + 3 * frame["town"].isin(["Oslo", ""]) + frame["count"].isna()
    return columns, y.to_numpy() + np.random.default_rng(seed).normal(size=150), later


@pytest.mark.parametrize("seed", range(3))
def test_any_container_of_mixed_columns_gives_the_same_model(seed):
    columns, y, later = mixed_case(seed)
    later = pd.DataFrame(later)
    expected = GPUBoostRegressor(**SMALL).fit(pd.DataFrame(columns), y).predict(later)
    assert len(set(expected)) > 10
    for name, hold in MIXED_CONTAINERS.items():
        model = GPUBoostRegressor(**SMALL).fit(hold(columns), y)
        assert_array_equal(model.predict(later), expected, name)


@pytest.mark.parametrize("options", [{}, {"missing": -1}, {"categorical_features": [1]}])
def test_any_container_of_numbers_gives_the_same_model(options):
    rng = np.random.default_rng(1)
    X = rng.integers(-3, 6, (200, 4)) * (rng.random((200, 4)) < 0.6) * 1.0
    y = X[:, 0] * X[:, 1] + rng.normal(size=200)
    expected = GPUBoostRegressor(**SMALL, **options).fit(X, y).predict(X)
    for name, hold in NUMERIC_CONTAINERS.items():
        model = GPUBoostRegressor(**SMALL, **options).fit(hold(X), y)
        assert_array_equal(model.predict(X), expected, name)
        assert_array_equal(model.predict(hold(X)), expected, name)


def test_any_container_gives_the_same_linear_model():
    rng = np.random.default_rng(2)
    X, y = rng.integers(-3, 6, (50, 4)) * 1.0, rng.normal(size=50)
    expected = LinearRegression().fit(X, y).predict(X)
    for name, hold in NUMERIC_CONTAINERS.items():
        found = LinearRegression().fit(hold(X), y).predict(hold(X))
        assert_allclose(found, expected, atol=1e-6, err_msg=name)


def test_the_order_of_rows_and_columns_at_prediction_does_not_matter():
    columns, y, later = mixed_case(3)
    model, later = GPUBoostRegressor(**SMALL).fit(pd.DataFrame(columns), y), pd.DataFrame(later)
    expected = model.predict(later)
    assert_array_equal(model.predict(later.iloc[::-1, ::-1]), expected[::-1])
    assert_array_equal([model.predict(later[row : row + 1])[0] for row in range(40)], expected)


@pytest.mark.parametrize("seed", range(2))
def test_all_backends_agree_before_and_after_saving(seed, switch_backend):
    columns, y, later = mixed_case(seed)
    labels = np.array(["low", "middle", "high"])[np.digitize(y, [0.5, 2.5])]
    weights = np.random.default_rng(seed).integers(0, 3, len(y))
    frame, later, answers = pd.DataFrame(columns), pd.DataFrame(later), []
    for backend in BACKENDS:
        switch_backend(backend)
        model = GPUBoostClassifier(**SMALL).fit(frame, labels, sample_weight=weights)
        for how, again in [("as fitted", model), *reloaded(model)]:
            answers.append(again.predict_proba(later))
            assert_array_equal(answers[-1], answers[0], f"{backend}, {how}")


def test_gpu_arrays_give_the_same_model(switch_backend):
    switch_backend("cuda")
    import cupy

    rng = np.random.default_rng(4)
    X, y = rng.integers(0, 9, (100, 3)), rng.normal(size=100)
    options = {**SMALL, "categorical_features": [2], "missing": 8}
    expected = GPUBoostRegressor(**options, device="cpu").fit(X, y).predict(X)
    model = GPUBoostRegressor(**options).fit(cupy.asarray(X), cupy.asarray(y))
    assert_array_equal(model.predict(cupy.asarray(X)).get(), expected)
