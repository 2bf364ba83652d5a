"""Write tiny models, and what they predict, with whichever XGBoost is installed.

    python make.py FOLDER [CASE ...]

Each case becomes FOLDER/<version>-<case>.json, and its answers join FOLDER/answers.json. With no
case named, all are made. XGBoost 1.0 to 2.0 run on Python 3.11 with numpy 1.23, scipy 1.10,
pandas 1.5 and scikit-learn 1.1. To check every case of a release without committing it, point
XGBOOST_FILES at FOLDER and run tests/model/test_xgboost_releases.py.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import xgboost

RELEASE = tuple(map(int, xgboost.__version__.split(".")[:2]))
N_ANSWERS = 12

rng = np.random.RandomState(0)
X = rng.normal(size=(120, 3)).round(1)
X[:, 2] = rng.randint(6, size=120)
Y = 2 * X[:, 0] + X[:, 1] + 3 * (X[:, 2] % 2) - 1.5 + rng.normal(size=120)
X[::4, 0], X[1::5, 1], X[2::7, 2] = -999, np.nan, np.nan
FRAME = pd.DataFrame({("a", "x"): X[:, 0], ("a", "y"): X[:, 1]})
FRAME["b", "z"] = pd.Categorical.from_codes(np.nan_to_num(X[:, 2], nan=-1).astype(int), [*"fedcba"])
CLASSES = np.digitize(Y, [-1, 1])
SMALL = {"n_estimators": 3, "max_depth": 2, "n_jobs": 1}
FOREST = SMALL | {"max_depth": 1}


def labels(*names):
    """Releases before 1.6 encode any labels, and later ones take only 0, 1, 2..."""
    codes = np.minimum(CLASSES, len(names) - 1)
    return np.array(names)[codes] if RELEASE < (1, 6) else codes


def regressor(y=Y, **parameters):
    return xgboost.XGBRegressor(**SMALL | parameters).fit(X, y)


def classifier(y, **parameters):
    return xgboost.XGBClassifier(**SMALL | parameters).fit(X, y)


def stopped(kind, y, xgb_model=None, **parameters):
    """Half the validation labels are wrong, so that the best round comes early."""
    model = kind(**FOREST | {"n_estimators": 20, "learning_rate": 0.4} | parameters)
    options = {"eval_set": [(X, np.r_[y[:70], y[:69:-1]])], "verbose": False}
    if RELEASE < (1, 6):
        return model.fit(X, y, early_stopping_rounds=1, xgb_model=xgb_model, **options)
    return model.set_params(early_stopping_rounds=1).fit(X, y, xgb_model=xgb_model, **options)


def booster(y=Y, n_rounds=3, xgb_model=None, stop=False, **parameters):
    options = {"evals": [(xgboost.DMatrix(X, -y), "v")], "early_stopping_rounds": 1} if stop else {}
    parameters = {"max_depth": 1, "nthread": 1} | parameters
    train = xgboost.DMatrix(X, y)
    return xgboost.train(
        parameters, train, n_rounds, xgb_model=xgb_model, verbose_eval=False, **options
    )


def on_frame(**parameters):
    options = {"enable_categorical": True, "tree_method": "hist"}
    return xgboost.XGBRegressor(**SMALL | options | parameters).fit(FRAME, Y)


def ranker(objective):
    return xgboost.XGBRanker(objective=objective, **SMALL).fit(X, CLASSES, group=[10] * 12)


def trained_on(first, **parameters):
    model = xgboost.XGBRegressor(**FOREST | parameters)
    return model.fit(X, Y, xgb_model=first.get_booster())


Regressor, Classifier = xgboost.XGBRegressor, xgboost.XGBClassifier
LINEAR = {"booster": "gblinear", "max_depth": None}
CASES = {
    "regressor": regressor,
    "pruned": lambda: regressor(max_depth=4, gamma=8, tree_method="exact"),
    "hist": lambda: regressor(tree_method="hist", grow_policy="lossguide", max_leaves=3),
    "missing": lambda: regressor(missing=-999),
    "poisson": lambda: regressor(CLASSES, objective="count:poisson"),
    "gamma": lambda: regressor(CLASSES + 1, objective="reg:gamma"),
    "tweedie": lambda: regressor(CLASSES, objective="reg:tweedie", tweedie_variance_power=1.2),
    "huber": lambda: regressor(objective="reg:pseudohubererror"),
    "logistic_regressor": lambda: regressor(CLASSES / 2, objective="binary:logistic"),
    "small_base_score": lambda: regressor(Y / 1e6, base_score=1.234e-7),
    "rare": lambda: classifier(labels(0, 1), base_score=1e-9),
    "common": lambda: classifier(labels(0, 1), base_score=1 - 1e-7),
    "binary": lambda: classifier(labels("no", "sí")),
    "signs": lambda: classifier(labels(-1, 1), missing=-999),
    "flags": lambda: classifier(labels(False, True)),
    "classes": lambda: classifier(labels("c", "a", "b"), n_estimators=1),
    "softmax": lambda: classifier(labels(3.0, 7.0, 9.0), objective="multi:softmax"),
    "multilabel": lambda: classifier(np.c_[Y > 0, Y > 1].astype(int)),
    "targets": lambda: regressor(np.c_[Y, CLASSES]),
    "frame": on_frame,
    "frame_one_hot": lambda: on_frame(max_cat_to_onehot=9),
    "pairwise": lambda: ranker("rank:pairwise"),
    "ndcg": lambda: ranker("rank:ndcg"),
    "forest": lambda: xgboost.XGBRFRegressor(**FOREST).fit(X, Y),
    "forest_classes": lambda: xgboost.XGBRFClassifier(**FOREST).fit(X, labels(1, 2, 3)),
    "dart": lambda: regressor(booster="dart", rate_drop=0.5, one_drop=1),
    "dart_classes": lambda: classifier(CLASSES, booster="dart", rate_drop=0.5, one_drop=1),
    "linear": lambda: regressor(missing=-999, **LINEAR),
    "linear_classes": lambda: classifier(labels(1, 2, 3), missing=-999, **LINEAR),
    "stopped": lambda: stopped(Regressor, Y),
    "stopped_classes": lambda: stopped(Classifier, CLASSES),
    "stopped_parallel": lambda: stopped(Regressor, Y, num_parallel_tree=2, subsample=0.8),
    "stopped_parallel_classes": lambda: stopped(Classifier, CLASSES, num_parallel_tree=2),
    "stopped_dart": lambda: stopped(Regressor, Y, booster="dart", rate_drop=0.3),
    "stopped_linear": lambda: stopped(Regressor, Y, missing=-999, **LINEAR),
    "stopped_later": lambda: stopped(Regressor, Y, regressor(learning_rate=0.01).get_booster()),
    "trained_on": lambda: trained_on(regressor()),
    "stopped_trained_on": lambda: trained_on(stopped(Regressor, Y)),
    "booster": booster,
    "booster_forest": lambda: booster(num_parallel_tree=2, subsample=0.7),
    "booster_classes": lambda: booster(CLASSES, objective="multi:softprob", num_class=3),
    "booster_stopped": lambda: booster(stop=True),
    "booster_trained_on": lambda: booster(xgb_model=booster(stop=True)),
    "booster_of_estimator": lambda: stopped(Regressor, Y).get_booster(),
}


def answers_of(model, rows):
    if isinstance(model, xgboost.Booster):
        margins = model.predict(xgboost.DMatrix(rows), output_margin=True)
        return {"margins": short(margins)}
    margins, predictions = model.predict(rows, output_margin=True), model.predict(rows)
    if isinstance(model, Classifier):
        return {"margins": short(margins), "labels": predictions.tolist()}
    return {"margins": short(margins), "predictions": short(predictions)}


def short(values):
    return values.astype(str).astype(float).tolist()


def main(folder, *cases):
    path = Path(folder) / "answers.json"
    answers = json.loads(path.read_text()) if path.exists() else {}
    answers["rows"] = X[:N_ANSWERS].tolist()
    for case in cases or CASES:
        name = f"{xgboost.__version__}-{case}"
        try:
            model = CASES[case]()
            found = answers_of(model, (FRAME if "frame" in case else X)[:N_ANSWERS])
            model.save_model(str(path.with_name(f"{name}.json")))
        except Exception as error:  # not every release can make every case
            print(f"{name} was not made: {str(error).splitlines()[0]}")
        else:
            answers[name] = found
    lines = [f"{json.dumps(name)}: {json.dumps(answers[name])}" for name in sorted(answers)]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
