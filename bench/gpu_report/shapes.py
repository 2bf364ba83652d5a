"""The tables on which the GPU is measured."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

from bench.tables import Split, generated

SHAPES = {  # rows, features, classes
    "small": (100_000, 100, 2),
    "tall": (10_000_000, 28, 2),
    "classes": (500_000, 54, 7),
    "wide": (500_000, 2000, 2),
}
SOURCES = "device", "host"  # where a call's arrays lie
_HELD_OUT, _COLUMNS_AT_ONCE = 20_000, 63
_EMULATED_SIZE = 200, 6

emulated = False  # set by the process that measures


@cache
def table(shape: str) -> Split:
    """Groups of columns are generated side by side, and the first decides the labels."""
    rows, features, classes = SHAPES[shape]
    rows, features = _EMULATED_SIZE if emulated else (rows, features)
    X = np.empty((rows + min(rows, _HELD_OUT), features), np.float32)

    def fill(first: int) -> np.ndarray:
        columns = X[:, first : first + _COLUMNS_AT_ONCE]
        columns[...], labels = generated(len(X), columns.shape[1], classes, seed=first)
        return labels

    with ThreadPoolExecutor(12) as pool:
        y, *_ = pool.map(fill, range(0, features, _COLUMNS_AT_ONCE))
    return Split(X[:rows], y[:rows], X[rows:], y[rows:])
