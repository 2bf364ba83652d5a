"""A trained forest as flat host arrays, in the units of the user's table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

NODE_DTYPES = {
    "feature": np.int32,
    "left": np.int32,
    "threshold": np.float64,
    "default_left": np.bool_,
    "categorical": np.bool_,
    "value": np.float64,
    "gain": np.float64,
    "cover": np.float64,
}


@dataclass(frozen=True, eq=False)
class Forest:
    """Trees in the order grown: tree `t` adds to output `t % n_outputs`.

    A margin is `base_margin` plus each tree's leaf value, added in that order. A missing value
    follows `default_left`. Any other goes left when `min(x, largest float64) < threshold`, or at a
    categorical node when its level code is listed. Children come after their parent.
    """

    base_margin: np.ndarray  # (outputs,)
    tree_starts: np.ndarray  # (trees + 1,) each tree's first node, its root
    feature: np.ndarray  # (nodes,) -1 at a leaf
    left: np.ndarray  # counted from the tree's root; the right child is next; -1 at a leaf
    threshold: np.ndarray  # 0 at leaves and categorical nodes; may be infinite
    default_left: np.ndarray
    categorical: np.ndarray
    value: np.ndarray  # already shrunk; at a split, what the node would add as a leaf
    gain: np.ndarray  # XGBoost's loss change, which has no factor of a half
    cover: np.ndarray  # sum of hessians
    level_starts: np.ndarray  # (nodes + 1,) each node's stretch of `levels`
    levels: np.ndarray  # int32 codes that go left, ascending within a node

    @classmethod
    def empty(cls, base_margin: np.ndarray) -> Forest:
        return cls(
            base_margin=np.asarray(base_margin, np.float64),
            tree_starts=np.zeros(1, np.int64),
            level_starts=np.zeros(1, np.int64),
            levels=np.zeros(0, np.int32),
            **{name: np.zeros(0, dtype) for name, dtype in NODE_DTYPES.items()},
        )

    @classmethod
    def join(cls, parts: Sequence[Forest]) -> Forest:
        """All the parts' trees in order, on the first part's base margin."""

        def joined_starts(name: str) -> np.ndarray:
            return starts_of(np.concatenate([np.diff(getattr(part, name)) for part in parts]))

        return cls(
            base_margin=parts[0].base_margin,
            tree_starts=joined_starts("tree_starts"),
            level_starts=joined_starts("level_starts"),
            **{
                name: np.concatenate([getattr(part, name) for part in parts])
                for name in (*NODE_DTYPES, "levels")
            },
        )

    @property
    def n_outputs(self) -> int:
        return len(self.base_margin)

    @property
    def n_trees(self) -> int:
        return len(self.tree_starts) - 1

    @property
    def n_rounds(self) -> int:
        return self.n_trees // self.n_outputs

    def levels_of(self, node: int) -> np.ndarray:
        return self.levels[self.level_starts[node] : self.level_starts[node + 1]]

    def rounds(self, start: int, stop: int) -> Forest:
        """The trees of rounds `start` to `stop - 1`, on the same base margin."""
        tree_starts = self.tree_starts[start * self.n_outputs : stop * self.n_outputs + 1]
        first, last = tree_starts[0], tree_starts[-1]
        level_starts = self.level_starts[first : last + 1]
        return Forest(
            base_margin=self.base_margin,
            tree_starts=tree_starts - first,
            level_starts=level_starts - level_starts[0],
            levels=self.levels[level_starts[0] : level_starts[-1]],
            **{name: getattr(self, name)[first:last] for name in NODE_DTYPES},
        )

    def weighted(self, tree_weights: np.ndarray) -> Forest:
        """The forest with each tree's values multiplied by its weight."""
        return replace(self, value=self.value * np.repeat(tree_weights, np.diff(self.tree_starts)))


def starts_of(sizes: np.ndarray) -> np.ndarray:
    """Where each of the stretches of these sizes starts, followed by their total."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
