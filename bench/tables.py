"""Tables to measure on: generated ones, and real ones from a folder of Parquet files."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

FOLDER_VARIABLE = "GPUBOOST_BENCH_DATA"


class Split(NamedTuple):
    X: Any
    y: Any
    X_test: Any
    y_test: Any


def generated(
    rows: int, features: int, classes: int = 2, seed: int = 0, signal_seed: int | None = None
) -> tuple[Any, Any]:
    """Float32 columns: normal, skewed, discrete and partly missing. `classes=0` is a regression.

    Tables with the same `signal_seed` have the same function for their labels.
    """
    rng = np.random.default_rng(seed)
    signal_rng = rng if signal_seed is None else np.random.default_rng(signal_seed)
    X = rng.standard_normal((rows, features), np.float32)
    useful = X[:, : min(features, 20)]
    width = useful.shape[1]
    signals = []
    for _ in range(classes if classes > 2 else 1):
        pairs = signal_rng.integers(width, size=(4, 2))
        signal = useful @ (signal_rng.normal(size=width) / np.sqrt(width)).astype(np.float32)
        signal += sum(np.tanh(useful[:, a]) * useful[:, b] for a, b in pairs) / 2
        signals.append(signal + rng.standard_normal(rows, np.float32) / 2)
    np.exp(X[:, 1::4], out=X[:, 1::4])
    X[:, 2::7] = np.clip(np.rint(2 * X[:, 2::7]), -5, 5)
    holed = X[:, 3::9]
    holed[rng.random(holed.shape, np.float32) < 0.1] = np.nan
    if classes > 2:
        return X, np.argmax(signals, axis=0)
    return X, (signals[0] > 0).astype(np.int64) if classes else signals[0]


def generated_split(rows: int, features: int, classes: int = 2) -> Split:
    held_out = min(max(rows // 4, 20_000), 100_000)
    X, y = generated(rows + held_out, features, classes)
    return Split(X[:rows], y[:rows], X[rows:], y[rows:])


def data_file(name: str) -> Path:
    return Path(os.environ.get(FOLDER_VARIABLE, "data")) / name


def real(name: str) -> tuple[Any, Any] | None:
    """`name.parquet`, whose label is `target`, from the data folder; None if it is not there."""
    import pandas as pd

    path = data_file(f"{name}.parquet")
    if not path.is_file():
        return None
    frame = pd.read_parquet(path)
    return frame.drop(columns="target"), frame["target"].to_numpy()


def shuffled_split(X: Any, y: Any, seed: int = 0) -> Split:
    from sklearn.model_selection import train_test_split

    X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, random_state=seed)
    return Split(X, y, X_test, y_test)
