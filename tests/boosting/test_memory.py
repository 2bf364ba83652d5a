"""`estimate_memory` against the emulator's count, and fits on a card that is too small."""

import gc
from contextlib import contextmanager

import numpy as np
import pytest

import gpuboost as gb
from tests.backends.test_same_model import assert_same_forest, with_levels
from tests.cuda import emulator


@pytest.fixture(autouse=True)
def cupy(switch_backend):
    switch_backend("cuda")
    gc.collect()
    emulator.counters.reset()
    return gb.backends.load("cuda").xp


@pytest.fixture
def paged_sizes(cupy, monkeypatch):
    """The bytes of each block of host memory that has been mapped for kernels to read."""
    sizes, pin = [], cupy.cuda.PinnedMemory

    def recorded(size, flags=0):
        if flags & cupy.cuda.runtime.hostAllocMapped:
            sizes.append(size)
        return pin(size, flags)

    monkeypatch.setattr(cupy.cuda, "PinnedMemory", recorded)
    return sizes


def table(n_rows, n_features, n_classes=None):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, n_features), np.float32)
    y = X[:, 0] * X[:, -1] + rng.normal(size=n_rows)
    return X, y if n_classes is None else y.argsort().argsort() * n_classes // n_rows


@contextmanager
def with_free_bytes(cupy, count, **others):
    """The emulated card shrinks. A real one has a limit put on CuPy's pool."""
    if not emulator.real_gpu_present():
        with emulator.configured(memory_limit=emulator.counters.device_bytes + count, **others):
            yield
        return
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    before = pool.get_limit()
    pool.set_limit(pool.used_bytes() + count)
    try:
        yield
    finally:
        pool.set_limit(before)


@pytest.mark.emulator
@pytest.mark.parametrize(
    ("n_rows", "n_features", "options"),
    [
        (150_000, 4, {"max_depth": 2}),
        (60_000, 28, {"max_depth": 3, "n_classes": 2, "eval_rows": 40_000, "weighted": True}),
        (60_000, 28, {"max_depth": 2, "paged": True}),
        (33_000, 40, {"max_depth": 1}),
        (20_000, 200, {"max_depth": 4, "max_bin": 16, "colsample_bytree": 0.1}),
        (3000, 300, {"max_depth": 4}),
        (4000, 10, {"max_depth": 9}),
        (30_000, 5, {"max_depth": 2, "n_classes": 5, "eval_rows": 20_000}),
        (30_000, 8, {"max_depth": 3, "max_bin": 2000}),
        (8000, 20, {"grow_policy": "lossguide", "max_leaves": 20, "max_depth": 0}),
        (60_000, 3, {"max_depth": 1, "objective": "reg:absoluteerror"}),
        (9000, 3, {"max_depth": 1, "n_classes": 2, "eval_rows": 90_000, "eval_metric": "auc"}),
    ],
    ids=str,
)
def test_estimate_is_within_15_percent(monkeypatch, n_rows, n_features, options):
    if n_features != 40:  # or else sorting for the cuts would be the peak of every small table
        monkeypatch.setattr("gpuboost.backends.gpu_sizes._LEAST_SORTED_CELLS", 1)
    parameters = dict(options := options | {"n_estimators": 2})
    n_classes, eval_rows, weighted, paged = map(
        parameters.pop, ("n_classes", "eval_rows", "weighted", "paged"), (None, 0, False, False)
    )
    X, y = table(n_rows + eval_rows, n_features, n_classes)
    model = (gb.GPUBoostClassifier if n_classes else gb.GPUBoostRegressor)(**parameters)
    before = emulator.counters.device_bytes
    with emulator.configured(check_accesses=False):
        model.fit(
            gb.Dataset(X, paged=True) if paged else X[:n_rows],
            y[:n_rows],
            sample_weight=np.full(n_rows, 2.0) if weighted else None,
            eval_set=[(X[n_rows:], y[n_rows:])] if eval_rows else None,
        )
    peak = emulator.counters.peak_device_bytes - before
    assert gb.estimate_memory(n_rows, n_features, **options) == pytest.approx(peak, rel=0.15)


