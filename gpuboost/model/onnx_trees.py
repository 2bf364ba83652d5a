"""A forest as the attributes of ONNX's TreeEnsembleRegressor, which has no test for a set.

A small set becomes a chain of tests for equality that share their true branch. ONNX Runtime loads
a tree by recursion, so long chains overflow its stack, and the newer operator's set test is
expanded into just such a chain. Any other set is therefore looked up before the trees run.

Sets that lie inside one another form a nest, and share one lookup: it gives a level's depth, the
number of the nest's sets that hold it, and a split becomes a threshold on that. The splits of a
target-encoded column are nested, so thousands of large sets cost about as much as a few.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from onnx import numpy_helper

from gpuboost.data.schema import Schema
from gpuboost.model.forest import Forest, starts_of
from gpuboost.model.topology import Topology

MAX_DEPTH = 800  # chains included; ONNX Runtime 1.32 overflows a 1 MB stack before 1,500
_MAX_CHAIN = 65  # XGBoost's default for the levels in a set, and one more for missing values
# A lookup costs time and memory for every row, so few are made just to shrink the file.
_MAX_OPTIONAL_LOOKUPS = 64
_MIN_TESTS_SAVED = 256
_MAX_NESTS_TRIED = 64  # for each set, which keeps the search linear


class Lookups(NamedTuple):
    """One table for all nests. Nest `i` finds a level's depth under `offsets[i] + level`."""

    sources: np.ndarray  # (nests,) each one's place in `Ensemble.columns`
    offsets: np.ndarray  # (nests,)
    keys: np.ndarray  # a key that is absent has the depth 0
    depths: np.ndarray


@dataclass
class _Nest:
    column: int
    sets: list[np.ndarray] = field(default_factory=list)  # each holds the next
    nodes: list[list[int]] = field(default_factory=list)  # the splits that use each

    @property
    def n_tests(self) -> int:
        return sum(len(own) * len(nodes) for own, nodes in zip(self.sets, self.nodes, strict=True))


class Ensemble:
    """Its features are the model's, minus the level in each of `columns`, and each nest's depth.

    Missing and unseen values are one more level, after the last. Levels are negated because ONNX
    Runtime 1.21 to 1.23 take time exponential in a tree's depth to load chains of 1 to 64.
    """

    def __init__(self, forest: Forest, schema: Schema) -> None:
        """`forest` is from `exportable_forest`."""
        self._forest, self._shape = forest, Topology(forest)
        if (depth := len(self._shape.levels)) > MAX_DEPTH:
            raise ValueError(
                f"Cannot export: a tree is {depth:,} splits deep, which could overflow ONNX "
                f"Runtime's stack. Fit again with a max_depth of at most {MAX_DEPTH:,}."
            )
        self.columns: list[int] = np.unique(forest.feature[forest.categorical]).tolist()
        n_levels = {column: len(schema.levels[column] or ()) + 1 for column in self.columns}
        self._feature, self._threshold = forest.feature.astype(np.int64), forest.threshold.copy()
        self._feature[forest.categorical] = schema.n_features + np.searchsorted(
            self.columns, forest.feature[forest.categorical]
        )
        self._true_is_left = np.ones(len(forest.feature), bool)
        self._chains: dict[int, np.ndarray] = {}
        for node in np.flatnonzero(forest.categorical).tolist():
            side = _smaller_side(forest, node, n_levels[forest.feature[node]])
            self._true_is_left[node], self._chains[node] = side
        nests = self._nests_to_look_up()
        self.lookups = _lookups(nests, self.columns, n_levels) if nests else None
        for feature, nest in enumerate(nests, schema.n_features + len(self.columns)):
            for depth, nodes in enumerate(nest.nodes, 1):
                self._feature[nodes], self._threshold[nodes] = feature, depth
                self._true_is_left[nodes] ^= True  # a level of less depth is outside the set
                for node in nodes:
                    del self._chains[node]

    def _chain_lengths(self) -> np.ndarray:
        lengths = np.zeros(len(self._feature), np.int64)
        lengths[list(self._chains)] = [len(own) for own in self._chains.values()]
        return lengths

    def _nests_to_look_up(self) -> list[_Nest]:
        """Those with a set that must not be a chain, and those that save the most tests."""
        shape, lengths = self._shape, self._chain_lengths()
        too_long, tests_above = lengths > _MAX_CHAIN, np.zeros(len(lengths), np.int64)
        spare_depth = MAX_DEPTH - len(shape.levels)
        for splits in shape.levels:
            too_long[splits] |= lengths[splits] > spare_depth - tests_above[splits]
            tests = tests_above[splits] + lengths[splits] * ~too_long[splits]
            tests_above[shape.left[splits]] = tests_above[shape.left[splits] + 1] = tests
        needed, optional = [], []
        for nest in _nests(self._forest.feature, self._chains):
            if any(too_long[nodes].any() for nodes in nest.nodes):
                needed.append(nest)
            elif nest.n_tests >= _MIN_TESTS_SAVED:
                optional.append(nest)
        return needed + sorted(optional, key=lambda nest: -nest.n_tests)[:_MAX_OPTIONAL_LOOKUPS]

    def attributes(self) -> dict[str, Any]:
        forest, shape, chain_lengths = self._forest, self._shape, self._chain_lengths()
        lengths = np.maximum(chain_lengths, 1)
        starts, owner = starts_of(lengths), np.repeat(np.arange(len(lengths)), lengths)
        tree, is_split, is_test = shape.tree[owner], shape.is_split[owner], chain_lengths[owner] > 0
        places, roots = np.arange(len(owner)), starts[shape.roots][tree]
        if_true = starts[shape.left + ~self._true_is_left][owner]
        if_false = starts[shape.left + self._true_is_left][owner]
        if_false = np.where(places + 1 < starts[owner + 1], places + 1, if_false)
        values = self._threshold[owner]
        values[is_test] = -np.concatenate([np.zeros(0), *self._chains.values()])
        modes = np.where(is_test, "BRANCH_EQ", np.where(is_split, "BRANCH_LT", "LEAF"))
        integers = {
            "nodes_treeids": tree,
            "nodes_nodeids": places - roots,
            "nodes_featureids": self._feature[owner] * is_split,
            "nodes_truenodeids": (if_true - roots) * is_split,
            "nodes_falsenodeids": (if_false - roots) * is_split,
            "nodes_missing_value_tracks_true": (forest.default_left & ~forest.categorical)[owner],
            "target_treeids": tree[~is_split],
            "target_nodeids": (places - roots)[~is_split],
            "target_ids": tree[~is_split] % forest.n_outputs,
        }
        return {
            "n_targets": forest.n_outputs,
            "nodes_modes": modes.tolist(),
            "nodes_values_as_tensor": numpy_helper.from_array(values),
            "target_weights_as_tensor": numpy_helper.from_array(forest.value[~shape.is_split]),
            "base_values_as_tensor": numpy_helper.from_array(forest.base_margin),
            **{name: array.astype(np.int64).tolist() for name, array in integers.items()},
        }


