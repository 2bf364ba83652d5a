"""The arithmetic and memory traffic of a tree, as the emulator counts them. See docs/gpu.md."""

import copy
import platform

import numpy as np
import pytest

import gpuboost as gb
from gpuboost import backends
from tests.cuda import emulator
from tests.cuda.test_faults import kernels  # noqa: F401

pytestmark = pytest.mark.usefixtures("emulated")

SEARCH = "plan_search", "build_histograms", "search_owned_nodes", "scan_features"
HISTOGRAM_BYTES = 256 * 16  # of one feature


def table(n_rows, n_features):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_features)).astype(np.float32)
    return X, X[:, :8].sum(axis=1) + X[:, 8] * X[:, 9] + rng.logistic(size=n_rows) > 0


def rounds(n_rows, n_features, n_estimators=1, **parameters):
    """The counters of each round."""
    seen = []

    class Counting(gb.callback.TrainingCallback):
        def before_iteration(self, model, epoch, evals_log):
            emulator.counters.reset()

        def after_iteration(self, model, epoch, evals_log):
            seen.append(copy.deepcopy(emulator.counters))

    model = gb.GPUBoostClassifier(n_estimators=n_estimators, callbacks=[Counting()], **parameters)
    with emulator.configured(count_sectors=True):
        model.fit(*table(n_rows, n_features))
    return seen


@pytest.fixture
def tall(monkeypatch):
    """Short tables are treated as long ones, in which no node is left to one block."""
    cuda = backends.load("cuda")
    monkeypatch.setattr(cuda.searching, "_most_owned_rows", lambda *_: -1)
    monkeypatch.setattr(cuda.scratch, "_ROWS_WORTH_LABELS", 1)


def test_bytes_a_row_at_depth_6_on_28_columns(tall):
    short, long = (rounds(n_rows, 28, 2, max_depth=6)[1] for n_rows in (100_000, 200_000))
    assert 200 < (long.sector_bytes.total() - short.sector_bytes.total()) / 100_000 < 250


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the emulator counts x86-64's")
def test_float64_operations_of_a_search_at_depth_6_on_28_columns(tall):
    (seen,) = rounds(20_000, 28, max_depth=6)
    assert 0 < sum(seen.float64_operations[name] for name in SEARCH) < 300_000


def test_the_units_are_guessed_right_in_most_rounds():
    seen = rounds(2500, 10, 30, max_depth=2)
    assert sum(own.sector_bytes["check_units"] > 2500 * 24 + 40_000 for own in seen) in range(1, 6)


@pytest.mark.parametrize("objective", [gb.GPUBoostClassifier, gb.GPUBoostRegressor])
def test_ordinary_rows_are_added_without_carries(kernels, tall, objective):  # noqa: F811
    path, call = (
        kernels / "histogram.cuh",
        "add_row_with_carries(cells, table, row, pairs.at(row), target);",
    )
    assert call in path.read_text()
    path.write_text(path.read_text().replace(call, "cells[CELLS] = 0;"))
    X, y = table(20_000, 10)
    objective(n_estimators=3, max_depth=2).fit(X, y)
    with pytest.raises(emulator.EmulatorError, match="out of bounds"):
        objective(n_estimators=1, max_depth=2).fit(X[:2000], y[:2000])  # whose rows keep 44 bits


def test_a_small_nodes_histogram_crosses_memory_twice():
    (seen,) = rounds(4000, 64, max_depth=6, min_child_weight=0)
    rows = seen.shared_atomics["search_owned_nodes"] / (2 * 32) * (32 + 4 + 32)
    crossings = (sum(seen.sector_bytes[name] for name in SEARCH) - rows) / (
        32 * 64 * HISTOGRAM_BYTES
    )
    assert 1 < crossings < 2.2


def test_histogram_work_follows_colsample_bytree(tall):
    whole, quarter = (rounds(3000, 256, max_depth=4, colsample_bytree=own)[0] for own in (1, 0.25))
    shares = [
        sum(getattr(quarter, count)[name] for name in (*SEARCH, "gather_features"))
        / sum(getattr(whole, count)[name] for name in SEARCH)
        for count in ("shared_atomics", "sector_bytes")
    ]
    assert 0.2 < min(shares) <= max(shares) < 0.3
