"""The Dask estimators on worker processes, against the ordinary ones on the whole table."""

import io
import os
import pickle
import signal
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.base import clone

import gpuboost as gb
from gpuboost.callback import LearningRateScheduler, TrainingCheckPoint
from gpuboost.dask import (
    DaskGPUBoostClassifier,
    DaskGPUBoostRegressor,
    DaskLinearRegression,
    WorkerLostError,
)
from gpuboost.dask.placing import place
from tests.backends.test_same_model import assert_same_forest, classes, numbers


def spread(client, values, sizes, owners=None):
    """A Dask array whose partitions lie on the workers in turn, or on `owners`."""
    workers = sorted(client.nthreads())
    owners = owners or [number % len(workers) for number in range(len(sizes))]
    parts = [
        da.from_delayed(
            client.scatter(part, workers=workers[owners[number]], hash=False),
            part.shape,
            part.dtype,
        )
        for number, part in enumerate(np.split(values, np.cumsum(sizes)[:-1]))
    ]
    return da.concatenate(parts)


def open_links(client):
    def names(dask_worker):
        return [name for name in dask_worker.handlers if name.startswith("gpuboost")]

    return sum(client.run(names).values(), [])


def test_weights_evaluation_sets_and_early_stopping(client):
    X, y = numbers(3000, 6)
    weights = np.random.default_rng(0).exponential(size=2000) * (np.arange(2000) >= 300)
    model = DaskGPUBoostRegressor(
        n_estimators=200, learning_rate=0.8, subsample=0.8, max_depth=4, early_stopping_rounds=2
    )
    want = model.to_local().fit(
        X[:2000], y[:2000], sample_weight=weights, eval_set=[(X[2000:], y[2000:])]
    )
    # The third worker has no training rows, and the others none to evaluate.
    train = spread(client, X[:2000], [300, 1000, 700], owners=[0, 1, 0])
    valid = spread(client, X[2000:], [1000], owners=[2]), da.from_array(y[2000:], 77)
    model.fit(
        train, da.from_array(y[:2000], 123), sample_weight=da.from_array(weights), eval_set=[valid]
    )
    assert_same_forest(model.forest_, want.forest_)
    assert model.evals_result() == want.evals_result()
    assert model.best_iteration == want.best_iteration < 100
    assert model.get_params() == want.get_params() | {"missing": model.missing}
    assert not open_links(client)


def test_frames_with_levels_and_classes_in_one_partition(client, tmp_path):
    X, y = classes(1200, 3, 3)
    frame = pd.DataFrame(X, columns=list("abc"), index=np.arange(1200) * 2)
    frame["text"] = np.where(np.arange(1200) < 100, "early", np.array(["p", "q", "r"])[y])
    frame["code"] = frame["group"] = np.arange(1200) // 200
    frame["label"] = np.where(np.arange(1200) >= 1150, "late", np.array(["u", "v", "w"])[y])
    lazy = dd.from_pandas(frame, npartitions=6).astype({"code": "category"})
    lazy, frame = lazy[lazy["group"] != 2], frame[frame["group"] != 2]  # empties one
    labels = frame.pop("label")
    frame = frame.astype({"code": "category"})
    features = lazy.drop(columns="label")

    model = DaskGPUBoostClassifier(n_estimators=3, max_depth=3).fit(features, lazy["label"])
    want = gb.GPUBoostClassifier(n_estimators=3, max_depth=3).fit(frame, labels)
    assert_same_forest(model.forest_, want.forest_)
    assert model.classes_.tolist() == ["late", "u", "v", "w"]
    predicted = model.predict(features)
    assert isinstance(predicted, dd.Series)
    assert predicted.compute().to_dict() == dict(zip(frame.index, want.predict(frame), strict=True))
    np.testing.assert_array_equal(
        model.predict_proba(features).compute(), want.predict_proba(frame)
    )
    with pytest.raises(ValueError, match="lacks columns.*'text'"):
        model.predict(features.drop(columns="text"))

    model.save_model(tmp_path / "model.json")
    for local in (model.to_local(), gb.load_model(tmp_path / "model.json")):
        assert type(local) is gb.GPUBoostClassifier
        np.testing.assert_array_equal(local.predict(frame), want.predict(frame))
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(model)).predict(frame), want.predict(frame)
    )


