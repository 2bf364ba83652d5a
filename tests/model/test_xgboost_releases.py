"""Files written by real installs of earlier XGBoost releases, against those installs' answers."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpuboost as gb

FOLDER = Path(os.environ.get("XGBOOST_FILES", Path(__file__).with_name("xgboost_files")))
ANSWERS = json.loads((FOLDER / "answers.json").read_text())
ROWS = np.array(ANSWERS.pop("rows"))
LEVELS = [*"fedcba"]
FRAME = pd.DataFrame(ROWS, columns=pd.MultiIndex.from_tuples([("a", "x"), ("a", "y"), ("b", "z")]))
FRAME["b", "z"] = FRAME["b", "z"].map(dict(enumerate(LEVELS)))


@pytest.mark.parametrize("name", ANSWERS)
def test_file_predicts_as_the_model_that_wrote_it(name, tmp_path):
    release, case = name.split("-")
    # Since 2.0 a file does not hold the marker, and XGBoost too must be told it again.
    forgotten = release >= "2" and ("linear" in case or case in ("missing", "signs"))
    rows, levels = (FRAME, {("b", "z"): LEVELS}) if "frame" in case else (ROWS, None)
    missing = -999 if forgotten else None
    imported = gb.from_xgboost(FOLDER / f"{name}.json", missing=missing, levels=levels)
    imported.save_model(tmp_path / "ours.json")
    model, answers = gb.load_model(tmp_path / "ours.json"), ANSWERS[name]
    for kind in answers.keys() & {"margins", "predictions"}:
        found = model.predict(rows, output_margin=kind == "margins")
        floor = 1e-6 * np.abs(answers[kind]).max()
        np.testing.assert_allclose(found, answers[kind], rtol=1e-5, atol=floor)
    if "labels" in answers:
        assert model.predict(rows).tolist() == answers["labels"]


def test_a_boosters_file_can_be_cut_at_its_best_iteration():
    path = FOLDER / "1.5.2-booster_of_estimator.json"
    found = gb.from_xgboost(path, use_best_iteration=True).predict(ROWS)
    np.testing.assert_allclose(found, ANSWERS["1.5.2-stopped"]["predictions"], rtol=1e-5)
    assert not np.allclose(found, ANSWERS[path.stem]["margins"], rtol=1e-3)


def test_rounds_of_unknown_size_are_not_guessed_at():
    with pytest.raises(ValueError, match="how many trees make a round"):
        gb.from_xgboost(FOLDER / "1.2.1-booster_trained_on.json", use_best_iteration=True)


def test_the_callers_marker_overrides_the_files():
    path = FOLDER / "1.7.6-missing.json"
    found = gb.from_xgboost(path, missing=-1234).predict(np.where(ROWS == -999, -1234, ROWS))
    np.testing.assert_allclose(found, ANSWERS[path.stem]["predictions"], rtol=1e-5)
