"""Model files are exact and atomic, and a damaged one is refused before anything reads it."""

import copy
import json
import os
import pickle
import subprocess
import sys
import time
from dataclasses import fields

import numpy as np
import onnx
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError

from gpuboost import GPUBoostClassifier, GPUBoostRegressor, LinearRegression, backends, load_model
from gpuboost.data.schema import learn_schema
from gpuboost.model import files, json_values
from gpuboost.model.forest import Forest
from tests.data.containers import random_columns

SCHEMA = learn_schema(pd.DataFrame({"x": [1.0, 2.0, 3.0], "town": ["a", "b", "c"]}))[0]
FOREST = {  # a tree of five nodes, then a lone leaf
    "base_margin": [0.1],
    "tree_starts": [0, 5, 6],
    "feature": [0, 1, -1, -1, -1, -1],
    "left": [1, 3, -1, -1, -1, -1],
    "threshold": ["inf", 0.0, 0.0, 0.0, 0.0, 0.0],
    "default_left": [False, True, False, False, False, False],
    "categorical": [False, True, False, False, False, False],
    "value": [0.0, -0.0, 5e-324, 1 / 3, -1e308, 2.0],
    "gain": [2.0, 1.0, 0.0, 0.0, 0.0, 0.0],
    "cover": [3.0, 2.0, 1.0, 1.0, 1.0, 3.0],
    "level_starts": [0, 0, 2, 2, 2, 2, 2],
    "levels": [0, 2],
}
FRAME = pd.DataFrame(random_columns(0, 80)).assign(when=np.arange(80).astype("M8[D]"))
TARGET = FRAME["price"].fillna(3) + 2 * (FRAME["town"] == "Oslo")
NUMBERS = FRAME[["price", "count"]].fillna(0)
SMALL = {"n_estimators": 2, "max_depth": 3, "min_child_weight": 0}


def fitted(kind):
    if kind == "linear":
        return LinearRegression().fit(NUMBERS, TARGET)
    if kind == "regressor":
        return GPUBoostRegressor(**SMALL).fit(FRAME, TARGET, eval_set=[(FRAME, TARGET)])
    return GPUBoostClassifier(**SMALL).fit(FRAME, np.array(["x", "y", "z"])[TARGET.astype(int) % 3])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


@pytest.mark.parametrize("longest_list", [0, 100])
def test_a_forest_is_exact(longest_list, monkeypatch):
    monkeypatch.setattr(json_values, "LONGEST_LIST", longest_list)
    forest = files.forest_from_dict(FOREST, SCHEMA)
    data = json.loads(json.dumps(files.forest_to_dict(forest), allow_nan=False))
    again = files.forest_from_dict(data, SCHEMA)
    for field in fields(Forest):
        assert getattr(again, field.name).tobytes() == getattr(forest, field.name).tobytes()
    assert (data == FOREST) == bool(longest_list)


def test_a_forest_may_have_no_trees():
    assert files.forest_from_dict(files.forest_to_dict(Forest.empty([1.0])), SCHEMA).n_trees == 0


@pytest.mark.parametrize(
    ("name", "place", "value", "message"),
    [
        ("left", 1, 4, "node 1 of tree 0 has a child index outside"),
        ("left", 1, -1, "child index outside"),
        ("left", 1, 2**31 - 1, "child index outside"),
        ("left", 1, 0, "cycle"),
        ("left", 1, 1, "cycle"),
        ("left", 1, 2, "child of two nodes"),
        ("left", 5, 0, "node 0 of tree 1 is a leaf"),
        ("feature", 0, 2, "feature number outside"),
        ("feature", 2, -2, "feature number outside"),
        ("feature", 0, 1, "kind of split"),
        ("feature", 1, 0, "kind of split"),
        ("categorical", 2, True, "kind of split"),
        ("levels", 1, 3, "level code that its feature lacks"),
        ("levels", 0, -1, "level code that its feature lacks"),
        ("levels", 0, 2, "repeated or out of order"),
        ("level_starts", 1, 1, "lists levels"),
        ("level_starts", 3, 9, "level_starts"),
        ("tree_starts", 1, 0, "tree_starts"),
        ("tree_starts", 2, 7, "tree_starts"),
        ("tree_starts", slice(1, 2), [], "child of no node"),
        ("value", 3, "inf", "value that is not finite"),
        ("threshold", 0, "nan", "threshold that is NaN"),
        ("cover", 0, -1.0, "cover"),
        ("gain", slice(1), [], "gain has 5 values for 6 nodes"),
        ("base_margin", 0, "nan", "base_margin"),
        ("base_margin", slice(1), [0.0, 0.0, 0.0], "whole rounds"),
        ("base_margin", slice(1), [], "whole rounds"),
    ],
)
def test_an_inconsistent_forest_is_refused(name, place, value, message):
    data = copy.deepcopy(FOREST)
    data[name][place] = value
    with pytest.raises(ValueError, match=message):
        files.forest_from_dict(data, SCHEMA)


