"""Cuts, uploads and held-out rows on the GPU equal the host's."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import gpuboost as gb
from gpuboost import backends
from gpuboost.data.cuts import cuts_of, cuts_on_gpu, tally_sorted
from tests.backends.test_same_model import assert_same_forest, classes, numbers

pytestmark = pytest.mark.usefixtures("cupy")


def awkward_columns(n_rows, dtype):
    rng = np.random.default_rng(n_rows)
    normal, tiny = rng.normal(size=n_rows), np.finfo(dtype).smallest_subnormal
    columns = [
        normal,
        np.round(normal * 3),
        np.round(np.exp(2 * normal)),  # heavy values, each of which makes the next one heavy
        np.minimum(normal, 0.5),
        np.where(normal > 1, np.inf, np.where(normal < -1, -np.inf, normal)),
        np.where(normal > 0, np.copysign(np.nan, normal - 1), normal),
        np.round(normal * 40) * tiny,
        np.copysign(0, normal),
        np.full(n_rows, np.nan),
        np.arange(n_rows),
    ]
    return np.column_stack(columns).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_bins", [1, 2, 16, 255])
@pytest.mark.parametrize("n_rows", [1, 256, 257, 1020])
def test_cuts(cupy, n_rows, n_bins, dtype):
    cells = awkward_columns(n_rows, dtype)
    with np.errstate(all="ignore"):
        found = list(cuts_on_gpu(cupy.asarray(cells), n_bins))
    for column, got in zip(cells.T, found, strict=True):
        for ours, theirs in zip(got, cuts_of(tally_sorted(np.sort(column)), n_bins), strict=True):
            assert_array_equal(ours, theirs)


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes a few hundred rows take the paths of millions."""
    cuda = backends.load("cuda")
    monkeypatch.setattr(cuda.uploading, "_LEAST_STAGED_BYTES", 1)
    monkeypatch.setattr(cuda.scratch, "_ROWS_WORTH_LABELS", 1)
    monkeypatch.setattr(cuda.prediction, "_ROWS_TO_FILL", 111)
    for name, value in {
        "data.table.BLOCK_BYTES": 3000,
        "data.binning._LEAST_SAMPLE": 200,
        "data.binning._SAMPLE_PER_BIN": 1,
        "data.tallies._CELLS_WORTH_UPLOADING": 1,
        "backends.gpu_sizes._LEAST_SORTED_CELLS": 400,
        "estimators.arguments._ROWS_WORTH_SENDING": 1,
        "automatic.trials.MOST_ROWS": 300,
        "automatic.choosing._TRIAL_ROUNDS": 2,
        "automatic.choosing._MOST_ROUNDS": 2,
    }.items():
        monkeypatch.setattr(f"gpuboost.{name}", value)


X, LABELS = classes(700, 5, 3)
X[:, 1] = np.nan_to_num(X[:, 1]) + 5
X[5, 1] = 99  # which the sample for the cuts misses
LEVELS = pd.DataFrame(X).assign(shop=(np.arange(700) % 30).astype(str)).rename(columns=str)
AUTO = {"n_estimators": "auto", "learning_rate": 0.5}
CASES = {
    "rows": (X, LABELS, {}),
    "columns": (np.asfortranarray(X, np.float32), LABELS > 0, {}),
    "reversed": (X[::-1], pd.Series(LABELS), {"categorical_features": [1]}),
    "held out": (X, LABELS, {"validation_fraction": 0.2, "class_weight": "balanced"}),
    "held out, text labels": (LEVELS, LABELS.astype(str), {"validation_fraction": 0.2}),
    "auto": (X, LABELS > 0, AUTO | {"validation_fraction": 0.2, "scale_pos_weight": 2}),
    "auto, classes": (X, LABELS, AUTO),
    "auto, levels": (LEVELS, LABELS > 0, AUTO),
}


@pytest.mark.parametrize("weights", [None, np.arange(700) % 4], ids=["unweighted", "weighted"])
@pytest.mark.parametrize("case", CASES)
def test_a_long_table_takes_the_same_rows_and_bins(cupy, small_blocks, monkeypatch, case, weights):
    monkeypatch.setattr("gpuboost.automatic._LEAST_PATIENCE", 1)
    table, y, parameters = CASES[case]

    def fitted(table):
        model = gb.GPUBoostClassifier(**{"n_estimators": 2, "max_depth": 2} | parameters)
        model.fit(table, y, sample_weight=weights)
        return model, backends.to_host(model.predict_proba(table))

    with backends.chosen("numpy"):
        want, probabilities = fitted(table)
    for placed in [table, cupy.asarray(table)] if isinstance(table, np.ndarray) else [table]:
        got, found = fitted(placed)
        assert_same_forest(got.forest_, want.forest_)
        assert got.evals_result() == want.evals_result()
        assert_array_equal(found, probabilities)


@pytest.mark.parametrize("scale", [1, 0.5, 300, -1])
def test_targets_are_read_as_bytes_only_if_they_are_bytes(small_blocks, scale):
    table, y = numbers(100, 2)[0], np.c_[LABELS[:100], LABELS[100:200] * scale]
    with backends.chosen("numpy"):
        want = gb.GPUBoostRegressor(n_estimators=2, max_depth=2).fit(table, y).forest_
    assert_same_forest(
        gb.GPUBoostRegressor(n_estimators=2, max_depth=2).fit(table, y).forest_, want
    )


def test_cuts_of_a_long_column(cupy):
    cells = np.random.default_rng(0).poisson(900, (1 << 15, 1)).astype(np.float32)
    (found,) = cuts_on_gpu(cupy.asarray(cells), 40)
    assert_array_equal(found.edges, cuts_of(tally_sorted(np.sort(cells[:, 0])), 40).edges)


def test_a_host_that_pins_no_memory(cupy, small_blocks, monkeypatch):
    def refuse(*_):
        refused.append(True)
        raise cupy.cuda.runtime.CUDARuntimeError(2)

    (X, y), refused = numbers(2000, 3), []
    want = gb.GPUBoostRegressor(n_estimators=1, max_depth=2).fit(X, y).forest_
    monkeypatch.setattr("gpuboost.backends.cuda.uploading.cupyx.empty_pinned", refuse)
    assert_same_forest(gb.GPUBoostRegressor(n_estimators=1, max_depth=2).fit(X, y).forest_, want)
    assert refused
