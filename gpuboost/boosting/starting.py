"""Where a fit starts: its margins, the intercept beside an offset, and the size of its hessians."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gpuboost.backends import Array
from gpuboost.backends.arrays import count_true
from gpuboost.boosting.links import apply_link, margin_of
from gpuboost.boosting.objectives import Objective
from gpuboost.boosting.quantiles import target_quantiles
from gpuboost.boosting.rows import Rows
from gpuboost.data.schema import Schema
from gpuboost.model.forest import Forest
from gpuboost.model.prediction import Predictor

_SCALING_STEPS = 8
_FAR_INTERCEPT = 3.0  # a factor of 20; steps on a log scale are short, and would take many rounds


def start_margins(rows: Rows, forest: Forest, schema: Schema) -> None:
    backend, given = rows.backend, rows.examples.base_margin
    if forest.n_trees:
        rows.margins = Predictor(backend, forest, schema).margins(rows.examples.table, given)
    else:
        _fill_margins(rows, forest.base_margin)


def _fill_margins(rows: Rows, base_margin: np.ndarray) -> None:
    backend, given = rows.backend, rows.examples.base_margin
    rows.margins = backend.xp.empty((len(base_margin), rows.n_rows))
    rows.margins[...] = backend.to_device(base_margin[:, None] if given is None else given)
    if rows.intercept is not None:
        rows.margins += backend.to_device(rows.intercept[:, None])


def intercept_of(objective: Objective, rows: Rows, always: bool) -> np.ndarray | None:
    """(outputs,): what to add to the rows' offsets so that they predict the right total.

    None without offsets. Unless `always`, also None where the first rounds would soon find it.
    """
    if rows.examples.base_margin is None or not objective.has_formula:
        return None
    offsets = rows.backend.to_device(rows.examples.base_margin)
    if objective.link not in ("exp", "logistic", "softmax"):
        # The squared log error is no function of the residuals.
        if not always or objective.name == "reg:squaredlogerror":
            return None
        return objective.best_constant(rows.with_values(rows.targets - offsets))
    wanted, intercept = objective.best_constant(rows), np.zeros(objective.n_outputs)
    for _ in range(_SCALING_STEPS):  # each makes up the gap in the mean prediction
        margins = rows.backend.xp.ascontiguousarray(
            offsets + rows.backend.to_device(intercept[:, None])
        )
        means = np.array(
            [rows.mean(own) for own in apply_link(rows.backend, objective.link, margins)]
        )
        step = wanted - margin_of(objective.link, means)
        intercept += step - (objective.link == "softmax") * sum(step.tolist()) / len(step)
    return intercept if always or np.abs(intercept).max() > _FAR_INTERCEPT else None


def first_derivatives(objective: Objective, rows: Rows) -> Iterator[Array]:
    """Each output's weighted gradients and hessians before any tree: (2, rows), on the device."""
    _fill_margins(rows, objective.base_margin(rows))
    objective.start(rows)
    objective.start_round(rows, 0)
    pairs = rows.backend.xp.empty((1, rows.n_rows, 2))
    for output in range(objective.n_outputs):
        objective.fill(rows, slice(output, output + 1), pairs)
        yield pairs[0].T


def typical_error(objective: Objective, rows: Rows) -> float:
    """The median size of the first errors that are not zero, in the output where that is least."""
    _fill_margins(rows, objective.base_margin(rows))
    sizes = []
    for errors in abs(rows.targets - rows.margins):
        weights = (errors > 0) * (1.0 if rows.weights is None else rows.weights)
        if (wrong := rows.with_values(errors[None], weights)).total_rows:
            sizes.append(float(target_quantiles(wrong, np.array([0.5]))[0]))
    return min(sizes, default=1.0)


def hessian_mass(objective: Objective, rows: Rows) -> float:
    """What all rows weigh in the units of `reg_lambda` and `min_child_weight`.

    For most losses that is their weight. The hessians of the others change with the target's unit.
    """
    mass, name = 0.0, objective.name if not callable(objective.settings.objective) else ""
    if name in ("count:poisson", "reg:logistic"):  # a row counts as much as a typical event
        sides = [rows.targets, 1.0 - rows.targets] if name == "reg:logistic" else [rows.targets]
        mass = min(_mean_event(rows, own) for side in sides for own in side) * rows.total_rows
    elif name == "reg:pseudohubererror":
        far = typical_error(objective, rows) / objective.settings.huber_slope
        mass = rows.total_weight * min(1.0, 0.25 / far)
    elif name in ("reg:squaredlogerror", "reg:tweedie", "rank:ndcg", "rank:pairwise"):
        mass = min(rows.total(h.copy()) for _, h in first_derivatives(objective, rows))
    return mass or rows.total_weight


def _mean_event(rows: Rows, amounts: Array) -> float:
    """The mean of the weighted amounts that are above zero."""
    weighted = amounts if rows.weights is None else amounts * rows.weights
    return rows.total(weighted) / (sum(rows.cluster.gather(count_true(weighted > 0))) or 1)
