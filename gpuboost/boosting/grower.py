"""Growing trees, step by step, through a backend's operations."""

from __future__ import annotations

from functools import partial

import numpy as np

from gpuboost.backends import Backend
from gpuboost.backends.records import JOB, TREE
from gpuboost.backends.structures import Bins, Growth, Trees
from gpuboost.boosting.layout import Layout
from gpuboost.boosting.rows import Rows

# A device is left to run ahead for this many levels or leaves before the host asks how far the
# trees have got. Until then, launches cover every node that could exist.
_LEVELS_UNWATCHED = 12
_LEAVES_UNWATCHED = 64


def grow(rows: Rows, bins: Bins, layout: Layout, growth: Growth) -> int:
    """Grow trees on the quantised gradients in `growth`. Return a bound on any one's nodes."""
    backend, cluster = rows.backend, rows.cluster
    cluster.add_up([growth.totals])
    backend.start_roots(bins, growth)

    cheap_to_watch = backend.reads_are_free() or cluster.size > 1
    steps = layout.max_pairs - 1 if layout.best_first else layout.max_depth
    newest = n_pairs = 1
    for step in range(steps):
        for skip in range(0, newest, layout.batch):
            count = min(layout.batch, newest - skip)
            merge = partial(_merge_histograms, rows, growth, count) if cluster.size > 1 else None
            backend.find_splits(bins, growth, skip, count, merge)
        backend.make_splits(bins, growth, step + 1 < steps)

        if layout.best_first:
            watch = (step + 1) % (4 if cheap_to_watch else _LEAVES_UNWATCHED) == 0
        else:
            watch = cheap_to_watch or _LEVELS_UNWATCHED <= step + 1 < steps
            newest = min(2 * newest if step else 1, layout.max_pairs)
        n_pairs = min(n_pairs + newest, layout.max_pairs)
        if watch:
            newest, n_pairs = _progress(backend, growth)
            if not newest:
                break
    return 2 * n_pairs - 1


_FIRST_PAIR, _N_PAIRS = ((TREE.names or ()).index(name) for name in ("first_pair", "n_pairs"))


def _progress(backend: Backend, growth: Growth) -> tuple[int, int]:
    """The most new pairs, and the most pairs, that any tree has."""
    trees = backend.read_records(growth.trees, TREE).tolist()
    newest = max([tree[_N_PAIRS] - tree[_FIRST_PAIR] for tree in trees])
    return newest, max([tree[_N_PAIRS] for tree in trees])


def _merge_histograms(rows: Rows, growth: Growth, count: int) -> None:
    """Add up all workers' copies of the histograms that were just built."""
    jobs = rows.backend.read_records(growth.jobs[: len(growth.trees) * count], JOB)
    unsubtracted = (jobs["large"] >= 0) & (jobs["subtract"] == 0)
    built = np.append(jobs["small_slot"][jobs["small"] >= 0], jobs["large_slot"][unsubtracted])
    if len(built):
        runs = np.split(built, np.flatnonzero(np.diff(built) != 1) + 1)
        rows.cluster.add_up([growth.histograms[int(run[0]) : int(run[-1]) + 1] for run in runs])


def runnable(backend: Backend, growth: Growth) -> Trees:
    """A view of whatever trees `growth` holds, for `add_trees`."""
    n_trees, capacity = growth.values.shape
    routes = growth.routes.reshape(n_trees * capacity, *growth.routes.shape[2:])
    roots = backend.to_device(np.arange(n_trees) * capacity)
    return Trees(roots, routes, growth.values.reshape(-1), growth.sets)
