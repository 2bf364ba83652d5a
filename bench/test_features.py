"""Each of XGBoost's features, on real data, beside XGBoost. The loss is the feature's own."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pytest
import xgboost
from sklearn import metrics
from sklearn.model_selection import StratifiedKFold

import gpuboost
from bench.tables import Split, generated, shuffled_split
from bench.workloads import real_or_skip, with_categories

_QUANTILES = np.array([0.1, 0.5, 0.9])


def _table(name: str, target: Callable[[Any, Any], Any] = lambda X, y: y) -> Split:
    X, y = real_or_skip(name)
    return shuffled_split(with_categories(X), target(X, y))


def _two_targets() -> Split:
    X, y = real_or_skip("california_housing")
    both = np.c_[y / 1e5, X["median_income"]]
    return shuffled_split(with_categories(X.drop(columns="median_income")), both)


def _pinball(y: Any, predicted: Any) -> float:
    pairs = zip(_QUANTILES, predicted.T, strict=True)
    return np.mean([metrics.mean_pinball_loss(y, own, alpha=alpha) for alpha, own in pairs])


def _letter_bits(X: Any, y: Any) -> Any:
    return np.unique(y, return_inverse=True)[1][:, None] >> np.arange(3) & 1


class Feature(NamedTuple):
    parameters: dict[str, Any]
    load: Callable[[], Split] = partial(_table, "california_housing", lambda X, y: y / 1e5)
    loss: Callable[[Any, Any], float] = metrics.root_mean_squared_error
    kind: str = "XGBRegressor"


_CLAIMS = partial(_table, "car_claims")
_ADULT = partial(_table, "adult", lambda X, y: np.unique(y, return_inverse=True)[1])
_GROUPS = [["longitude", "latitude"], ["median_income", "housing_median_age", "ocean_proximity"]]
FEATURES = {
    "absolute error": Feature({"objective": "reg:absoluteerror"}, loss=metrics.mean_absolute_error),
    "three quantiles": Feature(
        {"objective": "reg:quantileerror", "quantile_alpha": _QUANTILES}, loss=_pinball
    ),
    "pseudo-Huber": Feature(
        {"objective": "reg:pseudohubererror"}, loss=metrics.mean_absolute_error
    ),
    "squared log error": Feature(
        {"objective": "reg:squaredlogerror"}, loss=metrics.root_mean_squared_log_error
    ),
    "reg:logistic": Feature(
        {"objective": "reg:logistic"}, partial(_table, "california_housing", lambda X, y: y / 6e5)
    ),
    "Poisson": Feature({"objective": "count:poisson"}, _CLAIMS, metrics.mean_poisson_deviance),
    "Tweedie": Feature(
        {"objective": "reg:tweedie", "learning_rate": 0.05},
        _CLAIMS,
        partial(metrics.mean_tweedie_deviance, power=1.5),
    ),
    "gamma": Feature(
        {"objective": "reg:gamma"}, partial(_table, "diamonds"), metrics.mean_gamma_deviance
    ),
    "two targets": Feature({}, _two_targets),
    "multilabel": Feature(
        {},
        partial(_table, "letter", _letter_bits),
        lambda y, p: metrics.log_loss(y.ravel(), p.ravel()),
        "XGBClassifier",
    ),
    "scale_pos_weight": Feature({"scale_pos_weight": 3}, _ADULT, metrics.log_loss, "XGBClassifier"),
    "max_delta_step": Feature({"max_delta_step": 0.5}),
    "sampling": Feature({"subsample": 0.8, "colsample_bynode": 0.5, "learning_rate": 0.1}),
    "lossguide": Feature({"grow_policy": "lossguide", "max_leaves": 63, "max_depth": 0}),
    "monotone": Feature({"monotone_constraints": {"median_income": 1}}),
    "interactions": Feature({"interaction_constraints": _GROUPS}),
    "4096 bins": Feature({"max_bin": 4096}),
    "exact": Feature(
        {"tree_method": "exact"}, partial(_table, "higgs_sample"), metrics.log_loss, "XGBClassifier"
    ),
    "dart": Feature({"booster": "dart", "rate_drop": 0.1}),
}


def _race(race: Any, run: Callable[[Any], Any], loss: Callable[[Any], float]) -> None:
    race(partial(run, gpuboost), {"XGBoost": partial(run, xgboost)}, loss)


def _model(library: Any, kind: str, **parameters: Any) -> Any:
    usual = {"n_estimators": 100, "device": "cpu", "enable_categorical": True}
    if parameters.get("tree_method") == "exact":  # XGBoost's takes no categories
        del usual["enable_categorical"]
    return getattr(library, kind)(**usual | parameters)


@pytest.mark.parametrize("name", FEATURES)
def test_feature(race: Any, name: str) -> None:
    feature = FEATURES[name]
    data = feature.load()
    _race(
        race,
        lambda library: _model(library, feature.kind, **feature.parameters).fit(data.X, data.y),
        lambda model: feature.loss(
            data.y_test, getattr(model, "predict_proba", model.predict)(data.X_test)
        ),
    )


@pytest.mark.parametrize("metric", ["logloss", "auc"])
def test_evaluation_by(race: Any, metric: str) -> None:
    data = _ADULT()

    def fit(library: Any) -> Any:
        model = _model(library, "XGBClassifier", eval_metric=metric)
        return model.fit(data.X, data.y, eval_set=[(data.X_test, data.y_test)], verbose=False)

    _race(race, fit, lambda model: metrics.log_loss(data.y_test, model.predict_proba(data.X_test)))


@pytest.mark.parametrize("objective", ["rank:ndcg", "rank:pairwise"])
def test_ranking(race: Any, objective: str) -> None:
    X, y = real_or_skip("lecture_ranking")
    queries = X.pop("qid").to_numpy()
    X, train = with_categories(X), queries % 5 > 0

    def shortfall(model: Any) -> float:
        scores, own, grades = model.predict(X[~train]), queries[~train], 2.0 ** y[~train] - 1
        stretches = [own == query for query in np.unique(own) if (own == query).sum() > 1]
        return 1 - np.mean([metrics.ndcg_score([grades[s]], [scores[s]], k=10) for s in stretches])

    X_train, y_train, qid = X[train], y[train], queries[train]
    _race(
        race,
        lambda library: _model(library, "XGBRanker", objective=objective).fit(
            X_train, y_train, qid=qid
        ),
        shortfall,
    )


@pytest.mark.parametrize("shape", [(10_000, 20), (200_000, 28), (20_000, 500)], ids=str)
def test_gblinear(race: Any, shape: tuple[int, int]) -> None:
    X, y = generated(*shape)
    _race(
        race,
        lambda library: _model(library, "XGBClassifier", booster="gblinear").fit(X, y),
        lambda model: metrics.log_loss(y, model.predict_proba(X)),
    )


@pytest.mark.parametrize("rows", [5_000, 100_000])
def test_cv(race: Any, rows: int) -> None:
    X, y = generated(rows, 28)
    folds = list(StratifiedKFold(5).split(X, y))

    def ours() -> float:
        estimator = _model(gpuboost, "XGBClassifier")
        return gpuboost.cv(estimator, X, y, folds=folds).mean["test"]["logloss"][-1]

    def peer() -> float:
        curves = xgboost.cv(
            {"objective": "binary:logistic"}, xgboost.DMatrix(X, y), 100, folds=folds
        )
        return curves["test-logloss-mean"].iloc[-1]

    race(ours, {"XGBoost": peer}, float)
