"""What both export formats need: float32 inputs, and trees that are exact on them.

A format that cannot hold a model is refused here, with the cause.
"""

from __future__ import annotations

import warnings
from dataclasses import replace

import numpy as np

from gpuboost.backends import to_host
from gpuboost.backends.portable import LARGEST
from gpuboost.data.encoding import Encoding
from gpuboost.data.schema import Schema
from gpuboost.data.table import ALL, Table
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


def exported_inputs(schema: Schema, table: Table) -> np.ndarray:
    """The float32 matrix that an exported model reads."""
    inputs = dense_on_host(table)
    for position, encoding in schema.encodings.items():
        if encoding.levels is not None:
            known = ~np.isnan(inputs[:, position])
            codes = inputs[known, position].astype(np.int64)
            inputs[known, position] = exported_codes(encoding)[codes]
    return (inputs + schema.origins).astype(np.float32, order="C")


def check_columns(schema: Schema, used: np.ndarray, reads_frames: bool) -> None:
    """Refuse columns that float32 cannot hold, and warn of those that must first be encoded."""
    coded = []
    for position in np.unique(used).tolist():
        encoding, name = schema.encoding(position), schema.describe(position)
        if encoding.origin or encoding.kind not in ("number", "category", "empty"):
            held = "integers beyond 2^53" if encoding.kind == "number" else "dates or durations"
            raise ValueError(
                f"Cannot export: {name} holds {held}, but an exported model reads only float32. "
                "Turn it into small numbers, such as days since a start, and fit again."
            )
        in_frame = reads_frames and (schema.names is not None or schema.numbered)
        if encoding.levels is not None and (in_frame or not keeps_its_values(encoding)):
            coded.append(name)
    causes = []
    if coded:
        causes.append(f"reads {', '.join(coded[:5])}{'...' * (len(coded) > 5)} as codes")
    if schema.missing == schema.missing:
        causes.append(f"does not know that {schema.missing!r} means missing")
    if causes:
        warnings.warn(
            f"The exported model {' and '.join(causes)}. Give it model.export_inputs(X), not X.",
            stacklevel=5,
        )


def exportable_forest(forest: Forest, schema: Schema, reads_frames: bool = False) -> Forest:
    """A forest that sends every float32 row to the same leaf, in the form that exports share.

    A row goes left when `x < threshold`, a float32. At a categorical node `levels` holds the
    exported codes that go right, and all else goes left, as an unseen level must follow NaN.
    There is at least one round.
    """
    check_columns(schema, forest.feature[forest.feature >= 0], reads_frames)
    if not forest.n_trees:
        forest = _bare_round(forest.base_margin)
    thresholds = _float32_thresholds(forest, schema)
    listed = _codes_against_default(forest, schema)
    sizes = np.zeros(len(thresholds), np.int64)
    sizes[list(listed)] = [len(codes) for codes in listed.values()]
    # No comparison holds for infinity too, but its opposite, `x < -inf`, always fails.
    always_left = (forest.threshold == np.inf) | (
        forest.categorical & (sizes == 0) & forest.default_left
    )
    thresholds[always_left | (forest.categorical & (sizes == 0))] = -np.inf
    turned = always_left | ((sizes > 0) & ~forest.default_left)
    forest = replace(
        forest,
        threshold=thresholds,
        default_left=forest.default_left ^ turned,
        categorical=sizes > 0,
    )
    order, left = np.arange(len(sizes)), Topology(forest).left[turned]
    order[left], order[left + 1] = left + 1, left
    codes = [listed[node] for node in order[sizes[order] > 0].tolist()]
    return replace(
        forest,
        level_starts=starts_of(sizes[order]),
        levels=np.concatenate([np.zeros(0, np.int64), *codes]),
        **{name: getattr(forest, name)[order] for name in NODE_DTYPES},
    )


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


def _codes_against_default(forest: Forest, schema: Schema) -> dict[int, np.ndarray]:
    """For each categorical node, the exported codes that do not go the way of missing values."""
    features = np.unique(forest.feature[forest.categorical]).tolist()
    codes = {feature: exported_codes(schema.encoding(feature)) for feature in features}
    listed = {}
    for node in np.flatnonzero(forest.categorical).tolist():
        own, left = codes[forest.feature[node]], forest.levels_of(node)
        listed[node] = np.delete(own, left) if forest.default_left[node] else own[left]
    return listed


def rounding_boundaries(thresholds: np.ndarray) -> np.ndarray:
    """For each float32, the least float64 that does not round to anything below it."""
    with np.errstate(over="ignore"):
        below = np.nextafter(thresholds, np.float32(-np.inf))
        middle = (below.astype(np.float64) + thresholds) / 2
        least = np.where(
            middle.astype(np.float32) < thresholds, np.nextafter(middle, np.inf), middle
        )
    return np.where(thresholds == -np.inf, -np.inf, np.clip(least, -LARGEST, LARGEST))


def _float32_thresholds(forest: Forest, schema: Schema) -> np.ndarray:
    """Each threshold rounded up, which leaves every float32 on the side where it was."""
    exact = forest.threshold
    with np.errstate(over="ignore"):
        nearest = exact.astype(np.float32)
        rounded = np.where(nearest < exact, np.nextafter(nearest, np.float32(np.inf)), nearest)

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
    if (coarse := inexact & (abs(old) > _SKIPS_INTEGERS)).any():
        place = int(coarse.argmax())
        warnings.warn(
            f"The exported model reads {schema.describe(features[place])} as float32, which has "
            f"steps of {abs(np.spacing(new[place])):g} at the threshold {old[place]}. Values "
            f"within a step of a threshold may change sides. {advice}",
            stacklevel=5,
        )
    return rounded.astype(np.float64)
