"""Cross-validation, with all folds trained in step so that their mean score can stop them."""

from __future__ import annotations

import math
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from gpuboost import backends
from gpuboost.automatic import settle_folds
from gpuboost.backends import to_host
from gpuboost.backends.arrays import count_true, host_value
from gpuboost.boosting.loop import Watch, boost
from gpuboost.boosting.scoreboard import Log, copy_of
from gpuboost.boosting.stopping import Best
from gpuboost.boosting.training import Outcome, Task, Training, within_reach
from gpuboost.callback import TrainingCheckPoint
from gpuboost.data.columns import beside
from gpuboost.data.examples import Examples
from gpuboost.estimators.arguments import Given
from gpuboost.estimators.boosted import BoostedEstimator

Fold = tuple[np.ndarray, np.ndarray]  # the rows to train on, and to test on


@dataclass(frozen=True, repr=False)
class CVResult:
    """Curves are `{"train" or "test": {metric: [a score for each round run]}}`."""

    mean: Log
    std: Log
    models: list[Any]  # one fitted estimator for each fold; `evals_result()` has its own curves
    folds: list[Fold]
    best_iteration: int | None  # with early stopping, where every model ends
    best_score: float | None
    predictions: np.ndarray | None = None  # out of fold; None only while callbacks run

    def evals_result(self) -> Log:
        return self.mean

    def __repr__(self) -> str:
        place = -1 if self.best_iteration is None else self.best_iteration
        scores = (
            f", test {metric} {curve[place]:.5g} ± {self.std['test'][metric][place]:.2g}"
            for metric, curve in self.mean["test"].items()
            if curve
        )
        rounds = self.models[0].model_.n_rounds
        return f"CVResult({len(self.folds)} folds, {rounds} rounds{''.join(scores)})"


def cv(
    estimator: BoostedEstimator,
    X: Any,
    y: Any = None,
    *,
    folds: Any = 5,
    groups: Any = None,
    qid: Any = None,
    sample_weight: Any = None,
    base_margin: Any = None,
    train_scores: bool = True,
    verbose: int | None = None,
) -> CVResult:
    """Cross-validate a boosted estimator, which is left as it was.

    `folds` is a number, a scikit-learn splitter, or (train, test) pairs of row positions. A number
    gives shuffled folds that are stratified for classes and keep `groups`, or queries, whole.
    """
    started = time.monotonic()
    if not isinstance(estimator, BoostedEstimator):
        raise TypeError(
            "cv takes an estimator and a table, as in cv(GPUBoostRegressor(max_depth=4), X, y), "
            f"not {type(estimator).__name__}"
        )
    blank = estimator._copy_without_learning()
    if any(isinstance(own, TrainingCheckPoint) for own in blank.callbacks or ()):
        raise ValueError("TrainingCheckPoint is not for cv")
    if blank.validation_fraction is not None:
        raise ValueError("validation_fraction is not for cv, which stops on its test folds")
    whole = blank._read_task(Given(X, y, sample_weight, base_margin, qid), [], None)
    if qid is not None and whole.train.queries is None:
        raise ValueError("qid is only for GPUBoostRanker; pass it as groups instead")
    settings = whole.settings
    splits = _split(whole.train, folds, groups, blank._is_stratified(), settings.random_state)
    with beside(whole.train.targets):
        tasks = [_fold_task(blank, whole, fold, train_scores) for fold in splits]

    def result_of(outcomes: list[Outcome]) -> CVResult:
        mean, std = (_across(outcomes, summary) for summary in (_mean, _deviation))
        models = [blank._snapshot(outcome, settings) for outcome in outcomes]
        return CVResult(mean, std, models, splits, *(outcomes[0].best or (None, None)))

    with backends.use(settings.device, settings.n_jobs) as backend:
        settled = settle_folds(backend, [within_reach(backend, task) for task in tasks], started)
        run = _InStep([Training(backend, task) for task in settled])
        result = result_of(boost(run, Watch(verbose, result_of, started)))
    tests = [task.evaluations["test"] for task in tasks]
    return replace(result, predictions=_out_of_fold(result, tests, whole.train.table.n_rows))


