"""Files as each format version wrote them still open, whole. They are never written again."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpuboost as gb
from tests.model.released import make

RELEASED = Path(__file__).parent / "released"
ROWS = pd.DataFrame(
    {
        "size": [0.5, np.nan, 3.0, -np.inf],
        "town": ["Oslo", "Köln", "unseen", None],
        "day": pd.to_datetime(["2020-01-03", "2020-02-20", None, "2020-01-15"]),
    }
)
NUMBERS = np.array([[0.5, 2.0], [-1.0, 7.0]])


def answers(model):
    rows = ROWS if model.n_features_in_ == 3 else NUMBERS
    found = {"predict": model.predict(rows)}
    if hasattr(model, "predict_proba"):
        found["predict_proba"] = model.predict_proba(rows)
    if hasattr(model, "calibration_"):
        found["predict_interval"] = model.predict_interval(rows)
    return found


@pytest.mark.parametrize(
    "path",
    sorted(RELEASED.glob("*/*.model.json")),
    ids=lambda path: f"{path.parent.name}/{path.name}",
)
def test_a_released_file_gives_its_answers(path):
    expected = json.loads(path.with_name("answers.json").read_text())[path.name]
    found = answers(gb.load_model(path))
    assert found.keys() == expected.keys()
    for method, values in expected.items():
        if found[method].dtype.kind == "f":  # linear models agree only to rounding
            np.testing.assert_allclose(found[method], values, rtol=1e-14)
        else:
            assert found[method].tolist() == values


def assert_answers(model, name):
    expected = json.loads((RELEASED / "1/pickled_answers.json").read_text())[name]
    found = make.answers(model)
    assert found.keys() == expected.keys()
    for method, values in expected.items():
        np.testing.assert_allclose(found[method], values, rtol=1e-13, atol=1e-15)


def test_released_pickles_give_their_answers():
    models, dataset = pickle.loads((RELEASED / "1/objects.pickle").read_bytes())
    for name, model in models.items():
        assert_answers(model, name)
    assert_answers(gb.GPUBoostRegressor(**make.SMALL).fit(dataset), "dataset")


def test_a_released_model_with_an_offset_keeps_its_base_score():
    assert_answers(gb.load_model(RELEASED / "1/offset.json"), "offset")


def test_a_released_checkpoint_resumes_on_the_same_held_out_rows(tmp_path):
    shutil.copy(RELEASED / "1/checkpoint_2.json", tmp_path)
    assert_answers(make.resumable(tmp_path), "checkpoint")
    with pytest.raises(ValueError, match="checkpoint"):  # so it was read
        make.resumable(tmp_path, max_depth=1)
