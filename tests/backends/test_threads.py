"""The Numba backend beside other threads, other processes, signals and read-only folders."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest

import gpuboost as gb

RNG = np.random.default_rng(0)
X = RNG.normal(size=(20_000, 6))
Y = X[:, 0] * X[:, 1]


def fit_and_predict(seed):
    model = gb.GPUBoostRegressor(n_estimators=5, subsample=0.5, random_state=seed, device="cpu")
    return model.fit(X, Y).predict(X)


def test_concurrent_predictions_do_not_mix():
    model = gb.GPUBoostRegressor(n_estimators=20, n_jobs=3, device="cpu").fit(X, Y)
    want = model.predict(X)
    stops = [1, 20_000, 70, 9000] * 10
    with ThreadPoolExecutor(8) as pool:
        for got in pool.map(lambda stop: model.predict(X[:stop]), stops):
            np.testing.assert_array_equal(got, want[: len(got)])


@pytest.mark.parametrize("workers", ["threading", "loky"])
def test_fits_inside_joblib_workers(workers):
    got = joblib.Parallel(2, backend=workers)(joblib.delayed(fit_and_predict)(s) for s in range(4))
    np.testing.assert_array_equal(got, [fit_and_predict(seed) for seed in range(4)])


@pytest.mark.skipif(os.name == "nt", reason="sends SIGINT")
def test_ctrl_c_stops_a_fit_and_leaves_the_earlier_model():
    script = """
import signal, numpy as np, gpuboost as gb
signal.signal(signal.SIGINT, signal.default_int_handler)
X = np.random.default_rng(0).normal(size=(20_000, 6))
model = gb.GPUBoostRegressor(n_estimators=2, device="cpu").fit(X, X[:, 0])
before = model.predict(X)
try:
    model.set_params(n_estimators=10**8).fit(X, X[:, 1], eval_set=[(X, X[:, 1])], verbose=10**8)
except KeyboardInterrupt:
    print((model.predict(X) == before).all())
"""
    with subprocess.Popen(
        [sys.executable, "-uc", script], stdout=subprocess.PIPE, text=True
    ) as child:
        try:
            assert child.stdout.readline().startswith("[0]")
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=60)[0] == "True\n"
        finally:
            child.kill()


def test_kernels_compile_where_no_cache_can_be_written(monkeypatch):
    from numba.core import caching

    from gpuboost.backends.numba.compiling import kernel

    def refuse(locator):
        raise PermissionError("read-only")

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    doubled = kernel(lambda x: 2 * x)
    assert doubled(21) == 42
    assert doubled.stats.cache_path is None
