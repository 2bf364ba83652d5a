"""Models and Datasets keep arrays on the GPU, which any stream or thread may then use."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import gpuboost as gb
from gpuboost import backends
from tests.backends.test_same_model import numbers
from tests.cuda.emulator import EmulatorError

X, Y = numbers(100, 3, missing=0)
SMALL = {"n_estimators": 2, "max_depth": 2}


def test_a_dataset_is_made_on_one_stream_and_fitted_on_another(cupy):
    with cupy.cuda.Stream(non_blocking=True):
        rows = gb.Dataset(X, Y)
    got = gb.GPUBoostRegressor(**SMALL).fit(rows).predict(X)
    assert_array_equal(got, gb.GPUBoostRegressor(**SMALL).fit(X, Y).predict(X))


@pytest.mark.parametrize("booster", [SMALL, {"booster": "gblinear", "n_estimators": 2}], ids=str)
@pytest.mark.parametrize("method", ["predict", "shap_values"])
def test_a_model_is_used_on_two_streams_and_then_freed(cupy, booster, method):
    model, there = gb.GPUBoostRegressor(**booster).fit(X, Y), cupy.asarray(X)
    cupy.cuda.Device().synchronize()
    results = []
    for stream in (cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)):
        with stream:
            results.append((stream, getattr(model, method)(there)))
    del model
    for stream, _ in results:
        stream.synchronize()
    assert_array_equal(results[0][1].get(), results[1][1].get())


@pytest.mark.parametrize("table", [X, sparse.csr_array(X)], ids=["dense", "sparse"])
@pytest.mark.parametrize("method", ["predict", "shap_values"])
def test_another_thread_arrives_in_the_middle_of_the_first_call(cupy, monkeypatch, table, method):
    call = getattr(gb.GPUBoostRegressor(**SMALL).fit(X, Y), method)
    cuda, results = backends.load("cuda"), []
    name = "add_trees" if method == "predict" else "add_contributions"
    operation = getattr(cuda, name)

    def on_its_own_stream():
        with cupy.cuda.Stream(non_blocking=True):
            return call(table)

    def interrupted(*arguments):
        monkeypatch.setattr(cuda, name, operation)
        with ThreadPoolExecutor(1) as thread:
            results.append(thread.submit(on_its_own_stream).result())
        operation(*arguments)

    monkeypatch.setattr(cuda, name, interrupted)
    assert_array_equal(call(table), results[0])


def test_the_emulator_sees_a_missing_wait(emulated, cupy):
    first, second = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)
    with first:
        values = cupy.arange(3)
    with second:
        with pytest.raises(EmulatorError, match="neither waits"):
            values + 1
        second.wait_event(first.record())
        result = values + 1
        del values
        with pytest.raises(EmulatorError, match="freed"):
            result.get()
        assert result.get().tolist() == [1, 2, 3]


def test_the_emulator_flushes_subnormals_as_cupy_does(cupy):
    tiny = cupy.asarray(np.full(2, 1e-41, np.float32))
    assert (tiny == 0).get().all() and not tiny.astype(np.float64).get().any()
    assert tiny[::-1].copy().get().all()
