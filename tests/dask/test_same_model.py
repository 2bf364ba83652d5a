"""Workers that share a table's rows in any way fit one machine's model, bit for bit."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.base import clone

import gpuboost as gb
from gpuboost import backends
from gpuboost.dask.working import fit_boosted, fit_linear
from gpuboost.estimators.arguments import Given
from tests.backends.test_same_model import CASES, assert_same_forest, classes, numbers, with_levels
from tests.threads import on_threads

# Four partitions, one of them empty, on three workers, one of which has none.
BOUNDS, OWNERS = (0, 0.15, 0.15, 0.7, 1), (0, 0, 2, 0)


def held_by(rank, arguments, owners=OWNERS):
    ends = [round(share * arguments["X"].shape[0]) for share in BOUNDS]
    own = [number for number, owner in enumerate(owners) if owner == rank]
    return {
        name: {number: values[ends[number] : ends[number + 1]] for number in own}
        for name, values in arguments.items()
    }


def fit_on_threads(model, arguments, valid=None, each=lambda rank: {}, **options):
    def work(cluster):
        holding = [held_by(cluster.rank, arguments)]
        if valid is not None:
            holding.append(
                held_by(
                    cluster.rank,
                    dict(zip(("X", "y", "base_margin"), valid, strict=False)),
                    (1, 2, 1, 1),
                )
            )
        own = clone(model).set_params(**each(cluster.rank))
        return fit_boosted(own, cluster, holding, [Given(0), Given(1)][: len(holding)], **options)

    return on_threads(3, work)


def check(model, X, y, each=lambda rank: {}, xgb_model=None, **others):
    valid = X[::2], y[::2]
    offsets = [others["base_margin"][::2]] if "base_margin" in others else None
    watched = {"eval_set": [valid], "base_margin_eval_set": offsets}
    want = clone(model).fit(X, y, xgb_model=xgb_model, **watched, **others)
    valid += tuple(offsets or ())
    arguments = {"X": X, "y": y} | others
    for got in fit_on_threads(model, arguments, valid, each, xgb_model=xgb_model):
        assert got.schema_.to_dict() == want.schema_.to_dict()
        assert_same_forest(got.forest_, want.forest_)
        assert got.evals_result() == want.evals_result()
        assert got._export_targets() == want._export_targets()
    return want


def check_case(case, **options):
    kind, make, parameters = CASES[case]
    check(kind(**parameters | {"n_estimators": 2, "n_jobs": 1}), *make(), **options)


@pytest.mark.parametrize("case", CASES)
def test_every_kind_of_tree(switch_backend, case):
    switch_backend("numba")
    check_case(case)


@pytest.mark.parametrize("case", ["two rows", "sampling", "short sets", "sparse", "five classes"])
def test_workers_on_different_backends(switch_backend, case):
    switch_backend("cuda")
    check_case(case, each=lambda rank: {"device": "cpu" if rank == 2 else "cuda"})


@pytest.mark.parametrize("case", ["sampling", "best first, shallow", "short sets", "sparse"])
def test_numpy_workers(switch_backend, case):
    switch_backend("numpy")
    check_case(case)


def test_scarce_histogram_memory(each_backend, monkeypatch):
    monkeypatch.setattr(backends.load(each_backend), "histogram_budget", lambda: 0)
    check(gb.GPUBoostRegressor(n_estimators=1, max_depth=4), *numbers(400, 4))


@pytest.mark.parametrize(
    "parameters",
    [
        {"objective": "reg:absoluteerror", "subsample": 0.7},
        {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.9]},
        {"booster": "dart", "rate_drop": 0.5},
        {"validation_fraction": 0.2, "subsample": 0.5, "early_stopping_rounds": 1},
        {"objective": lambda y, margin: (margin - y, np.ones_like(y))},
    ],
    ids=lambda parameters: str(next(iter(parameters.values())))[:20],
)
def test_objectives_and_boosters(each_backend, parameters):
    X, y = numbers(500, 3)
    weights = np.random.default_rng(0).integers(0, 4, len(y)) * 0.7
    model = gb.GPUBoostRegressor(n_estimators=3, max_depth=2, **parameters)
    check(
        model,
        X,
        y,
        sample_weight=weights,
        base_margin=np.tile(y[:, None] / 2, 1 + ("quantile_alpha" in parameters)),
    )


def test_weight_on_one_worker_only():
    X, y = numbers(80_000, 3)
    weights = np.zeros(len(y))
    weights[13_000:55_000] = 1.5
    check(gb.GPUBoostRegressor(n_estimators=2, subsample=0.5), X, y, sample_weight=weights)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_class_on_one_worker_only(weighted):
    X, y = classes(900, 4, 3)
    labels = np.array(["low", "middle", "high"], object)[y]
    labels[300:320] = "rare"
    others = {"sample_weight": np.random.default_rng(0).exponential(size=900)} if weighted else {}
    model = gb.GPUBoostClassifier(
        n_estimators=3,
        class_weight="balanced",
        validation_fraction=0.25,
        eval_metric=["auc", "merror"],
    )
    assert check(model, X, labels, **others).classes_.tolist() == ["high", "low", "middle", "rare"]


def test_several_labels():
    X, y = numbers(500, 4)
    check(gb.GPUBoostClassifier(n_estimators=2), X, np.column_stack([y > 0, y > 1]))


def awkward_frame(n_rows=1000):
    """Each column looks otherwise in the first rows than in the whole."""
    rng, early = np.random.default_rng(0), np.arange(n_rows) < n_rows // 5
    noise = rng.integers(1000, size=n_rows)
    frame = pd.DataFrame(
        {
            "level": np.where(
                early, rng.choice(["m", "z"], n_rows), rng.choice(list("abm"), n_rows)
            ),
            "late text": pd.Series(rng.choice(["x", "y"], n_rows), dtype=object).mask(early, None),
            "late number": np.where(early, np.nan, rng.normal(size=n_rows)),
            "never": np.nan,
            "identifier": np.where(early, 5, 2**62 + noise),
            "time": pd.to_datetime(1_700_000_000 * 10**9 + np.where(early, 1000, 1) * noise),
        }
    )
    return frame, noise / 300 + (frame["level"] == "z") + (frame["late text"] == "x") * 1.0


def test_columns_that_differ_between_workers():
    X, y = awkward_frame()
    assert check(gb.GPUBoostRegressor(n_estimators=3), X, y.to_numpy()).schema_.origins[4:].all()


def test_going_on_from_a_model_with_fewer_levels():
    X, y = awkward_frame()
    X, y = X[["level", "late text", "late number"]], y.to_numpy()
    earlier = gb.GPUBoostRegressor(n_estimators=2).fit(X[:150], y[:150])
    check(gb.GPUBoostRegressor(n_estimators=2), X, y, xgb_model=earlier)


def test_a_value_that_the_sample_missed():
    X, y = numbers(70_000, 2)
    X[40_001:40_011, 1] = np.arange(10) + 0.25
    y[40_001:40_011] += 1000
    check(gb.GPUBoostRegressor(n_estimators=2), X, y)


def test_automatic_settings():
    X, y = with_levels(400)
    check(gb.GPUBoostRegressor(n_jobs=1, learning_rate=0.5), X[["a", "c", "levels70"]], y)


def test_linear_booster():
    X, y = numbers(600, 4)
    model = gb.GPUBoostRegressor(booster="gblinear", n_estimators=5)
    for got in fit_on_threads(model, {"X": X, "y": y}):
        np.testing.assert_allclose(got.predict(X), model.fit(X, y).predict(X), atol=1e-9)


@pytest.mark.parametrize("solver", ["normal", "gd", "sgd"])
@pytest.mark.parametrize("kind", ["dense", "sparse"])
def test_linear_regression(each_backend, solver, kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3)) * (rng.random((300, 3)) < 0.7)
    y, weights = X @ [1, 2, 3] + 4 + rng.normal(size=300) / 10, rng.exponential(size=300)
    roots = np.sqrt(weights)
    want = np.linalg.lstsq(np.c_[X, np.ones(300)] * roots[:, None], y * roots)[0]
    arguments = {"X": X if kind == "dense" else scipy.sparse.csr_array(X), "y": y}
    arguments["sample_weight"] = weights
    options = {"batch_size": 100, "tol": 0, "max_iter": 15} if solver == "sgd" else {}

    def work(cluster):
        model = gb.LinearRegression(solver, n_jobs=1, **options)
        return fit_linear(model, cluster, [held_by(cluster.rank, arguments)])

    for got in on_threads(3, work):
        tolerance = {"normal": 1e-10, "gd": 1e-4, "sgd": 2e-2}[solver]
        np.testing.assert_allclose([*got.coef_, got.intercept_], want, atol=tolerance)


def test_a_column_that_changes_type_is_named():
    X = pd.DataFrame({"a": [1.5] * 3 + ["text"] * 17})
    with pytest.raises(ValueError, match="column 'a' differs in type"):
        fit_on_threads(gb.GPUBoostRegressor(n_estimators=1), {"X": X, "y": np.arange(20.0)})