class _InStep:
    """Several trainings as one `Run`, whose log holds their mean scores."""

    def __init__(self, trainings: Sequence[Training]) -> None:
        first, self._trainings = trainings[0], trainings
        self.settings, self.cluster, self.first_round = first.settings, first.cluster, 0
        self.maximized: Collection[str] = first.maximized
        self.log = copy_of(first.log)

    @property
    def n_rounds(self) -> int:
        return self._trainings[0].n_rounds

    def add_round(self) -> None:
        for training in self._trainings:
            training.add_round()
        for name, curves in self.log.items():
            for metric, curve in curves.items():
                curve.append(_mean([own.log[name][metric][-1] for own in self._trainings]))

    def mark_best(self) -> None:
        for training in self._trainings:
            training.mark_best()

    def set_learning_rate(self, rate: float) -> None:
        for training in self._trainings:
            training.set_learning_rate(rate)

    def outcome(self, best: Best | None, finished: bool) -> list[Outcome]:
        return [training.outcome(best, finished) for training in self._trainings]


def _mean(scores: Sequence[float]) -> float:
    return math.fsum(scores) / len(scores)


def _deviation(scores: Sequence[float]) -> float:
    mean = _mean(scores)
    return math.sqrt(_mean([(score - mean) * (score - mean) for score in scores]))


def _across(outcomes: Sequence[Outcome], summary: Any) -> Log:
    return {
        name: {
            metric: list(map(summary, zip(*(o.log[name][metric] for o in outcomes), strict=True)))
            for metric in curves
        }
        for name, curves in outcomes[0].log.items()
    }


def _fold_task(blank: BoostedEstimator, whole: Task, fold: Fold, train_scores: bool) -> Task:
    """Each fold learns its own bins and class weights, so nothing leaks from its test rows."""
    train, test = map(whole.train.subset, fold)
    for part in (train, test):
        with beside(part.weights):
            if part.weights is not None and not count_true(part.weights != 0):
                raise ValueError("sample_weight is zero in all of a fold's training or test rows")
    evaluations = {"train": train, "test": test} if train_scores else {"test": test}
    return replace(whole, train=blank._weigh(whole.settings, train), evaluations=evaluations)


def _split(examples: Examples, folds: Any, groups: Any, stratified: bool, seed: int) -> list[Fold]:
    n_rows, folds, groups = examples.table.n_rows, host_value(folds), to_host(groups)
    if groups is None and examples.queries is not None:
        groups = to_host(examples.queries)
    elif groups is not None and not (isinstance(folds, Integral) or hasattr(folds, "split")):
        raise ValueError("groups has no effect on folds that are given as row positions")
    if isinstance(folds, Integral):
        # Imported here, since it is slow to import and only cv needs it.
        from sklearn.model_selection import GroupKFold, KFold, StratifiedGroupKFold, StratifiedKFold

        plain, grouped = (
            (StratifiedKFold, StratifiedGroupKFold) if stratified else (KFold, GroupKFold)
        )
        splitter = plain if groups is None else grouped
        folds = splitter(folds, shuffle=True, random_state=int(seed) % 2**32)
    if hasattr(folds, "split"):
        targets = to_host(examples.targets)
        y = targets[0] if len(targets) == 1 else targets.T
        folds = folds.split(np.empty((n_rows, 0)), y, groups)
    splits = [(_positions(train, n_rows), _positions(test, n_rows)) for train, test in folds]
    if not splits:
        raise ValueError("folds is empty. A generator of folds can be used only once.")
    for number, (train, test) in enumerate(splits):
        if np.isin(test, train).any():
            raise ValueError(f"Fold {number} tests on rows that it also trains on")
    return splits


def _positions(rows: Any, n_rows: int) -> np.ndarray:
    rows = np.asarray(to_host(rows))
    if rows.dtype == bool and rows.shape == (n_rows,):
        rows = np.flatnonzero(rows)
    whole_numbers = rows.ndim == 1 and rows.size and rows.dtype.kind in "iu"
    if not (whole_numbers and 0 <= rows.min() <= rows.max() < n_rows):
        raise ValueError(
            f"Each of folds must be (train, test): row positions from 0 to {n_rows - 1}, not empty"
        )
    return rows.astype(np.int64)


def _out_of_fold(result: CVResult, tests: Sequence[Examples], n_rows: int) -> np.ndarray:
    """Each row's mean prediction over the folds that test it, or NaN if none does."""
    totals, counts = None, np.zeros(n_rows)
    for model, (_, rows), test in zip(result.models, result.folds, tests, strict=True):
        predict = model.predict_proba if is_classifier(model) else model.predict
        margin = None if test.base_margin is None else test.base_margin.T
        predictions = to_host(predict(test.table, base_margin=margin))
        totals = np.zeros((n_rows, *predictions.shape[1:])) if totals is None else totals
        np.add.at(totals, rows, predictions)
        np.add.at(counts, rows, 1)
    assert totals is not None
    return (totals.T / np.where(counts, counts, np.nan)).T
