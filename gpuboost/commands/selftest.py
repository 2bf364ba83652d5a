"""Checks the backend in use against NumPy, on the user's own hardware."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

import gpuboost
from gpuboost import backends

_ROWS, _COLUMNS = 5000, 34
_ROUNDING = 1e-7  # tree models must agree exactly; sums of floats only this closely


class _Check(NamedTuple):
    name: str
    model: Any
    X: Any
    y: np.ndarray
    method: str = "predict"
    tolerance: float = 0.0


def _checks() -> Iterator[_Check]:
    rng = np.random.default_rng(0)
    full = rng.normal(size=(_ROWS, _COLUMNS))
    full[:, 1] = rng.integers(400, size=_ROWS)
    y = full[:, 0] * full[:, -1] + full[:, 1] % 3 + full[:, 2]
    X = np.where(rng.random(full.shape) < 0.1, np.nan, full)
    sparse = scipy.sparse.csr_array(np.where(full > 1, full, 0))
    outlying = np.where(np.arange(_ROWS) % 500, y, 1e9)

    def trees(kind: Any = gpuboost.GPUBoostRegressor, **parameters: Any) -> Any:
        return kind(n_estimators=2, **parameters)

    yield _Check("missing values", trees(), X.astype(np.float32), y)
    yield _Check("outliers and sampling", trees(subsample=0.7, colsample_bynode=0.5), X, outlying)
    yield _Check("categories", trees(categorical_features=[1]), X, y)
    yield _Check("sparse input", trees(), sparse, y)
    yield _Check("leaf-wise growth", trees(grow_policy="lossguide", max_leaves=12), X, y)
    yield _Check("quantiles", trees(objective="reg:quantileerror", quantile_alpha=0.9), X, y)
    labels = np.digitize(y, [0, 2])
    yield _Check("classes", trees(gpuboost.GPUBoostClassifier), X, labels, "predict_proba")
    yield _Check("SHAP values", trees(max_depth=4), X[:500], y[:500], "shap_values", _ROUNDING)
    for solver in ("normal", "gd", "sgd"):
        limits: dict[str, Any] = {} if solver == "normal" else {"max_iter": 3, "tol": 0}
        model = gpuboost.LinearRegression(solver, **limits)
        yield _Check(f"linear, {solver}", model, full, y, "predict", _ROUNDING)


def _answer(check: _Check) -> np.ndarray:
    return getattr(check.model.fit(check.X, check.y), check.method)(check.X)


def selftest() -> int:
    """Check that this machine's backend gives NumPy's results."""
    if backends.CHOICE.name == "numpy":
        print(f"Nothing to compare: NumPy is the backend in use ({backends.CHOICE.reason}).")
        return 0
    print(f"Comparing the {backends.CHOICE.name} backend with NumPy ({backends.CHOICE.reason}).")
    failures = 0
    for check in _checks():
        got = _answer(check)
        with backends.chosen("numpy"):
            want = _answer(check)
        difference = np.abs(got - want).max()
        agrees = difference <= check.tolerance * np.abs(want).max()
        verdict = "identical" if difference == 0 else f"differs by {difference:.2g}"
        print(f"{'ok' if agrees else 'FAILED':7}{check.name}: {verdict}", flush=True)
        failures += not agrees
    return 1 if failures else 0
