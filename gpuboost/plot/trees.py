"""One tree, growing from left to right so that long names have room."""

from __future__ import annotations

import textwrap
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.portable import LARGEST
from gpuboost.data.schema import Schema
from gpuboost.model.forest import Forest
from gpuboost.model.topology import Topology, leaf_means
from gpuboost.model.wording import feature_names, readable, shortened
from gpuboost.plot.canvas import PLAIN, axes, fitted

_MOST_BOXES = 1023
_LISTED_LEVELS = 4
_LINE_CHARACTERS = 26
_COLUMN_INCHES, _ROW_INCHES, _FONT_POINTS = 2.7, 0.45, 9
_SPLIT_COLOUR, _LOWERING_COLOUR, _RAISING_COLOUR = "#f2f2f2", "#cfe2f3", "#fbdcc4"


class _Box(NamedTuple):
    text: str
    colour: str
    depth: int
    children: list[int]  # places in the list of boxes
    answers: tuple[str, str] = ("", "")


def tree(model: Any, index: int = 0, *, max_depth: int | None = 4, ax: Any = None) -> Any:
    """Tree number `index`, down to `max_depth`. With several outputs, trees take turns."""
    model = fitted(model)
    if not hasattr(model, "forest_"):
        raise TypeError(f"This {type(model).__name__} has no trees to draw")
    forest = model.forest_
    if not -forest.n_trees <= index < forest.n_trees:
        raise ValueError(f"There is no tree {index}: the model has {forest.n_trees}")
    index %= forest.n_trees
    number, output = divmod(index, forest.n_outputs)
    forest = forest.rounds(number, number + 1)
    boxes = _boxes(forest, model.schema_, forest.tree_starts[output], max_depth)
    rows, n_rows = _rows(boxes)
    n_columns = boxes[-1].depth + 1
    width, height = _COLUMN_INCHES * n_columns, _ROW_INCHES * n_rows
    ax = axes(ax, width + 0.2, height + 0.6)
    ax.set(xlim=(-0.5, n_columns - 0.5), ylim=(n_rows, 0))
    ax.set_axis_off()

    # On the user's own axes the text shrinks to fit.
    room = ax.get_position().size * ax.figure.bbox.size / ax.figure.dpi
    size = _FONT_POINTS * min(1, 1.25 * room[0] / width, 1.25 * room[1] / height)
    style = {"ha": "center", "va": "center", **PLAIN}
    for box, row in zip(boxes, rows, strict=True):
        frame = {"boxstyle": "round,pad=0.35", "fc": box.colour, "ec": "gray", "lw": 0.6}
        ax.text(box.depth, row, box.text, bbox=frame, fontsize=size, **style)
        for child, answer in zip(box.children, box.answers, strict=False):
            across = [box.depth, box.depth, box.depth + 1]
            ax.plot(across, [row, rows[child], rows[child]], color="gray", linewidth=0.8)
            backing = {"fc": "white", "ec": "none", "pad": 1}
            ax.text(
                box.depth + 0.3, rows[child], answer, bbox=backing, fontsize=0.9 * size, **style
            )
    ax.set_title(f"Tree {index}{_about(model, number, output)}", **PLAIN)
    return ax


def plot_tree(
    booster: Any,
    *,
    num_trees: int | None = None,
    tree_idx: int = 0,
    rankdir: str | None = None,
    ax: Any = None,
    max_depth: int | None = None,
) -> Any:
    """`tree` with XGBoost's name and arguments, and by default at its whole depth."""
    if rankdir not in (None, "LR"):
        raise ValueError(f"rankdir must be 'LR', from left to right, not {rankdir!r}")
    return tree(booster, tree_idx if num_trees is None else num_trees, max_depth=max_depth, ax=ax)


def _about(model: Any, number: int, output: int) -> str:
    classes = getattr(model, "classes_", None)
    if model.forest_.n_outputs == 1:
        return "" if classes is None else f": log odds of {shortened(classes[1])}"
    own = f"output {output}" if classes is None else f"class {shortened(classes[output])}"
    return f": round {number}, {own}"


def _boxes(forest: Forest, schema: Schema, root: int, max_depth: int | None) -> list[_Box]:
    """A level at a time."""
    names, boxes, queue = feature_names(schema), [], [(root, 0)]
    means = leaf_means(forest, Topology(forest))
    for node, depth in queue:
        if len(queue) > _MOST_BOXES:
            raise ValueError(f"The tree has over {_MOST_BOXES} nodes to draw. Lower max_depth.")
        value, feature, left = means[node], forest.feature[node], root + forest.left[node]
        colour = _RAISING_COLOUR if value > 0 else _LOWERING_COLOUR
        if feature < 0:
            boxes.append(_Box(f"{value:+.4g}", colour, depth, []))
        elif max_depth is not None and depth >= max_depth:
            boxes.append(_Box(f"mean {value:+.3g} …", colour, depth, []))
        else:
            question, of_left = _question(forest, schema, node, shortened(names[feature]))
            children = [len(queue), len(queue) + 1]
            queue += [(left + side, depth + 1) for side in ((0, 1) if of_left else (1, 0))]
            missing_is_yes = forest.default_left[node] == of_left
            answers = ("yes, missing", "no") if missing_is_yes else ("yes", "no, missing")
            lines = textwrap.fill(question, _LINE_CHARACTERS)
            boxes.append(_Box(lines, _SPLIT_COLOUR, depth, children, answers))
    return boxes


def _question(forest: Forest, schema: Schema, node: int, name: str) -> tuple[str, bool]:
    """What a split asks, and whether "yes" is its left side."""
    encoding, threshold = schema.encoding(forest.feature[node]), forest.threshold[node]
    if encoding.levels is not None:
        codes = forest.levels_of(node)
        of_left = 2 * len(codes) <= len(encoding.levels)
        codes = codes if of_left else np.delete(np.arange(len(encoding.levels)), codes)
        if not len(codes):
            return f"{name} is present", not of_left
        listed = ", ".join(shortened(encoding.levels[code], 16) for code in codes[:_LISTED_LEVELS])
        rest = len(codes) - _LISTED_LEVELS
        return f"{name} is {listed}{f' or {rest} more' * (rest > 0)}", of_left
    if np.isinf(threshold):
        return f"{name} is present", threshold > 0
    if abs(threshold) == LARGEST:
        return (f"{name} < ∞" if threshold > 0 else f"{name} is −∞"), True
    (limit,) = readable(encoding, np.array([threshold]))
    if isinstance(limit, float):  # large numbers keep their units digit and a decimal
        limit = f"{limit:.1f}" if 1e5 <= abs(limit) < 1e16 else f"{limit:.6g}"
    return f"{name} < {limit}{' s' * (encoding.kind == 'duration')}", True


def _rows(boxes: list[_Box]) -> tuple[list[float], float]:
    """Each box's distance from the top, and the height of them all."""
    rows = [0.0] * len(boxes)

    def place(number: int, top: float) -> float:
        box = boxes[number]
        if not box.children:
            rows[number] = top + 0.5
            return top + 1
        # The gap lets the answers clear a box of several lines.
        middle = place(box.children[0], top) + 0.35 * (box.text.count("\n") + 0.5)
        bottom = place(box.children[1], middle)
        rows[number] = sum(rows[child] for child in box.children) / 2
        return bottom

    return rows, place(0, 0)
