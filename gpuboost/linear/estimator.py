"""`LinearRegression`, the scikit-learn face of the three solvers."""

from __future__ import annotations

import math
import warnings
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from gpuboost import backends
from gpuboost.backends import Array
from gpuboost.backends.arrays import count_true, host_value
from gpuboost.cluster import ALONE, Cluster
from gpuboost.data.columns import beside
from gpuboost.data.schema import Schema, learn_schema
from gpuboost.data.table import ALL, Table, beside_table
from gpuboost.data.targets import numeric_targets, row_weights
from gpuboost.estimators.base import Estimator
from gpuboost.estimators.exporting import LinearExporting
from gpuboost.estimators.intervals import Intervals
from gpuboost.estimators.scoring import Regressor, collected
from gpuboost.linear.columns import in_callers_units, refuse_categories, refuse_non_finite
from gpuboost.linear.conjugate import finish_descent
from gpuboost.linear.descent import Limits, Progress, SGDSettings, solve_gd, solve_sgd
from gpuboost.linear.normal import solve_normal
from gpuboost.linear.problem import Problem, Solution, linear_passes
from gpuboost.linear.scaling import Moments
from gpuboost.model.files import array_from, array_to_json

_DEFAULT_LIMITS = {"normal": Limits(3, 1e-7), "gd": Limits(10_000, 1e-8), "sgd": Limits(1000, 1e-4)}
_SOLVERS_USING = {
    "learning_rate": ("gd", "sgd"),
    "batch_size": ("sgd",),
    "t0": ("sgd",),
    "t1": ("sgd",),
}


def _is_sgd(model: LinearRegression) -> bool:
    if model.solver != "sgd":
        raise AttributeError(f"partial_fit needs solver='sgd', not solver={model.solver!r}")
    return True


