"""The Numba backend: the NumPy backend with its hot loops compiled."""

from gpuboost.backends.numpy import *  # noqa: F403

# isort: split
from gpuboost.backends.numba.threads import Session
