"""Whatever a user holds on the GPU gives what the same values give on the host."""

import pickle
import subprocess
import sys
from importlib import import_module

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gpuboost as gb
from gpuboost import backends
from gpuboost.backends import to_host
from gpuboost.backends.arrays import as_floats, count_true, value_range
from tests.backends.test_same_model import numbers
from tests.data.containers import OnlyDLPack

Regressor, Classifier, Ranker = gb.GPUBoostRegressor, gb.GPUBoostClassifier, gb.GPUBoostRanker
SMALL = {"n_estimators": 2, "max_depth": 2}
X, Y = numbers(120, 4, missing=0)
X[:, 1] = np.abs(X[:, 1])
WEIGHTS, QID = np.arange(120) % 3 + 1.0, np.arange(120) // 10
TINY_X, TINY_Y, TINY_WEIGHTS = (np.float32(own * 1e-41) for own in (X, Y, WEIGHTS))


def agrees(cupy, use, place=None):
    """`use(place)` fits and predicts with its arrays passed through `place`."""
    with backends.chosen("numpy"):
        want = use(np.asarray)
    assert np.ptp(want) > 0
    assert_allclose(to_host(use(place or cupy.asarray)), want, rtol=1e-9)


def own_gradients(target, margin):
    tiny = np.float32(1e-41 * to_host(margin - target)), np.full(len(margin), 1e-41, np.float32)
    return [backends.placed_like(part, target) for part in tiny]


UNPENALISED = SMALL | {"reg_lambda": 0, "min_child_weight": 0}
SUBNORMALS = {
    "missing=0": lambda p: Regressor(**SMALL, missing=0).fit(p(TINY_X), Y).predict(p(TINY_X)),
    "a tiny marker": lambda p: (
        Regressor(**SMALL, missing=float(TINY_X[:, 1].max())).fit(p(TINY_X), Y).predict(p(TINY_X))
    ),
    "categories": lambda p: (
        Regressor(**SMALL, categorical_features=[1]).fit(p(TINY_X), X[:, 1]).predict(p(TINY_X))
    ),
    "targets": lambda p: Regressor(**SMALL).fit(X, p(TINY_Y)).predict(X),
    "weights": lambda p: (
        Regressor(**UNPENALISED).fit(X, Y, sample_weight=p(TINY_WEIGHTS)).predict(X)
    ),
    "own objective": lambda p: (
        Regressor(**UNPENALISED, objective=own_gradients).fit(X, p(Y)).predict(X)
    ),
    "batches of two types": lambda p: (
        Regressor(**SMALL)
        .fit(gb.Dataset.from_batches([p(TINY_X[:60]), p(TINY_X[60:].astype(float))], y=Y))
        .predict(TINY_X)
    ),
    "gblinear": lambda p: (
        Regressor(n_estimators=2, booster="gblinear").fit(p(TINY_X), Y).predict(p(TINY_X))
    ),
    **{
        solver: lambda p, solver=solver: (
            gb.LinearRegression(solver, max_iter=3, tol=0).fit(p(TINY_X), Y).predict(p(TINY_X))
        )
        for solver in ("normal", "gd", "sgd")
    },
}


@pytest.mark.parametrize("use", SUBNORMALS)
def test_float32_subnormals_are_kept(cupy, use):
    agrees(cupy, SUBNORMALS[use])


def folds_of(p):
    return [(p(np.arange(60)), p(np.arange(60, 120))), (p(QID >= 6), p(QID < 6))]


ARGUMENTS = {
    "multilabel": lambda p: Classifier(**SMALL).fit(p(X), p(Y[:, None] > [0, 1])).predict_proba(X),
    "weights of queries": lambda p: (
        Ranker(**SMALL).fit(X, p(Y > 1), qid=p(QID), sample_weight=p(np.arange(12.0))).predict(X)
    ),
    "groups": lambda p: gb.cv(Regressor(**SMALL), X, p(Y), folds=2, groups=p(QID)).predictions,
    "folds": lambda p: gb.cv(Regressor(**SMALL), X, p(Y), folds=folds_of(p)).predictions,
    "constraints": lambda p: (
        Regressor(
            **SMALL, monotone_constraints=p([1, 0, 0, -1]), categorical_features=p(np.array([1]))
        )
        .fit(X, Y)
        .predict(X, iteration_range=p(np.array([1, 2])))
    ),
    "scalars": lambda p: (
        Classifier(
            n_estimators=p(np.array(2)),
            scale_pos_weight=p(np.array(2.5)),
            class_weight={0: p(np.array(3.0)), 1: 1},
            missing=p(np.array(1.0)),
            n_jobs=p(np.array(1)),
            max_depth=2,
        )
        .fit(X, Y > 1)
        .predict_proba(X)
    ),
    "linear scalars": lambda p: gb.LinearRegression(alpha=p(np.array(9.0))).fit(X, Y).predict(X),
}