@pytest.mark.parametrize("kind", ["regressor", "classifier", "linear"])
def test_saving_and_loading_change_nothing(kind, path):
    model = fitted(kind)
    model.save_model(path)
    text = path.read_text()
    for loaded in (load_model(str(path)), type(model)().load_model(path)):
        assert type(loaded) is type(model) and repr(loaded) == repr(model)
        assert_array_equal(loaded.feature_names_in_, model.feature_names_in_)
        later = NUMBERS if kind == "linear" else FRAME
        assert_array_equal(loaded.predict(later), model.predict(later), strict=True)
        loaded.save_model(path)
        assert path.read_text() == text


def test_a_custom_objective_is_not_needed_to_predict(path):
    def squared(y, margin):
        return margin - y, np.ones_like(y)

    model = GPUBoostRegressor(**SMALL, objective=squared).fit(FRAME, TARGET)
    model.save_model(path)
    assert_array_equal(load_model(path).predict(FRAME), model.predict(FRAME))
    with pytest.raises(ValueError, match="squared was not stored"):
        load_model(path).fit(FRAME, TARGET)


@pytest.mark.parametrize("kind", ["regressor", "linear"])
def test_a_gpu_model_opens_without_a_gpu(kind, path, switch_backend, monkeypatch):
    switch_backend("numpy")
    monkeypatch.setattr(backends, "cuda_obstacle", lambda: "no GPU was found")
    model = fitted(kind)
    later = NUMBERS if kind == "linear" else FRAME
    expected = model.predict(later)
    model.set_params(device="cuda:1").save_model(path)
    for loaded in (load_model(path), pickle.loads(pickle.dumps(model))):
        assert_array_equal(loaded.predict(later), expected)


def test_a_subclass_saves_as_its_public_base(path):
    class Shallow(GPUBoostRegressor):
        def __init__(self, note="mine"):
            super().__init__(**SMALL)
            self.note = note

    model = Shallow().fit(FRAME, TARGET)
    model.save_model(path)
    assert type(load_model(path)) is GPUBoostRegressor and load_model(path).max_depth == 3
    again = Shallow("other").load_model(path)
    assert again.note == "other"
    assert_array_equal(again.predict(FRAME), model.predict(FRAME))


def test_loading_in_place_replaces_all_or_nothing(path):
    model = GPUBoostRegressor(**SMALL).fit(NUMBERS.to_numpy(), -TARGET)
    before = model.predict(NUMBERS.to_numpy())
    fitted("classifier").save_model(path)
    with pytest.raises(ValueError, match="holds a GPUBoostClassifier"):
        model.load_model(path)
    assert_array_equal(model.predict(NUMBERS.to_numpy()), before)
    fitted("regressor").save_model(path)
    assert_array_equal(model.load_model(path).predict(FRAME), fitted("regressor").predict(FRAME))


def test_an_unfitted_model_is_not_saved(path):
    with pytest.raises(NotFittedError):
        GPUBoostRegressor().save_model(path)


@pytest.fixture(params=["unnamed", "named"])
def each_kind_of_temporary(request, monkeypatch):
    if request.param == "named":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)


@pytest.mark.usefixtures("each_kind_of_temporary")
def test_a_failed_save_leaves_the_earlier_file(path, monkeypatch):
    def disk_full(descriptor):
        raise OSError("No space left on device")

    path.write_text("earlier")
    model = fitted("linear")
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        model.save_model(path)
    assert path.read_text() == "earlier" and list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(sys.platform != "linux", reason="needs files without names")
