"""`reg_lambda` and `min_child_weight` where hessians are too small for XGBoost's defaults."""

from __future__ import annotations

import warnings

from gpuboost.boosting.objectives import Objective
from gpuboost.boosting.rows import Rows
from gpuboost.boosting.starting import hessian_mass

_PENALTIES = "reg_lambda", "min_child_weight"
_LIGHT_ROW = 0.25
_AMPLE_MASS = 200  # of the default penalties; with this much, they leave room for many leaves
_LEAST_MASS = 20  # of penalties that were set or chosen


def scale_penalties(objective: Objective, train: Rows, given: frozenset[str], chosen: bool) -> None:
    """Unset penalties become one row's worth. Those `chosen` for other rows do if far too large."""
    settings = objective.settings
    if settings.booster == "gblinear" or objective.name.startswith("rank:"):
        return
    set_by_user = [getattr(settings, name) for name in _PENALTIES if name in given]
    mass = hessian_mass(objective, train)
    if mass >= _LIGHT_ROW * train.total_rows:
        return
    for name in set(_PENALTIES) - given:
        value, one_row = getattr(settings, name), mass / train.total_rows
        if mass < value * (_LEAST_MASS if chosen else _AMPLE_MASS):
            setattr(settings, name, min(value, one_row))
    if mass < _LEAST_MASS * max(set_by_user, default=0):
        warnings.warn(
            f"The hessians, which sample_weight multiplies, add up to only about {mass:.3g}, so "
            "your min_child_weight or reg_lambda leaves little to learn. Leave them unset.",
            stacklevel=6,
        )
