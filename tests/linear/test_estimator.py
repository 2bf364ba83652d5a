"""What `LinearRegression` promises whichever solver runs."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

from gpuboost import LinearRegression, backends, load_model
from gpuboost.data.schema import Schema
from tests.threads import on_threads

each_solver = pytest.mark.parametrize("solver", ["normal", "gd", "sgd"])
FIXED = {"max_iter": 25, "tol": 0}


def table(m=60):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(5, 2, (m, 3)), columns=["age", "rooms", "floor"])
    return X, X.to_numpy() @ [1, 2, 3] + rng.normal(size=m)


@each_solver
@pytest.mark.parametrize("n_targets", [None, 1, 2])
def test_saved_models_are_the_same(tmp_path, solver, n_targets):
    X, y = table()
    y = y if n_targets is None else np.c_[y, -y][:, :n_targets]
    model = LinearRegression(solver).fit(X, y)
    assert model.predict(X).shape == y.shape and model.predict(X[:0]).shape == y[:0].shape
    model.save_model(tmp_path / "model.json")
    copies = load_model(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))
    for each in (model, *copies) if solver == "sgd" else ():
        each.partial_fit(X[:20], y[:20])
    for copy in copies:
        assert_array_equal(copy.predict(X), model.predict(X))
        assert_array_equal(copy.loss_curve_, model.loss_curve_)
        if solver == "normal":
            assert_array_equal(copy.standard_errors_, model.standard_errors_)


@each_solver
@pytest.mark.parametrize("row", [0, 2])
def test_bad_columns_are_named_and_the_old_model_stays(each_backend, solver, row):
    X, y = table()
    model = LinearRegression(solver, max_iter=1, tol=0).fit(X, y)
    before = model.predict(X)
    for value, cause in [(np.nan, "NaN"), (np.inf, "infinity"), (1e200, "values")]:
        bad = X.copy()
        bad.loc[row, "rooms"] = value
        for n_rows in (3, 60):
            with pytest.raises(ValueError, match=f"'rooms' holds {cause}"):
                model.fit(bad[:n_rows], y[:n_rows])
        with pytest.raises(ValueError, match=f"column 1 holds {cause}"):
            model.fit(sparse.csr_array(bad), y)
    with pytest.raises(ValueError, match="'rooms' holds text"):
        model.fit(X.assign(rooms="few"), y)
    with pytest.raises(ValueError, match="'rooms' holds NaN"):
        model.predict(X.assign(rooms=np.nan))
    assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize(
    "options",
    [
        {"solver": "lbfgs"},
        {"alpha": -1},
        {"learning_rate": 0.1},
        {"solver": "gd", "batch_size": 8},
        {"solver": "gd", "learning_rate": 0},
        {"solver": "sgd", "max_iter": 2.5},
        {"solver": "sgd", "learning_rate": 0.1, "t0": 1},
        {"fit_intercept": "no"},
        {"random_state": "seven"},
        {"device": "tpu"},
    ],
    ids=str,
)
def test_parameters_are_refused_by_name(options):
    with pytest.raises(ValueError, match=list(options)[-1]):
        LinearRegression(**options).fit(*table())


@each_solver
def test_gpu_input_gives_gpu_predictions(switch_backend, solver):
    X, y = table()
    model = LinearRegression(solver, max_iter=3, tol=0)
    expected = clone(model).set_params(device="cpu").fit(X, y).predict(X)
    switch_backend("cuda")
    upload = backends.load("cuda").to_device
    X, y = upload(X.to_numpy()), upload(y)
    for device, name in [("auto", "cuda:0"), ("cpu", "cpu")]:
        predictions = model.set_params(device=device).fit(X, y).predict(X)
        assert backends.is_on_gpu(predictions) and model.device_ == name
        assert_allclose(predictions.get(), expected, rtol=1e-9)
        assert not any(map(backends.is_on_gpu, vars(model).values()))


@pytest.mark.parametrize(
    ("solver", "options", "rtol"),
    [("normal", FIXED, 1e-9), ("gd", FIXED, 1e-9), ("sgd", FIXED, 1e-2), ("gd", {}, 1e-8)],
)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_workers_agree_with_one_machine(solver, options, rtol, form):
    X, y = table(40)
    X, weights = form(X.assign(twice=2 * X["age"])), np.linspace(0, 2, 40)
    model = LinearRegression(solver, n_jobs=1, **options)
    expected = clone(model).fit(X, y, weights).predict(X)
    shares = [slice(0, 0), slice(0, 15), slice(15, 40)]

    def work(cluster):
        own, limits = shares[cluster.rank], model._checked_limits()
        rows = X[own], y[own], weights[own]
        return clone(model)._fit_rows(Schema(4), *rows, limits, cluster=cluster)

    models = on_threads(3, work)
    for each in models:
        assert_array_equal(each.coef_, models[0].coef_)
    assert_allclose(models[0].predict(X), expected, rtol=rtol)
