"""The report's steps. Each yields rows of figures, and raises if something is wrong."""

from __future__ import annotations

import dataclasses
import os
import platform
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any

import cupy
import numpy as np
from sklearn.metrics import log_loss

import gpuboost
from bench.gpu_report import shapes
from bench.gpu_report.instruments import kernel_times, peak_bytes, timed
from bench.gpu_report.libraries import LIBRARIES, GPUBoost, Library
from bench.gpu_report.tour import kernel_names, launch_every_kernel
from bench.tables import generated
from gpuboost import backends

Rows = Iterator[dict[str, Any]]

_WARM_UP_ROWS, _SMOKE_ROWS, _SHAP_ROWS = 40_000, 70_000, 10_000
_fitted: dict[tuple[str, int, int, str], Any] = {}  # by shape, depth, trees and library


def _library(name: str) -> Any:
    """The emulator runs only gpuboost's kernels."""
    return LIBRARIES[name](on_gpu=name == "gpuboost" or not shapes.emulated)


def _size(depth: int, trees: int) -> tuple[int, int]:
    return (2, 1) if shapes.emulated else (depth, trees)


@lru_cache(1)
def _on_device(shape: str) -> tuple[Any, Any]:
    arrays = tuple(map(cupy.asarray, shapes.table(shape)[:2]))
    cupy.cuda.runtime.deviceSynchronize()
    return arrays


def _arrays(library: Library, shape: str, source: str) -> tuple[Any, Any]:
    return _on_device(shape) if source == "device" and library.on_gpu else shapes.table(shape)[:2]


def _fit(
    library: Library, shape: str, depth: int, trees: int, source: str, rows: int | None = None
) -> Any:
    X, y = _arrays(library, shape, source)
    return library.fit(X[:rows], y[:rows], *_size(depth, trees), shapes.SHAPES[shape][2])


def _warm_up(library: Library, shape: str, depth: int, source: str) -> None:
    """Only gpuboost compiles as it runs, and a table's size decides which kernels it needs."""
    rows = None if library.name == "gpuboost" else _WARM_UP_ROWS
    library.check_device(_fit(library, shape, depth, 2, source, rows))
    release_memory()  # so the timed call pays for its memory


def _case(library: Library, shape: str, depth: int, trees: int, source: str) -> dict[str, Any]:
    return {"table": shape, "depth": depth, "trees": trees, "from": source, "library": library.name}


def release_memory() -> None:
    """After each step, since a peer cannot use the blocks that CuPy's pool keeps."""
    cupy.get_default_memory_pool().free_all_blocks()


def machine() -> Rows:
    yield {
        "card": cupy.cuda.runtime.getDeviceProperties(0)["name"].decode(),
        "driver": cupy.cuda.runtime.driverGetVersion(),
        "CPU cores": os.cpu_count(),
        "Python": platform.python_version(),
        "CuPy": cupy.__version__,
        "NVRTC": ".".join(map(str, cupy.cuda.nvrtc.getVersion())),
    }


def peers(name: str) -> Rows:
    library = _library(name)
    if obstacle := library.obstacle():
        yield {"peer": name, "timed": f"no: {obstacle}"}
    else:
        yield {"peer": name, "timed": "yes", "version": library.module.__version__}


def _same_forest(row: dict[str, Any], gpu: Any, cpu: Any) -> Rows:
    names = [field.name for field in dataclasses.fields(cpu)]
    differing = [n for n in names if not np.array_equal(getattr(gpu, n), getattr(cpu, n))]
    yield row | {"nodes": len(cpu.value), "same as the CPU's": not differing}
    if differing:
        raise AssertionError(f"the GPU's and the CPU's forests differ in {differing}")


def smoke() -> Rows:
    """Small fits like the goal's, against NumPy, which unlike Numba has nothing to compile."""
    X, y = generated(200 if shapes.emulated else _SMOKE_ROWS, 28)
    classifier = partial(GPUBoost().classifier, *_size(10, 2))
    with backends.chosen("numpy"):
        cpu = classifier("cpu").fit(X, y).forest_
    for source, place in zip(shapes.SOURCES, (np.asarray, cupy.asarray), strict=True):
        gpu = classifier("cuda").fit(place(X), place(y)).forest_
        yield from _same_forest({"rows": len(X), "from": source}, gpu, cpu)


def fit(shape: str, depth: int, trees: int, source: str, name: str) -> Rows:
    """A whole call, from raw arrays to a model."""
    library, data = _library(name), shapes.table(shape)
    _warm_up(library, shape, depth, source)
    seconds, model = timed(lambda: _fit(library, shape, depth, trees, source))
    library.check_device(model)
    row = _case(library, shape, depth, trees, source) | {"s": seconds}
    try:
        row["loss"] = float(log_loss(data.y_test, model.predict_proba(data.X_test)))
    finally:  # a fault in prediction must not cost the fit's time
        yield row
    _fitted[shape, depth, trees, name] = model


goal = fit  # under this name, the goal's fits have a section of their own


def _model(library: Library, shape: str, depth: int, trees: int) -> Any:
    if (key := (shape, depth, trees, library.name)) not in _fitted:
        _fitted[key] = _fit(library, shape, depth, trees, "device")
    library.check_device(_fitted[key])
    return _fitted[key]


def predict(shape: str, depth: int, trees: int, name: str) -> Rows:
    library = _library(name)
    model = _model(library, shape, depth, trees)
    for source in shapes.SOURCES:
        X = _arrays(library, shape, source)[0]
        library.predict(model, X[:_WARM_UP_ROWS])
        seconds = timed(partial(library.predict, model, X))[0]
        yield _case(library, shape, depth, trees, source) | {"s": seconds}


def shap(shape: str, depth: int, trees: int, name: str) -> Rows:
    library = _library(name)
    model = _model(library, shape, depth, trees)
    for source in shapes.SOURCES:
        X = _arrays(library, shape, source)[0][: _SHAP_ROWS if depth == 6 else _SHAP_ROWS // 5]
        first = timed(partial(library.explain, model, X[:8]), patience=0)[0]
        seconds, values = timed(partial(library.explain, model, X))
        margins = cupy.asnumpy(model.predict(X, output_margin=True))
        error = float(np.abs(cupy.asnumpy(values.sum(axis=-1)) - margins).max())
        figures = {"rows": len(X), "s": seconds, "first call s": first, "error of sum": error}
        yield _case(library, shape, depth, trees, source) | figures


def memory(shape: str, depth: int, source: str, name: str) -> Rows:
    """Beyond the input. Memory that a peer kept from earlier steps is not counted against it."""
    library, trees = _library(name), 5
    _arrays(library, shape, source)
    peak = peak_bytes(lambda: _fit(library, shape, depth, trees, source))
    yield _case(library, shape, depth, trees, source) | {"MB": peak / 1e6}


def identical(shape: str) -> Rows:
    """Three rounds at depth 10 on the whole table, on the GPU and on the CPU."""
    gpu, cpu = (_fit(GPUBoost(on_gpu), shape, 10, 3, "device").forest_ for on_gpu in (True, False))
    return _same_forest({"table": shape}, gpu, cpu)


def _kernel_rows(label: str, times: dict[str, list[float]]) -> Rows:
    for name, own in sorted(times.items(), key=lambda item: -sum(item[1])):
        yield {"work": label, "kernel": name, "launches": len(own), "ms in all": sum(own)}


def kernels(shape: str) -> Rows:
    """Where ten rounds' time goes. The last row is the same call without any events."""
    for depth in (6, 10):
        work = partial(_fit, _library("gpuboost"), shape, depth, 10, "device")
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
