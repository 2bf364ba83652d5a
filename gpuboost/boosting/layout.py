"""Sizing and allocating the state of growing trees."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends import Array, Backend
from gpuboost.backends.records import JOB, NODE, ROUTE, RULES, TREE, UNIT_RANGE
from gpuboost.backends.structures import Growth, Shapes
from gpuboost.boosting.constraints import interaction_groups, monotone_directions
from gpuboost.boosting.objectives import Objective
from gpuboost.boosting.parameters import Parameters
from gpuboost.boosting.rows import Rows
from gpuboost.data.binning import BinnedTable
from gpuboost.data.schema import Schema

_MOST_SLOTS = 1536
_MOST_TREES = 256
_MOST_LEAVES = 1 << 22
_PROBABILITY_UNIT = -26  # no finer is needed for gradients that are differences of probabilities


class Layout(NamedTuple):
    n_trees: int  # how many grow together
    max_depth: int
    max_pairs: int
    best_first: bool
    batch: int  # pairs of one tree that are searched together
    kept_slots: int
    slots: int


def plan_layout(
    backend: Backend,
    settings: Parameters,
    n_rows: int,
    n_bins: int,
    n_outputs: int,
    rows: Rows | None = None,
) -> Layout:
    """`n_rows` counts the whole cluster's. With `rows`, all its workers agree on the layout."""
    budgets = backend.histogram_budget(), backend.batch_budget()
    if rows is not None:
        budgets = tuple(map(min, zip(*rows.cluster.gather(budgets), strict=True)))
    return layout_within(budgets, settings, n_rows, n_bins, n_outputs)


def layout_within(
    budgets: tuple[int, ...], settings: Parameters, n_rows: int, n_bins: int, n_outputs: int
) -> Layout:
    """`budgets` are a backend's for histograms, and for the trees that grow together."""
    max_depth = min(settings.max_depth or n_rows, n_rows)
    max_pairs = min(settings.max_leaves or n_rows, n_rows, 1 << min(max_depth, 31), _MOST_LEAVES)
    best_first = settings.grow_policy == "lossguide" and settings.max_leaves > 0
    searched = max_pairs if best_first else min(max_pairs, 1 << min(max_depth - 1, 31))
    widest = 1 if best_first else min(searched, 1 << min(max(max_depth - 2, 0), 31))

    histogram_bytes = 16 * n_bins
    affordable = min(max(budgets[0] // histogram_bytes, 3), _MOST_SLOTS)
    if searched <= affordable:
        batch, kept, slots = widest, searched, searched
    else:  # later pairs are searched in scratch slots, and their children cannot subtract
        batch = min(widest, max(affordable // 6, 1))
        kept, slots = affordable - 2 * batch, affordable
    tree_bytes = slots * histogram_bytes + 24 * n_rows + 2 * max_pairs * NODE.itemsize
    rounds_of_trees = -(-n_outputs // min(max(budgets[1] // tree_bytes, 1), _MOST_TREES))
    n_trees = -(-n_outputs // rounds_of_trees)
    return Layout(n_trees, max_depth, max_pairs, best_first, batch, kept, slots)


def drawn_features(share: float, n_features: int) -> int:
    return max(1, int(share * n_features + 1e-9))


def _rules(
    layout: Layout, objective: Objective, rows: Rows, n_features: int, set_words: int
) -> np.ndarray:
    settings = objective.settings
    tree_features = drawn_features(settings.colsample_bytree, n_features)
    level_features = drawn_features(settings.colsample_bylevel, tree_features)
    of_probabilities = objective.link in ("logistic", "softmax") and rows.weights is None
    own_scale = of_probabilities and not callable(settings.objective)
    derived: dict[str, Any] = layout._asdict() | {
        "max_weight": settings.max_delta_step or np.inf,
        "seed": int(settings.random_state) % 2**64,
        "total_rows": rows.total_rows,
        "finest_unit": _PROBABILITY_UNIT if own_scale else -UNIT_RANGE,
        "n_features": n_features,
        "tree_features": tree_features,
        "level_features": level_features,
        "node_features": drawn_features(settings.colsample_bynode, level_features),
        "set_words": set_words,
        "every_row": settings.subsample == 1 and rows.all_count and rows.held_out is None,
        "clustered": rows.cluster.size > 1,
    }
    values = vars(settings) | derived
    return np.array([tuple(values[name] for name in RULES.names or ())], RULES)


def growth_shapes(layout: Layout, n_rows: int, n_bins: int, set_words: int) -> Shapes:
    n_trees, capacity = layout.n_trees, 2 * layout.max_pairs - 1
    shapes: Shapes = {
        "trees": ((n_trees,), TREE),
        "nodes": ((n_trees, capacity), NODE),
        "routes": ((n_trees, capacity), ROUTE),
        "values": ((n_trees, capacity), np.float64),
        "rows": ((n_trees, 2, n_rows), np.uint32),
        "gradients": ((n_trees, n_rows, 2), np.int64),
        "totals": ((n_trees, 2), np.int64),
        "histograms": ((n_trees * layout.slots, n_bins, 2), np.int64),
        "jobs": ((n_trees * layout.batch,), JOB),
    }
    if set_words:
        shapes["sets"] = (n_trees * capacity * set_words,), np.uint32
    return shapes


def allocate(backend: Backend, shapes: Shapes, zeroed: tuple[str, ...] = ()) -> dict[str, Array]:
    arrays = {}
    for name, (shape, dtype) in shapes.items():
        empty = backend.empty_records if np.dtype(dtype).names else backend.xp.empty
        arrays[name] = (backend.xp.zeros if name in zeroed else empty)(shape, dtype)
    return arrays


def allocate_growth(
    layout: Layout, objective: Objective, rows: Rows, binned: BinnedTable, schema: Schema
) -> Growth:
    backend, settings, binning = rows.backend, objective.settings, binned.binner.host
    n_trees, capacity = layout.n_trees, 2 * layout.max_pairs - 1

    def placed(array: np.ndarray | None, wanted: Any = True) -> Array:
        return backend.to_device(array) if wanted and array is not None else None

    set_words = -(-int(np.diff(binning.offsets)[binning.categorical > 0].max(initial=0)) // 32)
    if n_trees * capacity * set_words >= 1 << 31:
        raise ValueError("Trees this large cannot split on so many categories. Set max_leaves.")
    monotone = monotone_directions(settings.monotone_constraints, schema)
    shapes = growth_shapes(layout, rows.n_rows, int(binning.offsets[-1]), set_words)
    arrays = {"sets": None} | allocate(backend, shapes, zeroed=("values", "sets", "totals"))
    growth = Growth(
        rules=placed(_rules(layout, objective, rows, schema.n_features, set_words)),
        **arrays,
        categorical=placed(binning.categorical, set_words),
        monotone=placed(monotone, monotone.any() or settings.max_delta_step),
        interactions=placed(interaction_groups(settings.interaction_constraints, schema)),
        scratch=None,
    )
    return growth._replace(scratch=backend.growth_scratch(binned.bins, growth))


def first_trees(growth: Growth, count: int) -> Growth:
    """The same state, for growing fewer trees."""
    per_tree = "trees", "nodes", "routes", "values", "rows", "gradients", "totals"
    return growth._replace(**{name: getattr(growth, name)[:count] for name in per_tree})
