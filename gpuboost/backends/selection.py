"""Weighted quantiles by radix selection: what the backends share.

A residual becomes a 64-bit key. Each pass adds up the weight under every value of the next digit
and keeps the digit that holds the wanted rank. Only integer counts are ever combined, so neither
the order of rows nor the worker that holds them matters. A quantile lies between two neighbouring
ranks, its two "sides", which share their counts until their keys part.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from gpuboost.backends import Array
from gpuboost.backends.portable import Number, bits_of, float_of, floor, formula, maximum, minimum

SIGN_BIT = -(1 << 63)
_MAGNITUDE = (1 << 63) - 1


class Selection(NamedTuple):
    """Asks for a quantile of `targets - margins` in each group of each output's rows."""

    targets: Array  # (outputs or 1, rows)
    margins: Array  # (outputs, rows)
    groups: Array  # (outputs, rows) whole-numbered float64, below n_groups
    gradients: Array  # (outputs, rows, 2) int64: the hessian is the row's weight
    trees: Array  # (outputs,) TREE: `h_unit` is the unit of those weights
    alphas: Array  # (outputs,)
    step: float  # the weight that counts as one observation
    n_groups: int
    digit_bits: int  # divides 64
    quantised: bool = True  # whether `gradients` are as the backend's own rounding left them


@formula
def ordered_bits(x: Number) -> Number:
    """An int64 that sorts as the float does; both zeros give the same."""
    bits = bits_of(x + 0.0)
    return bits ^ ((bits >> 63) & _MAGNITUDE)


@formula
def key_of(residual: Number) -> Number:
    """Bits that sort as the residual does when read as unsigned."""
    return ordered_bits(residual) ^ SIGN_BIT


@formula
def residual_of(key: Number) -> Number:
    bits = key ^ SIGN_BIT
    return float_of(bits ^ ((bits >> 63) & _MAGNITUDE))


@formula
def bracket(total: Number, alpha: Number, step: Number) -> tuple[Number, Number]:
    """The middle of the observation before position alpha (n + 1), and how far on the next lies."""
    position = alpha * (total / step + 1.0)
    whole = floor(position)
    return (whole - 0.5) * step, position - whole


@formula
def _clipped(value: float, node: Any) -> float:
    return minimum(maximum(value, node["lower"]), node["upper"])


@formula
def settle_tree(
    rules: Any,
    tree: Any,
    nodes: Array,
    routes: Array,
    values: Array,
    wanted: Array,
    monotone: Array,
) -> None:
    """Give a tree's leaves their `wanted` weights, as nearly as the constraints allow.

    The grower's bounds are in the units of the gradients, so they are drawn afresh.
    """
    n_nodes = 2 * tree["n_pairs"] - 1
    for index in range(n_nodes - 1, -1, -1):
        left = routes[index]["left"]
        if left != index:
            share = nodes[left]["h"] * 1.0 / (nodes[index]["h"] * 1.0)
            wanted[index] = wanted[left + 1] + share * (wanted[left] - wanted[left + 1])
    for index in range(n_nodes):
        node, left = nodes[index], routes[index]["left"]
        weight = _clipped(wanted[index], node)
        values[index] = weight * rules["learning_rate"]
        if left == index or monotone is None:
            continue
        first, second = nodes[left], nodes[left + 1]
        first["lower"] = second["lower"] = node["lower"]
        first["upper"] = second["upper"] = node["upper"]
        direction = monotone[routes[index]["feature"]]
        middle = weight  # children that are out of order meet at their mean
        if direction * (wanted[left + 1] - wanted[left]) >= 0.0:
            middle = 0.5 * (_clipped(wanted[left], node) + _clipped(wanted[left + 1], node))
        if direction > 0:
            first["upper"] = second["lower"] = middle
        elif direction < 0:
            first["lower"] = second["upper"] = middle
