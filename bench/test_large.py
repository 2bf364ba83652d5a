"""Tables that come from Parquet a batch at a time, and tables on Dask's workers."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import dask.array
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import xgboost.dask
from distributed import Client, LocalCluster
from sklearn.metrics import log_loss

import gpuboost
import gpuboost.dask
from bench import peers
from bench.measuring import measure
from bench.tables import generated, generated_split

_GROUP_ROWS, _GROUPS, _FEATURES = 1_000_000, 20, 28


def test_20m_by_28_from_parquet(race: Any, tmp_path: Path) -> None:
    X, y = generated(_GROUP_ROWS + 100_000, _FEATURES)
    names = [f"x{number}" for number in range(_FEATURES)]
    group = pyarrow.table([*X[:_GROUP_ROWS].T, y[:_GROUP_ROWS]], [*names, "label"])
    path, held_out = tmp_path / "table.parquet", (y[_GROUP_ROWS:].copy(), X[_GROUP_ROWS:].copy())
    with pyarrow.parquet.ParquetWriter(path, group.schema, use_dictionary=False) as writer:
        for _ in range(_GROUPS):
            writer.write_table(group)
    del X, y, group

    def fit() -> Any:
        return peers.ours(10, 6).fit(gpuboost.Dataset.from_parquet(path, "label", device="cpu"))

    race(fit, {}, lambda model: log_loss(held_out[0], model.predict_proba(held_out[1])))
    assert measure(fit).megabytes < 4 * _GROUPS * _GROUP_ROWS * _FEATURES / 2**20
    path.unlink()


@pytest.fixture(scope="module")
def client() -> Iterator[Client]:
    local = {"host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        Client(cluster) as own,
    ):
        yield own


def _spread(client: Client, array: np.ndarray) -> Any:
    """An equal share on each worker."""
    workers = client.nthreads()
    parts = [
        dask.array.from_delayed(client.scatter(part, workers=worker), part.shape, part.dtype)
        for worker, part in zip(workers, np.array_split(array, len(workers)), strict=True)
    ]
    return dask.array.concatenate(parts)


@pytest.mark.parametrize("shape", [(50_000, 28), (2_000_000, 28), (100_000, 300)], ids=str)
def test_two_dask_workers(race: Any, client: Client, shape: tuple[int, int]) -> None:
    """The memory shown is the client's alone."""
    data = generated_split(*shape)
    X, y, X_test = (_spread(client, array) for array in data[:3])
    usual = {"n_estimators": 100, "device": "cpu"}
    loopback = xgboost.collective.Config(tracker_host_ip="127.0.0.1")
    race(
        partial(gpuboost.dask.DaskGPUBoostClassifier(**usual).fit, X, y),
        {
            "xgboost.dask": partial(
                xgboost.dask.DaskXGBClassifier(**usual, coll_cfg=loopback).fit, X, y
            )
        },
        lambda model: log_loss(data.y_test, model.predict_proba(X_test)),
    )
