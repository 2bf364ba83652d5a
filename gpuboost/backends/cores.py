"""How many host threads `n_jobs` asks for."""

from __future__ import annotations

import os
from functools import cache

import joblib


def thread_count(n_jobs: int | None) -> int:
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    return max(1, _usable_cores() + 1 + (n_jobs or -1))


@cache
def _usable_cores() -> int:
    # joblib counts the container's quota, and gives its workers their share in OMP_NUM_THREADS.
    limit = os.environ.get("OMP_NUM_THREADS", "")
    cores = joblib.cpu_count()
    return max(1, min(cores, int(limit))) if limit.isdigit() else cores
