"""A new process's first small fit, with and without compiled code on disk."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from typing import Any

import pytest

_FIT = """
import numpy as np, gpuboost
X = np.random.default_rng(0).normal(size=(1000, 10))
gpuboost.GPUBoostClassifier(n_estimators={!r}, device="cpu").fit(X, X[:, 0] > 0)
"""


def python(script: str, **variables: str) -> None:
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | variables)


def test_import_and_fit_once_cached(race: Any) -> None:
    race(partial(python, _FIT.format(100)), {"import sklearn": partial(python, "import sklearn")})


@pytest.mark.parametrize("n_estimators", [100, "auto"])
def test_first_fit_with_compiling(race: Any, n_estimators: Any) -> None:
    def uncached() -> None:
        with tempfile.TemporaryDirectory() as folder:
            python(_FIT.format(n_estimators), NUMBA_CACHE_DIR=folder)

    race(uncached, {})
