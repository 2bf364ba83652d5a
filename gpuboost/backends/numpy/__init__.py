"""The NumPy backend: the fallback, and the specification of every operation."""

import numpy as xp

from gpuboost.backends.numpy.memory import *  # noqa: F403
