"""The node table's upkeep on the CPU: NumPy runs these loops as they are, and Numba compiles them.

`rules`, `tree`, `node` and `job` are single records; `nodes`, `routes` and `values` are one
tree's. `kernels/nodes.cu` does the same on the device.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuboost.backends import Array
from gpuboost.backends.gains import leaf_weight, score_at
from gpuboost.backends.hashing import mix, shuffled
from gpuboost.backends.portable import Number, formula, maximum, two_to
from gpuboost.backends.records import (
    EXPONENTS,
    LARGE_ROW_BITS,
    LARGE_ROW_SHARE,
    LEAF_SPLIT,
    LEVEL_DRAWS,
    MISSING_LEFT,
    RELATIVE_NOISE,
    ROOT_DRAW,
    SMALL_TABLE_BITS,
    SMALL_TABLE_ROWS,
    TOTAL_BITS,
    TREE_DRAW,
    TYPICAL_ROW_BITS,
    UNIT_RANGE,
)


@formula
def _unit_for(rules: Any, counts: Array) -> float:
    """The power of two that becomes the integer 1, given how many values have each exponent."""
    nonzero = 0
    for field in range(1, EXPONENTS - 1):
        nonzero += counts[field]
    above = 0
    large = typical = coarsest = -UNIT_RANGE
    for field in range(EXPONENTS - 2, 0, -1):
        count = counts[field]
        if count == 0:
            continue
        magnitude = field - 1022  # these values are below 2 ** magnitude
        if above * LARGE_ROW_SHARE <= nonzero:
            large = magnitude
        if above * 2 <= nonzero:
            typical = magnitude
        above += count
        while count:
            magnitude, count = magnitude + 1, count >> 1
        coarsest = max(coarsest, magnitude - TOTAL_BITS)
        if above == nonzero:
            break
    bits = SMALL_TABLE_BITS if rules["total_rows"] <= SMALL_TABLE_ROWS else LARGE_ROW_BITS
    exponent = min(large - bits, max(typical - TYPICAL_ROW_BITS, rules["finest_unit"]))
    return two_to(float(min(max(exponent, coarsest), UNIT_RANGE)))


@formula
def start_tree(rules: Any, tree: Any, exponent_counts: Array, number: int) -> None:
    tree["g_unit"] = _unit_for(rules, exponent_counts[0])
    tree["h_unit"] = _unit_for(rules, exponent_counts[1])
    tree["overflowed"] = exponent_counts[0, EXPONENTS - 1] + exponent_counts[1, EXPONENTS - 1] > 0
    tree["key"] = mix(rules["seed"], number)
    tree["first_pair"], tree["n_pairs"] = 0, 1


@formula
def _weight(rules: Any, tree: Any, g: int, h: int, lower: float, upper: float) -> float:
    g_sum, h_sum = g * tree["g_unit"], h * tree["h_unit"]
    return leaf_weight(g_sum, h_sum, rules["reg_lambda"], rules["reg_alpha"], lower, upper)


@formula
def _make_leaf(rules: Any, tree: Any, node: Any, route: Any, index: int) -> float:
    """Clear a node whose sums and bounds are set, and return its value."""
    node["gain"], node["slot"], node["best_leaf"] = 0.0, -1, index
    node["rows_left"] = node["rows_right"] = 0
    route["feature"], route["left"] = 0, index
    route["split"], route["kind"] = LEAF_SPLIT, MISSING_LEFT
    weight = _weight(rules, tree, node["g"], node["h"], node["lower"], node["upper"])
    return weight * rules["learning_rate"]


@formula
def start_root(rules: Any, tree: Any, nodes: Array, routes: Array, totals: Array) -> float:
    """Fill in the root and return its value."""
    root = nodes[0]
    root["g"], root["h"] = totals[0], totals[1]
    root["lower"], root["upper"] = -rules["max_weight"], rules["max_weight"]
    root["key"] = mix(tree["key"], ROOT_DRAW)
    root["start"], root["stop"] = 0, tree["n_rows"]
    root["parent"], root["depth"] = -1, 0
    value = _make_leaf(rules, tree, root, routes[0], 0)
    return value if root["h"] * tree["h_unit"] >= rules["min_child_weight"] else 0.0


@formula
def _least_hessian(rules: Any, tree: Any) -> float:
    return maximum(rules["min_child_weight"], tree["h_unit"])


@formula
def may_split(rules: Any, tree: Any, node: Any) -> bool:
    heavy_enough = node["h"] * tree["h_unit"] >= 2.0 * _least_hessian(rules, tree)
    return heavy_enough and node["depth"] < rules["max_depth"]


@formula
def pair_may_split(rules: Any, tree: Any, nodes: Array, pair: int) -> bool:
    left = nodes[max(2 * pair - 1, 0)]
    return may_split(rules, tree, left) or may_split(rules, tree, nodes[2 * pair])


@formula
def search_terms(rules: Any, tree: Any, node: Any) -> tuple[float, float, float]:
    """The node's own score, the gain that counts as noise, and a child's least hessian."""
    weight = _weight(rules, tree, node["g"], node["h"], node["lower"], node["upper"])
    g, h = node["g"] * tree["g_unit"], node["h"] * tree["h_unit"]
    score = score_at(weight, g, h, rules["reg_lambda"], rules["reg_alpha"])
    return score, abs(score) * RELATIVE_NOISE, _least_hessian(rules, tree)


@formula
def plan_job(
    rules: Any, tree: Any, nodes: Array, job: Any, tree_index: int, pair: int, place: int
) -> None:
    """Describe the search of `pair`, which is number `place` of its tree's batch."""
    job["tree"], job["small"], job["large"], job["subtract"] = tree_index, -1, -1, 0
    if pair >= tree["n_pairs"] or not pair_may_split(rules, tree, nodes, pair):
        return
    kept, first_slot = rules["kept_slots"], tree_index * rules["slots"]
    job["small"] = 0
    if pair > 0:
        left, right = nodes[2 * pair - 1], nodes[2 * pair]
        parent = nodes[left["parent"]]
        left["start"], right["stop"] = parent["start"], parent["stop"]
        left["stop"] = right["start"] = parent["start"] + parent["rows_left"]
        if rules["clustered"]:
            left_is_small = left["h"] <= right["h"]
        else:
            left_is_small = parent["rows_left"] <= parent["rows_right"]
        job["small"] = 2 * pair - 1 if left_is_small else 2 * pair
        job["large"] = 2 * pair if left_is_small else 2 * pair - 1
        job["subtract"] = parent["slot"] >= 0
        job["large_slot"] = first_slot + (
            parent["slot"] if job["subtract"] else kept + 2 * place + 1
        )
        nodes[job["large"]]["slot"] = parent["slot"]
    job["small_slot"] = first_slot + (pair if pair < kept else kept + 2 * place)
    nodes[job["small"]]["slot"] = pair if pair < kept else -1


