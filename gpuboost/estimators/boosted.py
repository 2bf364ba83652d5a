"""What the boosted estimators share: fitting, margins, and their part of a model file."""

from __future__ import annotations

import copy
import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuboost import backends
from gpuboost.backends import Array, Backend
from gpuboost.boosting.constraints import interaction_groups, monotone_directions
from gpuboost.boosting.links import apply_link
from gpuboost.boosting.loop import Log, Scoreboard, boost
from gpuboost.boosting.objectives import LOSSES, Objective, make_objective
from gpuboost.boosting.parameters import Parameters, given_parameters, with_defaults
from gpuboost.boosting.rows import Rows
from gpuboost.boosting.tree_booster import TreeBooster
from gpuboost.cluster import ALONE
from gpuboost.data.examples import Examples
from gpuboost.data.schema import learn_schema
from gpuboost.data.table import Table
from gpuboost.data.targets import numeric_targets, row_weights
from gpuboost.estimators.base import Estimator
from gpuboost.model import files
from gpuboost.model.forest import Forest
from gpuboost.model.json_values import array_from, array_to_json
from gpuboost.model.prediction import Predictor

IterationRange = tuple[int, int] | None

# Kept outside the estimators, which predicting must not change and a pickle must not tie to a GPU.
_PREDICTORS: WeakKeyDictionary[Forest, tuple[Any, Predictor]] = WeakKeyDictionary()


