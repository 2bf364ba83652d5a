"""Dividing rows by a hash of their place in the whole table, and so the same on any cluster."""

from __future__ import annotations

import numpy as np

from gpuboost.backends import to_host
from gpuboost.backends.hashing import mix, uniform
from gpuboost.cluster import Cluster
from gpuboost.data.examples import Examples

# Beyond any tree's number, so that they share no draws with trees.
TRIAL_STREAM, STATISTIC_STREAM = 2**63 + 16, 2**63 + 17


def row_ids(examples: Examples) -> np.ndarray:
    return np.arange(examples.table.n_rows) if examples.row_ids is None else examples.row_ids


def with_weight(examples: Examples, cluster: Cluster) -> Examples:
    if examples.weights is None or all(cluster.gather(bool(examples.weights.all()))):
        return examples
    return examples.only(to_host(examples.weights != 0), cluster)


def draws(examples: Examples, seed: int, stream: int) -> np.ndarray:
    """A number in [0, 1) for each row. The rows of a query share one."""
    ids = row_ids(examples)
    if examples.queries is not None:
        names, owners = np.unique(to_host(examples.queries), return_inverse=True)
        firsts = np.full(len(names), np.iinfo(np.int64).max)
        np.minimum.at(firsts, owners, ids)
        ids = firsts[owners]
    with np.errstate(over="ignore"):
        return uniform(mix(int(seed) % 2**64, stream), ids)


def deal(numbers: np.ndarray, strata: np.ndarray, n_folds: int, cluster: Cluster) -> np.ndarray:
    """Each row's fold, dealt in the order of `draws` so that every stratum is spread evenly.

    A stratum with one row, or one query, gets -1: it can be learned but not tested.
    """
    everyone = map(np.concatenate, zip(*cluster.gather((numbers, strata)), strict=True))
    distinct, firsts = np.unique(next(everyone), return_index=True)
    their_strata = next(everyone)[firsts]
    folds = np.empty(len(distinct), np.int64)
    folds[np.argsort(their_strata, kind="stable")] = np.arange(len(distinct)) % n_folds
    folds[np.bincount(their_strata)[their_strata] == 1] = -1
    return folds[distinct.searchsorted(numbers)]