@pytest.mark.parametrize(("free", "paged"), [(7_500_000, False), (4_000_000, True)])
@pytest.mark.parametrize("in_batches", [False, True])
def test_a_small_card_grows_the_same_trees(cupy, paged_sizes, monkeypatch, free, paged, in_batches):
    monkeypatch.setattr("gpuboost.data.table.BLOCK_BYTES", 1 << 18)
    monkeypatch.setattr("gpuboost.boosting.memory.BLOCK_BYTES", 1 << 18)
    X, y = table(32_000, 128)
    parameters = {"n_estimators": 2, "max_depth": 2, "max_bin": 16, "subsample": 0.3}
    want = gb.GPUBoostRegressor(device="cpu", **parameters).fit(X, y)
    assert gb.estimate_memory(*X.shape, **parameters) > free
    with with_free_bytes(cupy, free, check_accesses=False):
        data = gb.Dataset.from_batches(np.split(X, 5), max_bin=16) if in_batches else X
        model = gb.GPUBoostRegressor(**parameters).fit(data, y)
    assert sum(paged_sizes) == X.size * paged  # which is more than the card has
    assert_same_forest(model.forest_, want.forest_)


def test_paged_categories_and_evaluation_sets(paged_sizes):
    X, y = with_levels(600)
    model = gb.GPUBoostRegressor(n_estimators=2, max_depth=3)
    want = gb.GPUBoostRegressor(**model.get_params() | {"device": "cpu"})
    want.fit(X, y, eval_set=[(X[::2], y[::2])])
    model.fit(gb.Dataset(X, y, paged=True), eval_set=[(X[::2], y[::2])])
    assert sum(paged_sizes) == (600 + 300) * 32 * 2
    assert_same_forest(model.forest_, want.forest_)
    assert model.evals_result() == want.evals_result()


@pytest.mark.emulator
@pytest.mark.parametrize("n_estimators", [1, "auto"])
def test_a_fit_that_cannot_have_enough_is_refused_before_allocating(cupy, n_estimators):
    before = emulator.counters.peak_device_bytes
    message = r"needs about [\d.]+ MB .* has 2.0 MB free\. Use fewer rows"
    with with_free_bytes(cupy, 2_000_000), pytest.raises(MemoryError, match=message):
        gb.GPUBoostRegressor(n_estimators=n_estimators).fit(*table(50_000, 3))
    assert emulator.counters.peak_device_bytes == before


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="n_rows must be"):
        gb.estimate_memory(0, 3)
    with pytest.raises(ValueError, match="max_depth must be"):
        gb.estimate_memory(10, 3, max_depth=-1)
    with pytest.raises(TypeError, match="depht"):
        gb.estimate_memory(10, 3, depht=1)


def test_the_sample_of_the_trials_is_paged_too(cupy, paged_sizes, monkeypatch):
    for name, value in {
        "data.table.BLOCK_BYTES": 50_000,
        "boosting.memory.BLOCK_BYTES": 50_000,
        "data.binning._LEAST_SAMPLE": 200,
        "backends.gpu_sizes._LEAST_SORTED_CELLS": 4000,
        "automatic.trials.MOST_ROWS": 4000,
        "automatic.choosing._TRIAL_ROUNDS": 1,
        "automatic.choosing._MOST_ROUNDS": 1,
    }.items():
        monkeypatch.setattr(f"gpuboost.{name}", value)
    X, y = table(4500, 512)
    settings = {"learning_rate": 0.5, "max_depth": 1, "max_bin": 4, "cuts_per_tree": 0}
    model = gb.GPUBoostRegressor(colsample_bynode=1, **settings)
    want = model.set_params(device="cpu").fit(X, y).forest_
    with with_free_bytes(cupy, 2_200_000):
        assert_same_forest(model.set_params(device="cuda").fit(X, y).forest_, want)
    assert len(paged_sizes) == 2