def _smaller_side(forest: Forest, node: int, n_levels: int) -> tuple[bool, np.ndarray]:
    """Whether it is the left one, and its levels. An empty side gets a level that no row has."""
    levels = forest.levels_of(node).astype(np.int32)
    if forest.default_left[node]:
        levels = np.append(levels, np.int32(n_levels - 1))
    if not (is_left := 2 * len(levels) <= n_levels):
        levels = np.delete(np.arange(n_levels, dtype=np.int32), levels)
    return is_left, levels if len(levels) else np.array([n_levels], np.int32)


def _nests(columns: np.ndarray, sets: dict[int, np.ndarray]) -> list[_Nest]:
    """From the largest down, a set joins a recently used nest that holds it, or starts one."""
    users = defaultdict(list)
    for node, levels in sets.items():
        users[int(columns[node]), levels.tobytes()].append(node)
    nests: list[_Nest] = []
    recent: dict[int, list[tuple[_Nest, set[int]]]] = defaultdict(list)  # with its innermost set
    for (column, _), nodes in sorted(users.items(), key=lambda item: -len(item[0][1])):
        members, tried = set(sets[nodes[0]].tolist()), recent[column]
        place = next((i for i, (_, innermost) in enumerate(tried) if members <= innermost), None)
        if place is None:
            nests.append(nest := _Nest(column))
        else:
            nest = tried.pop(place)[0]
        nest.sets.append(sets[nodes[0]])
        nest.nodes.append(nodes)
        recent[column] = [(nest, members), *tried[: _MAX_NESTS_TRIED - 1]]
    return nests


def _lookups(nests: list[_Nest], columns: list[int], n_levels: dict[int, int]) -> Lookups:
    offsets = starts_of(np.array([n_levels[nest.column] + 1 for nest in nests]))[:-1]
    keys, depths = [], []
    for nest, offset in zip(nests, offsets, strict=True):
        levels, counts = np.unique(np.concatenate(nest.sets), return_counts=True)
        keys.append(offset + levels)
        depths.append(counts)
    sources = np.searchsorted(columns, [nest.column for nest in nests]).astype(np.int64)
    return Lookups(sources, offsets, np.concatenate(keys), np.concatenate(depths))