class BoostedEstimator(Parameters, Estimator):
    """A subclass says how its targets are read, and which objective suits them."""

    forest_: Forest
    objective_: str
    link_: str

    def _read_targets(self, y: Any, n_rows: int, name: str, learn: bool) -> Array:
        """(columns, rows) float64. With `learn`, note what later reads must agree with."""
        raise NotImplementedError

    def _choose_objective(self, settings: Parameters, train: Examples) -> tuple[str, int]:
        """The objective's name and its number of outputs."""
        raise NotImplementedError

    def _weigh(self, settings: Parameters, train: Examples) -> Examples:
        if settings.class_weight is not None or settings.num_class not in (None, 1):
            raise ValueError("class_weight and num_class are only for GPUBoostClassifier")
        return train

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        base_margin: Any = None,
        eval_set: Sequence[tuple[Any, Any]] | None = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
        verbose: int | None = None,
        xgb_model: Any = None,
    ) -> Self:
        """Train on a table as it comes. If this fails, an earlier fit is left as it was.

        `eval_set` is a list of `(X, y)` to score after each round; early stopping watches the
        last. `verbose` prints the scores every so many rounds. `xgb_model` is a fitted model, or
        its file, to add `n_estimators` rounds to.
        """
        settings = with_defaults(given_parameters(self))
        backends.resolve(settings.device)
        model = self._blank_copy()
        earlier = model._take_over(xgb_model)
        if earlier is None:
            model.schema_, table = learn_schema(X, settings.categorical_features, settings.missing)
        else:
            table = model.schema_.table(X)
        train = model._examples(table, y, sample_weight, base_margin, "", earlier is None)
        evaluations = [
            model._examples(
                table if X_eval is X else model.schema_.table(X_eval),
                *rest,
                f"eval_set[{number}]: ",
            )
            for number, (X_eval, *rest) in enumerate(
                _evaluation_sets(eval_set, sample_weight_eval_set, base_margin_eval_set)
            )
        ]
        model._train(settings, model._weigh(settings, train), evaluations, earlier, verbose)
        self.__dict__ = model.__dict__
        return self

    def _blank_copy(self) -> Self:
        model = copy.copy(self)
        model.__dict__ = {k: v for k, v in vars(self).items() if k[-1] != "_"}
        return model

    def _take_over(self, source: Any) -> Forest | None:
        """Adopt what a fitted model learned about columns and labels, and return its forest."""
        if source is None:
            return None
        if isinstance(source, str | os.PathLike):
            source = files.load_model(source)
        if not isinstance(source, files.public_class(type(self))):
            raise ValueError(f"xgb_model must be a fitted {type(self).__name__} or its file")
        check_is_fitted(source)
        self.schema_ = source.schema_
        self._import_targets(source._export_targets())
        self.objective_ = source.objective_
        return source.forest_

    def _examples(
        self, table: Table, y: Any, weights: Any, base_margin: Any, place: str, learn: bool = False
    ) -> Examples:
        return Examples(
            table,
            self._read_targets(y, table.n_rows, f"{place}y", learn),
            row_weights(weights, table.n_rows, f"{place}sample_weight"),
            _read_margin(base_margin, table.n_rows, f"{place}base_margin"),
        )

    def _train(
        self,
        settings: Parameters,
        train: Examples,
        evaluations: list[Examples],
        earlier: Forest | None,
        verbose: int | None,
    ) -> None:
        objective = make_objective(*self._choose_objective(settings, train), settings)
        self._check_fit(objective, train, evaluations, earlier)
        self.objective_, self.link_ = objective.name, objective.link
        with backends.use(settings.device, settings.n_jobs) as backend:
            sets = [Rows(backend, examples, ALONE) for examples in (train, *evaluations)]
            scoreboard = Scoreboard(objective, sets[1:])
            _warn_of_light_weights(sets[0], settings)
            booster = TreeBooster(objective, self.schema_, sets, earlier)
            self.forest_ = booster.model(boost(booster, objective, scoreboard, verbose))
            self.device_ = backend.device_name()
        self.evals_result_ = scoreboard.log
        if settings.early_stopping_rounds:
            self.best_iteration_, self.best_score_ = scoreboard.best_round, scoreboard.best_score

    def _check_fit(
        self,
        objective: Objective,
        train: Examples,
        evaluations: list[Examples],
        earlier: Forest | None,
    ) -> None:
        settings = objective.settings
        monotone_directions(settings.monotone_constraints, self.schema_)
        interaction_groups(settings.interaction_constraints, self.schema_)
        if settings.early_stopping_rounds and not evaluations:
            raise ValueError("early_stopping_rounds needs eval_set, X_val or validation_fraction")
        if settings.scale_pos_weight != 1 and objective.loss.parameter != "scale_pos_weight":
            raise ValueError(
                f"scale_pos_weight is not for {objective.name}; use class_weight or sample_weight"
            )
        if earlier and (self.objective_, earlier.n_outputs) != (
            objective.name,
            objective.n_outputs,
        ):
            raise ValueError(
                f"xgb_model was fitted to {earlier.n_outputs} outputs of {self.objective_}, "
                f"and cannot go on with {objective.n_outputs} of {objective.name}"
            )
        for number, examples in enumerate([train, *evaluations]):
            name = f"eval_set[{number - 1}]'s y" if number else "y"
            if len(examples.targets) != len(train.targets):
                raise ValueError(
                    f"{name} has {len(examples.targets)} columns, not {len(train.targets)}"
                )
            objective.check_targets(examples.targets, name)
            _check_margin(examples.base_margin, objective.n_outputs)

    def evals_result(self) -> Log:
        """`{set: {metric: [a score for each round]}}`, the sets being "validation_0" and on."""
        check_is_fitted(self)
        return self.evals_result_

    @property
    def best_iteration(self) -> int:
        """The last round that early stopping kept, counted from 0."""
        return self.best_iteration_

    @property
    def best_score(self) -> float:
        return self.best_score_

    def _session(self) -> Any:
        if "forest_" not in self.__dict__:
            check_is_fitted(self)
        return backends.use(self.device or "auto", self.n_jobs or self.nthread)

    def _rounds(self, iteration_range: IterationRange) -> Forest:
        if iteration_range is None:
            return self.forest_
        start, stop = iteration_range
        stop = stop or self.forest_.n_rounds
        if not 0 <= start <= stop <= self.forest_.n_rounds:
            raise ValueError(
                f"iteration_range {iteration_range} is outside the model's {self.forest_.n_rounds} rounds"
            )
        return self.forest_.rounds(start, stop)

    def _predictor(self, backend: Backend, iteration_range: IterationRange) -> Predictor:
        """The last one made is kept, since making one costs more than predicting a few rows."""
        key = backend, backend.device_name(), iteration_range and tuple(iteration_range)
        kept = _PREDICTORS.get(self.forest_)
        if kept is None or kept[0] != key:
            kept = key, Predictor(backend, self._rounds(iteration_range), self.schema_)
            _PREDICTORS[self.forest_] = kept
        return kept[1]

    def _predict(
        self, X: Any, output_margin: bool, base_margin: Any, iteration_range: IterationRange
    ) -> Array:
        """(outputs, rows), on the GPU if X is and otherwise on the host."""
        with self._session() as backend:
            table = self.schema_.table(X)
            if base_margin is not None:
                base_margin = _read_margin(base_margin, table.n_rows, "base_margin")
                _check_margin(base_margin, self.forest_.n_outputs)
            margins = self._predictor(backend, iteration_range).margins(table, base_margin)
            return beside_table(
                margins if output_margin else apply_link(backend, self.link_, margins), table
            )

    def apply(self, X: Any, iteration_range: IterationRange = None) -> Array:
        """(rows, trees): the number, within its tree, of the leaf that each row reaches."""
        with self._session() as backend:
            table, forest = self.schema_.table(X), self._rounds(iteration_range)
            roots = np.repeat(forest.tree_starts[:-1], np.diff(forest.tree_starts))
            numbers = (np.arange(len(roots)) - roots).astype(np.float64)
            numbered = replace(forest, value=numbers, base_margin=np.zeros(forest.n_trees))
            leaves = Predictor(backend, numbered, self.schema_).margins(table)
            return beside_table(leaves.T.astype(np.int32), table)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        tags.target_tags.required = True
        return tags

    def _export_targets(self) -> dict[str, Any]:
        """What `_read_targets` learned, as JSON."""
        raise NotImplementedError

    def _import_targets(self, state: dict[str, Any]) -> None:
        raise NotImplementedError

    def _check_outputs(self) -> None:
        """Refuse a loaded forest whose outputs do not fit the targets."""

    def _export_state(self) -> dict[str, Any]:
        stopped = "best_iteration_" in vars(self)
        return {
            "objective": self.objective_,
            "link": self.link_,
            "targets": self._export_targets(),
            "device": self.device_,
            "evals_result": {
                name: {metric: array_to_json(np.array(curve)) for metric, curve in curves.items()}
                for name, curves in self.evals_result_.items()
            },
            "best": array_to_json(np.array([self.best_iteration_, self.best_score_]))
            if stopped
            else None,
            "forest": files.forest_to_dict(self.forest_),
        }

    def _import_state(self, state: dict[str, Any]) -> None:
        self.objective_, self.link_ = state["objective"], state["link"]
        if self.link_ not in (LOSSES[self.objective_].link, "sorted"):
            raise ValueError(f"{self.objective_} cannot have the link {self.link_!r}")
        self.device_ = str(state["device"])
        self.evals_result_ = {
            name: {
                metric: array_from(curve, np.float64, name=metric, finite=False).tolist()
                for metric, curve in curves.items()
            }
            for name, curves in state["evals_result"].items()
        }
        if state["best"] is not None:
            best = array_from(state["best"], np.float64, (2,), name="best", finite=False)
            self.best_iteration_, self.best_score_ = int(best[0]), float(best[1])
        self.forest_ = files.forest_from_dict(state["forest"], self.schema_)
        self._import_targets(state["targets"])
        self._check_outputs()


