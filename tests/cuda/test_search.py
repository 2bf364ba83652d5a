"""Every short cut of the GPU's split search leaves NumPy's trees as they are."""

import numpy as np
import pytest
from scipy import sparse

import gpuboost as gb
from gpuboost import backends
from tests.backends.test_same_model import CASES, assert_same_outcome, classes, numbers, outcome
from tests.cuda.test_sizes import fitted_alike

pytestmark = pytest.mark.usefixtures("cupy")


@pytest.fixture(params=[-1, 150, 10**9], ids=["none owned", "some owned", "all owned"])
def ownership(request, monkeypatch):
    """Sets the largest node that one block builds and searches by itself."""
    searching = backends.load("cuda").searching
    monkeypatch.setattr(searching, "_most_owned_rows", lambda rows, *_: min(request.param, rows))


@pytest.mark.parametrize(
    "case", ["33 features", "outliers", "penalties", "sampling", "five classes"]
)
@pytest.mark.parametrize("scarce", [False, True])
def test_any_node_may_be_owned(ownership, monkeypatch, case, scarce):
    assert case in CASES
    with backends.chosen("numpy"):
        want = outcome(case, n_estimators=1, max_depth=4)
    if scarce:  # so that some siblings are both built
        monkeypatch.setattr(backends.load("cuda"), "histogram_budget", lambda: 0)
    assert_same_outcome(outcome(case, n_estimators=1, max_depth=4), want)


@pytest.mark.parametrize("outliers", [0, 1e3, 1e12])
def test_cells_that_would_overflow_are_spilled(ownership, outliers):
    X, y = numbers(40_000, 2)
    X[:, 0] = X[:, 0] > 9  # nearly all rows meet in one cell
    y = np.where(X[:, 0] > 0, 1.0, -1.0) + (np.arange(len(y)) % 9000 == 0) * outliers + y / 99
    fitted_alike(X, y, max_depth=2, base_score=1)


@pytest.mark.filterwarnings("ignore:The hessians")
@pytest.mark.parametrize("seed", range(24))
def test_the_float32_bound_never_loses_the_best_split(seed):
    """Near ties, gains far below the node's own score, cancelling penalties and extreme units."""
    rng = np.random.default_rng(seed)
    n_rows = int(rng.choice([300, 2200]))
    X = np.tile(rng.integers(200, size=(n_rows, 2)), 2).astype(float)
    X[:, 2:] += rng.random((n_rows, 2)) < 0.002
    X[rng.random(X.shape) < rng.choice([0, 0.05])] = np.nan
    scale = 10.0 ** rng.choice([0, 0, -30, 30, -75, 55])
    y = (
        rng.choice([0, 1e3, 1e4]) + np.sin(np.nan_to_num(X[:, 0]) / 9) + rng.normal(size=n_rows)
    ) * scale
    weight = 10.0 ** rng.choice([0, 0, -70, 20])
    parameters = {
        "reg_lambda": rng.choice([0, 0, 1, 1e9]) * weight,
        "reg_alpha": rng.choice([0, 0.1, 0.3]) * abs(y).mean() * weight * rng.choice([1, 30]),
        "min_child_weight": rng.choice([0, 7]) * weight,
        "monotone_constraints": [None, None, (1, -1, 0, 1)][seed % 3],
    }
    weights = {"sample_weight": np.full(n_rows, weight)}
    fitted_alike(X, y, arguments=weights, max_depth=3, base_score=0, **parameters)


@pytest.mark.parametrize(
    ("n_features", "share", "parameters"),
    [
        (100, 0.2, {}),
        (200, 0.2, {"colsample_bylevel": 0.5, "colsample_bynode": 0.5}),
        (100, 0.3, {"max_bin": 300, "categorical_features": [1, 5]}),
        (70, 0.9, {}),
        (130, 0.1, {"cuts_per_tree": 3}),
    ],
)
def test_trees_that_gather_their_columns(ownership, n_features, share, parameters):
    X, labels = classes(320, n_features, 3)
    parameters = parameters | {"colsample_bytree": share, "max_depth": 3, "n_estimators": 2}
    fitted_alike(X, labels, gb.GPUBoostClassifier, **parameters)


def test_sparse_rows_skip_the_columns_not_drawn():
    X, labels = classes(300, 40, 3)
    table = sparse.csr_array(np.where(X > 0.8, X, 0))
    fitted_alike(table, labels, gb.GPUBoostClassifier, colsample_bytree=0.3, n_estimators=2)


@pytest.mark.parametrize("subsample", [1, 0.5])
def test_units_that_change_between_some_rounds(subsample):
    X, y = numbers(2100, 2)
    options = {"n_estimators": 9, "max_depth": 2, "learning_rate": 0.4, "subsample": subsample}
    fitted_alike(X, y + 9, base_score=0, **options)
