"""Reading the targets, weights and margins of a worker's partitions as one machine would."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from gpuboost.backends import Array, to_host
from gpuboost.data.batches import Share, joined_values
from gpuboost.data.examples import Examples
from gpuboost.data.pieces import end_to_end
from gpuboost.data.table import Table
from gpuboost.data.targets import learn_labels, numeric_targets, row_weights
from gpuboost.estimators.arguments import Given, read_margin

Partitions = Mapping[int, Any]
Reader = Callable[[Any, int, str], Array]  # from values, their count and their name


def shared_examples(table: Table, given: Given, read_targets: Reader) -> Examples:
    """`given.X` is a Share, and its other parts are that share's partitions."""
    share, place = given.X, given.place
    return Examples(
        table,
        read_partitions(share, given.y, read_targets, f"{place}y"),
        shared_weights(share, given.sample_weight, f"{place}sample_weight"),
        read_partitions(share, given.base_margin, read_margin, f"{place}base_margin"),
        row_ids=share.row_ids(),
    )


def read_partitions(share: Share, partitions: Partitions | None, read: Reader, name: str) -> Array:
    """Each partition's values, joined along the last axis. A worker with no rows gets none."""
    if partitions is None:
        return None
    parts = [
        read(partitions[number], n_rows, f"{name} of partition {number}")
        for number, n_rows in share.rows_in.items()
    ]
    shapes = set(chain(*share.cluster.gather({part.shape[:-1] for part in parts})))
    if len(shapes) != 1:
        fault = "differ in their numbers of columns" if shapes else "have no rows"
        raise ValueError(f"The partitions of {name} {fault}")
    return end_to_end(parts, axis=-1) if parts else np.zeros((*shapes.pop(), 0))


def shared_weights(share: Share, partitions: Partitions | None, name: str) -> Array:
    weights = read_partitions(share, partitions, partial(row_weights, whole=False), name)
    if weights is not None:
        heaviest = max(share.cluster.gather(float(weights.max()) if len(weights) else 0.0))
        row_weights(heaviest, 1, name)  # refuses a table with no weight at all
    return weights


def label_specimens(given: Given) -> np.ndarray:
    """A short `y` that teaches a classifier the same as all workers' would."""
    specimens = []
    for number, n_rows in given.X.rows_in.items():
        y = given.y[number]
        if len(y.shape) == 2 and y.shape[1] > 1:
            specimens.append(to_host(numeric_targets(y, n_rows)[:1]))
        else:
            specimens.append(learn_labels(y, n_rows)[0])
    return joined_values(list(chain(*given.X.cluster.gather(specimens))))