def test_prediction_is_lazy(client):
    X, y = numbers(600, 5)
    y = np.column_stack([y, -y])
    blocks, margins = da.from_array(X, (250, 2)), da.from_array(y / 2, 100)
    model = DaskGPUBoostRegressor(n_estimators=2).fit(blocks, da.from_array(y), base_margin=margins)
    want = model.to_local().fit(X, y, base_margin=y / 2)
    np.testing.assert_array_equal(
        model.predict(blocks, base_margin=margins), want.predict(X, base_margin=y / 2)
    )
    np.testing.assert_array_equal(model.apply(blocks), want.apply(X))
    assert model.score(blocks, da.from_array(y)) == want.score(X, y)

    unreadable = model.predict(blocks.map_blocks(lambda block: 1 / 0, meta=X))
    assert unreadable.shape == (600, 2)
    with pytest.raises(ZeroDivisionError):
        unreadable.compute()


def test_sparse_blocks(client):
    X, y = numbers(600, 5, missing=0)
    X[X < 0.5] = 0
    blocks = da.from_array(X, (200, 5)).map_blocks(scipy.sparse.csr_array)
    model = DaskGPUBoostRegressor(n_estimators=2).fit(blocks, da.from_array(y))
    want = model.to_local().fit(scipy.sparse.csr_array(X), y)
    assert_same_forest(model.forest_, want.forest_)
    np.testing.assert_array_equal(model.predict(blocks), want.predict(X))


def test_default_settings(client):
    X, y = numbers(40, 2)
    model = DaskGPUBoostRegressor().fit(spread(client, X, [10, 30]), da.from_array(y))
    assert_same_forest(model.forest_, gb.GPUBoostRegressor().fit(X, y).forest_)


@pytest.mark.parametrize("solver", ["normal", "gd"])
def test_linear_regression(client, solver):
    X, y = numbers(900, 4, missing=0)
    blocks = spread(client, X, [100, 500, 300])
    model = DaskLinearRegression(solver, tol=1e-14 if solver == "gd" else "auto")
    design = np.c_[X, np.ones(900)]
    want = design @ np.linalg.lstsq(design, y)[0]
    np.testing.assert_allclose(model.fit(blocks, da.from_array(y)).predict(blocks), want, atol=1e-5)
    assert type(clone(model).to_local()) is gb.LinearRegression


def test_rows_stay_on_their_workers(client):
    X = spread(client, np.ones((30, 2)), [10, 10, 10], owners=[2, 0, 2])
    first, _, third = sorted(client.nthreads())
    holdings = place(client, [{"X": X}])
    assert {address: list(own[0]["X"]) for address, own in holdings.items()} == {
        third: [0, 2],
        first: [1],
    }


def test_fits_at_the_same_time(client):
    X, y = numbers(600, 3)
    blocks = spread(client, X, [200, 200, 200])

    def fit(depth):
        model = DaskGPUBoostRegressor(n_estimators=3, max_depth=depth)
        assert_same_forest(
            model.fit(blocks, da.from_array(y)).forest_, model.to_local().fit(X, y).forest_
        )

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(fit, [2, 3, 4]))


def test_errors_and_warnings_reach_the_caller(client):
    X, y = numbers(300, 2)
    blocks, model = spread(client, X, [100, 100, 100]), DaskGPUBoostRegressor(n_estimators=1)
    with pytest.warns(UserWarning, match="add up to only"):
        model.set_params(reg_lambda=1).fit(
            blocks, da.from_array(y), sample_weight=da.full(300, 1e-3)
        )
    with pytest.raises(TypeError, match="y must be a Dask"):
        model.fit(blocks, y)
    with pytest.raises(ValueError, match="X has 300 rows but y has 299"):
        model.fit(blocks, da.from_array(y[1:]))
    with pytest.raises(ValueError, match="zero in every row"):
        model.fit(blocks, da.from_array(y), sample_weight=da.zeros(300))
    y[205] = np.nan
    with pytest.raises(ValueError, match="y of partition 2 holds NaN.* in row 5"):
        model.fit(blocks, da.from_array(y))
    assert model.forest_.n_trees == 1
    assert not open_links(client)


