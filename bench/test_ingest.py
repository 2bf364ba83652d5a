"""The host's work before a GPU's first tree, on the emulator with the device's own time left out.

Copying blocks to pinned memory is left out too, since several threads share it while the GPU works.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import pytest

import gpuboost
from gpuboost import backends
from tests.cuda import emulator

_SHAPES = {"10M x 28": (10_000_000, 28), "500k x 2000": (500_000, 2000)}


class _Clock:
    """Adds up the time inside the functions that stand for the device."""

    def __init__(self) -> None:
        self.seconds, self._depth = 0.0, 0

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any, **options: Any) -> Any:
            start, self._depth = time.perf_counter(), self._depth + 1
            try:
                return function(*arguments, **options)
            finally:
                self._depth -= 1
                self.seconds += 0 if self._depth else time.perf_counter() - start

        return timed


@lru_cache(1)
def _table(shape: str) -> tuple[np.ndarray, np.ndarray]:
    X = np.random.default_rng(0).standard_normal(_SHAPES[shape], np.float32)
    return X, (X[:, 0] > 0).astype(np.float32)


@pytest.mark.parametrize("parameters", [{}, {"validation_fraction": 0.1}], ids=str)
@pytest.mark.parametrize("shape", _SHAPES)
def test_host_work(monkeypatch: Any, capsys: Any, shape: str, parameters: dict[str, Any]) -> None:
    if emulator.real_gpu_present():
        pytest.skip("the GPU report times whole calls")
    emulator.install()
    from tests.cuda.emulator import arrays, launch, memory, modules

    clock, (X, y) = _Clock(), _table(shape)
    for owner, name in [
        (arrays, "operate"),
        (modules.functions, "array"),
        (modules.functions, "operate"),
        (memory.Allocation, "__init__"),
        (arrays.ndarray, "__getitem__"),
        (arrays.ndarray, "set"),
        (launch.RawKernel, "compile"),
    ]:
        monkeypatch.setattr(owner, name, clock.around(getattr(owner, name)))
    run = clock.around(launch.RawKernel.__call__)
    monkeypatch.setattr(
        launch.RawKernel,
        "__call__",
        lambda kernel, *a, **k: None if kernel.name == "bin_block" else run(kernel, *a, **k),
    )
    monkeypatch.setattr(modules.cupyx, "empty_pinned", clock.around(modules.cupyx.empty_pinned))
    stage = backends.load("cuda").uploading._Stage
    monkeypatch.setattr(stage, "send", clock.around(stage.send))
    model = gpuboost.GPUBoostClassifier(n_estimators=0, **parameters)
    with backends.chosen("cuda"), emulator.configured(check_accesses=False):
        model.fit(X[:40_000, :3], y[:40_000])
        emulator.counters.reset()
        start, clock.seconds = time.perf_counter(), 0.0
        model.fit(X, y)
        seconds = time.perf_counter() - start - clock.seconds
    with capsys.disabled():
        down = emulator.counters.bytes_to_host / 1e6
        print(f"\n{shape} {parameters}: {seconds:.3f} s of serial work, {down:.2f} MB downloaded")
