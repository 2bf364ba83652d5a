"""The scores of a fit, round by round."""

from __future__ import annotations

from collections.abc import Mapping

from gpuboost.boosting.links import apply_link
from gpuboost.boosting.metrics import make_metrics
from gpuboost.boosting.objectives import Objective
from gpuboost.boosting.rows import Rows

Log = dict[str, dict[str, list[float]]]


class Scoreboard:
    """Every metric on every evaluation set."""

    def __init__(self, objective: Objective, sets: Mapping[str, Rows]) -> None:
        self._link, self._sets = objective.link, sets
        self._metrics = {metric.name: metric for metric in make_metrics(objective)}
        self.maximized = {name for name, metric in self._metrics.items() if metric.maximize}
        self.log: Log = {name: {metric: [] for metric in self._metrics} for name in sets}

    def record(self) -> None:
        for name, rows in self._sets.items():
            predictions = apply_link(rows.backend, self._link, rows.margins)
            for metric, curve in self.log[name].items():
                curve.append(self._metrics[metric].score(rows, predictions))

    def carry_on(self, earlier: Log) -> None:
        """Start from the scores of the rounds before an interruption."""
        if _layout(earlier) != _layout(self.log):
            raise ValueError(
                f"The checkpoint scored {_layout(earlier)}, but this fit scores "
                f"{_layout(self.log)}. Resume with the same evaluation sets and eval_metric."
            )
        self.log = copy_of(earlier)


def copy_of(log: Log) -> Log:
    return {
        name: {metric: list(curve) for metric, curve in curves.items()}
        for name, curves in log.items()
    }


def _layout(log: Log) -> dict[str, list[str]]:
    return {name: list(curves) for name, curves in log.items()}
