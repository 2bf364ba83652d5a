"""LambdaMART's gradients, and the ranker."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import ndcg_score
from sklearn.model_selection import GroupKFold, cross_val_score

import gpuboost as gb
from gpuboost import backends
from gpuboost.boosting.objectives import make_objective
from gpuboost.boosting.parameters import with_defaults
from tests.boosting.harness import assert_same_forest, on_cluster, rows_of
from tests.conftest import BACKENDS
from tests.cuda import emulator
from tests.optional import polars as pl
from tests.optional import xgboost

OBJECTIVES = ["rank:ndcg", "rank:pairwise"]
SIZES = [1, 2, 5, 31, 33, 70, 3, 290, 1, 12]


def searches(sizes, seed=0):
    random = np.random.default_rng(seed)
    qid = np.repeat(np.arange(len(sizes)), sizes)
    X = random.normal(size=(len(qid), 4)).round(1)
    merit = X[:, 0] + X[:, 1] * X[:, 2] + random.normal(size=len(qid))
    return X, np.digitize(merit, [0, 1, 2, 3]) * 1.0, qid


def ranker(**settings):
    return gb.GPUBoostRanker(**{"n_estimators": 3, "max_depth": 3} | settings)


def derivatives(name, y, scores, qid, weights=None, cluster=None, **settings):
    objective = make_objective(name, 1, with_defaults(settings))
    with backends.use() as backend:
        rows = rows_of(backend, y, weights, qid, *([cluster] if cluster else []))
        rows.margins, out = backend.to_device(scores[None]), backend.xp.empty((1, len(y), 2))
        objective.start(rows)
        objective.start_round(rows, 0)
        objective.fill(rows, slice(0, 1), out)
        return backends.to_host(out)[0]


@pytest.mark.parametrize("name", OBJECTIVES)
def test_gradients_are_derivatives_of_the_weighted_pair_loss(each_backend, name):
    top, (_, y, qid) = 7, searches([40])
    scores = np.random.default_rng(1).normal(size=40)
    ranks = (-scores).argsort().argsort()
    stakes = (y[:, None] > y) * (np.minimum(ranks[:, None], ranks) < top) * 1.0
    if name == "rank:ndcg":
        gains, discounts = 2**y - 1, 1 / np.log2(ranks + 2)
        best = (np.sort(gains)[::-1] / np.log2(np.arange(40) + 2))[:top].sum()
        stakes *= (gains[:, None] - gains) * abs(discounts[:, None] - discounts) / best

    def loss(at):
        return (stakes * np.logaddexp(0, at - at[:, None])).sum()

    up, down = (
        np.array([loss(scores + row) for row in step * np.eye(40)]) for step in (1e-3, -1e-3)
    )
    plain = {"lambdarank_normalization": False, "lambdarank_score_normalization": False}
    g, h = derivatives(name, y, scores, qid, lambdarank_num_pair_per_sample=top, **plain).T
    np.testing.assert_allclose(g, (up - down) / 2e-3, atol=1e-6)
    np.testing.assert_allclose(h / 2, (up + down - 2 * loss(scores)) / 1e-6, atol=1e-5)


@pytest.mark.parametrize("name", OBJECTIVES)
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"lambdarank_num_pair_per_sample": 4, "ndcg_exp_gain": False},
        {"lambdarank_normalization": False},
        {"lambdarank_score_normalization": False},
    ],
)
def test_first_tree_is_xgboosts_where_no_scores_tie(name, settings):
    X, y, qid = searches(SIZES * 2)
    random = np.random.default_rng(1)
    data = {
        "qid": qid,
        "base_margin": random.normal(size=len(y)),
        "sample_weight": random.random(20),
    }
    ours, theirs = (
        kind(objective=name, n_estimators=1, max_depth=2, base_score=0.0, **settings)
        .fit(X, y, **data)
        .predict(X)
        for kind in (gb.GPUBoostRanker, xgboost.XGBRanker)
    )
    assert len(np.unique(ours)) > 1
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)


@pytest.mark.parametrize("name", OBJECTIVES)
def test_same_model_on_every_backend_and_in_any_row_order(switch_backend, name):
    X, y, qid = searches(SIZES)
    weights, models = np.arange(len(SIZES)) / 3, []
    for seed, backend in enumerate(BACKENDS):
        switch_backend(backend)
        order = np.random.default_rng(seed).permutation(len(y))
        data = X[order], y[order]
        model = ranker(objective=name, min_child_weight=0.01, n_jobs=seed + 1)
        model.fit(
            *data, qid=qid[order], sample_weight=weights, eval_set=[data], eval_qid=[qid[order]]
        )
        models.append(model)
        assert_same_forest(models[0].forest_, model.forest_)
        assert models[0].evals_result() == model.evals_result()


def test_compiled_gradients_match_across_tasks_and_long_queries(switch_backend):
    _, y, qid = searches([1024, 5000, 1, 1023, *[7] * 500])
    scores, found = np.random.default_rng(0).normal(size=len(y)).round(2), []
    for backend in "numpy", "numba":
        switch_backend(backend)
        found.append(derivatives("rank:ndcg", y, scores, qid))
    np.testing.assert_array_equal(*found)


def test_workers_with_whole_queries_get_the_same_gradients():
    X, y, qid = searches(SIZES)
    data = y, X[:, 0], qid, qid + 0.5

    def work(cluster, rows):
        return derivatives("rank:ndcg", *(part[rows] for part in data), cluster)

    parts = on_cluster(np.split(np.arange(len(y)), [0, 72]), work)
    np.testing.assert_array_equal(np.concatenate(parts), derivatives("rank:ndcg", *data))


@pytest.mark.parametrize("name", OBJECTIVES)
def test_ranks_new_queries_as_well_as_xgboost(name):
    (X, y, qid), (X_new, y_new, _) = searches([50] * 200), searches([50] * 200, 1)
    ours, theirs = (
        ndcg_score(2 ** y_new.reshape(-1, 50) - 1, model.predict(X_new).reshape(-1, 50), k=10)
        for kind in (gb.GPUBoostRanker, xgboost.XGBRanker)
        for model in [kind(objective=name, n_estimators=30, n_jobs=1).fit(X, y, qid=qid)]
    )
    assert ours > 0.98 * theirs


def test_one_huge_query_of_distinct_targets_is_learned():
    X = np.random.default_rng(0).normal(size=(200_000, 1))
    model = ranker(objective="rank:pairwise", min_child_weight=0, reg_lambda=0)
    model.fit(X, X[:, 0], group=[len(X)])
    assert (np.diff(model.predict([[-3.0], [3.0]])) > 0).all()


def test_every_way_of_naming_queries_gives_one_model():
    X, y, qid = searches(SIZES)
    expected = ranker().fit(X, y, group=[0, *SIZES])
    names = np.array([f"query {9 - number}" for number in qid])
    days = np.datetime64("2020-01-01") + qid
    for own in qid * 0.25, names, list(names), pd.Categorical(names), days, pl.Series(qid + 2**62):
        assert_same_forest(ranker().fit(X, y, qid=own).forest_, expected.forest_)
    table = {"qid": names} | dict(zip("abcd", X.T, strict=True))
    for frame in pd.DataFrame(table), pl.DataFrame(table), pa.table(table), pa.record_batch(table):
        model = ranker().fit(frame, y, eval_set=[(frame, y)])
        assert_same_forest(model.forest_, expected.forest_)
        np.testing.assert_array_equal(model.predict(frame), expected.predict(X))
        assert model.score(frame, y) == model.evals_result()["validation_0"]["ndcg@32"][-1]
    assert_same_forest(ranker().fit(gb.Dataset(X, y), qid=qid).forest_, expected.forest_)


def test_weights_are_for_queries():
    X, y, qid = searches(SIZES)
    weights, kept = (np.arange(10) != 7) * 4.0, qid != 7
    without = ranker().fit(X[kept], y[kept], qid=qid[kept]).forest_
    for given in weights, weights[qid]:
        assert_same_forest(ranker().fit(X, y, qid=qid, sample_weight=given).forest_, without)


def test_workflow(tmp_path):
    X, y, qid = searches([20] * 60)
    frame = pd.DataFrame(X, columns=list("abcd")).assign(qid=qid)
    model = ranker(n_estimators=200, early_stopping_rounds=3, validation_fraction=0.3).fit(frame, y)
    assert model.best_score == max(model.evals_result()["validation_0"]["ndcg@32"])
    assert model.best_iteration < 100
    model.save_model(tmp_path / "model.json")
    for copy in gb.load_model(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        assert copy.score(frame, y) == model.score(frame, y)
    more = ranker().fit(frame, y, xgb_model=ranker().fit(frame, y))
    np.testing.assert_array_equal(
        more.predict(frame), ranker(n_estimators=6).fit(frame, y).predict(frame)
    )
    assert cross_val_score(ranker(), frame, y, groups=qid, cv=GroupKFold(2)).min() > 0.7

    def linear_ndcg(y_true, y_score):
        return ndcg_score([y_true], [y_score])

    own = ranker(eval_metric=linear_ndcg, ndcg_exp_gain=False).fit(frame, y).score(frame, y)
    assert own == pytest.approx(ranker(ndcg_exp_gain=False).fit(frame, y).score(frame, y))


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({}, {"group": None}, "exactly one of qid"),
        ({}, {"qid": [0] * 6}, "exactly one of qid"),
        ({}, {"group": [3, 4]}, "adding up to X's 6"),
        ({}, {"group": [7, -1]}, "group"),
        ({}, {"group": None, "qid": [0, 0, None, 1, 1, 1]}, "qid holds NaN or a missing"),
        ({}, {"sample_weight": [1, 2, 3]}, "each of the 2 queries"),
        ({}, {"sample_weight": [1, 2, 1, 1, 1, 1]}, "differs within the query"),
        ({}, {"y": [0, 1, 32, 0, 1, 2]}, "ndcg_exp_gain=False"),
        ({}, {"y": [0, 1, -1, 0, 1, 2]}, "at least 0"),
        ({}, {"eval_set": [(np.eye(6), np.ones(6))]}, "eval_qid"),
        ({"objective": "rank:map"}, {}, "rank:map"),
        ({"eval_metric": "auc"}, {}, "'auc' does not suit"),
        ({"eval_metric": "ndcg@0"}, {}, "whole number"),
        ({"lambdarank_pair_method": "mean"}, {}, "lambdarank_pair_method"),
        ({"lambdarank_unbiased": True}, {}, "lambdarank_unbiased"),
        ({"lambdarank_bias_norm": 1.0}, {}, "lambdarank_bias_norm"),
    ],
)
def test_mistakes_are_named(settings, arguments, message):
    with pytest.raises(ValueError, match=message):
        ranker(**settings).fit(np.eye(6), **{"y": np.arange(6), "group": [3, 3]} | arguments)


@pytest.mark.emulator
def test_a_round_takes_few_launches_and_never_waits(switch_backend):
    switch_backend("cuda")
    X, y, qid = searches([30] * 8)
    on_device = [emulator.stand_in().asarray(part) for part in (X, y, qid)]

    def cost(fit):
        seen = []
        for rounds in 1, 2:
            emulator.counters.reset()
            fit({"n_estimators": rounds, "max_depth": 2})
            seen.append((emulator.counters.launches.total(), emulator.counters.synchronisations))
        return np.subtract(seen[1], seen[0])

    ranking = cost(lambda size: gb.GPUBoostRanker(**size).fit(*on_device[:2], qid=on_device[2]))
    assert (ranking - cost(lambda size: gb.GPUBoostRegressor(**size).fit(X, y))).tolist() == [7, 0]
