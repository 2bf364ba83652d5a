"""Boosting for the order of rows within queries."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

from gpuboost.backends import Array
from gpuboost.boosting.metrics import make_metrics
from gpuboost.boosting.objectives import LOSSES, make_objective
from gpuboost.boosting.parameters import Parameters, given_parameters, with_defaults
from gpuboost.boosting.rows import Rows
from gpuboost.boosting.training import Task
from gpuboost.cluster import ALONE
from gpuboost.data.dataset import Dataset
from gpuboost.data.examples import Examples
from gpuboost.data.queries import read_queries, split_off_qid, spread_weights
from gpuboost.data.table import Table
from gpuboost.data.targets import numeric_targets
from gpuboost.estimators.arguments import Given, evaluation_sets
from gpuboost.estimators.boosted import BoostedEstimator
from gpuboost.estimators.predicting import IterationRange

_OBJECTIVES = [name for name in LOSSES if name.startswith("rank:")]


class GPUBoostRanker(BoostedEstimator):
    """LambdaMART: gradient-boosted scores that order each query's rows. See docs/objectives.md."""

    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any = None,
        *,
        qid: Any = None,
        group: Any = None,
        sample_weight: Any = None,
        base_margin: Any = None,
        eval_set: Sequence[Any] | None = None,
        eval_qid: Sequence[Any] | None = None,
        eval_group: Sequence[Any] | None = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
        verbose: int | None = None,
        xgb_model: Any = None,
    ) -> Self:
        """Train on rows whose relevance to their query is `y`.

        `qid`, or a column "qid" of `X`, names each row's query, in any order; or `group` gives the
        sizes of consecutive queries. `sample_weight` has one weight for each query, in the order
        of `group` or of sorted `qid`. The rest is as for the other estimators.
        """
        evaluations = evaluation_sets(
            eval_set,
            Given(None),
            qid=eval_qid,
            group=eval_group,
            sample_weight=sample_weight_eval_set,
            base_margin=base_margin_eval_set,
        )
        given = Given(X, y, sample_weight, base_margin, qid, group)
        return self._fit(given, evaluations, verbose, xgb_model)

    def predict(
        self,
        X: Any,
        *,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: IterationRange = None,
    ) -> Array:
        """(rows,) scores. Within a query, the highest comes first."""
        return self._predict(X, output_margin, base_margin, iteration_range, validate_features)[0]

    def score(
        self,
        X: Any,
        y: Any = None,
        *,
        qid: Any = None,
        group: Any = None,
        sample_weight: Any = None,
    ) -> float:
        """The last `eval_metric`, which is NDCG unless set. Queries are given as in `fit`."""
        with self._session() as backend:
            given = _with_own_qid(Given(X, y, sample_weight, None, qid, group)).completed()
            table = self._table(given.X)
            rows = Rows(backend, self._examples(table, given, False), ALONE)
            objective = make_objective(self.objective_, 1, with_defaults(given_parameters(self)))
            scores = self._predictor(backend, None).margins(table)
            return make_metrics(objective)[-1].score(rows, scores)

    def _table(self, X: Any, validate_features: bool = True) -> Table:
        return super()._table(split_off_qid(X)[0], validate_features)

    def _read_task(self, given: Given, evaluations: Sequence[Given], xgb_model: Any) -> Task:
        others = [_with_own_qid(own) for own in evaluations]
        return super()._read_task(_with_own_qid(given), others, xgb_model)

    def _examples(self, table: Table, given: Given, learn: bool) -> Examples:
        examples = super()._examples(table, given._replace(sample_weight=None), learn)
        queries, count = read_queries(given.qid, given.group, table.n_rows, given.place)
        weights = spread_weights(given.sample_weight, queries, count, f"{given.place}sample_weight")
        return replace(examples, weights=weights, queries=queries)

    def _read_targets(self, y: Any, n_rows: int, name: str, learn: bool) -> Array:
        targets = numeric_targets(y, n_rows, name).reshape(n_rows, -1).T
        if len(targets) > 1:
            raise ValueError(f"{name} must be one column of relevance, but has {len(targets)}")
        return targets

    def _choose_objective(self, settings: Parameters, train: Examples) -> tuple[str, int]:
        name = "rank:ndcg" if settings.objective is None else settings.objective
        if name not in _OBJECTIVES:
            raise ValueError(f"A ranker's objective must be one of {_OBJECTIVES}, not {name!r}")
        return name, 1

    def _check_outputs(self) -> None:
        if self.objective_ not in _OBJECTIVES or self.model_.n_outputs != 1:
            raise ValueError("its model and objective are not a ranker's")


def _with_own_qid(given: Given) -> Given:
    """With a column "qid" moved out of X."""
    if isinstance(given.X, Dataset):
        if "qid" in (given.X.schema.names or ()):
            raise ValueError(f"{given.place}Leave the column 'qid' out of a Dataset; pass qid")
        return given
    X, column = split_off_qid(given.X)
    if column is None:
        return given
    if given.qid is not None or given.group is not None:
        raise ValueError(f"{given.place}X has a column 'qid', so leave qid and group unset")
    return given._replace(X=X, qid=column)
