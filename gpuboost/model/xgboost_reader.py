"""Reading the trees and weights of XGBoost's JSON model, from release 1.0 on."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

import numpy as np

from gpuboost.boosting.links import margin_of
from gpuboost.data.encoding import MAX_LEVELS
from gpuboost.data.schema import Schema
from gpuboost.data.values import shown
from gpuboost.model.exportable import rounding_boundaries
from gpuboost.model.forest import Forest, starts_of
from gpuboost.model.json_values import array_from
from gpuboost.model.linear import LinearModel
from gpuboost.model.topology import Topology, leaf_means
from gpuboost.model.validation import check_forest

Learner = dict[str, Any]
Codes = dict[int, np.ndarray]  # for each categorical column, XGBoost's code for each of our levels

_MIN_PROBABILITY = np.float32(1e-6)  # since 3.2, a logistic base_score is clipped to it
_KNOWN_ENTRIES = {  # any other might change what the trees predict
    *("name", "gbtree", "model", "weight_drop"),
    *("gbtree_model_param", "iteration_indptr", "tree_info", "trees", "cats"),
}


def trees_model(learner: Learner) -> dict[str, Any]:
    booster = learner["gradient_booster"]
    return booster.get("gbtree", booster)["model"]


def attribute(learner: Learner, name: str) -> dict[str, Any]:
    """An attribute that holds JSON, or nothing if the file lacks it."""
    return json.loads(learner.get("attributes", {}).get(name, "{}"))


def _floats(data: Any, name: str) -> np.ndarray:
    with np.errstate(over="ignore"):
        return array_from(data, np.float64, name=name, finite=False).astype(np.float32)


def base_margin(learner: Learner, link: str) -> np.ndarray:
    """(outputs,), from `base_score`, which is one number or, since XGBoost 3.1, a list."""
    sizes = learner["learner_model_param"]
    n_outputs = max(int(sizes["num_class"]), int(sizes.get("num_target", 1)), 1)
    scores = np.array(sizes["base_score"].strip("[]").split(","), np.float32).astype(np.float64)
    exact = attribute(learner, "scikit_learn").get("base_score")
    if exact is not None and f"{np.float32(exact):f}" == sizes["base_score"]:
        scores[:] = np.float32(exact)  # before 1.2, the Booster kept only six decimals of it
    if len(scores) not in (1, n_outputs) or n_outputs > MAX_LEVELS:
        raise ValueError(f"base_score has {len(scores)} values for {n_outputs} outputs")
    scores = np.resize(scores, n_outputs)
    with np.errstate(all="ignore"):
        if link == "logistic":  # in float32, as XGBoost's rounding shows when a class is rare
            probabilities = scores.astype(np.float32)
            if learner["version"] >= [3, 2]:
                probabilities = probabilities.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
            margins = -np.log(1 / probabilities - 1).astype(np.float64)
        else:
            margins = scores if link == "softmax" else margin_of(link, scores)
    if not np.isfinite(margins).all():
        raise ValueError(f"its base_score {sizes['base_score']} is impossible for its objective")
    return margins


def listed_codes(tree: dict[str, Any]) -> dict[int, list[int]]:
    parts = (tree.get(f"categories_{name}", ()) for name in ("nodes", "segments", "sizes"))
    return {
        node: tree["categories"][start : start + size]
        for node, start, size in zip(*parts, strict=True)
    }


def trees_to_best_iteration(learner: Learner, n_outputs: int) -> int | None:
    """How many trees the rounds up to `best_iteration` hold; None if the file does not tell."""
    model, attributes = trees_model(learner), learner.get("attributes", {})
    if "best_iteration" not in attributes:
        return len(model["trees"])
    if (best := int(attributes["best_iteration"])) < 0:
        raise ValueError(f"best_iteration is {best}")
    if "iteration_indptr" in model:  # since 2.0, when rounds may differ in size
        return model["iteration_indptr"][: best + 2][-1]
    if "num_parallel_tree" in model["gbtree_model_param"]:  # since 1.6
        per_output = (best + 1) * int(model["gbtree_model_param"]["num_parallel_tree"])
    elif "best_ntree_limit" in attributes:  # since 1.4
        per_output = int(attributes["best_ntree_limit"])
    else:
        return None
    return per_output * n_outputs


def _trees_in_rounds(
    learner: Learner, n_outputs: int, n_trees: int | None
) -> tuple[list[dict[str, Any]], np.ndarray]:
    """The first `n_trees`, or all, with the outputs taking turns, and each tree's weight."""
    model = trees_model(learner)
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
    if n_trees is not None and n_trees < 1 and trees:
        raise ValueError(f"its best iteration has {n_trees} trees")
    outputs = outputs[:n_trees]
    by_output = np.argsort(outputs, kind="stable")
    if not np.array_equal(
        outputs[by_output], np.arange(n_outputs).repeat(len(outputs) // n_outputs)
    ):
        raise ValueError(f"its trees are not shared equally among {n_outputs} outputs")
    order = by_output.reshape(n_outputs, -1).T.ravel()
    return [trees[number] for number in order], weights[order].astype(np.float64)


def read_forest(
    learner: Learner, base: np.ndarray, schema: Schema, codes: Codes, n_trees: int | None
) -> Forest:
    """A checked forest that sends float64 rows where XGBoost sends them once rounded."""
    trees, weights = _trees_in_rounds(learner, len(base), n_trees)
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
        for node, own in listed_codes(tree).items()
    }
    children = np.stack([column("left_children"), column("right_children")], axis=1)
    is_split, conditions = children[:, 0] != -1, column("split_conditions", float)
    is_set = np.zeros_like(is_split)
    if learner["version"] >= [1, 3]:  # which brought categorical splits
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
    n_rounds = model.get("boosted_rounds", 1)  # counted since 1.4
    return LinearModel.from_dict(data | {"n_rounds": n_rounds}, schema)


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
