"""Dividing rows by a hash of their place in the whole table, and so the same on any cluster.

The work is done where the targets live, which for a long table is the device that trains.
"""

from __future__ import annotations

import numpy as np

from gpuboost.backends import Array, array_module, placed_like, to_host
from gpuboost.backends.arrays import hashed, sum_by, value_range
from gpuboost.backends.hashing import mix
from gpuboost.cluster import ALONE, Cluster
from gpuboost.data.columns import beside
from gpuboost.data.examples import Examples, renumbered
from gpuboost.data.targets import rows_with_weight

# Beyond any tree's number, so that they share no draws with trees.
_HOLDOUT_STREAM, SAMPLE_STREAM, STATISTIC_STREAM, _FOLD_STREAM = (
    2**63 + n for n in (1, 16, 17, 18)
)


def with_weight(examples: Examples, cluster: Cluster) -> Examples:
    if examples.weights is None or all(cluster.gather(rows_with_weight(examples.weights) is None)):
        return examples
    with beside(examples.weights):
        return examples.only(examples.weights != 0, cluster)


def draws(examples: Examples, seed: int, stream: int) -> Array:
    """A number in [0, 1) for each row. The rows of a query share one."""
    ids, owners = _units(examples)
    return (_hashes(seed, stream, ids) >> np.uint64(11))[owners] * 2.0**-53


def deal(
    examples: Examples, seed: int, stratified: bool, n_folds: int, cluster: Cluster
) -> tuple[Array, int]:
    """Each row's fold, with every class spread evenly, and how many rows or queries have one.

    A class of one row gets -1: it can be learned but not tested.
    """
    ids, owners = _units(examples)
    strata, sizes = _strata(examples.targets[0] if stratified else None, ids, cluster)
    # Dealt in turn, each class going on from the fold at which the one before it stopped.
    dealt = (np.cumsum(np.append(0, sizes))[:, None] + np.arange(n_folds)[::-1]) // n_folds
    ends = np.cumsum(np.diff(dealt, axis=0), axis=1)[:, :-1]
    folds = _parts_by_hash(_hashes(seed, _FOLD_STREAM, ids), strata, ends, cluster)
    if (sizes == 1).any():
        folds = array_module(folds).where(placed_like(sizes == 1, folds)[strata], -1, folds)
    return folds[owners], int(sizes[sizes > 1].sum())


def hold_out(
    examples: Examples, fraction: float, seed: int, stratified: bool, cluster: Cluster = ALONE
) -> tuple[Examples, Examples]:
    """The rows to train on, and those set aside. Queries stay whole.

    With `stratified`, each class gives its share, and keeps at least one row for training.
    """
    targets, xp = examples.targets[0], array_module(examples.targets)
    kept = rows_with_weight(examples.weights)
    weighs = slice(None) if kept is None else placed_like(kept, targets)
    queries = None if examples.queries is None else placed_like(examples.queries, targets)
    candidates = weighs if queries is None else xp.unique(queries[weighs])
    held = xp.zeros(len(targets) if queries is None else int(queries.max()) + 1, bool)
    ids = xp.arange(len(held[candidates]))
    if examples.row_ids is not None:
        counted = np.ones(len(targets), bool) if kept is None else to_host(examples.weights) != 0
        ids = placed_like(renumbered(examples.row_ids, counted, cluster), targets)
    strata, sizes = _strata(targets[weighs] if stratified else None, ids, cluster)
    shares = np.diff(np.rint(np.cumsum(sizes) * fraction), prepend=0)  # rounding does not pile up
    counts = np.clip(sizes - 1, 0, shares).astype(np.int64)
    if not counts.any():
        kind = "rows" if queries is None else "queries"
        raise ValueError(
            f"validation_fraction={fraction} of {sizes.sum()} {kind} leaves none to validate on"
        )
    hashes = _hashes(seed, _HOLDOUT_STREAM, ids)
    held[candidates] = _parts_by_hash(hashes, strata, counts[:, None], cluster) == 0
    held = held if queries is None else held[queries]
    return examples.only(~held, cluster), examples.only(held, cluster)


def _hashes(seed: int, stream: int, ids: Array) -> Array:
    return hashed(mix(int(seed) % 2**64, np.array([stream], np.uint64))[0], ids)


def _units(examples: Examples) -> tuple[Array, Array]:
    """The id of each row, or of each query's first row; and the index that spreads them to rows."""
    targets, xp = examples.targets, array_module(examples.targets)
    ids = examples.row_ids
    ids = xp.arange(examples.table.n_rows) if ids is None else placed_like(ids, targets)
    if examples.queries is None:
        return ids, slice(None)
    queries = placed_like(examples.queries, targets)
    _, firsts, owners = xp.unique(queries, return_index=True, return_inverse=True)
    return ids[firsts], owners


def _strata(labels: Array, ids: Array, cluster: Cluster) -> tuple[Array, np.ndarray]:
    """Each unit's stratum, and their sizes over all workers. Without labels there is one."""
    xp = array_module(ids)
    if labels is None:
        return xp.zeros(len(ids), np.int64), np.array([sum(cluster.gather(len(ids)))])
    strata = xp.rint(labels).astype(np.int64)
    highest = max(cluster.gather(round(value_range(labels)[1]) if len(ids) else 0))
    return strata, cluster.sum(to_host(sum_by(strata, highest + 1)))


def _parts_by_hash(hashes: Array, strata: Array, ends: np.ndarray, cluster: Cluster) -> Array:
    """Each unit's part, where in stratum s the `ends[s, p]` lowest hashes make parts 0 to p.

    Counting units by their hashes' leading bits settles nearly all. Only those in a bucket that
    two parts share come to the host to be sorted. No two hashes are equal.
    """
    xp, (n_strata, n_ends) = array_module(hashes), ends.shape
    bits = (sum(cluster.gather(len(hashes))) // n_strata).bit_length() // 2 + 1
    buckets = (hashes >> np.uint64(64 - bits)).view(np.int64) + (strata << bits)
    counts = cluster.sum(to_host(sum_by(buckets, n_strata << bits)))
    starts = np.cumsum(counts) - counts  # in the order of strata, and then of hashes
    limits = (starts[:: 1 << bits, None] + ends).ravel()

    def part_at(places: np.ndarray, in_buckets: np.ndarray) -> np.ndarray:
        return limits.searchsorted(places, "right") - n_ends * (in_buckets >> bits)

    every = np.arange(len(counts))
    first, last = part_at(starts, every), part_at(starts + counts - 1, every)
    parts = placed_like(np.where(last > first, -1, first), hashes)[buckets]
    shared = xp.flatnonzero(parts < 0)
    everyone = cluster.gather((to_host(hashes[shared]), to_host(buckets[shared])))
    all_hashes, all_buckets = map(np.concatenate, zip(*everyone, strict=True))
    order = np.lexsort((all_hashes, all_buckets))
    in_order, settled = all_buckets[order], np.empty(len(order), np.int64)
    ranks = np.arange(len(order)) - in_order.searchsorted(in_order)
    settled[order] = part_at(starts[in_order] + ranks, in_order)
    own = sum(len(theirs) for theirs, _ in everyone[: cluster.rank])
    parts[shared] = placed_like(settled[own : own + len(shared)], parts)
    return parts
