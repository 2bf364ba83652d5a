"""Timing one call, and the memory that it takes."""

from __future__ import annotations

import ctypes
import gc
import math
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

_ENOUGH_SECONDS, _ENOUGH_RUNS = 1.0, 2000


class Measurement(NamedTuple):
    seconds: float  # the best run's
    runs: int
    megabytes: float  # the first run's peak, above what the process held before
    result: Any


def _resident(field: str) -> float:
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def _with_peak_memory(call: Callable[[], Any]) -> tuple[Any, float, float]:
    on_linux = sys.platform == "linux"
    gc.collect()
    if on_linux:
        ctypes.CDLL(None).malloc_trim(0)  # or freed memory would be reused unseen
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _resident("VmRSS") if on_linux else math.nan
    start = time.perf_counter()
    result = call()
    seconds = time.perf_counter() - start
    return result, seconds, _resident("VmHWM") - before if on_linux else math.nan


def measure(call: Callable[[], Any]) -> Measurement:
    """Repeat a call until it has had its share of time."""
    time.sleep(0.1)  # the last library's threads spin for a while
    result, seconds, megabytes = _with_peak_memory(call)
    times = [seconds]
    while sum(times) < _ENOUGH_SECONDS and len(times) < _ENOUGH_RUNS:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return Measurement(min(times), len(times), megabytes, result)
