"""Collecting grown trees into a Forest. They wait on the device and come down in bulk."""

from __future__ import annotations

import numpy as np

from gpuboost.backends import Backend, to_host
from gpuboost.backends.records import MISSING_LEFT, ROUTE, SET_SPLIT, TREE
from gpuboost.backends.structures import Binning, Growth, Shapes, TreeBuffer
from gpuboost.boosting.layout import allocate
from gpuboost.model.forest import Forest, starts_of


def buffer_shapes(budget: int, n_trees: int, n_at_once: int, capacity: int, words: int) -> Shapes:
    """Room for a fit's `n_trees`, or else for as many as the budget allows."""
    tree_bytes = capacity * (ROUTE.itemsize + 3 * 8 + 4 * words)
    room = max(min(n_trees, budget // tree_bytes), n_at_once)
    return {
        "trees": ((room,), TREE),
        "routes": ((room, capacity), ROUTE),
        "values": ((room, capacity), np.float64),
        "gains": ((room, capacity), np.float64),
        "hessians": ((room, capacity), np.int64),
        "sets": ((room, capacity, words), np.uint32),
    }


class Harvest:
    def __init__(
        self, backend: Backend, binning: Binning, growth: Growth, start: Forest, n_trees: int
    ) -> None:
        """`n_trees` is how many are likely to be added."""
        n_at_once, capacity = growth.values.shape
        self._backend, self._binning, self._parts = backend, binning, [start]
        words = 0 if growth.sets is None else len(growth.sets) // growth.values.size
        shapes = buffer_shapes(backend.buffer_budget(), n_trees, n_at_once, capacity, words)
        self._buffer = TreeBuffer(**allocate(backend, shapes))
        self._waiting = self._widest = 0

    def add(self, growth: Growth, n_nodes: int) -> None:
        """Keep a copy of the trees in `growth`, none of which has more than `n_nodes`."""
        if self._waiting + len(growth.trees) > len(self._buffer.trees):
            self._bring_down()
        self._backend.keep_trees(growth, n_nodes, self._buffer, self._waiting)
        self._waiting += len(growth.trees)
        self._widest = max(self._widest, n_nodes)

    def forest(self) -> Forest:
        self._bring_down()
        if len(self._parts) > 1:
            self._parts = [Forest.join(self._parts)]
        return self._parts[0]

    def _bring_down(self) -> None:
        if not self._waiting:
            return
        read, held = self._backend.read_records, np.s_[: self._waiting, : self._widest]
        buffer = self._buffer
        trees = read(buffer.trees[: self._waiting], TREE)
        if trees["overflowed"].any():
            raise ValueError(
                "Training diverged: a gradient became infinite or NaN. "
                "Lower learning_rate, or set max_delta_step."
            )
        sizes = 2 * trees["n_pairs"] - 1
        real = np.arange(self._widest) < sizes[:, None]
        routes = read(buffer.routes[held], ROUTE)[real]
        values, gains, hessians = (to_host(own[held])[real] for own in buffer[2:5])
        is_split = routes["left"] != np.nonzero(real)[1]
        is_set = routes["kind"] == SET_SPLIT
        default_left = is_split & (routes["kind"] == MISSING_LEFT)
        n_levels, levels = np.zeros(len(routes), np.int64), np.zeros(0, np.int32)
        if is_set.any():
            words = to_host(buffer.sets[held])[real][is_set]
            default_left[is_set] = words[:, 0] & 1
            n_levels[is_set], levels = self._levels(routes["feature"][is_set], words)
        self._parts.append(
            Forest(
                base_margin=self._parts[0].base_margin,
                tree_starts=starts_of(sizes),
                feature=np.where(is_split, routes["feature"], -1),
                left=np.where(is_split, routes["left"], -1),
                threshold=np.where(is_split & ~is_set, self._thresholds(routes), 0.0),
                default_left=default_left,
                categorical=is_set,
                value=values + 0.0,  # no negative zeros
                gain=np.where(is_split, gains, 0.0),
                cover=hessians * np.repeat(trees["h_unit"], sizes),
                level_starts=starts_of(n_levels),
                levels=levels,
            )
        )
        self._waiting = self._widest = 0

    def _thresholds(self, routes: np.ndarray) -> np.ndarray:
        """The edge after each split's last left bin; beyond the ends, an infinity."""
        starts, edges = self._binning.edge_starts, self._binning.edges
        edge = starts[routes["feature"]] + routes["split"] - 1
        inside = (routes["split"] > 0) & (edge < starts[routes["feature"] + 1])
        thresholds = np.where(routes["split"] > 0, np.inf, -np.inf)
        thresholds[inside] = edges[edge[inside]]
        return thresholds

    def _levels(self, features: np.ndarray, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How many level codes each set of bins holds, and all of them, set by set."""
        starts, owners, codes = self._binning.edge_starts, [], []
        for feature in np.unique(features):
            own = np.flatnonzero(features == feature)
            level_bins = self._binning.edges[starts[feature] : starts[feature + 1]].astype(np.int64)
            used_words = words[own, : level_bins.max(initial=0) // 32 + 1].astype("<u4", order="C")
            bits = np.unpackbits(used_words.view(np.uint8), axis=1, bitorder="little").view(bool)
            place, code = np.divmod(np.flatnonzero(bits.take(level_bins, axis=1)), len(level_bins))
            owners.append(own[place])
            codes.append(code)
        owner = np.concatenate(owners)
        ordered = np.concatenate(codes)[np.argsort(owner, kind="stable")]
        return np.bincount(owner, minlength=len(features)), ordered.astype(np.int32)
