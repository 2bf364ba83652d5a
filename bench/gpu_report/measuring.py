"""The report's steps. Each yields rows of figures, and raises if something is wrong."""

from __future__ import annotations

import dataclasses
import json
import os
import platform
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import cupy
import numpy as np
from sklearn.metrics import log_loss

import gpuboost
from bench.gpu_report import shapes
from bench.gpu_report.instruments import kernel_times, peak_bytes, timed
from bench.gpu_report.tour import kernel_names, launch_every_kernel

Rows = Iterator[dict[str, Any]]

_WARM_UP_ROWS, _SHAP_ROWS = 40_000, 10_000
_TARGETS = {"s": 2, "MB": 1}  # the least that XGBoost's figure should be, as a multiple of ours
_fitted: dict[tuple[str, int, int, str], Any] = {}  # by shape, depth, trees and library


def _ours(depth: int, trees: int) -> Any:
    depth, trees = (2, 1) if shapes.emulated else (depth, trees)
    return gpuboost.GPUBoostClassifier(n_estimators=trees, max_depth=depth, device="cuda")


def _peer(depth: int, trees: int) -> Any:
    import xgboost

    if shapes.emulated:
        return xgboost.XGBClassifier(n_estimators=1, max_depth=2, n_jobs=1)
    return xgboost.XGBClassifier(n_estimators=trees, max_depth=depth, device="cuda")


@cache
def _peer_obstacle() -> str | None:
    if find_spec("xgboost") is None:
        return "not installed"
    built_for_cuda = import_module("xgboost").build_info()["USE_CUDA"]
    return None if built_for_cuda or shapes.emulated else "built without CUDA"


_MAKERS = {"gpuboost": _ours, "xgboost": _peer}


@lru_cache(1)
def _on_device(shape: str) -> tuple[Any, Any]:
    arrays = tuple(map(cupy.asarray, shapes.table(shape)[:2]))
    cupy.cuda.runtime.deviceSynchronize()
    return arrays


def _arrays(shape: str, source: str, library: str) -> tuple[Any, Any]:
    if source == "host" or (shapes.emulated and library == "xgboost"):
        return shapes.table(shape)[:2]
    return _on_device(shape)


def _check_device(library: str, model: Any) -> None:
    """XGBoost falls back to the CPU with no more than a warning."""
    if library == "gpuboost":
        device = model.device_
    else:
        device = json.loads(model.get_booster().save_config())["learner"]["generic_param"]["device"]
    if not device.startswith("cuda") and not (shapes.emulated and library == "xgboost"):
        raise RuntimeError(f"{library} ran on {device!r}, not on the GPU")


def _race(row: dict[str, Any], measure: Callable[[str], dict[str, float]], unit: str) -> Rows:
    """One row with each library's figures, and XGBoost's over ours. Ours outlive its failure."""
    try:
        for library in ["gpuboost"] if _peer_obstacle() else _MAKERS:
            row |= {f"{library} {name}": value for name, value in measure(library).items()}
            cupy.get_default_memory_pool().free_all_blocks()
        if not _peer_obstacle() and row[f"gpuboost {unit}"]:
            row["ratio"] = row[f"xgboost {unit}"] / row[f"gpuboost {unit}"]
            if not shapes.emulated:
                row["target"] = "met" if row["ratio"] >= _TARGETS[unit] else "missed"
    except Exception:
        yield row
        raise
    yield row


def machine() -> Rows:
    yield {
        "card": cupy.cuda.runtime.getDeviceProperties(0)["name"].decode(),
        "driver": cupy.cuda.runtime.driverGetVersion(),
        "CPU cores": os.cpu_count(),
        "Python": platform.python_version(),
        "CuPy": cupy.__version__,
        "NVRTC": ".".join(map(str, cupy.cuda.nvrtc.getVersion())),
        "XGBoost": _peer_obstacle() or import_module("xgboost").__version__,
    }


def prepare(*names: str) -> Rows:
    """Slow work on the host, done while the checks run: tables, and the CPU backend's compiling."""
    for shape in names:
        X, y = shapes.table(shape)[:2]
        _ours(2, 1).set_params(device="cpu").fit(X[:_WARM_UP_ROWS], y[:_WARM_UP_ROWS])
        yield {"table": shape, "rows": len(X), "features": X.shape[1], "classes": int(y.max()) + 1}


def fit(shape: str, depth: int, trees: int, source: str) -> Rows:
    """Whole calls, after a small fit has compiled and loaded the kernels."""
    data = shapes.table(shape)

    def measure(library: str) -> dict[str, float]:
        make, (X, y) = _MAKERS[library], _arrays(shape, source, library)
        _check_device(library, make(depth, 2).fit(X[:_WARM_UP_ROWS], y[:_WARM_UP_ROWS]))
        seconds, model = timed(lambda: make(depth, trees).fit(X, y))
        _check_device(library, model)
        _fitted[shape, depth, trees, library] = model
        loss = log_loss(data.y_test, model.predict_proba(data.X_test))
        return {"s": seconds, "loss": float(loss)}

    return _race({"table": shape, "depth": depth, "trees": trees, "from": source}, measure, "s")


def _model(shape: str, depth: int, trees: int, library: str) -> Any:
    if (key := (shape, depth, trees, library)) not in _fitted:
        _fitted[key] = _MAKERS[library](depth, trees).fit(*_arrays(shape, "device", library))
    _check_device(library, _fitted[key])
    return _fitted[key]


