"""What a boosted estimator has learned, and its part of a model file."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuboost.boosting.boosters import MODEL_KINDS, Model
from gpuboost.boosting.objectives import check_link
from gpuboost.boosting.parameters import CHOOSABLE, Parameters, check_value
from gpuboost.boosting.scoreboard import Log
from gpuboost.boosting.stopping import Best
from gpuboost.boosting.task import Outcome, Unfinished
from gpuboost.estimators.base import Estimator
from gpuboost.model.forest import Forest
from gpuboost.model.json_values import array_from, array_to_json


class BoostedState(Parameters, Estimator):
    model_: Model
    objective_: str
    link_: str

    @property
    def forest_(self) -> Forest:
        """The model, if it is made of trees."""
        if not isinstance(self.model_, Forest):
            raise AttributeError(f"booster={self.booster!r} has no trees")
        return self.model_

    @forest_.setter
    def forest_(self, forest: Forest) -> None:
        self.model_ = forest

    def evals_result(self) -> Log:
        """`{set: {metric: [a score for each round]}}`, the sets being "validation_0" and on."""
        check_is_fitted(self)
        return self.evals_result_

    @property
    def best_iteration(self) -> int:
        """The last round that early stopping kept, counted from 0."""
        return self._best().round

    @property
    def best_score(self) -> float:
        return self._best().score

    def _best(self) -> Best:
        if "best_iteration_" not in vars(self):
            raise AttributeError("best_iteration and best_score are set only by early stopping")
        return Best(self.best_iteration_, self.best_score_)

    def _adopt(self, outcome: Outcome) -> None:
        """Take on a training's result. The schema and targets are set, and nothing else."""
        self.model_, self.objective_, self.link_ = outcome.model, outcome.objective, outcome.link
        self.device_, self.evals_result_ = outcome.device, outcome.log
        self.params_ = dict(outcome.params)
        if outcome.best:
            self.best_iteration_, self.best_score_ = outcome.best
        if outcome.unfinished:
            self.unfinished_ = outcome.unfinished

    def _outcome(self) -> Outcome:
        return Outcome(
            self.model_,
            self.objective_,
            self.link_,
            self.device_,
            self.evals_result_,
            self._best() if "best_iteration_" in vars(self) else None,
            vars(self).get("unfinished_"),
            self.params_,
        )

    def _export_targets(self) -> dict[str, Any]:
        """What `_read_targets` learned, as JSON."""
        return {}

    def _import_targets(self, state: dict[str, Any]) -> None:
        """Restore what `_export_targets` gave."""

    def _check_outputs(self) -> None:
        """Refuse a loaded model whose outputs do not fit the targets."""

    def _export_state(self) -> dict[str, Any]:
        outcome, kind = self._outcome(), MODEL_KINDS[type(self.model_)]
        state = {
            "objective": outcome.objective,
            "link": outcome.link,
            "targets": self._export_targets(),
            "device": outcome.device,
            "params": outcome.params,
            "evals_result": {
                name: {metric: array_to_json(np.array(curve)) for metric, curve in curves.items()}
                for name, curves in outcome.log.items()
            },
            "best": outcome.best and array_to_json(np.array(outcome.best)),
            kind.key: kind.to_dict(outcome.model),
        }
        if outcome.unfinished:
            best = outcome.unfinished.best_model
            stored = {"best_model": best and kind.to_dict(best)}
            state["unfinished"] = outcome.unfinished._asdict() | stored
        return state

    def _import_state(self, state: dict[str, Any]) -> None:
        objective, link = state["objective"], state["link"]
        log = {
            name: {
                metric: array_from(curve, np.float64, name=metric, finite=False).tolist()
                for metric, curve in curves.items()
            }
            for name, curves in state["evals_result"].items()
        }
        best = unfinished = None
        if state["best"] is not None:
            pair = array_from(state["best"], np.float64, (2,), name="best", finite=False)
            best = Best(int(pair[0]), float(pair[1]))
        kind = next((own for own in MODEL_KINDS.values() if own.key in state), MODEL_KINDS[Forest])
        model = kind.from_dict(state[kind.key], self.schema_)
        check_link(objective, link, model.n_outputs)
        if entry := state.get("unfinished"):
            best_model = entry["best_model"] and kind.from_dict(entry["best_model"], self.schema_)
            unfinished = Unfinished(
                int(entry["first_round"]), entry["checksum"], best_model or None
            )
        params = {name: CHOOSABLE[name](value) for name, value in state["params"].items()}
        for name, value in params.items():
            check_value(name, value)
        device = str(state["device"])
        self._adopt(Outcome(model, objective, link, device, log, best, unfinished, params))
        self._import_targets(state["targets"])
        self._check_outputs()
