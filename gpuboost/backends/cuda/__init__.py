"""The CUDA backend: launchers for the raw kernels in `kernels/`."""

import cupy as xp

from gpuboost.backends.cuda.memory import *  # noqa: F403
