"""Each linear pass, as a CUDA kernel and as a Numba loop, against the NumPy specification."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from gpuboost import LinearRegression, backends
from gpuboost.backends.numpy.linear import Rows, Schedule, StepRule
from gpuboost.linear.problem import linear_passes
from tests.cuda import emulator

# Rows that take one thread, part of a warp, several warps, a whole block, and more than that.
CASES = [
    (1100, 1, "float64", "float64", False),
    (150, 100, "float32", "float32", False),
    (90, 37, "float32", "float32", False),
    (21, 1028, "float32", "float64", False),
    (9, 2500, "float64", "float64", False),
    (5, 8200, "float32", "float32", False),
    (130, 40, "float32", "float64", True),
    (0, 8, "float64", "float64", False),
]


def run_passes(m, n, stored, real, is_sparse):
    rng = np.random.default_rng(n)
    X = (rng.normal(size=(m, n)) * (rng.random((m, n)) < 0.4)).astype(stored)
    center, y, weights = (rng.random(size).astype(real) for size in (n, m, m))
    with backends.use() as backend:
        passes, upload = linear_passes(backend), backend.to_device
        matrix = passes.resident(sparse.csr_array(X) if is_sparse else X)
        rows = Rows(matrix, upload(center), upload(y), upload(weights) if n != 100 else None)
        theta = upload(rng.normal(size=n + 1) / n)
        rule = StepRule(*upload(rng.random((2, n + 1))))
        order = passes.shuffled_rows(2**64 - 5, m)
        results = [order, passes.gradient_sums(rows, theta)]
        results.append(passes.gradient_sums(rows, theta, order[: m // 2]))
        results.append(passes.linear_predict(matrix, upload(rng.normal(size=(2, n)))))
        if not is_sparse:
            results.append(passes.column_sums(matrix, upload(np.float64(weights)), theta[:n]))
            results.append(np.array(passes.largest_row(rows, rows.center)))
        if m:
            path = backend.xp.stack([theta] * 3)
            results += [passes.descend(rows, rule, 0.1 / n, path), path]
            passes.sgd_epoch(rows, order, 1 + m // 4, rule, Schedule(0.1 / n, 0.5), theta)
        return [backends.to_host(result) for result in (*results, theta)]


@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.parametrize("name", ["cuda", "numba"])
def test_passes_match_the_specification(switch_backend, monkeypatch, name, case):
    monkeypatch.setattr(backends.load("numba.linear"), "_FEW_CELLS", 0)
    switch_backend("numpy")
    expected = run_passes(*case)
    switch_backend(name)
    results = run_passes(*case)
    assert_array_equal(results[0], expected[0])
    tolerance = 2e-5 if case[3] == "float32" else 1e-12
    for result, wanted in zip(results, expected, strict=True):
        assert_allclose(result, wanted, rtol=0, atol=tolerance * np.abs(wanted).max(initial=0))


@pytest.mark.parametrize("case", [CASES[1], CASES[6]], ids=str)
def test_large_batches_use_the_whole_card(switch_backend, monkeypatch, case):
    switch_backend("numpy")
    expected = run_passes(*case)[-1]
    switch_backend("cuda")
    monkeypatch.setattr(backends.load("cuda.linear"), "_LARGE_BATCH_CELLS", 1)
    assert_allclose(run_passes(*case)[-1], expected, atol=1e-7)


def test_a_matrix_off_its_alignment_is_read(switch_backend):
    switch_backend("cuda")
    values = np.random.default_rng(0).normal(size=161).astype(np.float32)
    X = backends.load("cuda").to_device(values)[1:].reshape(40, 4)
    model = LinearRegression().fit(X, values[1::4] * 2)
    assert_allclose(model.coef_, [2, 0, 0, 0], atol=1e-9)


@pytest.mark.emulator
def test_the_host_stays_out_of_steps_and_updates(switch_backend):
    switch_backend("cuda")
    X = np.random.default_rng(0).normal(size=(64, 3))

    def counters_after(solver, **options):
        emulator.counters.reset()
        LinearRegression(solver, learning_rate=0.01, tol=0, **options).fit(X, X[:, 0])
        return emulator.counters

    waits = counters_after("gd", max_iter=1).synchronisations
    counters = counters_after("gd", max_iter=30)
    assert counters.synchronisations == waits
    assert counters.launches["linear_gradient"] == 31
    assert counters_after("sgd", max_iter=2, batch_size=1).launches["linear_epoch"] == 2
