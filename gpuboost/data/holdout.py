"""Setting rows aside for validation, by a hash and so the same everywhere."""

from __future__ import annotations

import numpy as np

from gpuboost.backends import to_host
from gpuboost.backends.hashing import mix
from gpuboost.data.examples import Examples

_HOLDOUT_STREAM = np.array([2**63 + 1], np.uint64)  # beyond any tree's number


def hold_out(
    examples: Examples, fraction: float, seed: int, stratified: bool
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
    held = np.isin(units, candidates[_chosen(strata, fraction, seed)])
    if not held.any():
        kind = "rows" if examples.queries is None else "queries"
        raise ValueError(
            f"validation_fraction={fraction} of {len(candidates)} {kind} leaves none to validate on"
        )
    return examples.subset(np.flatnonzero(~held)), examples.subset(np.flatnonzero(held))


def _chosen(strata: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """The places with the lowest hashes in each stratum."""
    key = mix(int(seed) % 2**64, _HOLDOUT_STREAM)
    hashes, sizes = mix(key, np.arange(len(strata))), np.bincount(strata)
    shares = np.diff(np.rint(np.cumsum(sizes) * fraction), prepend=0)  # rounding does not pile up
    chosen = []
    for size, share, places in zip(
        sizes, shares, np.split(np.argsort(strata, kind="stable"), np.cumsum(sizes)), strict=False
    ):
        if (count := int(min(share, size - 1))) > 0:
            chosen.append(places[np.argpartition(hashes[places], count)[:count]])
    return np.concatenate(chosen) if chosen else np.zeros(0, np.int64)
