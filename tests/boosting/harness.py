"""Scoring given predictions, comparing forests, and a cluster of threads."""

import dataclasses
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gpuboost import backends
from gpuboost.boosting.metrics import make_metrics
from gpuboost.boosting.objectives import make_objective
from gpuboost.boosting.parameters import with_defaults
from gpuboost.boosting.rows import Rows
from gpuboost.cluster import ALONE, Cluster
from gpuboost.data.examples import Examples
from gpuboost.data.schema import learn_schema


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


class _Worker(Cluster):
    def __init__(self, rank, board, barrier):
        self.rank, self.size, self._board, self._barrier = rank, len(board), board, barrier

    def gather(self, item):
        self._board[self.rank] = item
        self._barrier.wait()
        items = list(self._board)
        self._barrier.wait()
        return items

    def sum(self, array):
        return backends.placed_like(sum(self.gather(backends.to_host(array).copy())), array)


def on_cluster(parts, work):
    """`work(cluster, part)` for each part, together."""
    board, barrier = [None] * len(parts), threading.Barrier(len(parts), timeout=60)

    def run(rank):
        try:
            return work(_Worker(rank, board, barrier), parts[rank])
        except threading.BrokenBarrierError:
            return None  # another worker has the error to report
        except BaseException:
            barrier.abort()
            raise

    with ThreadPoolExecutor(len(parts)) as pool:
        return list(pool.map(run, range(len(parts))))
