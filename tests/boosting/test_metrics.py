"""Every metric, against scikit-learn, XGBoost or brute force."""

import itertools

import numpy as np
import pytest
from sklearn import metrics

import gpuboost as gb
from tests.boosting.harness import on_cluster, score
from tests.conftest import BACKENDS
from tests.optional import xgboost

N = 240
_random = np.random.default_rng(0)
WEIGHTS = _random.exponential(size=N) * (_random.random(N) > 0.1)
AMOUNTS, COUNTS = _random.gamma(2, size=N), _random.poisson(2, N) * 1.0
MEANS = AMOUNTS * _random.uniform(0.5, 2, N)
FLAGS = (_random.random((N, 3)) < [0.4, 0.1, 0.7]) * 1.0
CHANCES = (0.2 * FLAGS + _random.uniform(0.1, 0.7, (N, 3))).round(2)  # with many ties
CLASSES = _random.integers(0, 3, N)
SHARES = _random.uniform(1, 9, (N, 3)) + 3 * np.eye(3)[CLASSES]
SHARES /= SHARES.sum(axis=1, keepdims=True)
QUERIES = np.repeat(np.arange(6), [1, 4, 140, 30, 60, 5])
RELEVANT, GRADES = FLAGS[:, 0] * (QUERIES != 1), COUNTS * (QUERIES != 1)
SCORES = _random.normal(size=N) + RELEVANT

_REAL = ("reg:squarederror", AMOUNTS, MEANS)
_BINARY = ("binary:logistic", FLAGS[:, 0], CHANCES[:, 0])
_MULTICLASS = ("multi:softprob", CLASSES, SHARES)
_MULTILABEL = ("binary:logistic", FLAGS, CHANCES)


def _with(function, **options):
    return lambda *data, **weights: function(*data, **options, **weights)


def _error(labels):
    return lambda y, p, **weights: metrics.zero_one_loss(y, labels(p), **weights)


LIKE_SCIKIT_LEARN = [
    ("rmse", _REAL, metrics.root_mean_squared_error),
    ("rmsle", _REAL, metrics.root_mean_squared_log_error),
    ("mae", _REAL, metrics.mean_absolute_error),
    ("mape", _REAL, metrics.mean_absolute_percentage_error),
    ("quantile@0.8", _REAL, _with(metrics.mean_pinball_loss, alpha=0.8)),
    ("gamma-deviance", _REAL, metrics.mean_gamma_deviance),
    ("poisson-deviance", ("reg:squarederror", COUNTS, MEANS), metrics.mean_poisson_deviance),
    (
        "tweedie-deviance@1.3",
        ("reg:squarederror", COUNTS, MEANS),
        _with(metrics.mean_tweedie_deviance, power=1.3),
    ),
    ("logloss", _BINARY, metrics.log_loss),
    ("error", _BINARY, _error(lambda p: p > 0.5)),
    ("error@0.3", _BINARY, _error(lambda p: p > 0.3)),
    ("mlogloss", _MULTICLASS, metrics.log_loss),
    ("merror", _MULTICLASS, _error(lambda p: p.argmax(axis=1))),
    ("auc", _BINARY, metrics.roc_auc_score),
    ("auc", _MULTICLASS, _with(metrics.roc_auc_score, multi_class="ovr", average="weighted")),
    ("auc", _MULTILABEL, metrics.roc_auc_score),
]
LIKE_XGBOOST = [
    ("mphe", _REAL, {"huber_slope": 0.7}),
    ("quantile", ("reg:quantileerror", AMOUNTS, 3 * SHARES), {"quantile_alpha": [0.1, 0.5, 0.7]}),
    ("poisson-nloglik", ("reg:squarederror", COUNTS, MEANS), {}),
    ("gamma-nloglik", _REAL, {}),
    ("tweedie-nloglik@1.3", ("reg:squarederror", COUNTS, MEANS), {}),
    ("logloss", _MULTILABEL, {}),
    ("rmse", _MULTILABEL, {}),
    ("aucpr", _BINARY, {}),
    ("aucpr", _MULTICLASS, {}),
    ("auc", ("binary:logistic", CHANCES[:, 1], CHANCES[:, 0]), {}),
]
BY_QUERY = ["ndcg@5", "ndcg@999", "ndcg@5-", "map@3", "map@999", "map@999-", "pre", "pre@5"]


def xgboost_score(metric, objective, y, predictions, weights, qid=None, **settings):
    if objective == "multi:softprob":
        settings, predictions = {"num_class": 3}, np.log(predictions)
    elif objective == "binary:logistic":
        objective = "reg:squarederror"
    data = xgboost.DMatrix(np.zeros((N, 1)), y, weight=weights, base_margin=predictions, qid=qid)
    model = xgboost.train({"objective": objective, "eval_metric": metric, **settings}, data, 0)
    return float(model.eval(data).rpartition(":")[2])


@pytest.fixture
def agreed_score(switch_backend):
    """A score that every backend gives to the last bit, each with the rows in another order."""

    def agreed(metric, objective, *per_row, **settings):
        found = set()
        for seed, name in enumerate(BACKENDS):
            switch_backend(name)
            order = np.random.default_rng(seed).permutation(len(per_row[0]))
            shuffled = (None if part is None else part[order] for part in per_row)
            found.add(score(metric, objective, *shuffled, **settings))
        (only,) = found
        return only

    return agreed


