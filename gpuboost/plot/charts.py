"""Importances as bars, and scores as curves."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuboost.model.wording import feature_names, shortened
from gpuboost.plot.canvas import PLAIN, axes, fitted

_MEASURES = {
    "gain": "Mean gain of a split",
    "weight": "Splits",
    "cover": "Mean cover of a split",
    "total_gain": "Total gain",
    "total_cover": "Total cover",
}
_FEW_POINTS = 20  # a curve of one point has no line to see


def importances(
    model: Any, importance_type: str | None = None, *, top: int | None = 20, ax: Any = None
) -> Any:
    """Bars for the `top` most important columns, of those that the model uses."""
    return plot_importance(
        model,
        ax=ax,
        importance_type=importance_type,
        max_num_features=top,
        height=0.7,
        ylabel=None,
        grid=False,
    )


def plot_importance(
    booster: Any,
    ax: Any = None,
    *,
    height: float = 0.2,
    xlim: tuple[float, float] | None = None,
    ylim: tuple[float, float] | None = None,
    title: str | None = "Feature importance",
    xlabel: str | None = None,
    ylabel: str | None = "Features",
    importance_type: str | None = "weight",
    max_num_features: int | None = None,
    grid: bool = True,
    show_values: bool = True,
    values_format: str = "{v:.4g}",
    **bar_style: Any,
) -> Any:
    """`importances` with XGBoost's name, arguments and default measure."""
    model = fitted(booster)
    if not hasattr(model, "importances"):
        raise TypeError(f"{type(model).__name__} has no importances; see its coef_")
    if max_num_features is not None and max_num_features < 1:
        raise ValueError(f"at least one column must be shown, not {max_num_features}")
    scores, names = model.importances(importance_type), feature_names(model.schema_)
    used = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores)]
    shown = used[:max_num_features][::-1]
    if not len(shown):
        raise ValueError("The model uses no column, so it has no importances to draw")

    ax = axes(ax, height=min(1.3 + 0.25 * len(shown), 60))
    bars = ax.barh(range(len(shown)), scores[shown], height=height, **bar_style)
    ax.set_yticks(range(len(shown)), [shortened(names[column]) for column in shown], **PLAIN)
    if show_values:
        ax.bar_label(bars, [values_format.format(v=score) for score in scores[shown]], padding=3)
    kind = model._importance_kind(importance_type)
    measure = _MEASURES[kind] if hasattr(model, "forest_") else "Size of the coefficients"
    if len(shown) < len(used):
        measure += f" (top {len(shown)} of {len(used)} columns)"
    ax.set(xlim=xlim or (0, 1.15 * scores.max()), ylim=ylim or (-0.7, len(shown) - 0.3))
    ax.set(title=title, xlabel=xlabel or measure, ylabel=ylabel, axisbelow=True)
    ax.grid(grid)
    return ax


def learning_curves(model: Any, metric: str | None = None, *, ax: Any = None) -> Any:
    """Each evaluation set's score by round. `metric` is by default the last one measured."""
    model = fitted(model)
    if not (log := getattr(model, "evals_result_", None)):
        raise ValueError(
            "The model has no learning curves. Fit a boosted model with eval_set, X_val or "
            "validation_fraction; for LinearRegression, use loss_curve."
        )
    metrics = list(dict.fromkeys(name for curves in log.values() for name in curves))
    metric = metric or metrics[-1]
    if metric not in metrics:
        raise ValueError(f"metric must be one that was measured, {metrics}, not {metric!r}")

    ax = axes(ax)
    curves = {name: own[metric] for name, own in log.items() if metric in own}
    lines, labels = [_curve(ax, curve, 0) for curve in curves.values()], list(curves)
    if (best := getattr(model, "best_iteration_", None)) is not None:
        lines.append(ax.axvline(best, color="gray", linestyle="--", linewidth=1))
        labels.append(f"best round, {best}")
    for text in ax.legend(lines, map(shortened, labels), frameon=False).get_texts():
        text.set(**PLAIN)
    ax.set(title="Learning curves", xlabel="Round")
    ax.set_ylabel(shortened(metric), **PLAIN)
    return ax


def loss_curve(model: Any, *, ax: Any = None) -> Any:
    """A LinearRegression's training loss after each step or epoch."""
    model = fitted(model)
    if not hasattr(model, "loss_curve_"):
        raise TypeError(f"{type(model).__name__} has no loss curve; use learning_curves")
    ax, losses = axes(ax), model.loss_curve_
    _curve(ax, losses, 1)
    if 0 < 100 * losses.min(initial=np.inf) < losses.max(initial=0):
        ax.set_yscale("log")
    step = {"gd": "Step", "sgd": "Epoch"}.get(model.solver, "Refinement")
    ax.set(title="Training loss", xlabel=step, ylabel="Half the mean squared error")
    return ax


def _curve(ax: Any, scores: Any, first: int) -> Any:
    steps = range(first, first + len(scores))
    (line,) = ax.plot(steps, scores, marker="." if len(scores) <= _FEW_POINTS else None)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.grid(alpha=0.3)
    return line