class LinearRegression(Regressor, Intervals, LinearExporting, Estimator):
    """Least squares, with an optional ridge penalty, on the GPU or the CPU.

    Parameters
    ----------
    solver : "normal" (the normal equation), "gd" (batch descent) or "sgd" (stochastic descent).
    fit_intercept : Whether the model has a constant term, which is never penalised.
    alpha : The ridge penalty, as in scikit-learn's `Ridge`: Σ w·r² + alpha·‖coef_‖².
    learning_rate : A constant rate for "gd" or "sgd". "auto" derives it from the curvature.
    max_iter : The most steps ("gd"), epochs ("sgd") or refinements ("normal").
    tol : Stop when the loss changes by less than this share of itself. 0 runs all of `max_iter`.
    standardize : Descend as if the columns had mean 0 and variance 1. X is not changed.
    batch_size : The rows in each update of "sgd".
    t0, t1 : Update t of "sgd" has the rate t0 / (t + t1).
    random_state : The seed of the shuffles of "sgd". None is 0.
    device : "auto", "cpu", "cuda" or "cuda:N".
    n_jobs : The threads that pass over X on a CPU. None is all of them.

    A descent whose rate, `max_iter`, `tol` and `standardize` are all left alone is finished by
    conjugate gradients, so that it ends at the minimum.

    Attributes
    ----------
    coef_, intercept_ : The model, in the units of X and y.
    n_iter_, loss_curve_ : The iterations run, and half the mean squared error after each.
    standard_errors_, intercept_standard_error_ : From "normal" when `alpha` is 0; NaN for what
        dependent columns leave unidentified.
    device_ : Where the fit ran.
    """

    def __init__(
        self,
        solver: str = "normal",
        *,
        fit_intercept: bool = True,
        alpha: float = 0.0,
        learning_rate: float | str = "auto",
        max_iter: int | str = "auto",
        tol: float | str | None = "auto",
        standardize: bool = True,
        batch_size: int | str = "auto",
        t0: float | str = "auto",
        t1: float | str = "auto",
        random_state: Any = None,
        device: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.solver = solver
        self.fit_intercept = fit_intercept
        self.alpha = alpha
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.tol = tol
        self.standardize = standardize
        self.batch_size = batch_size
        self.t0 = t0
        self.t1 = t1
        self.random_state = random_state
        self.device = device
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit from scratch. If this fails, the earlier model remains."""
        limits = self._checked_limits()
        schema, table = learn_schema(X)
        return self._fit_rows(schema, *_training_rows(schema, table, y, sample_weight), limits)

    @available_if(_is_sgd)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Run one more epoch, on these rows alone. The scaling follows all rows seen so far."""
        self._checked_limits()
        resume = hasattr(self, "schema_")
        schema, table = (self.schema_, self.schema_.table(X)) if resume else learn_schema(X)
        if not table.n_rows:
            raise ValueError("X has 0 rows, but partial_fit needs at least one.")
        rows = _training_rows(schema, table, y, sample_weight)
        return self._fit_rows(schema, *rows, Limits(1, 0.0), resume)

    def predict(self, X: Any) -> Array:
        """Float64 predictions, on the GPU if X is there."""
        check_is_fitted(self, "schema_")
        table = self.schema_.table(X)
        parts = []
        with backends.use(self.device, self.n_jobs) as backend, np.errstate(all="ignore"):
            passes = linear_passes(backend)
            coefficients = backend.to_device(np.array(self.coef_, np.float64, ndmin=2, order="C"))
            intercepts = backend.to_device(np.array(self.intercept_, np.float64, ndmin=1))
            for _, block in table.blocks() if table.n_rows else [(0, table.take(ALL))]:
                matrix = in_callers_units(self.schema_, block)
                part = passes.linear_predict(passes.resident(matrix), coefficients)
                if count_true(~backend.xp.isfinite(part)):
                    refuse_non_finite(self.schema_, matrix)
                part += intercepts
                parts.append(backends.placed_like(part, block))
        with beside(parts[0]):
            xp = backends.array_module(parts[0])
            predictions = parts[0] if len(parts) == 1 else xp.concatenate(parts)
        predictions = beside_table(predictions, table)
        return predictions[:, 0] if np.ndim(self.coef_) == 1 else predictions

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², averaged over the targets."""
        from sklearn.metrics import r2_score  # slow to import, and seldom needed

        predictions = collected(self.predict(X))
        targets = numeric_targets(collected(y), len(predictions))
        weights = row_weights(collected(sample_weight), len(predictions))
        return r2_score(targets, predictions, sample_weight=weights)

    @property
    def standard_errors_(self) -> np.ndarray:
        """The standard error of each of `coef_`; NaN for one that X does not identify."""
        return self._errors()[:, :-1].reshape(self.coef_.shape)

    @property
    def intercept_standard_error_(self) -> Any:
        return self._errors()[:, -1].reshape(np.shape(self.intercept_))[()]

    def _errors(self) -> np.ndarray:
        errors = getattr(self, "_standard_errors", None)
        if errors is None:
            raise AttributeError("Standard errors come from a fit with solver='normal', alpha=0")
        return errors

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.multi_output = True
        return tags

    def _fit_rows(
        self,
        schema: Schema,
        matrix: Any,
        targets: Array,
        weights: Array | None,
        limits: Limits,
        resume: bool = False,
        cluster: Cluster = ALONE,
    ) -> Self:
        """Fit on checked rows. Every worker of a cluster calls this and gets the same model."""
        columns = targets[:, None] if targets.ndim == 1 else targets
        if resume and columns.shape[1] != np.size(self.intercept_):
            raise ValueError(
                f"y has {columns.shape[1]} targets, but the model has {np.size(self.intercept_)}."
            )
        with backends.use(self.device, self.n_jobs) as backend, np.errstate(all="ignore"):
            intercept = bool(self.fit_intercept)
            problem = Problem(
                backend, matrix, columns, weights, intercept, schema.describe, cluster
            )
            solution, progress = self._solve(problem, limits, resume)
            if limits.tol and self._is_automatic_descent():  # partial_fit has no tol
                solution = finish_descent(problem, float(self.alpha), solution)
            device = backend.device_name()
        if limits.tol and not solution.converged:
            warnings.warn(
                f"solver={self.solver!r} did not converge to tol={limits.tol:g} within "
                f"max_iter={limits.max_iter}. Raise max_iter or tol, or use solver='normal'.",
                ConvergenceWarning,
                stacklevel=3,
            )
        if resume:
            solution = solution._replace(losses=np.append(self.loss_curve_, solution.losses))
        is_flat = np.ndim(self.coef_) == 1 if resume else targets.ndim == 1
        self._keep(solution, is_flat, progress, device)
        self.schema_ = schema
        return self

    def _is_automatic_descent(self) -> bool:
        """Whether the caller asks a descent for the minimum, and not for particular steps."""
        steering = (self.learning_rate, self.t0, self.t1, self.max_iter, self.tol)
        is_automatic = all(isinstance(value, str) for value in steering)
        return self.solver != "normal" and bool(self.standardize) and is_automatic

    def _solve(
        self, problem: Problem, limits: Limits, resume: bool
    ) -> tuple[Solution, Progress | None]:
        alpha, rate = self._number("alpha"), self._number("learning_rate")
        if self.solver == "normal":
            return solve_normal(problem, alpha, *limits), None
        if self.solver == "gd":
            return solve_gd(problem, alpha, bool(self.standardize), rate, limits), None
        seed: Any = host_value(self.random_state) or 0
        if not isinstance(seed, Integral):
            seed = int.from_bytes(seed.bytes(8), "little")
        t0, t1, batch_size = map(self._number, ("t0", "t1", "batch_size"))
        settings = SGDSettings(rate, t0, t1, batch_size, int(seed) % 2**64)
        start = (np.atleast_2d(self.coef_), np.atleast_1d(self.intercept_)) if resume else None
        earlier = self._progress if resume else None
        return solve_sgd(problem, alpha, bool(self.standardize), settings, limits, start, earlier)

    def _keep(
        self, solution: Solution, is_flat: bool, progress: Progress | None, device: str
    ) -> None:
        coefficients = np.array(solution.coefficients, order="C")
        self.coef_ = coefficients[0] if is_flat else coefficients
        self.intercept_: Any = float(solution.intercepts[0]) if is_flat else solution.intercepts
        self.loss_curve_, self.n_iter_ = solution.losses, len(solution.losses)
        self._standard_errors, self._progress = solution.standard_errors, progress
        self.device_ = device
        self.__dict__.pop("calibration_", None)

    def _number(self, name: str) -> Any:
        """A checked numeric parameter as a Python number, or None for "auto"."""
        value = host_value(getattr(self, name))
        if name != "alpha" and isinstance(value, str) and value == "auto":
            return None
        whole, may_be_zero = name in ("max_iter", "batch_size"), name in ("alpha", "tol")
        is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
        if not (is_number and 0 <= value < math.inf and (value or may_be_zero)):
            wanted = "a whole number" if whole else "a finite number"
            wanted += " of at least 0" if may_be_zero else " above 0"
            wanted += "" if name == "alpha" else " or 'auto'"
            raise ValueError(f"{name} must be {wanted}, not {value!r}")
        return int(value) if whole else float(value)

    def _checked_limits(self) -> Limits:
        """Check every parameter, and return the solver's `max_iter` and `tol`."""
        if not isinstance(self.solver, str) or self.solver not in _DEFAULT_LIMITS:
            raise ValueError(f"solver must be 'normal', 'gd' or 'sgd', not {self.solver!r}")
        for name in ("fit_intercept", "standardize"):
            if not isinstance(value := host_value(getattr(self, name)), (bool, np.bool_)):
                raise ValueError(f"{name} must be True or False, not {value!r}")
        given = [name for name in _SOLVERS_USING if self._number(name) is not None]
        for name in given:
            if self.solver not in _SOLVERS_USING[name]:
                users = " or ".join(map(repr, _SOLVERS_USING[name]))
                raise ValueError(f"{name} needs solver={users}, not solver={self.solver!r}")
        if "learning_rate" in given and ("t0" in given or "t1" in given):
            raise ValueError("Give a constant learning_rate or the schedule t0, t1, not both.")
        seeds = (Integral, np.random.RandomState, np.random.Generator, type(None))
        if not isinstance(host_value(self.random_state), seeds):
            raise ValueError(
                f"random_state must be a whole number, a NumPy generator or None, "
                f"not {self.random_state!r}"
            )
        if not isinstance(host_value(self.n_jobs), (Integral, type(None))):
            raise ValueError(f"n_jobs must be a whole number or None, not {self.n_jobs!r}")
        self._number("alpha")
        default = _DEFAULT_LIMITS[self.solver]
        tol = 0.0 if self.tol is None else self._number("tol")
        max_iter = self._number("max_iter") or default.max_iter
        return Limits(max_iter, default.tol if tol is None else tol)

    def _export_state(self) -> dict[str, Any]:
        errors, progress = self._standard_errors, self._progress
        return self._export_calibration() | {
            "n_targets": None if np.ndim(self.coef_) == 1 else len(self.coef_),
            "coefficients": array_to_json(self.coef_),
            "intercepts": array_to_json(self.intercept_),
            "loss_curve": array_to_json(self.loss_curve_),
            "standard_errors": None if errors is None else array_to_json(errors),
            "device": self.device_,
            "progress": progress
            and {
                "weight": progress.moments.weight,
                "means": array_to_json(progress.moments.means),
                "variances": array_to_json(progress.moments.variances),
                "updates": progress.updates,
                "epochs": progress.epochs,
            },
        }

    def _import_state(self, state: dict[str, Any]) -> None:
        def read(source: dict[str, Any], name: str, *shape: int, finite: bool = True) -> np.ndarray:
            return array_from(source[name], np.float64, shape, name, finite)

        n, k = self.schema_.n_features, state["n_targets"]
        is_flat, k = k is None, 1 if k is None else k
        if type(k) is not int or k < 1:
            raise ValueError(f"the number of targets is {k!r}")
        errors = progress = None
        if state["standard_errors"] is not None:
            errors = read(state, "standard_errors", k, n + 1, finite=False)
        if (saved := state["progress"]) is not None:
            weight = float(read(saved, "weight", 1)[0])
            moments = Moments(weight, read(saved, "means", n + k), read(saved, "variances", n + k))
            progress = Progress(moments, int(saved["updates"]), int(saved["epochs"]))
            if weight <= 0 or min(moments.variances.min(), *progress[1:]) < 0:
                raise ValueError("its record of training holds a negative count or variance")
        model = read(state, "coefficients", k, n), read(state, "intercepts", k)
        solution = Solution(*model, read(state, "loss_curve", -1), True, errors)
        self._keep(solution, is_flat, progress, str(state["device"]))
        self._import_calibration(state, k)


def _training_rows(
    schema: Schema, table: Table, y: Any, sample_weight: Any
) -> tuple[Any, Array, Array | None]:
    refuse_categories(schema)
    targets, weights = numeric_targets(y, table.n_rows), row_weights(sample_weight, table.n_rows)
    return in_callers_units(schema, table.take(ALL)), targets, weights
