"""Leaf weights and split gains, as formulas that every backend runs.

`g` and `h` are sums of gradients and hessians, `l2` is reg_lambda and `l1` is reg_alpha. Scores
and gains have no factor of a half, as in XGBoost.
"""

from __future__ import annotations

import math

from gpuboost.backends.portable import Number, bits_of, formula, maximum, minimum, where
from gpuboost.backends.records import HIGHEST_LEVELS, LOWEST_LEVELS, ORDER_BITS

ORDER_MASK = (1 << ORDER_BITS) - 1


@formula
def _shrunk(g: Number, l1: Number) -> Number:
    return g - minimum(maximum(g, -l1), l1)


@formula
def leaf_weight(
    g: Number, h: Number, l2: Number, l1: Number, lower: Number, upper: Number
) -> Number:
    weight = where(h > 0.0, -_shrunk(g, l1) / (h + l2), 0.0)
    return minimum(maximum(weight, lower), upper)


@formula
def score_at(weight: Number, g: Number, h: Number, l2: Number, l1: Number) -> Number:
    """Twice the loss that a leaf of this weight saves; G²/(H+λ) at the unclipped weight."""
    return -(2.0 * (g * weight + l1 * abs(weight)) + (h + l2) * weight * weight)


@formula
def free_score(
    left_g: Number, left_h: Number, right_g: Number, right_h: Number, l2: Number, l1: Number
) -> Number:
    """G_L²/(H_L+λ) + G_R²/(H_R+λ), over one denominator because division is the slow part."""
    left, right = _shrunk(left_g, l1), _shrunk(right_g, l1)
    left_mass, right_mass = left_h + l2, right_h + l2
    return (left * left * right_mass + right * right * left_mass) / (left_mass * right_mass)


@formula
def bounded_score(
    left_g: Number,
    left_h: Number,
    right_g: Number,
    right_h: Number,
    l2: Number,
    l1: Number,
    lower: Number,
    upper: Number,
    direction: Number,
) -> Number:
    """The children's score at clipped weights, or -infinity if they go against `direction`."""
    left = leaf_weight(left_g, left_h, l2, l1, lower, upper)
    right = leaf_weight(right_g, right_h, l2, l1, lower, upper)
    score = score_at(left, left_g, left_h, l2, l1) + score_at(right, right_g, right_h, l2, l1)
    return where(direction * (right - left) < 0.0, -math.inf, score)


@formula
def allowed_gain(
    gain: Number, left_h: Number, right_h: Number, least_h: Number, gamma: Number, noise: Number
) -> Number:
    """`gain` if the split may be made, else 0. `least_h` is positive."""
    heavy_enough = (left_h >= least_h) & (right_h >= least_h)
    return where(heavy_enough & (gain >= gamma) & (gain > noise), gain, 0.0)


@formula
def rank_of(gain: Number, order: Number) -> Number:
    """See CANDIDATE. Without a gain, the rank is at most ORDER_MASK."""
    return ((bits_of(gain) + (ORDER_MASK + 1) // 2) & ~ORDER_MASK) | (ORDER_MASK - order)


@formula
def level_key(g: Number, h: Number, l2: Number, min_child_weight: Number) -> Number:
    """What a categorical feature's levels are sorted by; their bins break ties.

    A level too light to be a leaf sorts in the middle, or the ends would fill with noise.
    """
    return where(h >= min_child_weight, g / (h + l2), 0.0)


@formula
def goes_in_set(
    kind: Number, key: Number, level: Number, last_key: Number, last_level: Number
) -> Number:
    """Whether a level that has rows is in the set that ends with `last_level`."""
    lower = (key < last_key) | ((key == last_key) & (level < last_level))
    higher = (key > last_key) | ((key == last_key) & (level > last_level))
    before = ((kind == LOWEST_LEVELS) & lower) | ((kind == HIGHEST_LEVELS) & higher)
    return before | (level == last_level)
