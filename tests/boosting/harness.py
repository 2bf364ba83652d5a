"""Scoring given predictions, comparing forests, and a cluster of threads."""

import dataclasses

import numpy as np

from gpuboost import backends
from gpuboost.boosting.metrics import make_metrics
from gpuboost.boosting.objectives import make_objective
from gpuboost.boosting.parameters import with_defaults
from gpuboost.boosting.rows import Rows
from gpuboost.cluster import ALONE
from gpuboost.data.examples import Examples
from gpuboost.data.schema import learn_schema
from tests.threads import on_threads


def columns(values):
    """(rows,) or (rows, outputs) as contiguous (outputs, rows)."""
    return np.ascontiguousarray(np.atleast_2d(np.asarray(values, np.float64).T))


def rows_of(backend, y, weights=None, queries=None, cluster=ALONE):
    _, table = learn_schema(np.zeros((len(y) + 1, 1)))
    examples = Examples(table.subset(np.arange(len(y))), columns(y), weights, None, queries)
    return Rows(backend, examples, cluster)


def score(metric, objective, y, predictions, weights=None, queries=None, cluster=ALONE, **settings):
    predictions = columns(predictions)
    settings = with_defaults(settings | {"eval_metric": metric})
    (made,) = make_metrics(make_objective(objective, len(predictions), settings))
    with backends.use() as backend:
        rows = rows_of(backend, y, weights, queries, cluster)
        return made.score(rows, backend.to_device(predictions))


def assert_same_forest(first, second):
    for field in dataclasses.fields(first):
        ours, theirs = getattr(first, field.name), getattr(second, field.name)
        np.testing.assert_array_equal(ours, theirs, field.name)


def on_cluster(parts, work):
    """`work(cluster, part)` for each part, together."""
    return on_threads(len(parts), lambda cluster: work(cluster, parts[cluster.rank]))
