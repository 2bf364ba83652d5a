"""Memory layouts, reloading, forking and seeds."""

import mmap
import multiprocessing

import numpy as np
import pytest

from gpuboost import GPUBoostRegressor
from tests.ordinary.cases import FIT, close, plane, reloaded, steps

pytestmark = pytest.mark.usefixtures("each_backend")


def test_best_iteration_used_after_reload():
    """dmlc/xgboost#273"""
    X, y = steps()
    shrunk = y.mean() + 0.5 * (y - y.mean())  # best after 2 rounds, then ever worse
    model = GPUBoostRegressor(**FIT, early_stopping_rounds=8).fit(X, y, eval_set=[(X, shrunk)])
    close(model.predict(X), shrunk, 0.25)
    for how, again in reloaded(model):
        close(again.predict(X), model.predict(X), 0, how)


def test_strided_and_read_only_arrays():
    """dmlc/xgboost#3841"""
    X, y = steps()
    for dtype in (np.float32, np.float64):
        table = np.c_[X[:, 0], y, X[:, 1], np.ones(len(y)), X[:, 2]].astype(dtype)
        for view in (table, table[::-1], np.asfortranarray(table)[::2]):
            view.flags.writeable = False
            Xv, yv, wv = view[:, ::2], view[:, 1], view[:, 3]
            close(GPUBoostRegressor(**FIT).fit(Xv, yv, sample_weight=wv).predict(Xv), yv, 0.1)


def test_view_reaching_past_2_to_31_cells():
    """dmlc/xgboost#6228 (checks input strides only, not the library's own buffers)"""
    X, y = steps()
    gap = 4 * (2**30 + 1024)
    try:  # address space only: three small stretches are ever touched
        space = mmap.mmap(-1, 2 * gap + 4 * len(y))
    except (OSError, OverflowError):
        raise pytest.skip.Exception("cannot reserve 8 GiB of address space") from None
    view = np.ndarray(X.shape, np.float32, space, strides=(4, gap))
    view[:] = X[:, ::-1]
    close(GPUBoostRegressor(**FIT).fit(view, y).predict(view), y, 0.1)


def test_predict_in_a_forked_child():
    """dmlc/xgboost#4246 (on the CPU; CUDA cannot survive a fork and must say so)"""
    X, y = steps(200_000)
    model = GPUBoostRegressor(**dict(FIT, n_estimators=3, device="cpu")).fit(X, y)
    want = model.predict(X)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: close(model.predict(X), want, 0), daemon=True
    )
    child.start()
    child.join(30)
    assert child.exitcode == 0, f"exit code {child.exitcode} (None is a hang)"


def test_subsample_follows_the_seed():
    X, y = plane()
    a, b, c = (
        GPUBoostRegressor(**dict(FIT, subsample=0.5, random_state=s)).fit(X, y).predict(X)
        for s in (1, 1, 2)
    )
    close(a, b, 0, "same seed")
    assert np.abs(a - c).max() > 1e-3, "subsample or random_state has no effect"
