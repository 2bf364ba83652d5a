"""Reading the columns and trees of XGBoost's JSON model."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from gpuboost.boosting.links import margin_of
from gpuboost.data.encoding import MAX_LEVELS, Encoding
from gpuboost.data.names import describe
from gpuboost.data.schema import Schema
from gpuboost.data.values import Level, level_of, level_to_json, shown
from gpuboost.model.exportable import exported_codes, rounding_boundaries
from gpuboost.model.forest import Forest, starts_of
from gpuboost.model.json_values import array_from
from gpuboost.model.linear import LinearModel
from gpuboost.model.topology import Topology, leaf_means
from gpuboost.model.validation import check_forest

Learner = dict[str, Any]
Codes = dict[int, np.ndarray]  # for each categorical column, XGBoost's code for each of our levels

_PASS_LEVELS = "Pass them as levels={column: X[column].cat.categories}."
_SPARE_CODES = 1024  # a file without levels shows only the codes that some split lists
_KNOWN_ENTRIES = {  # any other might change what the trees predict
    *("name", "gbtree", "model", "weight_drop"),
    *("gbtree_model_param", "iteration_indptr", "tree_info", "trees", "cats"),
}


def _trees_model(learner: Learner) -> dict[str, Any]:
    booster = learner["gradient_booster"]
    return booster.get("gbtree", booster)["model"]


def _floats(data: Any, name: str) -> np.ndarray:
    with np.errstate(over="ignore"):
        return array_from(data, np.float64, name=name, finite=False).astype(np.float32)


def base_margin(learner: Learner, link: str) -> np.ndarray:
    """(outputs,), from `base_score`, which is one number or, since XGBoost 3.1, a list."""
    sizes = learner["learner_model_param"]
    n_outputs = max(int(sizes["num_class"]), int(sizes.get("num_target", 1)), 1)
    scores = np.array(sizes["base_score"].strip("[]").split(","), np.float32).astype(np.float64)
    if len(scores) not in (1, n_outputs) or n_outputs > MAX_LEVELS:
        raise ValueError(f"base_score has {len(scores)} values for {n_outputs} outputs")
    scores = np.resize(scores, n_outputs)
    with np.errstate(all="ignore"):
        if link == "logistic":  # in float32, as XGBoost's rounding shows when a class is rare
            return -np.log(1 / scores.astype(np.float32) - 1).astype(np.float64)
        return scores if link == "softmax" else margin_of(link, scores)


def read_columns(
    learner: Learner,
    own: dict[str, Any] | None,
    levels: Mapping[Any, Sequence[Any]],
    missing: Level,
) -> tuple[Schema, Codes]:
    """`own` is the schema that `to_xgboost` left in the file; `levels` are the user's."""
    n_features = int(learner["learner_model_param"]["num_feature"])
    if own is not None:
        if levels:
            raise ValueError("it came from to_xgboost and knows its levels; leave levels unset")
        schema = Schema.from_dict(own | ({} if missing != missing else {"missing": missing}))
        if schema.n_features != n_features:
            raise ValueError(f"it has {n_features} features, but notes {schema.n_features}")
        return schema, {j: exported_codes(e) for j, e in schema.encodings.items() if e.levels}

    names = learner.get("feature_names") or None
    model, largest = _trees_model(learner), _largest_codes(learner)
    given = {_position(column, names, largest): values for column, values in levels.items()}
    columns, codes = [], {}
    for position in largest:
        name = describe(names, position)
        found = given[position] if position in given else _stored_levels(learner, position, name)
        if found is None and names:  # a frame's codes are not its values
            raise ValueError(f"it does not record the levels of {name}. {_PASS_LEVELS}")
        if found is None:
            found = range(min(largest[position] + 1 + _SPARE_CODES, MAX_LEVELS))
        by_code = [level_of(value) for value in found]
        if largest[position] >= len(by_code):
            raise ValueError(f"{name} has {len(by_code)} levels, but uses code {largest[position]}")
        order = sorted(range(len(by_code)), key=lambda c: (isinstance(by_code[c], str), by_code[c]))
        encoding = Encoding("category", levels=[by_code[code] for code in order])
        columns.append({"position": position, **encoding.to_dict()})
        codes[position] = np.array(order)
    description = {
        "n_features": n_features,
        "names": names,
        "numbered": False,
        "missing": None if missing != missing else level_to_json(missing),
        "columns": columns,
        "dense_only": missing != 0 and "trees" in model,
    }
    return Schema.from_dict(description), codes


