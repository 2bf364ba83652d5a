"""Test loss and CPU time of the default model beside CatBoost's, and coverage of its intervals.

    python -m bench.accuracy --folder data --cache catboost.json

Both libraries get one thread and no other parameter. The loss is RMSE or log loss on a fifth of
the rows, averaged over the splits.
"""

from __future__ import annotations

import argparse
import json
import os
import time
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import log_loss, root_mean_squared_error

import gpuboost as gb
from bench import tables
from bench.accuracy_tables import UNSEEN, is_regression, load, names_in

COVERAGE = 0.9
QUANTILES = {"objective": "reg:quantileerror", "quantile_alpha": [0.05, 0.95]}
ONE_THREAD = {"device": "cpu", "n_jobs": 1}
SMALL_ROWS, SMALL_SPLITS = 1000, 10  # a small table's test loss is noisy, and cheap


class Result(NamedTuple):
    loss: float
    seconds: float


class Cover(NamedTuple):
    share: float
    width: float


class Row(NamedTuple):
    name: str
    splits: int
    ours: Result
    theirs: Result
    covers: list[Cover]  # of the default model, and of a quantile model before and after calibrate


def measure(model: Any, split: tables.Split, regression: bool) -> Result:
    started = time.process_time()
    model.fit(split.X, split.y)
    seconds = time.process_time() - started
    if regression:
        return Result(root_mean_squared_error(split.y_test, model.predict(split.X_test)), seconds)
    probabilities = model.predict_proba(split.X_test)
    return Result(log_loss(split.y_test, probabilities, labels=model.classes_), seconds)


def measure_catboost(split: tables.Split, regression: bool) -> Result:
    import catboost

    text = [name for name, dtype in split.X.dtypes.items() if dtype.kind == "O"]
    X, X_test = (  # CatBoost refuses missing categories
        own.astype(dict.fromkeys(text, object)).fillna(dict.fromkeys(text, "(missing)"))
        for own in (split.X, split.X_test)
    )
    kind = catboost.CatBoostRegressor if regression else catboost.CatBoostClassifier
    model = kind(cat_features=text, thread_count=1, verbose=False, allow_writing_files=False)
    return measure(model, split._replace(X=X, X_test=X_test), regression)


def cached_catboost(cache: Path | None, key: str, split: tables.Split, regression: bool) -> Result:
    if cache is None:
        return measure_catboost(split, regression)
    known = json.loads(cache.read_text()) if cache.exists() else {}
    if key not in known:
        known[key] = measure_catboost(split, regression)
        cache.write_text(json.dumps(known))
    return Result(*known[key])


def cover_of(bounds: np.ndarray, y: np.ndarray) -> Cover:
    low, high = bounds.T
    return Cover(np.mean((low <= y) & (y <= high)), np.mean(high - low))


def calibrated_cover(model: Any, X: Any, y: np.ndarray) -> Cover:
    """Each half of the rows is judged after calibrating on the other."""
    first, bounds = np.arange(len(y)) % 2 == 0, np.empty((len(y), 2))
    for half in (first, ~first):
        bounds[~half] = model.calibrate(X[half], y[half]).predict_interval(X[~half], COVERAGE)
    return cover_of(bounds, y)


def measure_covers(model: Any, split: tables.Split) -> list[Cover]:
    quantiles = gb.GPUBoostRegressor(**QUANTILES, **ONE_THREAD).fit(split.X, split.y)
    return [
        calibrated_cover(model, split.X_test, split.y_test),
        cover_of(quantiles.predict(split.X_test), split.y_test),
        calibrated_cover(quantiles, split.X_test, split.y_test),
    ]


def compare(name: str, options: argparse.Namespace) -> Row:
    X, y = load(name)
    regression = is_regression(name, y)
    kind = gb.GPUBoostRegressor if regression else gb.GPUBoostClassifier
    n_splits = max(options.splits, SMALL_SPLITS) if len(y) < SMALL_ROWS else options.splits
    ours, theirs, covers = [], [], []
    for seed in range(1 if name in options.once else n_splits):
        split = tables.shuffled_split(X, y, seed)
        if not seed:  # one round of every stage, so that compiling is not timed
            kind(max_time=1e-9, **ONE_THREAD).fit(split.X, split.y)
        model = kind(**ONE_THREAD)
        ours.append(measure(model, split, regression))
        theirs.append(cached_catboost(options.cache, f"{name}/{seed}", split, regression))
        if regression:
            covers.append(measure_covers(model, split))
    mean_covers = [Cover(*np.mean(own, axis=0)) for own in zip(*covers, strict=True)]
    our_mean, their_mean = (Result(*np.mean(own, axis=0)) for own in (ours, theirs))
    return Row(name, len(ours), our_mean, their_mean, mean_covers)


def print_header(*titles: str) -> None:
    print_cells("Table", *titles)
    print_cells("---", *["---:"] * len(titles))


def print_cells(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def report(rows: Iterable[Row]) -> None:
    print_header("Splits", "Loss", "CatBoost's", "Ratio", "CPU s", "CatBoost's", "Ratio")
    done = []
    for row in rows:
        done.append(row)
        (loss, seconds), (their_loss, their_seconds) = row.ours, row.theirs
        losses = f"{loss:.5g}", f"{their_loss:.5g}", f"{loss / their_loss:.3f}"
        times = (f"{own:.2f}" for own in (seconds, their_seconds, seconds / their_seconds))
        print_cells(row.name, row.splits, *losses, *times)
    loss_ratios = [row.ours.loss / row.theirs.loss for row in done]
    time_ratios = [row.ours.seconds / row.theirs.seconds for row in done]
    total = fmean(row.ours.seconds for row in done) / fmean(row.theirs.seconds for row in done)
    print()
    print(f"Loss: geometric mean {geometric_mean(loss_ratios):.3f}, worst {max(loss_ratios):.3f}")
    print(f"CPU time: geometric mean {geometric_mean(time_ratios):.3f}, in total {total:.3f}")
    if regressions := [row for row in done if row.covers]:
        print()
        print_header("Default model", "Raw quantiles", "Calibrated quantiles", "Width ratio")
        for row in regressions:
            shares = (f"{cover.share:.1%}" for cover in row.covers)
            print_cells(row.name, *shares, f"{row.covers[-1].width / row.covers[0].width:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="more tables: NAME.parquet, labelled `target`")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--tables", nargs="+", help="only these")
    which.add_argument("--unseen", action="store_true", help="tables that no rule was tuned on")
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--once", nargs="+", default=[], help="tables that get one split only")
    parser.add_argument("--cache", type=Path, help="a JSON file that keeps CatBoost's results")
    options = parser.parse_args()
    if options.folder:
        os.environ[tables.FOLDER_VARIABLE] = str(options.folder)
    names = list(UNSEEN) if options.unseen else options.tables or names_in(options.folder)
    report(compare(name, options) for name in names)


if __name__ == "__main__":
    main()
