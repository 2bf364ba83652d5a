"""Numba and CUDA grow NumPy's trees, bit for bit, whatever the table and parameters."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import gpuboost as gb
from gpuboost import backends
from tests.boosting.harness import assert_same_forest


def numbers(rows, features, missing=0.1, seed=0):
    """Skewed, discrete and normal columns, and a target that needs the first and last."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features))
    X[:, ::3] = np.exp(X[:, ::3])
    X[:, 1::4] = np.round(X[:, 1::4])
    y = np.log(X[:, 0]) * X[:, -1] + np.abs(X[:, features // 2]) + rng.normal(size=rows) / 3
    X[rng.random(X.shape) < missing] = np.nan
    return X, y


def with_outliers():
    X, y = numbers(6000, 5)
    y[::500] *= 1e9
    return X, y


def with_levels(rows=2500):
    rng = np.random.default_rng(1)
    X, y = numbers(rows, 3)
    frame = pd.DataFrame(X, columns=list("abc"))
    for n_levels in (2, 3, 20, 70, 1500):
        codes = rng.integers(-1, n_levels, rows)
        y = y + rng.normal(size=n_levels + 1)[codes]
        frame[f"levels{n_levels}"] = pd.Categorical.from_codes(codes, range(n_levels))
    return frame, y


def sparse():
    X, y = numbers(1500, 45, missing=0.02)
    X[np.random.default_rng(2).random(X.shape) < 0.8] = 0
    X[::7] = 0
    return scipy.sparse.csr_array(X), y


def very_sparse():
    X = scipy.sparse.random_array((900, 70), density=0.04, format="csr", rng=0)
    return X, np.digitize(X @ np.arange(70), [30, 60])


def classes(rows, features, count):
    X, y = numbers(rows, features)
    return X, np.digitize(y, np.quantile(y, np.arange(1, count) / count))


def regression(make, **parameters):
    return gb.GPUBoostRegressor, make, parameters


def classification(make, **parameters):
    return gb.GPUBoostClassifier, make, parameters


def usual():
    return numbers(2500, 9)


CASES = {
    "one row": regression(lambda: numbers(1, 3)),
    "two rows": regression(lambda: numbers(2, 1, missing=0), reg_lambda=0),
    "33 features": regression(lambda: numbers(700, 33)),
    "130 features": regression(lambda: numbers(300, 130), max_depth=3),
    "several tiles and flushes": regression(lambda: numbers(41_000, 4), n_estimators=2),
    "outliers": regression(with_outliers),
    "float32 columns": regression(lambda: (np.asfortranarray(usual()[0], "f4"), usual()[1])),
    "wide bins": regression(usual, max_bin=1000, max_depth=3),
    "exact": regression(lambda: numbers(400, 3), tree_method="exact"),
    "penalties": regression(usual, gamma=2, reg_alpha=3, reg_lambda=0, min_child_weight=30),
    "sampling": regression(
        usual, subsample=0.6, colsample_bytree=0.8, colsample_bylevel=0.8, colsample_bynode=0.7
    ),
    "unlimited depth": regression(lambda: numbers(250, 3), max_depth=0, reg_lambda=0),
    "leaf limit": regression(usual, max_leaves=11),
    "best first": regression(usual, grow_policy="lossguide", max_leaves=70, max_depth=0),
    "best first, shallow": regression(usual, grow_policy="lossguide", max_leaves=12, max_depth=4),
    "monotone": regression(usual, monotone_constraints={0: 1, 4: -1, 8: 1}, max_delta_step=0.7),
    "interactions": regression(usual, interaction_constraints=[[0, 8], [8, 4, 1]]),
    "categories": regression(with_levels, max_depth=4, n_estimators=2),
    "short sets": regression(with_levels, max_cat_threshold=3, max_cat_to_onehot=30, max_depth=4),
    "sparse": regression(sparse, max_depth=4),
    "very sparse": classification(very_sparse, max_depth=4),
    "mostly one value": regression(lambda: (sparse()[0].toarray() + 3, sparse()[1]), max_depth=4),
    "binary": classification(lambda: classes(3000, 6, 2)),
    "five classes": classification(lambda: classes(2200, 6, 5), max_depth=4),
}


def outcome(case, **changes):
    kind, make, parameters = CASES[case]
    X, y = make()
    model = kind(**{"n_estimators": 3} | parameters | changes).fit(
        X, y, eval_set=[(X[::2], y[::2])]
    )
    return model.forest_, getattr(model, "predict_proba", model.predict)(X), model.evals_result()


def assert_same_outcome(got, want):
    assert_same_forest(got[0], want[0])
    np.testing.assert_array_equal(got[1], want[1])
    assert got[2] == want[2]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("name", ["numba", "cuda"])
def test_equals_numpy(switch_backend, name, case):
    switch_backend("numpy")
    want = outcome(case)
    switch_backend(name)
    assert_same_outcome(outcome(case), want)


@pytest.mark.parametrize(
    "case", ["several tiles and flushes", "outliers", "five classes", "sparse"]
)
def test_thread_count_changes_nothing(switch_backend, case):
    switch_backend("numba")
    assert_same_outcome(outcome(case, n_jobs=5), outcome(case, n_jobs=1))


@pytest.mark.parametrize(
    "case", ["33 features", "best first", "categories", "five classes", "sparse"]
)
@pytest.mark.parametrize("budget", [0, 300_000])
def test_scarce_histogram_memory_changes_nothing(each_backend, monkeypatch, case, budget):
    want = outcome(case, n_estimators=1)
    monkeypatch.setattr(backends.load(each_backend), "histogram_budget", lambda: budget)
    monkeypatch.setattr(backends.load(each_backend), "batch_budget", lambda: 3 * budget)
    assert_same_outcome(outcome(case, n_estimators=1), want)


@pytest.mark.parametrize("seed", range(8))
def test_random_tables_and_parameters(switch_backend, seed):
    rng = np.random.default_rng(seed)
    X, y = numbers(int(rng.integers(2, 3000)), int(rng.integers(1, 40)), rng.random() / 2, seed)
    weights = rng.exponential(size=len(y)) * (rng.random(len(y)) < 0.9) * 3
    model = gb.GPUBoostRegressor(
        n_estimators=2,
        max_depth=int(rng.integers(1, 7)),
        max_bin=int(rng.choice([2, 17, 256, 257])),
        reg_lambda=rng.choice([0, 1]),
        min_child_weight=rng.choice([0, 1, 10]),
        subsample=rng.choice([1, 0.5]),
        colsample_bynode=rng.choice([1, 0.5]),
        random_state=seed,
    )
    forests = []
    for name in ("numpy", "numba", "cuda"):
        switch_backend(name)
        forests.append(model.fit(X, y * 10.0 ** (4 * seed - 16), sample_weight=weights).forest_)
    assert_same_forest(forests[1], forests[0])
    assert_same_forest(forests[2], forests[0])


def test_backends_offer_the_same_operations(each_backend):
    def operations(name):
        return {key for key, value in vars(backends.load(name)).items() if callable(value)}

    assert operations("numpy") <= operations(each_backend)
