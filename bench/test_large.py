"""Tables that come from Parquet a batch at a time, and tables on Dask's workers."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import dask.array
import pyarrow
import pyarrow.parquet
import pytest
import xgboost.dask
from distributed import Client, LocalCluster, wait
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


@pytest.mark.parametrize("shape", [(50_000, 28), (2_000_000, 28), (100_000, 300)], ids=str)
def test_two_dask_workers(race: Any, client: Client, shape: tuple[int, int]) -> None:
    """The memory shown is the client's alone."""
    data = generated_split(*shape)
    halves = [
        dask.array.concatenate(
            [
                dask.array.from_delayed(
                    client.scatter(half, workers=worker), half.shape, half.dtype
                )
                for worker, half in zip(
                    client.nthreads(), array.reshape(2, -1, *array.shape[1:]), strict=True
                )
            ]
        )
        for array in (data.X, data.y)
    ]
    wait(halves := client.persist(halves))
    X_test = dask.array.from_delayed(client.scatter(data.X_test), data.X_test.shape, data.X.dtype)
    usual = {"n_estimators": 100, "device": "cpu"}
    loopback = xgboost.collective.Config(tracker_host_ip="127.0.0.1")
    peer = xgboost.dask.DaskXGBClassifier(**usual, coll_cfg=loopback)
    race(
        partial(gpuboost.dask.DaskGPUBoostClassifier(**usual).fit, *halves),
        {"xgboost.dask": partial(peer.fit, *halves)},
        lambda model: log_loss(
            data.y_test, model.predict_proba(dask.array.from_array(data.X_test))
        ),
    )
