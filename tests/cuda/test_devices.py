"""A second GPU, a capped pool, and a forked process."""

import multiprocessing

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpuboost as gb
from gpuboost import backends
from tests.backends.test_same_model import classes
from tests.cuda import emulator

X, LABELS = classes(90, 3, 3)
WEIGHTS = np.arange(90) % 5.0


def regressor(place, method="predict", **parameters):
    X_there, y, weights = map(place, (X, LABELS, WEIGHTS))
    model = gb.GPUBoostRegressor(**parameters)
    watched = {"eval_set": [(X_there, y)], "base_margin_eval_set": [weights]}
    model.fit(X_there, y, sample_weight=weights, base_margin=weights, **watched)
    return getattr(model, method)(X_there)


def classifier(place, labels, method="predict", **parameters):
    model = gb.GPUBoostClassifier(**parameters)
    return getattr(model.fit(place(X), place(labels), sample_weight=place(WEIGHTS)), method)(
        place(X)
    )


def ranker(place, **parameters):
    model = gb.GPUBoostRanker(**parameters)
    return model.fit(place(X), place(LABELS), qid=place(np.arange(90) // 10)).predict(place(X))


def cross_validation(place, **parameters):
    model = gb.GPUBoostClassifier(**parameters)
    result = gb.cv(model, place(X), place(LABELS), sample_weight=place(WEIGHTS), folds=2)
    return result.models[0].predict_proba(place(X))


def linear(place, device, **tree_parameters):
    full = place(np.nan_to_num(X))
    return gb.LinearRegression(device=device).fit(full, place(LABELS)).predict(full)


def from_dataset(place, device, **parameters):
    rows = gb.Dataset(place(X), place(LABELS), sample_weight=place(WEIGHTS), device=device)
    return gb.GPUBoostRegressor(**parameters).fit(rows).predict(rows)


def scores(place, **parameters):
    given = place(X), place(LABELS)
    models = gb.GPUBoostRegressor(**parameters), gb.GPUBoostClassifier(**parameters)
    return place(np.array([model.fit(*given).score(*given, place(WEIGHTS)) for model in models]))


def squared_error(target, margin):
    return margin - target, margin * 0 + 1


USES = {
    "regressor": (regressor, {}),
    "SHAP": (regressor, {"method": "shap_values"}),
    "own objective": (regressor, {"objective": squared_error}),
    "probabilities": (classifier, {"labels": LABELS > 0, "method": "predict_proba"}),
    "class weights": (classifier, {"labels": LABELS, "class_weight": "balanced"}),
    "held-out rows": (classifier, {"labels": LABELS > 0, "validation_fraction": 0.3}),
    "multilabel": (classifier, {"labels": LABELS[:, None] > [0, 1]}),
    "ranker": (ranker, {}),
    "cv": (cross_validation, {}),
    "linear": (linear, {}),
    "Dataset": (from_dataset, {}),
    "score": (scores, {}),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(
    ("home", "device"),
    [(None, "cuda:1"), (1, "cuda:1"), (1, "auto"), (0, "cuda:1"), (1, "cpu")]
    + [(0, "cuda:0"), (0, "cpu")],  # which one GPU can run
)
def test_data_and_work_may_be_on_either_gpu(cupy, home, device, use):
    if (home == 1 or device == "cuda:1") and cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")

    def place(array):
        with cupy.cuda.Device(home):
            return array if home is None else cupy.asarray(array)

    function, parameters = USES[use]
    parameters = parameters | {"n_estimators": 1, "max_depth": 2}
    with backends.chosen("numpy"):
        want = function(np.asarray, device="auto", **parameters)
    with backends.chosen("numpy" if device == "cpu" else "cuda"):  # Numba would have to compile
        got = function(place, device=device, **parameters)
    assert (got.device.id if backends.is_on_gpu(got) else None) == home
    assert_allclose(backends.to_host(got), want, atol=1e-9)
    assert cupy.cuda.runtime.getDevice() == 0


def test_a_gpu_that_is_not_there_is_named(cupy):
    with pytest.raises(ValueError, match="'cuda:99' was asked for"):
        gb.GPUBoostRegressor(device="cuda:99").fit(X, LABELS)


def test_a_cap_on_the_pool_counts_as_the_size_of_the_card(emulated, cupy):
    table = classes(1000, 20, 3)  # whose histograms at this depth would take 42 MB
    with emulator.configured(pool_limit=cupy.get_default_memory_pool().used_bytes() + 8_000_000):
        model = gb.GPUBoostRegressor(n_estimators=1, max_depth=10, gamma=9).fit(*table)
    assert model.device_ == "cuda:0"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_is_told_what_to_do(cupy):
    model = gb.GPUBoostRegressor(n_estimators=1, max_depth=1).fit(X, LABELS)

    def child():
        with pytest.raises(RuntimeError, match="forked.*'spawn'.*device='cpu'"):
            model.predict(X)
        with backends.chosen("numpy"):
            assert model.predict(X).shape == LABELS.shape

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(60)
    assert process.exitcode == 0
