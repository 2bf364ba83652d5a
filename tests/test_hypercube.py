"""Sums and gathers, against doing them in one place."""

import math

import numpy as np
import pytest

from tests.threads import on_threads


@pytest.mark.parametrize("size", [1, 2, 3, 4, 7, 8, 13])
@pytest.mark.parametrize("shape", [(), (0,), (3, 2), (40_001,)])
def test_every_worker_gets_the_same_sum_and_list(size, shape):
    rng = np.random.default_rng(size)
    whole, real = rng.integers(2**58, size=(size, *shape)), rng.normal(size=(size, *shape))
    before = whole.copy()

    def work(cluster):
        sums = cluster.sum(whole[cluster.rank]), cluster.sum(real[cluster.rank])
        return *sums, cluster.gather(f"worker {cluster.rank}")

    results = on_threads(size, work)
    np.testing.assert_array_equal(whole, before)
    np.testing.assert_allclose(results[0][1], real.sum(axis=0), atol=1e-12)
    for whole_sum, real_sum, names in results:
        np.testing.assert_array_equal(whole_sum, whole.sum(axis=0))
        np.testing.assert_array_equal(real_sum, results[0][1])
        assert names == [f"worker {rank}" for rank in range(size)]


def test_traffic_grows_with_the_logarithm_of_the_workers():
    histograms = np.ones((16, 28 * 256, 2), np.int64)

    def work(cluster):
        assert (cluster.sum(histograms) == 64).all()
        return cluster._post.sent

    for sent in on_threads(64, work):
        assert len(sent) <= 2 * math.log2(64)
        assert sum(sent) <= 2.1 * histograms.nbytes
