"""Checks that a forest from outside is safe for compiled code, which reads it unchecked."""

from __future__ import annotations

import numpy as np

from gpuboost.data.schema import Schema
from gpuboost.model.forest import NODE_DTYPES, Forest


def check_forest(forest: Forest, schema: Schema) -> None:
    """Raise a ValueError that names the first fault."""
    _check_lengths(forest)
    _check_shape(forest)
    _check_splits(forest, schema)


def _check_lengths(forest: Forest) -> None:
    n_nodes = len(forest.feature)
    for name in NODE_DTYPES:
        if len(getattr(forest, name)) != n_nodes:
            raise ValueError(f"{name} has {len(getattr(forest, name))} values for {n_nodes} nodes")
    if not _are_starts(forest.tree_starts, n_nodes) or not np.diff(forest.tree_starts).all():
        raise ValueError(f"tree_starts does not divide {n_nodes} nodes into trees")
    starts = forest.level_starts
    if len(starts) != n_nodes + 1 or not _are_starts(starts, len(forest.levels)):
        raise ValueError(f"level_starts does not divide the levels among {n_nodes} nodes")
    if not forest.n_outputs or forest.n_trees % forest.n_outputs:
        raise ValueError(
            f"{forest.n_trees} trees do not make whole rounds for {forest.n_outputs} outputs"
        )
    if not np.isfinite(forest.base_margin).all():
        raise ValueError("base_margin is not finite")


def _are_starts(starts: np.ndarray, total: int) -> bool:
    ends_match = len(starts) > 0 and starts[0] == 0 and starts[-1] == total
    return bool(ends_match and (starts[1:] >= starts[:-1]).all())


def _check_shape(forest: Forest) -> None:
    """Children that follow their parent, with one parent each, can only form trees."""
    sizes = np.diff(forest.tree_starts)
    roots = np.repeat(forest.tree_starts[:-1], sizes)
    place = np.arange(len(roots)) - roots
    left, split = forest.left.astype(np.int64), forest.feature >= 0
    _refuse(forest, ~split & (left != -1), "is a leaf, yet has a child index")
    outside = (left < 0) | (left + 1 >= np.repeat(sizes, sizes))
    _refuse(forest, split & outside, "has a child index outside its tree")
    _refuse(forest, split & (left <= place), "has a child index not after its own: a cycle")
    children = (roots + left)[split]
    parents = np.bincount(np.concatenate([children, children + 1]), minlength=len(roots))
    _refuse(forest, parents > 1, "is the child of two nodes")
    _refuse(forest, (parents == 0) & (place > 0), "is the child of no node")


def _check_splits(forest: Forest, schema: Schema) -> None:
    feature, split = forest.feature, forest.feature >= 0
    unknown = (feature < -1) | (feature >= schema.n_features)
    _refuse(forest, unknown, f"has a feature number outside the model's {schema.n_features}")
    _refuse(forest, ~np.isfinite(forest.value), "has a value that is not finite")
    for name in ("threshold", "gain", "cover"):
        _refuse(forest, np.isnan(getattr(forest, name)), f"has a {name} that is NaN")
    _refuse(forest, (forest.cover < 0) | np.isinf(forest.cover), "has a negative or infinite cover")

    level_counts = np.zeros(schema.n_features + 1, np.int64)  # the last is for leaves
    for position, encoding in schema.encodings.items():
        level_counts[position] = len(encoding.levels or ())
    n_levels = level_counts[feature]
    wrong_kind = forest.categorical != (split & (n_levels > 0))
    _refuse(forest, wrong_kind, "has a kind of split that does not suit its feature")
    listed = np.diff(forest.level_starts)
    _refuse(forest, ~forest.categorical & (listed > 0), "lists levels, yet is not categorical")

    owner, levels = np.repeat(np.arange(len(feature)), listed), forest.levels
    faulty = np.zeros(len(feature), bool)
    faulty[owner[(levels < 0) | (levels >= n_levels[owner])]] = True
    _refuse(forest, faulty, "has a level code that its feature lacks")
    faulty[owner[1:][(owner[1:] == owner[:-1]) & (levels[1:] <= levels[:-1])]] = True
    _refuse(forest, faulty, "has level codes that are repeated or out of order")


def _refuse(forest: Forest, faulty: np.ndarray, fault: str) -> None:
    if faulty.any():
        node = int(faulty.argmax())
        tree = int(np.searchsorted(forest.tree_starts, node, side="right")) - 1
        raise ValueError(f"node {node - forest.tree_starts[tree]} of tree {tree} {fault}")
