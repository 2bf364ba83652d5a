"""Fitting a boosted estimator: its parameters and arguments become a Task, which is trained."""

from __future__ import annotations

import os
import time
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuboost import backends
from gpuboost.backends import Array
from gpuboost.boosting.applicability import refuse_inapplicable
from gpuboost.boosting.live_model import LiveModel
from gpuboost.boosting.loop import Watch
from gpuboost.boosting.parameters import Parameters, check_value, given_parameters, with_defaults
from gpuboost.boosting.task import suits_logs
from gpuboost.boosting.training import Outcome, Task, numbered, train
from gpuboost.callback import TrainingCheckPoint, check_callbacks
from gpuboost.cluster import ALONE, Cluster
from gpuboost.data.batches import Share, cluster_of, learn_table
from gpuboost.data.columns import beside
from gpuboost.data.dataset import Dataset
from gpuboost.data.examples import Examples
from gpuboost.data.folds import hold_out
from gpuboost.data.table import Table
from gpuboost.data.targets import row_weights
from gpuboost.estimators.arguments import (
    VALIDATION,
    Given,
    binned_already,
    check_same_columns,
    check_schema,
    evaluation_sets,
    evaluation_table,
    parameters_of_dataset,
    read_margin,
    read_table,
    sent_to_device,
)
from gpuboost.estimators.continuing import check_resumable, widen, with_labels_of
from gpuboost.estimators.explaining import Explaining
from gpuboost.estimators.exporting import Exporting
from gpuboost.estimators.sharing import shared_examples
from gpuboost.estimators.xgboost_names import BoosterView, XGBoostNames
from gpuboost.model import files


