"""Setting rows aside for validation, by a hash and so the same everywhere."""

from __future__ import annotations

import numpy as np

from gpuboost.backends import to_host
from gpuboost.backends.hashing import mix
from gpuboost.cluster import ALONE, Cluster
from gpuboost.data.examples import Examples, renumbered

_HOLDOUT_STREAM = np.array([2**63 + 1], np.uint64)  # beyond any tree's number


def hold_out(
    examples: Examples, fraction: float, seed: int, stratified: bool, cluster: Cluster = ALONE
) -> tuple[Examples, Examples]:
    """The rows to train on, and those set aside. Queries stay whole.

    With `stratified`, each class gives its share, and keeps at least one row for training.
    """
    n_rows = examples.table.n_rows
    weighs = np.ones(n_rows, bool) if examples.weights is None else to_host(examples.weights != 0)
    units = np.arange(n_rows) if examples.queries is None else to_host(examples.queries)
    candidates = np.flatnonzero(weighs) if examples.queries is None else np.unique(units[weighs])
    strata = np.zeros(len(candidates), np.int64)
    if stratified:
        strata = to_host(examples.targets[0])[candidates].astype(np.int64)
    places = np.arange(len(candidates))
    if examples.row_ids is not None:
        places = renumbered(examples.row_ids, weighs, cluster)
    hashes = mix(mix(int(seed) % 2**64, _HOLDOUT_STREAM), places)
    held = np.isin(units, candidates[_chosen(hashes, strata, fraction, cluster)])
    if not any(cluster.gather(bool(held.any()))):
        kind = "rows" if examples.queries is None else "queries"
        raise ValueError(
            f"validation_fraction={fraction} of {len(candidates)} {kind} leaves none to validate on"
        )
    return examples.only(~held, cluster), examples.only(held, cluster)


def _chosen(
    hashes: np.ndarray, strata: np.ndarray, fraction: float, cluster: Cluster
) -> np.ndarray:
    """Whether each hash is among the lowest of its stratum. No two hashes are equal."""
    own_sizes = np.bincount(strata, minlength=1 + max(cluster.gather(strata.max(initial=0))))
    sizes = cluster.sum(own_sizes)
    shares = np.diff(np.rint(np.cumsum(sizes) * fraction), prepend=0)  # rounding does not pile up
    counts = np.clip(sizes - 1, 0, shares).astype(np.int64)
    groups = np.split(hashes[np.argsort(strata, kind="stable")], np.cumsum(own_sizes)[:-1])
    limits = np.zeros(len(sizes), np.uint64)  # the lowest hash that each stratum leaves
    if cluster.size == 1:
        for stratum in np.flatnonzero(counts):
            limits[stratum] = np.partition(groups[stratum], counts[stratum])[counts[stratum]]
    else:  # found a bit at a time, so that no hash has to be sent
        groups = list(map(np.sort, groups))
        for bit in reversed(range(64)):
            tried = limits | np.uint64(1 << bit)
            below = cluster.sum(np.array(list(map(np.searchsorted, groups, tried))))
            limits = np.where(below <= counts, tried, limits)
    return hashes < limits[strata]
