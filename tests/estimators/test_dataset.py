import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuboost import Dataset, GPUBoostClassifier, GPUBoostRegressor
from gpuboost.data.binning import Binner
from tests.estimators.tables import assert_same_model

SMALL = {"n_estimators": 2, "max_depth": 3}


def test_it_gives_the_raw_tables_model_without_binning_again(data, each_backend, monkeypatch):
    weights = np.arange(len(data.X)) % 3
    raw = GPUBoostRegressor(max_bin=16, **SMALL)
    raw.fit(data.X, data.y, sample_weight=weights, eval_set=data.test)
    train = Dataset(data.X, data.y, sample_weight=weights, max_bin=16)
    test = Dataset(data.X_test, data.y_test, reference=train)
    with monkeypatch.context() as patch:
        patch.delattr(Binner, "table")
        model = GPUBoostRegressor(**SMALL).fit(train, eval_set=[test])
    assert_same_model(model, raw)
    assert model.evals_result() == raw.evals_result()
    assert_array_equal(model.predict(test), raw.predict(data.X_test))


@pytest.mark.parametrize(
    ("parameters", "arguments"),
    [
        ({}, {"sample_weight": np.arange(300) % 2}),
        ({"class_weight": {"low": 0}}, {}),
        ({"validation_fraction": 0.3}, {}),
        ({"booster": "dart", "one_drop": True}, {}),
    ],
)
def test_fits_on_part_of_the_rows_equal_the_raw_tables(data, parameters, arguments):
    models = (
        GPUBoostClassifier(**SMALL, **parameters).fit(X, data.labels, **arguments)
        for X in (data.X, Dataset(data.X))
    )
    assert_same_model(*models)


def test_an_unrelated_dataset_is_read_by_the_models_columns(data):
    X = data.X_test[data.X_test["town"] > "d"]
    y, other = data.y_test[: len(X)], Dataset(X.iloc[:, ::-1], max_bin=4)
    model = GPUBoostRegressor(**SMALL).fit(data.X, data.y, eval_set=[(X, y), (other, y)])
    assert model.evals_result()["validation_0"] == model.evals_result()["validation_1"]
    assert_array_equal(model.predict(other), model.predict(X))


def test_continuing_and_exact_bins(data):
    train = Dataset(data.X, data.y, tree_method="exact")
    first = GPUBoostRegressor(n_estimators=2, tree_method="exact").fit(data.X, data.y)
    whole = GPUBoostRegressor(n_estimators=4, tree_method="exact").fit(data.X, data.y)
    assert_same_model(GPUBoostRegressor(n_estimators=2).fit(train, xgb_model=first), whole)


def test_threads_share_one(data):
    def fit(depth, X):
        return GPUBoostRegressor(n_estimators=20, max_depth=depth, subsample=0.8).fit(X, data.y)

    train, depths = pickle.loads(pickle.dumps(Dataset(data.X))), range(1, 9)
    with ThreadPoolExecutor(4) as pool:
        for depth, model in zip(depths, pool.map(fit, depths, [train] * 8), strict=True):
            assert_same_model(model, fit(depth, data.X))


def test_a_pickle_holds_no_device_memory(data, switch_backend):
    switch_backend("cuda")
    import cupy

    X = data.X[["a", "b"]].to_numpy()
    pickled = pickle.dumps(Dataset(cupy.asarray(X), cupy.asarray(data.y)))
    assert b"cupy" not in pickled and b"emulator" not in pickled
    models = (
        GPUBoostRegressor(**SMALL).fit(*own) for own in [(pickle.loads(pickled),), (X, data.y)]
    )
    assert_same_model(*models)


def test_another_device_is_refused(data, switch_backend):
    switch_backend("cuda")
    train = Dataset(data.X, data.y, device="cpu")
    with pytest.raises(ValueError, match="device='cuda' conflicts"):
        GPUBoostRegressor(device="cuda").fit(train)
    assert GPUBoostRegressor(**SMALL).fit(train).device_ == "cpu"


@pytest.mark.parametrize(
    "conflict",
    [{"max_bin": 64}, {"tree_method": "exact"}, {"missing": 0}, {"categorical_features": ["a"]}],
    ids=str,
)
def test_conflicts_are_refused_by_name(data, conflict):
    train = Dataset(data.X, data.y)
    with pytest.raises(ValueError, match=next(iter(conflict))):
        GPUBoostRegressor(**conflict).fit(train)
    with pytest.raises(ValueError, match="from its reference"):
        Dataset(data.X, reference=train, **conflict)


def test_two_targets_are_refused(data):
    with pytest.raises(ValueError, match="both here and in the Dataset"):
        GPUBoostRegressor().fit(Dataset(data.X, data.y), -data.y)