def _position(column: Any, names: list[str] | None, categorical: dict[int, int]) -> int:
    position = names.index(column) if names and column in names else column
    if position not in categorical:
        raise ValueError(f"levels names {shown(column)}, which is not a categorical column of it")
    return position


def _largest_codes(learner: Learner) -> dict[int, int]:
    """For each categorical column, the largest code that a split lists, or -1."""
    largest = {j: -1 for j, kind in enumerate(learner.get("feature_types", ())) if kind == "c"}
    for tree in _trees_model(learner).get("trees", ()):
        for node, codes in _listed_codes(tree).items():
            feature = tree["split_indices"][node]
            if tree["left_children"][node] != -1:
                largest[feature] = max([largest.get(feature, -1), *codes])
    return largest


def _listed_codes(tree: dict[str, Any]) -> dict[int, list[int]]:
    parts = (tree.get(f"categories_{name}", ()) for name in ("nodes", "segments", "sizes"))
    return {
        node: tree["categories"][start : start + size]
        for node, start, size in zip(*parts, strict=True)
    }


def _stored_levels(learner: Learner, position: int, name: str) -> Sequence[Any] | None:
    """A column's levels in the order of their codes, which XGBoost 3.1 and later keep."""
    encodings = _trees_model(learner).get("cats", {}).get("enc")
    if not encodings or not (values := encodings[position]["values"]):
        return None
    if (offsets := encodings[position].get("offsets")) is None:
        return values
    text = np.array(values, np.int8).tobytes()
    if not text.isascii() and learner["version"] < [3, 4]:  # it took characters for bytes
        raise ValueError(
            f"{name} has levels that are not ASCII, which XGBoost stored cut short. {_PASS_LEVELS}"
        )
    return [text[start:stop].decode() for start, stop in pairwise(offsets)]


