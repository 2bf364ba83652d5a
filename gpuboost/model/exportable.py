"""What both export formats need: codes for levels, and trees that are exact on float32 rows.

A format that cannot hold a model is refused here, with the cause.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gpuboost.backends import to_host
from gpuboost.backends.portable import LARGEST
from gpuboost.data.encoding import Encoding
from gpuboost.data.schema import Schema
from gpuboost.data.table import ALL, Table
from gpuboost.data.values import Level
from gpuboost.model.forest import NODE_DTYPES, Forest, starts_of
from gpuboost.model.topology import Topology

_CODES_KEPT_BELOW = 100_000  # XGBoost gives each split a bit for every code up to its largest
_FLOAT32 = np.finfo(np.float32)
_SKIPS_INTEGERS = 2**24


def dense_on_host(table: Table) -> np.ndarray:
    block = table.take(ALL)
    return np.array(block.toarray() if table.sparse else to_host(block), np.float64)


def keeps_its_values(encoding: Encoding) -> bool:
    """Whether a categorical column's levels are whole numbers that can serve as its codes."""
    return all(
        not isinstance(level, str) and 0 <= level < _CODES_KEPT_BELOW and level == int(level)
        for level in encoding.levels or ()
    )


def exported_codes(encoding: Encoding) -> np.ndarray:
    """The number that stands for each level in an exported model."""
    levels = encoding.levels or []
    return np.array(levels, np.int64) if keeps_its_values(encoding) else np.arange(len(levels))


def needs_export_inputs(cause: str) -> ValueError:
    return ValueError(
        f"Cannot export: {cause}, so the exported model would misread X. Export with "
        "encoded_inputs=True, and give it model.export_inputs(X) in place of X."
    )


def check_columns(schema: Schema, used: np.ndarray, encoded_inputs: bool) -> None:
    """Refuse columns that float32 cannot hold, and those whose numbers would pass for codes."""
    for position in np.unique(used).tolist():
        encoding, name = schema.encoding(position), schema.describe(position)
        if encoding.origin or encoding.kind not in ("number", "category", "empty"):
            held = "integers beyond 2^53" if encoding.kind == "number" else "dates or durations"
            raise ValueError(
                f"Cannot export: {name} holds {held}, but an exported model reads only float32. "
                "Turn it into small numbers, such as days since a start, and fit again."
            )
        if encoded_inputs or keeps_its_values(encoding):
            continue
        if all(map(_converts_to_float, encoding.levels or ())):  # other text fails by itself
            raise needs_export_inputs(f"the levels of {name} are numbers, but not their own codes")


def _converts_to_float(level: Level) -> bool:
    try:
        float(level)
    except (ValueError, OverflowError):
        return False
    return True


def exportable_forest(forest: Forest, schema: Schema, encoded_inputs: bool) -> Forest:
    """A forest of at least one round that sends every float32 row to the same leaf.

    A present value goes left when `x < threshold`, a float32, even if `x` is infinite.
    """
    check_columns(schema, forest.feature[forest.feature >= 0], encoded_inputs)
    if not forest.n_trees:
        forest = _bare_round(forest.base_margin)
    thresholds = _float32_thresholds(forest, schema, encoded_inputs)
    # No comparison holds for infinity too, but its opposite, `x < -inf`, always fails.
    always_left = forest.threshold == np.inf
    thresholds[always_left] = -np.inf
    return with_children_swapped(replace(forest, threshold=thresholds), always_left)


def with_children_swapped(forest: Forest, swapped: np.ndarray) -> Forest:
    """The children of the masked splits change places, and missing values follow them."""
    forest = replace(forest, default_left=forest.default_left ^ swapped)
    order, left = np.arange(len(swapped)), Topology(forest).left[swapped]
    order[left], order[left + 1] = left + 1, left
    sizes = np.diff(forest.level_starts)[order]
    levels = [forest.levels_of(node) for node in order[sizes > 0].tolist()]
    return replace(
        forest,
        level_starts=starts_of(sizes),
        levels=np.concatenate([forest.levels[:0], *levels]),
        **{name: getattr(forest, name)[order] for name in NODE_DTYPES},
    )


def within_float32(values: np.ndarray) -> np.ndarray:
    if np.abs(values).max() > _FLOAT32.max:
        raise ValueError("Cannot export: the model's values are outside the range of float32")
    return values


def _bare_round(base_margin: np.ndarray) -> Forest:
    count = len(base_margin)
    nodes: dict[str, np.ndarray] = {
        name: np.zeros(count, dtype) for name, dtype in NODE_DTYPES.items()
    }
    nodes["feature"][:], nodes["left"][:], nodes["cover"][:] = -1, -1, 1
    return replace(
        Forest.empty(base_margin),
        tree_starts=np.arange(count + 1),
        level_starts=np.zeros(count + 1, np.int64),
        **nodes,
    )


def rounding_boundaries(thresholds: np.ndarray) -> np.ndarray:
    """For each float32, the least float64 that does not round to anything below it."""
    with np.errstate(over="ignore"):
        below = np.nextafter(thresholds, np.float32(-np.inf))
        middle = (below.astype(np.float64) + thresholds) / 2
        least = np.where(
            middle.astype(np.float32) < thresholds, np.nextafter(middle, np.inf), middle
        )
    return np.where(thresholds == -np.inf, -np.inf, np.clip(least, -LARGEST, LARGEST))


def rounded_up(thresholds: np.ndarray) -> np.ndarray:
    """As float32, in a way that leaves every float32 on the side where it was."""
    with np.errstate(over="ignore"):
        nearest = thresholds.astype(np.float32)
        return np.where(nearest < thresholds, np.nextafter(nearest, np.float32(np.inf)), nearest)


def _float32_thresholds(forest: Forest, schema: Schema, encoded_inputs: bool) -> np.ndarray:
    exact, rounded = forest.threshold, rounded_up(forest.threshold)
    nodes = np.flatnonzero((forest.feature >= 0) & ~forest.categorical & (abs(exact) < LARGEST))
    nodes = nodes[np.lexsort((exact[nodes], forest.feature[nodes]))]
    features, old, new = forest.feature[nodes], exact[nodes], rounded[nodes]
    advice = "Shift, scale or round the column, or fit on float32."
    merged = (features[1:] == features[:-1]) & (old[1:] != old[:-1]) & (new[1:] == new[:-1])
    if merged.any():
        place = int(merged.argmax())
        raise ValueError(
            f"Cannot export: the thresholds {old[place]} and {old[place + 1]} of "
            f"{schema.describe(features[place])} merge in float32. {advice}"
        )
    inexact = old != rounding_boundaries(new)  # a model that came from float32 loses nothing
    vanishing = (old != 0) & (abs(old) < float(_FLOAT32.smallest_subnormal) / 2)
    if (outside := inexact & (vanishing | (abs(old) > _FLOAT32.max))).any():
        place = int(outside.argmax())
        raise ValueError(
            f"Cannot export: the threshold {old[place]} of {schema.describe(features[place])} "
            f"is outside the range of float32. {advice}"
        )
    if not encoded_inputs and (coarse := inexact & (abs(old) > _SKIPS_INTEGERS)).any():
        place = int(coarse.argmax())
        raise needs_export_inputs(
            f"float32 has steps of {abs(np.spacing(new[place])):g} at the threshold {old[place]} "
            f"of {schema.describe(features[place])}"
        )
    return rounded.astype(np.float64)