@formula
def is_drawn(rules: Any, tree: Any, node: Any, feature: Number) -> Number:
    """Whether column sampling offers this feature to the node. Each draw narrows the last."""
    level_key = mix(mix(tree["key"], LEVEL_DRAWS), node["depth"])
    keys = mix(tree["key"], TREE_DRAW), level_key, node["key"]
    sizes = (
        rules["n_features"],
        rules["tree_features"],
        rules["level_features"],
        rules["node_features"],
    )
    drawn = feature >= 0
    for draw in range(3):
        if sizes[draw + 1] < sizes[draw]:
            feature = shuffled(keys[draw], feature, np.int64(sizes[draw]))
            drawn = drawn & (feature < sizes[draw + 1])
    return drawn


@formula
def may_interact(nodes: Array, index: int, interactions: Array, feature: Number) -> Number:
    """Whether the feature is on the node's path, or in a group that holds the whole path."""
    allowed = (feature >= 0) & (index == 0)
    for word in range(interactions.shape[1]):
        groups = interactions[feature, word]
        above = nodes[index]["parent"]
        while above >= 0:
            groups = groups & interactions[nodes[above]["feature"], word]
            allowed = allowed | (feature == nodes[above]["feature"])
            above = nodes[above]["parent"]
        allowed = allowed | (groups != 0)
    return allowed


@formula
def _leaf_gain(nodes: Array, routes: Array, index: int) -> float:
    return nodes[index]["gain"] if routes[index]["left"] == index else 0.0


@formula
def _update_best_leaves(nodes: Array, routes: Array, n_nodes: int, index: int) -> None:
    """After a change at this node. Of leaves with equal gains, the first is the best."""
    while index >= 0:
        best, best_gain = index, _leaf_gain(nodes, routes, index)
        for below in range(2 * index + 1, min(2 * index + 3, n_nodes)):
            leaf = nodes[below]["best_leaf"]
            gain = _leaf_gain(nodes, routes, leaf)
            if gain > best_gain or (gain == best_gain and leaf < best):
                best, best_gain = leaf, gain
        nodes[index]["best_leaf"] = best
        index = (index - 1) // 2


@formula
def split_nodes(
    rules: Any, tree: Any, nodes: Array, routes: Array, values: Array, monotone: Array
) -> None:
    """Give children to the newest nodes that found a split, or best-first to the best leaf."""
    first, stop = max(2 * tree["first_pair"] - 1, 0), 2 * tree["n_pairs"] - 1
    if rules["best_first"]:
        if 0 < first < stop:
            _update_best_leaves(nodes, routes, stop, nodes[first]["parent"])
            for child in range(first, stop):
                _update_best_leaves(nodes, routes, stop, child)
        best = nodes[0]["best_leaf"]
        first = best if _leaf_gain(nodes, routes, best) > 0.0 else stop
        stop = min(first + 1, stop)
    tree["first_pair"] = tree["n_pairs"]
    for index in range(first, stop):
        node, route = nodes[index], routes[index]
        if node["gain"] == 0.0 or tree["n_pairs"] == rules["max_pairs"]:
            continue
        route["feature"], route["left"] = node["feature"], 2 * tree["n_pairs"] - 1
        route["split"], route["kind"] = node["split"], node["kind"]
        tree["n_pairs"] += 1
        left, right = nodes[route["left"]], nodes[route["left"] + 1]
        left["g"], right["g"] = node["left_g"], node["g"] - node["left_g"]
        left["h"], right["h"] = node["left_h"], node["h"] - node["left_h"]
        left["lower"] = right["lower"] = node["lower"]
        left["upper"] = right["upper"] = node["upper"]
        if monotone is not None:
            middle = 0.5 * (
                _weight(rules, tree, left["g"], left["h"], node["lower"], node["upper"])
                + _weight(rules, tree, right["g"], right["h"], node["lower"], node["upper"])
            )
            if monotone[node["feature"]] > 0:
                left["upper"] = right["lower"] = middle
            elif monotone[node["feature"]] < 0:
                left["lower"] = right["upper"] = middle
        for side in range(2):
            number = route["left"] + side
            child = nodes[number]
            child["key"] = mix(node["key"], side)
            child["parent"], child["depth"] = index, node["depth"] + 1
            values[number] = _make_leaf(rules, tree, child, routes[number], number)
