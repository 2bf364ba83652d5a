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
from gpuboost import backends
from gpuboost.backends.numba.intrinsics import yield_processor
from gpuboost.backends.numba.threads import parallel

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


@parallel
def fail_on(task, worker, culprit, takers):
    takers[task] = worker
    for _ in range(100):  # to let other threads take a task
        yield_processor()
    if worker == culprit:
        raise ZeroDivisionError("planted")


@pytest.mark.parametrize(("n_tasks", "culprit"), [(1, 0), (6, 0), (6, 1), (6, 2)])
def test_an_error_in_a_task_reaches_the_caller_once(switch_backend, n_tasks, culprit):
    switch_backend("numba")
    takers, raised = np.full(n_tasks, -1), False
    with backends.use("cpu", 3):
        while culprit not in takers:
            takers.fill(-1)
            try:
                fail_on(n_tasks, culprit, takers)
            except ZeroDivisionError as error:
                raised = str(error) == "planted"
        assert raised
        assert takers.min() >= 0
        fail_on(n_tasks, -1, takers)  # the team has forgotten it


def test_bounds_checks_cover_vectors_and_have_their_own_cache(tmp_path):
    (tmp_path / "overrun.py").write_text("""
import numpy as np
from gpuboost.backends.numba.compiling import kernel
from gpuboost.backends.numba.intrinsics import add_pair

@kernel
def overrun(cells):
    add_pair(cells, 1, 5, 7)

cells = np.zeros(3, np.int64)
try:
    overrun(cells[:2])
except IndexError:
    pass
print(cells[2])
""")
    printed = [
        subprocess.check_output(
            [sys.executable, tmp_path / "overrun.py"],
            env=os.environ | {"NUMBA_BOUNDSCHECK": checked, "NUMBA_CACHE_DIR": str(tmp_path)},
            text=True,
        ).strip()
        for checked in "01"
    ]
    assert printed == ["7", "0"]


def test_kernels_compile_where_no_cache_can_be_written(monkeypatch):
    from numba.core import caching

    from gpuboost.backends.numba.compiling import kernel

    def refuse(locator):
        raise PermissionError("read-only")

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    doubled = kernel(lambda x: 2 * x)
    assert doubled(21) == 42
    assert doubled.stats.cache_path is None