class BoostedEstimator(Explaining, Exporting, XGBoostNames):
    """A subclass says how its targets are read, and which objective suits them.

    One with other arguments to `fit` passes them to `_fit` in Givens, and extends `_examples`.
    """

    def _read_targets(self, y: Any, n_rows: int, name: str, learn: bool) -> Array:
        """(columns, rows) float64. With `learn`, note what later reads must agree with."""
        raise NotImplementedError

    def _choose_objective(self, settings: Parameters, train: Examples) -> tuple[str, int]:
        """The objective's name and its number of outputs."""
        raise NotImplementedError

    def _weigh(self, settings: Parameters, train: Examples, cluster: Cluster = ALONE) -> Examples:
        if settings.class_weight is not None or settings.num_class not in (None, 1):
            raise ValueError("class_weight and num_class are only for GPUBoostClassifier")
        return train

    def _learn_shared_targets(self, given: Given) -> None:
        """On a cluster, note from all workers' targets what `_read_targets` needs."""

    def _check_learned_targets(self, n_rows: int) -> None:
        """Refuse targets that do not suit the estimator, given how many rows all workers have."""

    def _inherit_targets(self, earlier: Any, settings: Parameters) -> None:
        """Take on what an earlier model learned of its targets, or refuse to go on from it."""

    def _is_stratified(self) -> bool:
        """Whether a split of the rows should keep the shares of the target's values."""
        return False

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        base_margin: Any = None,
        eval_set: Sequence[Any] | None = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        base_margin_val: Any = None,
        verbose: int | None = None,
        xgb_model: Any = None,
        feature_weights: None = None,
    ) -> Self:
        """Train on a table as it comes, or a Dataset. If this fails, an earlier fit is kept.

        `eval_set` is a list of `(X, y)` or Datasets to score after each round, and `X_val` is one
        more; early stopping watches the last. `verbose` prints the scores every so many rounds.
        `xgb_model` is a fitted model, or its file, to add `n_estimators` rounds to.
        """
        if feature_weights is not None:
            check_value("feature_weights", feature_weights)
        evaluations = evaluation_sets(
            eval_set,
            Given(X_val, y_val, sample_weight_val, base_margin_val),
            sample_weight=sample_weight_eval_set,
            base_margin=base_margin_eval_set,
        )
        return self._fit(Given(X, y, sample_weight, base_margin), evaluations, verbose, xgb_model)

    def _fit(
        self, given: Given, evaluations: Sequence[Given], verbose: int | None, xgb_model: Any
    ) -> Self:
        started = time.monotonic()
        blank = self._copy_without_learning()
        task = blank._read_task(given, evaluations, xgb_model)
        if fraction := task.settings.validation_fraction:
            seed, stratified = task.settings.random_state, blank._is_stratified()
            with beside(task.train.targets):
                kept, held = hold_out(task.train, fraction, seed, stratified, task.cluster)
            task = replace(
                task,
                train=kept,
                evaluations=numbered([*task.evaluations.values(), held]),
                validates=True,
            )
        with beside(task.train.targets):
            weighed = blank._weigh(task.settings, task.train, task.cluster)
            binned = binned_already(weighed, [given, *evaluations])
        task = replace(task, train=weighed, binned=binned)
        watch = Watch(verbose, lambda outcome: blank._snapshot(outcome, task.settings), started)
        self.__dict__ = blank._with(train(task, watch)).__dict__
        return self

    def _read_task(self, given: Given, evaluations: Sequence[Given], xgb_model: Any) -> Task:
        """Learn the columns and targets, and read every set. Class weights are not yet applied."""
        X, parameters = given.X, given_parameters(self)
        settled = parameters_of_dataset(X, parameters) if isinstance(X, Dataset) else {}
        settings = with_defaults(parameters | settled)
        backends.resolve(settings.device)
        check_callbacks(settings.callbacks)
        earlier = self._take_over(xgb_model, X, settings)
        if earlier:
            table = read_table(self.schema_, X)
        elif isinstance(X, Dataset):
            check_schema(X.schema, settings, "the Dataset")
            self.schema_, table = X.schema, X.table
        else:
            self.schema_, table = learn_table(X, settings.categorical_features, settings.missing)

        def read(own: Given, learn: bool) -> Examples:
            own_table = table if own.X is X else evaluation_table(self.schema_, own)
            send = partial(sent_to_device, settings, own_table.n_rows)
            own = own.completed()
            own = own._replace(y=send(own.y), sample_weight=send(own.sample_weight))
            examples = self._examples(own_table, own, learn)
            return replace(examples, targets=send(examples.targets))  # labels that were text

        examples, others = read(given, earlier is None), [read(own, False) for own in evaluations]
        for own in evaluations:
            check_same_columns(given, own)
        if earlier is None:
            self._check_learned_targets(sum(cluster_of(X).gather(table.n_rows)))
        if examples.base_margin is not None:
            earlier = _for_offsets(earlier, settings)
        objective, n_outputs = self._choose_objective(settings, examples)
        refuse_inapplicable(parameters, settings, objective)
        task = Task(
            objective,
            n_outputs,
            settings,
            self.schema_,
            examples,
            numbered(others),
            earlier,
            cluster=cluster_of(X),
            automatic="n_estimators" not in parameters,
            given=frozenset(parameters),
            validates=any(own.place == VALIDATION and own.X is not X for own in evaluations),
        )
        return replace(task, on_logs=suits_logs(task))

    def _examples(self, table: Table, given: Given, learn: bool) -> Examples:
        if isinstance(given.X, Share):
            if learn:
                self._learn_shared_targets(given)
            return shared_examples(table, given, partial(self._read_targets, learn=False))
        return Examples(
            table,
            self._read_targets(given.y, table.n_rows, f"{given.place}y", learn),
            row_weights(given.sample_weight, table.n_rows, f"{given.place}sample_weight"),
            read_margin(given.base_margin, table.n_rows, f"{given.place}base_margin"),
        )

    def _take_over(self, source: Any, X: Any, settings: Parameters) -> Outcome | None:
        """Adopt the columns and labels of a checkpoint to resume, or else of `xgb_model`."""
        savers = [own for own in settings.callbacks if isinstance(own, TrainingCheckPoint)]
        checkpoint = next((saver.latest() for saver in savers if saver.resume), None)
        source = source if checkpoint is None else checkpoint
        if source is None:
            return None
        if isinstance(source, str | os.PathLike):
            source = files.load_model(source)
        elif isinstance(source, LiveModel):
            source = source.snapshot()
        elif isinstance(source, BoosterView):
            source = source.estimator
        if not isinstance(source, public := files.public_class(type(self))):
            raise ValueError(
                f"xgb_model must be a fitted {public.__name__} or its file. "
                "Convert a model of XGBoost's with gpuboost.from_xgboost."
            )
        check_is_fitted(source)
        schema = with_labels_of(source.schema_, X) if checkpoint is None else source.schema_
        check_schema(schema, settings, "xgb_model")
        self._inherit_targets(source, settings)
        self.schema_, model = widen(schema, source.model_, X, settings.categorical_features)
        if checkpoint is None:
            return source._outcome()._replace(model=model, unfinished=None)
        settings.random_state = check_resumable(source, self, model is source.model_)
        return source._outcome()

    def _copy_without_learning(self) -> Self:
        blank = object.__new__(type(self))
        blank.__dict__ = {name: value for name, value in vars(self).items() if name[-1] != "_"}
        return blank

    def _with(self, outcome: Outcome) -> Self:
        """A fitted copy of an estimator that has read a task."""
        fitted = object.__new__(type(self))
        fitted.__dict__ = dict(vars(self))
        fitted._adopt(outcome)
        return fitted

    def _snapshot(self, outcome: Outcome, settings: Parameters) -> Self:
        """The model for callbacks. It has none itself, since they may not pickle."""
        return self._with(outcome).set_params(
            callbacks=None, random_state=int(settings.random_state), seed=None
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        tags.target_tags.required = True
        return tags


def _for_offsets(earlier: Outcome | None, settings: Parameters) -> Outcome | None:
    """Offsets take the place of the base score, so the model that comes of them has none."""
    if settings.base_score is not None:
        warnings.warn("base_score is not used, since base_margin takes its place", stacklevel=5)
    if earlier is None:
        return None

    def without_base(model: Any) -> Any:
        return model and replace(model, base_margin=np.zeros(model.n_outputs))

    if unfinished := earlier.unfinished:
        unfinished = unfinished._replace(best_model=without_base(unfinished.best_model))
    return earlier._replace(model=without_base(earlier.model), unfinished=unfinished)
