"""Files as each format version wrote them still open, whole. They are never written again."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpuboost as gb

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