def _trees_in_rounds(learner: Learner, n_outputs: int) -> tuple[list[dict[str, Any]], np.ndarray]:
    """The trees up to `best_iteration`, with the outputs taking turns, and each tree's weight."""
    model = _trees_model(learner)
    trees = model["trees"]
    if any(int(tree["tree_param"].get("size_leaf_vector", 1)) > 1 for tree in trees):
        raise ValueError("multi_strategy='multi_output_tree', with vector leaves, is not supported")
    outputs = array_from(model["tree_info"], np.int64, (len(trees),), "tree_info")
    entries = learner["gradient_booster"] | model  # releases differ in where they put DART's
    if unknown := sorted(entries.keys() - _KNOWN_ENTRIES):
        raise ValueError(
            f"its booster has the unknown entry {shown(unknown[0])}. Upgrade gpuboost."
        )
    weights = _floats(entries.get("weight_drop", [1] * len(trees)), "weight_drop")
    if len(weights) != len(trees):
        raise ValueError(f"weight_drop has {len(weights)} values for {len(trees)} trees")
    if (best := learner.get("attributes", {}).get("best_iteration")) is not None:
        parallel = int(model["gbtree_model_param"].get("num_parallel_tree", 1))
        if int(best) < 0 or parallel < 1:
            raise ValueError(f"best_iteration is {best} and num_parallel_tree is {parallel}")
        outputs = outputs[: (int(best) + 1) * parallel * n_outputs]
    by_output = np.argsort(outputs, kind="stable")
    if not np.array_equal(
        outputs[by_output], np.arange(n_outputs).repeat(len(outputs) // n_outputs)
    ):
        raise ValueError(f"its trees are not shared equally among {n_outputs} outputs")
    order = by_output.reshape(n_outputs, -1).T.ravel()
    return [trees[number] for number in order], weights[order].astype(np.float64)


def read_forest(learner: Learner, base: np.ndarray, schema: Schema, codes: Codes) -> Forest:
    """A checked forest that sends float64 rows where XGBoost sends them once rounded."""
    trees, weights = _trees_in_rounds(learner, len(base))
    sizes = np.array([len(tree["left_children"]) for tree in trees], np.int64)
    starts, tree_of = starts_of(sizes), np.repeat(np.arange(len(trees)), sizes)
    if not sizes.all():
        raise ValueError(f"tree {sizes.argmin()} has no nodes")

    def column(name: str, dtype: type = np.int64) -> np.ndarray:
        if [len(tree[name]) for tree in trees] != sizes.tolist():
            raise ValueError(f"{name} does not have one value for each node")
        values = [value for tree in trees for value in tree[name]]
        if dtype is float:
            return _floats(values, name)
        return np.array(values, bool) if dtype is bool else array_from(values, dtype, name=name)

    listed = {
        int(starts[number]) + node: own
        for number, tree in enumerate(trees)
        for node, own in _listed_codes(tree).items()
    }
    children = np.stack([column("left_children"), column("right_children")], axis=1)
    is_split, conditions = children[:, 0] != -1, column("split_conditions", float)
    is_set = is_split & column("split_type", bool)
    children[is_set] = children[is_set, ::-1]  # listed codes go right there, and left here
    if (is_split[:, None] & ((children < 1) | (children >= sizes[tree_of, None]))).any():
        raise ValueError("a node has a child index outside its tree")
    children += starts[tree_of, None]

    nodes = _reachable(starts[:-1], children, is_split)
    nodes = nodes[np.argsort(tree_of[nodes], kind="stable")]
    tree_starts = starts_of(np.bincount(tree_of[nodes], minlength=len(trees)))
    numbers = np.zeros(len(is_split), np.int64)
    numbers[nodes] = np.arange(len(nodes)) - tree_starts[tree_of[nodes]]
    left = np.where(is_split, numbers[children[:, 0] * is_split], -1)
    feature = np.where(is_split, column("split_indices", np.int32), -1)
    sets = [
        np.flatnonzero(np.isin(codes[feature[node]], listed[node])) for node in nodes[is_set[nodes]]
    ]
    set_sizes = np.zeros(len(nodes), np.int64)
    set_sizes[is_set[nodes]] = [len(own) for own in sets]
    forest = Forest(
        base_margin=base,
        tree_starts=tree_starts,
        feature=feature[nodes],
        left=left[nodes].astype(np.int32),
        threshold=np.where(is_split & ~is_set, rounding_boundaries(conditions), 0.0)[nodes],
        default_left=(is_split & (column("default_left", bool) ^ is_set))[nodes],
        categorical=is_set[nodes],
        value=(np.where(is_split, 0.0, conditions) * weights[tree_of])[nodes],
        gain=(column("loss_changes", float) * is_split)[nodes].astype(np.float64),
        cover=column("sum_hessian", float)[nodes].astype(np.float64),
        level_starts=starts_of(set_sizes),
        levels=np.concatenate([np.zeros(0, np.int64), *sets]).astype(np.int32),
    )
    check_forest(forest, schema)
    return replace(forest, value=leaf_means(forest, Topology(forest)))


def read_linear(learner: Learner, base: np.ndarray, schema: Schema) -> LinearModel:
    base = np.full_like(base, base[0])  # XGBoost's linear booster gives every output the first
    model, shape = learner["gradient_booster"]["model"], (schema.n_features + 1, len(base))
    weights = _floats(model["weights"], "weights").astype(np.float64).reshape(shape)
    arrays = {"base_margin": base, "bias": weights[-1], "coefficients": weights[:-1].T.ravel()}
    data = {name: array.tolist() for name, array in arrays.items()}
    return LinearModel.from_dict(data | {"n_rounds": model["boosted_rounds"]}, schema)


def _reachable(roots: np.ndarray, children: np.ndarray, is_split: np.ndarray) -> np.ndarray:
    """Nodes a level at a time, siblings together. Those that pruning cut off are left out."""
    levels, seen = [roots], np.zeros(len(is_split), bool)
    while len(level := children[levels[-1][is_split[levels[-1]]]].ravel()):
        if seen[level].any() or len(np.unique(level)) < len(level):
            raise ValueError("a node is the child of two nodes, or part of a cycle")
        seen[level] = True
        levels.append(level)
    return np.concatenate(levels)


def parse(content: bytes) -> Learner:
    if content.startswith((b"{L", b"binf")):
        raise ValueError("it is in a binary format. Save it from XGBoost under a name ending .json")
    try:
        document = json.loads(content)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"it is truncated, damaged or not JSON ({error})") from error
    if isinstance(document, dict) and document.get("format") == "gpuboost":
        raise ValueError("it is in gpuboost's own format. Open it with gpuboost.load_model.")
    if not isinstance(document, dict) or "learner" not in document:
        raise ValueError("it is not a file from XGBoost's save_model")
    return document["learner"] | {"version": document["version"]}