def predict(shape: str, depth: int, trees: int) -> Rows:
    def measure(source: str, library: str) -> dict[str, float]:
        model, X = _model(shape, depth, trees, library), _arrays(shape, source, library)[0]
        # XGBoost's predict_proba would copy a device's results to the host, and ours does not.
        call = model.get_booster().inplace_predict if library == "xgboost" else model.predict_proba
        call(X[:_WARM_UP_ROWS])
        return {"s": timed(lambda: call(X))[0]}

    for source in shapes.SOURCES:
        row = {"table": shape, "depth": depth, "trees": trees, "from": source}
        yield from _race(row, partial(measure, source), "s")


def shap(shape: str, depth: int, trees: int) -> Rows:
    n_rows = min(_SHAP_ROWS if depth == 6 else _SHAP_ROWS // 5, len(shapes.table(shape).X))

    def measure(source: str, library: str) -> dict[str, float]:
        model = _model(shape, depth, trees, library)
        X = _arrays(shape, source, library)[0][:n_rows]

        def explain(rows: Any) -> Any:
            if library == "gpuboost":
                return model.shap_values(rows)
            matrix = import_module("xgboost").DMatrix(rows)
            return model.get_booster().predict(matrix, pred_contribs=True)

        first = timed(lambda: explain(X[:8]), patience=0)[0]
        seconds, values = timed(lambda: explain(X))
        margins = cupy.asnumpy(model.predict(X, output_margin=True))
        error = np.abs(cupy.asnumpy(values.sum(axis=-1)) - margins).max()
        return {"s": seconds, "first call s": first, "error of sum": float(error)}

    for source in shapes.SOURCES:
        row = {"table": shape, "depth": depth, "trees": trees, "rows": n_rows, "from": source}
        yield from _race(row, partial(measure, source), "s")


def memory(shape: str, depth: int, source: str) -> Rows:
    """Beyond the input. Memory that XGBoost kept from earlier steps is not counted against it."""

    def measure(library: str) -> dict[str, float]:
        model, arrays = _MAKERS[library](depth, 5), _arrays(shape, source, library)
        return {"MB": peak_bytes(lambda: model.fit(*arrays)) / 1e6}

    return _race({"table": shape, "depth": depth, "from": source}, measure, "MB")


def identical(shape: str) -> Rows:
    """Three rounds at depth 10 on the whole table, on the GPU and on the CPU."""
    gpu = _ours(10, 3).fit(*_on_device(shape)).forest_
    cpu = _ours(10, 3).set_params(device="cpu").fit(*shapes.table(shape)[:2]).forest_
    names = [field.name for field in dataclasses.fields(cpu)]
    differing = [n for n in names if not np.array_equal(getattr(gpu, n), getattr(cpu, n))]
    yield {"table": shape, "nodes": len(cpu.value), "same as the CPU's": not differing}
    if differing:
        raise AssertionError(f"the GPU's and the CPU's forests differ in {differing}")


def _kernel_rows(label: str, times: dict[str, list[float]]) -> Rows:
    for name, own in sorted(times.items(), key=lambda item: -sum(item[1])):
        yield {"work": label, "kernel": name, "launches": len(own), "ms in all": sum(own)}


def kernels(shape: str) -> Rows:
    """Where ten rounds' time goes. The last row is the same call without any events."""
    for depth in (6, 10):
        work = partial(_ours(depth, 10).fit, *_on_device(shape))
        label, seconds = f"{shape}, depth {depth}, 10 rounds", timed(work)[0]
        yield from _kernel_rows(label, kernel_times(work))
        yield {"work": label, "kernel": "(the whole fit)", "ms in all": 1000 * seconds}


def every_kernel() -> Rows:
    size = (150, 4, 2) if shapes.emulated else (200_000, 36, 6)
    if not shapes.emulated:
        launch_every_kernel(1000)
    times = kernel_times(lambda: launch_every_kernel(*size))
    yield from _kernel_rows(f"{size[0]} rows", times)
    if missed := kernel_names() - set(times):
        raise AssertionError(f"never launched: {sorted(missed)}")


def descent() -> Rows:
    """One step of batch descent, which reads X once, beside a copy and two matrix products."""
    sizes = [(64, 4)] if shapes.emulated else [(4_000_000, 100), (400_000, 1000), (10_000_000, 28)]
    steps = 2 if shapes.emulated else 200
    for rows, features in sizes:
        piece = np.random.default_rng(0).standard_normal((rows // 32, features), np.float32)
        X = cupy.tile(cupy.asarray(piece), (32, 1))
        yield {"rows": rows, "features": features} | _descent_figures(X, steps)


def _descent_figures(X: Any, steps: int) -> dict[str, float]:
    y, spare, theta = X.sum(axis=1), cupy.empty_like(X), X[0].copy()

    def descend(count: int) -> None:
        model = gpuboost.LinearRegression("gd", learning_rate=1e-3, max_iter=count, tol=0)
        model.set_params(device="cuda").fit(X, y)

    def seconds_each(operation: Callable[[], Any]) -> float:
        def repeat() -> None:
            for _ in range(steps):
                operation()

        operation()
        return timed(repeat)[0] / steps

    descend(1)
    step = (timed(lambda: descend(steps + 1))[0] - timed(lambda: descend(1))[0]) / steps
    copy = seconds_each(lambda: spare.__setitem__(..., X))
    products = seconds_each(lambda: X.T @ (X @ theta - y))
    return {
        "step ms": 1000 * step,
        "step GB/s": X.nbytes / step / 1e9,
        "copy GB/s": 2 * X.nbytes / copy / 1e9,
        "share of copy": copy / 2 / step,
        "two products ms": 1000 * products,
    }
