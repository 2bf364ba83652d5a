"""How a fitted estimator looks in a notebook."""

from __future__ import annotations

from collections.abc import Callable
from html import escape
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from gpuboost.model.wording import feature_names, shortened

_LISTED = 8  # columns or classes
_LEFT = "text-align:left;padding:2px 8px"
_BAR = '<span style="display:inline-block;height:0.7em;width:{:.0f}px;background:#4c8fcb"></span> '


class Displaying(BaseEstimator):
    """Before `fit`, scikit-learn's own diagram is shown."""

    @property
    def _repr_html_(self) -> Callable[[], str]:
        diagram = super()._repr_html_  # absent under set_config(display="text")
        return (lambda: summary(self)) if hasattr(self, "schema_") else diagram

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        html = {"text/html": self._repr_html_()} if hasattr(self, "_repr_html_") else {}
        return {"text/plain": repr(self)} | html


def summary(model: Any) -> str:
    """HTML with no script or style sheet, in the notebook's own colours."""
    facts = [_row(name, escape(text)) for name, text in _facts(model).items()]
    heading, scores = _column_scores(model)
    names, columns = feature_names(model.schema_), []
    for column in np.argsort(-np.abs(scores), kind="stable")[:_LISTED]:
        if scores[column]:
            bar = _BAR.format(120 * abs(scores[column]) / np.abs(scores).max())
            columns.append(_row(shortened(names[column]), f"{bar}{scores[column]:.3g}"))
    tables = [facts, [_row("Column", heading, "th"), *columns]] if columns else [facts]
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'  # so that a name's dollars stay text
        f'<pre style="white-space:pre-wrap">{escape(repr(model))}</pre>'
        '<div style="display:flex;flex-wrap:wrap;gap:2em;align-items:flex-start">'
        f"{''.join('<table>' + ''.join(rows) + '</table>' for rows in tables)}</div></div>"
    )


def _row(name: str, html: str, tag: str = "td") -> str:
    cells = (f'<{tag} style="{_LEFT}">{own}</{tag}>' for own in (escape(name), html))
    return f"<tr>{''.join(cells)}</tr>"


def _facts(model: Any) -> dict[str, str]:
    n_categorical = sum(own.levels is not None for own in model.schema_.encodings.values())
    categorical = f" ({n_categorical:,} categorical)" if n_categorical else ""
    facts = {"Columns": f"{model.n_features_in_:,}{categorical}"}
    if hasattr(model, "classes_"):
        listed, rest = model.classes_[:_LISTED], len(model.classes_) - _LISTED
        facts["Classes"] = ", ".join(map(shortened, listed)) + f" and {rest:,} more" * (rest > 0)
    if hasattr(model, "model_"):
        facts |= {"Objective": model.objective_, "Rounds": f"{model.model_.n_rounds:,}"}
    if hasattr(model, "forest_"):
        n_leaves = np.count_nonzero(model.forest_.feature < 0)
        facts["Trees"] = f"{model.forest_.n_trees:,}, with {n_leaves:,} leaves"
    if hasattr(model, "best_iteration_"):
        facts["Best score"] = f"{model.best_score_:.6g}, in round {model.best_iteration_}"
    if len(losses := getattr(model, "loss_curve_", [])):
        facts |= {"Iterations": f"{len(losses):,}", "Training loss": f"{losses[-1]:.6g}"}
    return facts | {"Fitted on": model.device_}


def _column_scores(model: Any) -> tuple[str, np.ndarray]:
    if hasattr(model, "forest_"):
        gains = model.importances("total_gain")
        return "Share of the gain", gains / (gains.sum() or 1)
    if model.coef_.ndim == 1:
        return "Coefficient", model.coef_
    return "Size of the coefficients", np.abs(model.coef_).sum(axis=0)