def beside_table(result: Array, table: Table) -> Array:
    if not table.on_gpu:
        return backends.to_host(result)
    return backends.placed_like(result, table.take(slice(0, 1)))


def rows_first(values: Array) -> Array:
    """(outputs, rows) as users expect it: (rows,) for one output, else (rows, outputs)."""
    return values[0] if len(values) == 1 else values.T


def _read_margin(base_margin: Any, n_rows: int, name: str) -> Array:
    if base_margin is None:
        return None
    return numeric_targets(base_margin, n_rows, name).reshape(n_rows, -1).T


def _check_margin(base_margin: Array, n_outputs: int) -> None:
    if base_margin is not None and len(base_margin) != n_outputs:
        raise ValueError(
            f"base_margin has {len(base_margin)} columns, but the model has {n_outputs} outputs"
        )


def _evaluation_sets(eval_set: Any, *extras: Any) -> list[tuple[Any, ...]]:
    """`(X, y, *extras)` for each evaluation set."""
    pairs = [] if eval_set is None else eval_set
    if not isinstance(pairs, list | tuple) or not all(
        isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs
    ):
        raise ValueError("eval_set must be a list of (X, y) pairs, such as [(X_valid, y_valid)]")
    if any(extra is not None and len(extra) != len(pairs) for extra in extras):
        raise ValueError(
            f"Each of the *_eval_set lists needs one item for each of the {len(pairs)} sets"
        )
    return [
        (*pair, *(None if extra is None else extra[number] for extra in extras))
        for number, pair in enumerate(pairs)
    ]


def _warn_of_light_weights(train: Rows, settings: Parameters) -> None:
    if train.weights is not None and train.total_weight < min(
        train.total_rows / 4, 20 * max(settings.min_child_weight, settings.reg_lambda)
    ):
        warnings.warn(
            f"sample_weight sums to only {train.total_weight:.3g}, so min_child_weight and "
            "reg_lambda leave little to learn. Scale the weights to average about 1.",
            stacklevel=4,
        )
