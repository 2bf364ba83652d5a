"""The estimators, for rows that stay on the workers of the current `distributed.Client`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import cloudpickle
from distributed import get_client, get_worker
from sklearn.utils.validation import check_is_fitted

from gpuboost.boosting.parameters import given_parameters
from gpuboost.cluster import Cluster
from gpuboost.dask.placing import Collection, Holding, place
from gpuboost.dask.predicting import lazily
from gpuboost.dask.running import run_together
from gpuboost.dask.working import fit_boosted, fit_linear
from gpuboost.estimators.arguments import Given
from gpuboost.estimators.classifier import GPUBoostClassifier
from gpuboost.estimators.regressor import GPUBoostRegressor
from gpuboost.linear.estimator import LinearRegression
from gpuboost.model.files import fall_back_from_absent_gpu, public_class

_PER_ROW = ("X", "y", "sample_weight", "base_margin")


class OnDask:
    """Goes before an ordinary estimator among a class's bases."""

    def to_local(self) -> Any:
        """The ordinary estimator with these parameters and, if fitted, this model."""
        local = self._as_ordinary()
        fall_back_from_absent_gpu(local)
        return local

    def predict(self, X: Any, **options: Any) -> Any:
        """Lazy for a Dask collection, and otherwise as the ordinary estimator's."""
        return self._by_partition("predict", X, options)

    def _as_ordinary(self) -> Any:
        ordinary = object.__new__(public_class(type(self)))
        vars(ordinary).update(vars(self))
        return ordinary

    def _by_partition(self, method: str, X: Any, options: dict[str, Any]) -> Any:
        ordinary = self._as_ordinary()
        check_is_fitted(ordinary, "schema_")
        if isinstance(X, Collection):
            return lazily(ordinary, method, X, **options)
        return getattr(self.to_local(), method)(X, **options)

    def _fit_on_workers(self, fit: Callable[..., Any], sets: Sequence[Mapping[str, Any]]) -> Self:
        if any(arguments["y"] is None for arguments in sets):
            raise ValueError("This estimator requires y to be passed, but the target y is None")
        client, blank = get_client(), self._as_ordinary()
        parameters = blank.get_params(deep=False)
        blank.__dict__ = {name: own for name, own in vars(blank).items() if name[-1] != "_"}
        # As bytes, so that workers in one process do not share callbacks or generators.
        work = partial(_fit_here, cloudpickle.dumps((fit, blank)))
        fitted = run_together(client, work, place(client, sets))
        self.__dict__ = vars(fitted) | parameters
        return self


def _fit_here(pickled: bytes, cluster: Cluster, holding: Holding) -> Any:
    fit, model = cloudpickle.loads(pickled)
    if model.n_jobs is None and getattr(model, "nthread", None) is None:
        model.n_jobs = get_worker().state.nthreads
    return fit(model, cluster, holding)


class BoostedOnDask(OnDask):
    def apply(self, X: Any, iteration_range: Any = None) -> Any:
        """The leaf that each row reaches in each tree; lazy for a Dask collection."""
        return self._by_partition("apply", X, {"iteration_range": iteration_range})

    def _fit(
        self, given: Given, evaluations: Sequence[Given], verbose: int | None, xgb_model: Any
    ) -> Self:
        given_parameters(self._as_ordinary())  # a mistake is refused before any data is computed
        sets = [given, *evaluations]
        tables = [id(own.X) for own in sets]
        fit = partial(
            fit_boosted,
            outlines=[Given(tables.index(id(own.X)), place=own.place) for own in sets],
            verbose=verbose,
            xgb_model=xgb_model,
        )
        arguments = [{name: getattr(own, name) for name in _PER_ROW} for own in sets]
        return self._fit_on_workers(fit, arguments)


class DaskGPUBoostRegressor(BoostedOnDask, GPUBoostRegressor):  # type: ignore[misc]
    """`GPUBoostRegressor` for Dask arrays and frames. The trees are those of one machine."""


class DaskGPUBoostClassifier(BoostedOnDask, GPUBoostClassifier):  # type: ignore[misc]
    """`GPUBoostClassifier` for Dask arrays and frames. The trees are those of one machine."""

    def predict_proba(self, X: Any, **options: Any) -> Any:  # type: ignore[override]
        """(rows, classes); lazy for a Dask collection."""
        return self._by_partition("predict_proba", X, options)


class DaskLinearRegression(OnDask, LinearRegression):
    """`LinearRegression` for Dask arrays and frames."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._checked_limits()
        return self._fit_on_workers(fit_linear, [{"X": X, "y": y, "sample_weight": sample_weight}])

    @property
    def partial_fit(self) -> Any:
        raise AttributeError("partial_fit does not run on Dask. Call it on to_local().")
