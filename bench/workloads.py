"""The classification tables that fits and predictions are timed on."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pytest

from bench.tables import FOLDER_VARIABLE, Split, generated_split, real, shuffled_split


class Workload(NamedTuple):
    load: Callable[[], Split]
    depth: int = 6
    trees: int = 100


def real_or_skip(name: str) -> tuple[Any, Any]:
    return real(name) or pytest.skip(f"{name}.parquet is not in the folder ${FOLDER_VARIABLE}")


def with_categories(X: Any) -> Any:
    """Text columns in the form that the peers need."""
    return X.astype({name: "category" for name in X if X[name].dtype.kind not in "biuf"})


def _real(name: str) -> Split:
    X, y = real_or_skip(name)
    numeric = all(kind.kind in "biuf" for kind in X.dtypes)
    X = np.ascontiguousarray(X, np.float32) if numeric else with_categories(X)
    return shuffled_split(X, np.unique(y, return_inverse=True)[1])


def _one_hot(rows: int = 150_000, columns: int = 12, levels: int = 20) -> Split:
    rng = np.random.default_rng(0)
    codes = rng.integers(levels, size=(rows, columns))
    X = np.eye(levels, dtype=np.float32)[codes].reshape(rows, -1)
    return shuffled_split(X, (X @ rng.normal(size=X.shape[1]) + rng.normal(size=rows) > 0) * 1)


WORKLOADS = {
    "small 10k x 20": Workload(partial(generated_split, 10_000, 20)),
    "tall 1M x 28": Workload(partial(generated_split, 1_000_000, 28)),
    "wide 50k x 500": Workload(partial(generated_split, 50_000, 500)),
    "deep 200k x 28": Workload(partial(generated_split, 200_000, 28), depth=10),
    "letter": Workload(partial(_real, "letter")),
    "mnist_5k": Workload(partial(_real, "mnist_5k"), trees=30),
    "flights": Workload(partial(_real, "flights")),
    "tiny 1k x 10": Workload(partial(generated_split, 1000, 10)),
    "narrow 1M x 4": Workload(partial(generated_split, 1_000_000, 4)),
    "stumps 100k x 100": Workload(partial(generated_split, 100_000, 100), depth=2),
    "7 classes 100k x 54": Workload(partial(generated_split, 100_000, 54, 7), trees=30),
    "one-hot 120k x 240": Workload(_one_hot),
}