@pytest.mark.parametrize("only_dlpack", [False, True])
@pytest.mark.parametrize("use", ARGUMENTS)
def test_any_argument_may_be_on_the_gpu(cupy, use, only_dlpack):
    agrees(
        cupy, ARGUMENTS[use], (lambda own: OnlyDLPack(cupy.asarray(own))) if only_dlpack else None
    )


def test_a_pickle_holds_no_device_parameter(cupy):
    labels = cupy.asarray(Y > 1)
    model = Classifier(**SMALL, scale_pos_weight=(labels == 0).sum() / labels.sum())
    pickled = pickle.dumps(model.fit(X, labels))
    assert b"cupy" not in pickled
    assert pickle.loads(pickled).scale_pos_weight == (Y <= 1).sum() / (Y > 1).sum()


@pytest.mark.parametrize("parameters", [{}, {"missing": 1}, {"categorical_features": [1]}], ids=str)
def test_bfloat16(cupy, parameters):
    table = (X * [1, 1, 1e-39, 1]).astype(pytest.importorskip("ml_dtypes").bfloat16)
    agrees(
        cupy,
        lambda p: Regressor(**SMALL, **parameters).fit(p(table), p(table[:, 2])).predict(p(table)),
    )


@pytest.mark.parametrize("make", [lambda: Regressor(**SMALL), gb.LinearRegression])
def test_sparse_matrices_on_the_gpu(cupy, make):
    matrix = sparse.csr_matrix(np.maximum(X, 0))
    there = import_module("cupyx.scipy.sparse").csr_matrix(matrix)
    got = make().fit(there, Y).predict(there)
    assert backends.is_on_gpu(got)
    assert_allclose(got.get(), make().fit(matrix, Y).predict(matrix), rtol=1e-12)


@pytest.mark.parametrize("name", ["DaskGPUBoostRegressor", "DaskLinearRegression"])
def test_scores_of_dask_arrays_with_chunks_on_the_gpu(cupy, name):
    pytest.importorskip("distributed")
    dask, model = import_module("dask"), getattr(import_module("gpuboost.dask"), name)()
    local = model.to_local().set_params(**SMALL if "Boost" in name else {}).fit(X, Y)
    vars(model).update(vars(local))
    parts = [
        dask.array.from_array(own, chunks=-1).map_blocks(cupy.asarray, meta=own[:0])
        for own in (X, Y, WEIGHTS)
    ]
    with dask.config.set(scheduler="synchronous"):
        assert model.score(*parts) == pytest.approx(local.score(X, Y, WEIGHTS))


@pytest.mark.parametrize("view", [np.s_[...], np.s_[::2, ::-1], np.s_[3], np.s_[3, 1]], ids=str)
@pytest.mark.parametrize("order", "CF")
def test_conversions_and_reductions_take_any_layout(cupy, view, order):
    values = np.asarray(TINY_X, order=order)
    there = cupy.asarray(values)[view]
    assert_array_equal(as_floats(there).get(), values[view].astype(np.float64), strict=True)
    assert value_range(there) == (values[view].min(), values[view].max())
    assert count_true(cupy.asarray(values > 0)[view]) == np.count_nonzero(values[view] > 0)
    assert np.isnan(value_range(cupy.asarray([1, -np.nan, np.inf]))).all()


def test_the_first_fit_gives_its_memory_back_where_optuna_is_installed(cupy):
    """The emulator's cupyx is no lazy module, so it is wrapped in one that acts as Optuna does."""
    program = """
import gc, sys, types, numpy
from tests.cuda import emulator
if not emulator.real_gpu_present():
    emulator.install()
    from tests.cuda.emulator import arrays
    class Lazy(types.ModuleType):
        frames = []
        def __dir__(self):
            self.frames[:] = self.frames or [sys._getframe()]
            return []
    sys.modules["cupyx"], allocate = Lazy("cupyx"), arrays.allocate
    arrays.allocate = lambda *shape: (dir(sys.modules["cupyx"]), allocate(*shape))[1]
import cupy, gpuboost
gpuboost.GPUBoostRegressor(n_estimators=1, device="cuda").fit(numpy.eye(9), numpy.arange(9.0))
gc.collect()
assert not cupy.get_default_memory_pool().used_bytes()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