@pytest.mark.parametrize(("metric", "case", "oracle"), LIKE_SCIKIT_LEARN)
def test_agrees_with_scikit_learn(agreed_score, metric, case, oracle):
    for weights in None, WEIGHTS:
        expected = oracle(*case[1:], sample_weight=weights)
        assert agreed_score(metric, *case, weights) == pytest.approx(expected, rel=1e-11)


@pytest.mark.parametrize(("metric", "case", "settings"), LIKE_XGBOOST)
def test_agrees_with_xgboost(agreed_score, metric, case, settings):
    for weights in None, WEIGHTS:
        expected = xgboost_score(metric, *case, weights, **settings)
        assert agreed_score(metric, *case, weights, **settings) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("metric", BY_QUERY)
def test_ranking_metrics_agree_with_xgboost(agreed_score, metric):
    y, weights = GRADES if "ndcg" in metric else RELEVANT, np.arange(1, 7) / 2
    assert weights[1] == 1  # XGBoost's NDCG does not weigh a query with nothing relevant
    expected = xgboost_score(metric, "rank:ndcg", y, SCORES, weights, QUERIES)
    found = agreed_score(metric, "rank:ndcg", y, SCORES, weights[QUERIES], QUERIES)
    assert found == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("metric", ["ndcg", "ndcg@3", "map", "map@3", "pre@3"])
def test_ties_count_as_the_mean_over_their_orders(agreed_score, metric):
    y, scores = np.array([0, 1, 1, 0, 1, 0, 1.0]), np.array([3, 2, 2, 2, 2, 0, -0.0])
    orders = itertools.product(itertools.permutations([1, 2, 3, 4]), [(5, 6), (6, 5)])
    untied = [score(metric, "rank:ndcg", y[[0, *a, *b]], -np.arange(7)) for a, b in orders]
    assert agreed_score(metric, "rank:ndcg", y, scores) == pytest.approx(np.mean(untied))


def test_without_a_cut_off_the_whole_query_counts():
    found = score("ndcg", "rank:ndcg", AMOUNTS, SCORES.round(), ndcg_exp_gain=False)
    assert found == pytest.approx(metrics.ndcg_score([AMOUNTS], [SCORES.round()]))
    found = score("ndcg", "rank:ndcg", AMOUNTS, SCORES)
    assert found == pytest.approx(metrics.ndcg_score([2**AMOUNTS - 1], [SCORES]))
    found = score("map", "binary:logistic", RELEVANT, SCORES)
    assert found == pytest.approx(metrics.average_precision_score(RELEVANT, SCORES))


@pytest.mark.parametrize(
    ("metric", "case"),
    [
        ("auc", (*_BINARY, WEIGHTS)),
        ("aucpr", (*_MULTICLASS, WEIGHTS)),
        ("ndcg@5", ("rank:ndcg", GRADES, SCORES.round(), QUERIES + 1.0, QUERIES)),
        ("map", ("rank:ndcg", RELEVANT, SCORES.round(), QUERIES + 1.0, QUERIES)),
    ],
)
def test_a_cluster_with_an_idle_worker_gets_the_same_score(each_backend, metric, case):
    def work(cluster, rows):
        return score(metric, case[0], *(part[rows] for part in case[1:]), cluster=cluster)

    assert on_cluster(np.split(np.arange(N), [0, 145]), work) == [score(metric, *case)] * 3


def test_auc_leaves_out_what_it_cannot_score():
    with pytest.warns(UserWarning, match="only one class"):
        assert np.isnan(score("auc", "binary:logistic", np.ones(N), CHANCES[:, 0]))
    assert score("auc", "binary:logistic", FLAGS * [1, 0, 0], CHANCES) == score("auc", *_BINARY)


def test_early_stopping_seeks_the_highest_auc():
    X = np.column_stack([SCORES, AMOUNTS])
    model = gb.GPUBoostClassifier(n_estimators=50, eval_metric="auc", early_stopping_rounds=5)
    model.fit(X[::2], RELEVANT[::2], eval_set=[(X[1::2], RELEVANT[1::2])])
    assert model.best_score == max(model.evals_result()["validation_0"]["auc"])
    expected = metrics.roc_auc_score(RELEVANT[1::2], model.predict_proba(X[1::2])[:, 1])
    assert model.best_score == pytest.approx(expected)


@pytest.mark.parametrize(
    ("metric", "case", "message"),
    [
        ("auc", _REAL, "from 0 to 1"),
        ("auc@3", _BINARY, "does not suit"),
        ("map", _REAL, "0 or 1"),
        ("ndcg", _MULTICLASS, "does not suit"),
        ("ndcg", (*_BINARY, WEIGHTS), "rankers only"),
        ("rmse@2", _REAL, "just 'rmse'"),
        ("error@x", _BINARY, "a number"),
        ("quantile", _REAL, "quantile_alpha"),
        ("tweedie-nloglik@2", _REAL, "below 2"),
    ],
)
def test_mistakes_are_named(metric, case, message):
    with pytest.raises(ValueError, match=message):
        score(metric, *case)
