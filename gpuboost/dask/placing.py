"""Finding which worker holds each partition of the arguments of `fit`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import dask.array
import dask.dataframe
import numpy as np
from dask.core import flatten
from distributed import Client, Future, futures_of, wait

Collection = dask.array.Array | dask.dataframe.DataFrame | dask.dataframe.Series
# For each set of rows, each argument's partitions by number.
Holding = list[dict[str, dict[int, Any]]]


def in_whole_rows(name: str, data: Any) -> Any:
    if not isinstance(data, Collection):
        raise TypeError(
            f"{name} must be a Dask array, frame or series, not a {type(data).__name__}. "
            "For data in memory, use the estimators outside gpuboost.dask."
        )
    if isinstance(data, dask.array.Array) and data.ndim == 2 and data.numblocks[1] > 1:
        return data.rechunk({1: -1})
    return data


def aligned(X: Any, name: str, data: Any) -> Any:
    """`data`, with a partition for each of those of `X`."""
    data = in_whole_rows(name, data)
    arrays = isinstance(X, dask.array.Array) and isinstance(data, dask.array.Array)
    if arrays and not np.isnan([X.shape[0], data.shape[0]]).any():
        if len(X) != len(data):
            raise ValueError(f"X has {len(X)} rows but {name} has {len(data)}")
        return data.rechunk({0: X.chunks[0]})
    if data.npartitions != X.npartitions:
        raise ValueError(
            f"X has {X.npartitions} partitions but {name} has {data.npartitions}. "
            "Take both from one frame, or repartition them alike."
        )
    return data


def place(client: Client, sets: Sequence[Mapping[str, Any]]) -> dict[str, Holding]:
    """Compute these arguments, and give each partition to a worker that holds its part of X.

    The worker with the first partition comes first.
    """
    wanted = {}
    for number, arguments in enumerate(sets):
        X = wanted[number, "X"] = in_whole_rows("X", arguments["X"])
        for name, data in arguments.items():
            if name != "X" and data is not None:
                wanted[number, name] = aligned(X, name, data)
    persisted = client.persist(list(wanted.values()))
    partitions = dict(zip(wanted, map(_partitions, persisted), strict=True))
    everything = [future for own in partitions.values() for future in own]
    for future in wait(everything).done:
        if future.status != "finished":
            future.result()
    holders, load = client.who_has(everything), defaultdict[str, int](int)
    owners: dict[Any, str] = {}
    for number in range(len(sets)):
        for future in partitions[number, "X"]:
            if future.key not in owners:
                if not holders.get(future.key):
                    raise RuntimeError("A worker that held part of X has just left. Fit again.")
                owners[future.key] = min(holders[future.key], key=load.__getitem__)
                load[owners[future.key]] += 1
    holdings: dict[str, Holding] = {
        address: [{name: {} for own, name in wanted if own == n} for n in range(len(sets))]
        for address in dict.fromkeys(owners.values())
    }
    for (number, name), futures in partitions.items():
        for index, (rows, future) in enumerate(zip(partitions[number, "X"], futures, strict=True)):
            holdings[owners[rows.key]][number][name][index] = future
    return holdings


def _partitions(persisted: Any) -> list[Future]:
    by_key = {future.key: future for future in futures_of(persisted)}
    if isinstance(persisted, dask.array.Array):
        return [by_key[key] for key in flatten(persisted.__dask_keys__())]
    return [by_key[key] for key in persisted.expr.operand("keys")]
