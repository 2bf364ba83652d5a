"""Writes the pickles and checkpoints of a release. Run it with that release on the path:

python tests/model/released/make.py tests/model/released/1
"""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import gpuboost as gb

ROWS = np.arange(48)
X = np.column_stack([ROWS % 7 / 2, ROWS * 5 % 11])
COUNTS = (X[:, 0] + ROWS % 3).astype(int)
OFFSET = (ROWS % 4 - 2) / 4
SMALL = {"n_estimators": 2, "max_depth": 2, "device": "cpu"}


def resumable(folder, **parameters):
    saver = gb.callback.TrainingCheckPoint(folder, "checkpoint", interval=2, resume=True)
    stopping = {"validation_fraction": 0.25, "early_stopping_rounds": 9, "callbacks": [saver]}
    model = gb.GPUBoostClassifier(**SMALL | {"n_estimators": 4} | stopping | parameters)
    return model.fit(X, COUNTS > 2)


def answers(model):
    found = {"predict": model.predict(X[:5]).tolist()}
    if hasattr(model, "shap_values"):
        margins = np.tile(OFFSET[:5, None], model.model_.n_outputs)
        found["with offset"] = model.predict(
            X[:5], base_margin=margins, output_margin=True
        ).tolist()
        found["shap_values"] = model.shap_values(X[:2]).tolist()
    if hasattr(model, "calibration_"):
        found["predict_interval"] = model.predict_interval(X[:5]).tolist()
    return found


def main(folder):
    poisson = {"objective": "count:poisson", "device": "cpu", "n_estimators": 2}
    models = {
        "offset": gb.GPUBoostRegressor(**poisson, max_depth=2).fit(X, COUNTS, base_margin=OFFSET),
        "gblinear": gb.GPUBoostRegressor(**poisson, booster="gblinear").fit(
            X, COUNTS, base_margin=OFFSET
        ),
        "log error": gb.GPUBoostRegressor(**SMALL, objective="reg:squaredlogerror")
        .fit(X, COUNTS)
        .calibrate(X, COUNTS),
        "monotone classes": gb.GPUBoostClassifier(**SMALL, monotone_constraints=[1, 0]).fit(
            X, COUNTS % 3
        ),
        "integer labels": gb.GPUBoostRegressor(**SMALL, categorical_features=[1]).fit(
            pd.DataFrame(X, columns=[1, 0]), COUNTS
        ),
        "ranker": gb.GPUBoostRanker(**SMALL).fit(X, COUNTS, qid=ROWS // 8),
        "linear": gb.LinearRegression(device="cpu").fit(X, COUNTS),
    }
    dataset = gb.Dataset(X, COUNTS, sample_weight=ROWS % 3, categorical_features=[1], device="cpu")
    (folder / "objects.pickle").write_bytes(pickle.dumps((models, dataset), protocol=5))
    models["offset"].save_model(folder / "offset.json")
    expected = {name: answers(model) for name, model in models.items()}
    expected["dataset"] = answers(gb.GPUBoostRegressor(**SMALL).fit(dataset))
    expected["checkpoint"] = answers(resumable(folder))
    (folder / "pickled_answers.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