def test_overlapping_fits_keep_their_warnings_and_the_workers_handler(client, tmp_path):
    X, y = numbers(300, 2)
    blocks = spread(client, X, [100, 100, 100])

    def await_file(name):
        deadline = time.monotonic() + 60
        while not (tmp_path / name).exists():
            assert time.monotonic() < deadline, name
            time.sleep(0.01)

    def fit(name, awaited):
        class Waiting:
            def after_iteration(self, model, epoch, evals_log):
                (tmp_path / f"{name} began").touch()
                await_file(awaited)
                warnings.warn("both", stacklevel=1)
                warnings.warn(f"{name} on worker {model.worker}", stacklevel=1)

        DaskGPUBoostRegressor(n_estimators=1, callbacks=[Waiting()]).fit(blocks, da.from_array(y))
        told = sorted(str(own.message) for own in caught)
        caught.clear()
        (tmp_path / f"{name} ended").touch()
        return told

    def shown_by_worker():
        with redirect_stderr(io.StringIO()) as log:
            warnings.warn("afterwards", stacklevel=1)
        return log.getvalue()

    with warnings.catch_warnings(record=True) as caught, ThreadPoolExecutor(1) as pool:
        warnings.simplefilter("always", UserWarning)
        first = pool.submit(fit, "first", "second began")
        await_file("first began")
        told = {"second": fit("second", "first ended"), "first": first.result()}
    for name, texts in told.items():
        assert texts == ["both", *(f"{name} on worker {rank}" for rank in range(3))]
    assert all("afterwards" in log for log in client.run(shown_by_worker).values())


def signalling(process, number, epoch_to_strike):
    """A callback with which one worker process sends itself a signal."""

    class Signalling:
        def after_iteration(self, model, epoch, evals_log):
            if os.getpid() == process and epoch == epoch_to_strike:
                os.kill(os.getpid(), number)

    return Signalling()


def test_a_frozen_worker_fails_the_fit(client):
    X, y = numbers(300, 2)
    blocks, processes = spread(client, X, [100, 100, 100]), client.run(os.getpid)
    frozen = sorted(processes)[1]
    freezing = signalling(processes[frozen], signal.SIGSTOP, 2)
    model = DaskGPUBoostRegressor(n_estimators=9, callbacks=[freezing])
    try:
        with (
            dask.config.set({"gpuboost.timeout": "2s"}),
            pytest.raises(WorkerLostError, match=f"{frozen} was silent"),
        ):
            model.fit(blocks, da.from_array(y))
    finally:
        os.kill(processes[frozen], signal.SIGCONT)


def test_a_killed_worker_fails_the_fit_which_then_resumes(client, tmp_path):
    X, y = numbers(900, 3)
    saving = TrainingCheckPoint(tmp_path, interval=1, resume=True)
    model = DaskGPUBoostRegressor(n_estimators=8, max_depth=3, subsample=0.7)
    want = model.to_local().fit(X, y)
    (victim, process), started = sorted(client.run(os.getpid).items())[1], time.monotonic()
    model.set_params(callbacks=[saving, signalling(process, signal.SIGKILL, 4)])
    with pytest.raises(WorkerLostError, match=f"{victim} died"):
        model.fit(spread(client, X, [300, 300, 300]), da.from_array(y))
    assert time.monotonic() - started < 30
    assert saving.latest().forest_.n_trees in (4, 5)

    # A schedule that would change the model if the first rounds were run again.
    model.set_params(callbacks=[saving, LearningRateScheduler([0.9, 0.9] + [0.3] * 6)])
    model.fit(spread(client, X, [100, 800]), da.from_array(y))
    assert_same_forest(model.forest_, want.forest_)