def test_killed_saves_leave_nothing(tmp_path):
    script = """
import os, signal, gpuboost as gb
from gpuboost.callback import TrainingCheckPoint
fit = lambda *callbacks: gb.GPUBoostRegressor(n_estimators=2, callbacks=list(callbacks)).fit(X, y)
X, y = [[0], [1], [2]], [0, 1, 4]
model = fit()
model.to_onnx("earlier")
os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGKILL)
for save in (
    lambda: model.save_model("earlier"),
    lambda: model.to_xgboost("xgboost.json"),
    lambda: model.to_onnx("model.onnx"),
    lambda: fit(TrainingCheckPoint(".", interval=1)),
    lambda: fit(TrainingCheckPoint(".", interval=1, as_pickle=True)),
):
    if not os.fork():
        save()
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.wait()[1]) == -signal.SIGKILL
"""
    environment = os.environ | {"GPUBOOST_BACKEND": "numpy"}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    assert os.listdir(tmp_path) == ["earlier"]
    assert onnx.load(tmp_path / "earlier").producer_name == "gpuboost"


def test_a_save_removes_only_abandoned_temporary_files(path):
    abandoned, in_use = (path.with_name(f".gpuboost-{digit * 16}.tmp") for digit in "ab")
    bystander = path.with_name(".gpuboost-notes.tmp")
    for file, age in (abandoned, 7200), (in_use, 60), (bystander, 7200):
        file.touch()
        os.utime(file, (time.time() - age,) * 2)
    fitted("linear").save_model(path)
    assert set(path.parent.iterdir()) == {path, in_use, bystander}


@pytest.mark.usefixtures("each_kind_of_temporary")
def test_an_unwritable_path_is_named(path):
    with pytest.raises(FileNotFoundError, match="absent.model.json"):
        fitted("linear").save_model(path.parent / "absent" / "model.json")


@pytest.mark.usefixtures("each_kind_of_temporary")
def test_saving_keeps_a_link_and_the_permissions(path):
    path.touch(mode=0o600)
    (link := path.with_name("latest.json")).symlink_to(path)
    fitted("linear").save_model(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert type(load_model(path)) is LinearRegression


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "truncated"),
        (lambda text: "", "truncated"),
        (lambda text: "[" * 100_000, "recursion"),
        (lambda text: '{"learner": {}}', "XGBoost model"),
        (lambda text: "[]", "not in gpuboost's format"),
        (lambda text: text.replace('"version":1', '"version":2'), "version 2 is newer"),
        (lambda text: text.replace('"GPUBoostRegressor"', '"load_model"'), "'load_model' is none"),
        (lambda text: text.replace('"max_depth"', '"fit"'), "no parameter 'fit'"),
        (lambda text: text.replace('"state"', '"other"'), "lacks the entry 'state'"),
        (lambda text: text.replace('"Oslo"', '"zzz"'), "levels of column 'town'"),
        (lambda text: text.replace('"n_features":5', '"n_features":NaN'), "NaN"),
    ],
)
def test_a_damaged_file_is_refused_with_its_cause(damage, message, path):
    fitted("regressor").save_model(path)
    path.write_text(damage(path.read_text()))
    with pytest.raises(ValueError, match=f"model.json.*{message}"):
        load_model(path)


def entries(data):
    """Every (container, key) in a JSON document."""
    keys = data if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ()
    for key in keys:
        yield data, key
        yield from entries(data[key])


@pytest.mark.parametrize("kind", ["regressor", "classifier", "linear"])
def test_a_damaged_file_is_refused_or_still_predicts(kind, path):
    rng = np.random.default_rng(0)
    strays = [None, True, -2, -1, 0, 1, 3, 2**31, 2**64, 0.5, 1e308, "", "nan", [], [[1]], {}]
    later = NUMBERS if kind == "linear" else FRAME
    fitted(kind).save_model(path)
    text, refused, tries = path.read_text(), 0, 400
    for _ in range(tries):
        document = json.loads(text)
        places = list(entries(document))
        container, key = places[rng.integers(len(places))]
        if rng.random() < 0.2:
            del container[key]
        else:
            container[key] = strays[rng.integers(len(strays))]
        path.write_text(json.dumps(document))
        try:
            with np.errstate(all="ignore"):
                assert len(load_model(path).predict(later)) == len(later)
        except ValueError:
            refused += 1
    assert tries / 5 < refused < tries
