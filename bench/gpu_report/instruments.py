"""Clocks and gauges that watch the GPU from outside the product."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from statistics import median
from typing import Any
from unittest import mock

import cupy

from gpuboost.backends.cuda import launching


def timed(work: Callable[[], Any], patience: float = 1.0) -> tuple[float, Any]:
    """The median seconds of up to three runs, made until `patience` is spent, and the result."""
    times: list[float] = []
    while not times or (len(times) < 3 and sum(times) < patience):
        cupy.cuda.runtime.deviceSynchronize()
        start = time.perf_counter()
        result = work()
        cupy.cuda.runtime.deviceSynchronize()
        times.append(time.perf_counter() - start)
    return median(times), result


def used_bytes() -> int:
    """What the driver has handed out on this card, once CuPy's spare blocks are given back."""
    cupy.get_default_memory_pool().free_all_blocks()
    free, total = cupy.cuda.runtime.memGetInfo()
    return total - free


def peak_bytes(work: Callable[[], Any]) -> int:
    """The highest rise in the card's used memory, sampled every millisecond."""
    before, total = used_bytes(), cupy.cuda.runtime.memGetInfo()[1]
    samples, finished = [before], threading.Event()

    def watch() -> None:
        while not finished.wait(0.001):
            samples.append(total - cupy.cuda.runtime.memGetInfo()[0])

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        work()
    finally:
        finished.set()
        watcher.join()
    return max(*samples, total - cupy.cuda.runtime.memGetInfo()[0]) - before


@contextmanager
def launches_replaced(replacement: Callable[..., None]) -> Iterator[None]:
    """Give every module of the CUDA backend this function in the place of `launch`."""
    original = launching.launch
    with ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            if name.startswith("gpuboost.") and vars(module).get("launch") is original:
                stack.enter_context(mock.patch.object(module, "launch", replacement))
        yield


def kernel_times(work: Callable[[], Any]) -> dict[str, list[float]]:
    """Each kernel's launches, in milliseconds. A short one's time is mostly that of launching."""
    original, events = launching.launch, []

    def between_events(variant: Any, name: str, *arguments: Any, **options: Any) -> None:
        start, stop = cupy.cuda.Event(), cupy.cuda.Event()
        start.record()
        original(variant, name, *arguments, **options)
        stop.record()
        events.append((name, start, stop))

    with launches_replaced(between_events):
        work()
    cupy.cuda.runtime.deviceSynchronize()
    times: dict[str, list[float]] = {}
    for name, start, stop in events:
        times.setdefault(name, []).append(cupy.cuda.get_elapsed_time(start, stop))
    return times
