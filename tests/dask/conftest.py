"""Real worker processes on the loopback interface."""

import pytest
from distributed import Client, LocalCluster


def local_cluster(n_workers):
    return LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        env={"GPUBOOST_BACKEND": "numpy"},  # which starts at once, with nothing to compile
    )


@pytest.fixture(scope="module")
def client():
    with local_cluster(3) as cluster, Client(cluster) as client:
        yield client
