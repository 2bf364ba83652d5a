"""The tables on which the GPU is measured."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import joblib
import numpy as np
from threadpoolctl import threadpool_limits

from bench.tables import Split, generated

SHAPES = {  # rows, features, classes
    "tall": (10_000_000, 28, 2),
    "wide": (500_000, 2000, 2),
    "large": (16_000_000, 128, 2),
    "small": (100_000, 100, 2),
    "classes": (500_000, 54, 7),
}
SOURCES = "host", "device"  # where a call's arrays lie
_HELD_OUT, _BLOCK_CELLS = 20_000, 1 << 22
_EMULATED_SIZE = 200, 6

emulated = False  # set by the process that measures


@cache
def table(shape: str) -> Split:
    """Blocks of rows are generated on every core, so a new worker soon has its tables again."""
    rows, features, classes = SHAPES[shape]
    rows, features = _EMULATED_SIZE if emulated else (rows, features)
    X = np.empty((rows + min(rows, _HELD_OUT), features), np.float32)
    y = np.empty(len(X), np.float32)
    block_rows = _BLOCK_CELLS // features

    def fill(first: int) -> None:
        block = slice(first, first + block_rows)
        X[block], y[block] = generated(len(y[block]), features, classes, first + 1, signal_seed=0)

    with threadpool_limits(1), ThreadPoolExecutor(joblib.cpu_count()) as pool:
        list(pool.map(fill, range(0, len(X), block_rows)))
    return Split(X[:rows], y[:rows], X[rows:], y[rows:])
