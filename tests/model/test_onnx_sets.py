"""Large sets of levels and deep trees in ONNX Runtime, loaded on a small stack."""

import subprocess
import sys

import numpy as np
import onnx
import pandas as pd
import pytest

import gpuboost as gb
from gpuboost.data.encoding import Encoding
from gpuboost.data.schema import Schema
from gpuboost.model.forest import NODE_DTYPES, Forest, starts_of
from gpuboost.model.onnx_trees import MAX_DEPTH
from gpuboost.model.validation import check_forest

# In a process of its own, since an overflow kills it.
ON_A_SMALL_STACK = """
import threading, numpy, onnxruntime

def predict():
    session = onnxruntime.InferenceSession("model.onnx")
    numpy.save("found.npy", session.run(None, {"X": numpy.load("rows.npy")})[-1])

threading.stack_size(1 << 20)
threading.Thread(target=predict).start()
"""


def assert_agrees(model, inputs, expected, folder):
    model.to_onnx(folder / "model.onnx", encoded_inputs=True)
    np.save(folder / "rows.npy", inputs.astype(np.float32))
    subprocess.run([sys.executable, "-c", ON_A_SMALL_STACK], cwd=folder, check=True)
    np.testing.assert_allclose(np.load(folder / "found.npy")[:, 0], expected, rtol=1e-6)


def size_against_the_model_file(model, folder):
    model.save_model(folder / "model.json")
    return (folder / "model.onnx").stat().st_size / (folder / "model.json").stat().st_size


def ladders(trees, n_levels):
    """A model of two columns of even numbers. A tree is a list of (column, set, default_left):
    each split has a leaf on its left, and the next split on its right."""
    rng = np.random.default_rng(0)
    leaf = dict.fromkeys(NODE_DTYPES, 0) | {"feature": -1, "left": -1, "cover": 1, "levels": []}
    nodes = []
    for tree in trees:
        for depth, (column, levels, default_left) in enumerate(tree):
            split = {"feature": column, "left": 2 * depth + 1, "default_left": default_left}
            nodes.append(leaf | split | {"categorical": True, "levels": sorted(levels)})
            nodes.append(leaf | {"value": rng.random()})
        nodes.append(leaf | {"value": rng.random()})
    model = gb.GPUBoostRegressor()
    encoding = Encoding("category", 0, list(range(0, 2 * n_levels, 2)))
    model.schema_ = Schema(2, None, {0: encoding, 1: encoding})
    model.objective_, model.link_ = "reg:squarederror", "identity"
    model.forest_ = Forest(
        base_margin=np.ones(1),
        tree_starts=starts_of(np.array([2 * len(tree) + 1 for tree in trees])),
        level_starts=starts_of(np.array([len(node["levels"]) for node in nodes])),
        levels=np.array([level for node in nodes for level in node["levels"]], np.int32),
        **{name: np.array([n[name] for n in nodes], dtype) for name, dtype in NODE_DTYPES.items()},
    )
    check_forest(model.forest_, model.schema_)
    return model


def every_level(n_levels):
    """Rows with each level in each column, and with values that are no level."""
    strangers = [np.nan, -0.0, 1, -2, 2.5, 2 * n_levels, 1e30, np.inf, -np.inf]
    values = np.r_[2 * np.arange(n_levels), np.repeat(strangers, 5)]
    return np.c_[values, np.random.default_rng(0).permutation(values)]


@pytest.mark.parametrize("settings", [{"n_estimators": 20}, {"learning_rate": 0.5}], ids=str)
def test_twenty_thousand_levels(settings, tmp_path):
    rng = np.random.default_rng(0)
    level, gone = rng.integers(20_000, size=60_000), rng.random(60_000) < 0.05
    X = pd.DataFrame({"id": pd.Series([f"u{k}" for k in level]).mask(gone)})
    y = 10 + np.where(gone, 2, rng.normal(size=20_000)[level])
    model = gb.GPUBoostRegressor(max_depth=3, **settings).fit(X, y)
    X.loc[:9, "id"] = "unseen"
    assert_agrees(model, model.export_inputs(X), model.predict(X), tmp_path)
    assert size_against_the_model_file(model, tmp_path) < 3


def test_sets_of_every_size_nested_or_not(tmp_path):
    rng, n_levels = np.random.default_rng(1), 9000
    orders = [rng.permutation(n_levels) for _ in range(3)]

    def split():
        order = orders[rng.integers(3)] if rng.random() < 0.6 else rng.permutation(n_levels)
        size = rng.choice([0, 1, 5, 64, 65, 66, 300, 4499, 4500, 4501, 8990, 8999, 9000])
        return rng.integers(2), order[:size], rng.random() < 0.5

    model = ladders([[split(), split()] for _ in range(120)], n_levels)
    X = every_level(n_levels)
    assert_agrees(model, X, model.predict(X), tmp_path)
    assert (tmp_path / "model.onnx").stat().st_size < 8 * len(model.forest_.levels)


def test_a_small_set_with_the_missing_values_stays_small(tmp_path):
    """Its other side holds nearly all the levels."""
    sizes = []
    for n_trees in (1, 101):
        model = ladders([[(0, [k, k + 200], True)] for k in range(n_trees)], 10_000)
        X = every_level(10_000)
        assert_agrees(model, X, model.predict(X), tmp_path)
        sizes.append((tmp_path / "model.onnx").stat().st_size)
    assert sizes[1] - sizes[0] < 100 * 300


@pytest.mark.parametrize("depth, size", [(100, 60), (MAX_DEPTH, 8)])
def test_deep_trees_of_small_sets(depth, size, tmp_path):
    rng, n_levels = np.random.default_rng(2), 3000
    tree = [(k % 2, rng.choice(n_levels, size, replace=False), False) for k in range(depth)]
    model, X = ladders([tree], n_levels), every_level(n_levels)
    assert_agrees(model, X, model.predict(X), tmp_path)


def test_a_tree_too_deep_to_load_is_refused(tmp_path):
    model = ladders([[(0, [k], False) for k in range(MAX_DEPTH + 1)]], 1000)
    with pytest.raises(ValueError, match=f"{MAX_DEPTH + 1} splits deep"):
        model.to_onnx(tmp_path / "model.onnx")


def test_chains_hold_no_value_that_onnx_runtime_would_fold(tmp_path):
    """Releases 1.21 to 1.23 never finish folding a deep tree's tests for 1 to 64 into bit masks."""
    ladders([[(0, [1, 2, 3], True), (1, [4, 64], False)]], 70).to_onnx(tmp_path / "model.onnx")
    (trees,) = [n for n in onnx.load(tmp_path / "model.onnx").graph.node if "Tree" in n.op_type]
    attributes = {own.name: onnx.helper.get_attribute_value(own) for own in trees.attribute}
    values = onnx.numpy_helper.to_array(attributes["nodes_values_as_tensor"])
    tested = values[np.array(attributes["nodes_modes"]) == b"BRANCH_EQ"]
    assert len(tested) == 6 and (tested < 1).all()
