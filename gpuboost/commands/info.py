"""What was chosen at import, and why."""

import platform
import sys
from importlib import metadata

import gpuboost
from gpuboost import backends
from gpuboost.backends import detection

_PACKAGES = ("numpy", "numba", "scikit-learn", "cupy", "cupy-cuda12x", "cupy-cuda13x")


def info() -> int:
    """Say which backend was chosen and why."""
    driver = detection.driver_version()
    installed = {
        (package.name or "").lower(): package.version for package in metadata.distributions()
    }
    facts = {
        "gpuboost": gpuboost.__version__,
        "backend": backends.CHOICE.name,
        "because": backends.CHOICE.reason,
        'device="cpu"': backends.CHOICE.cpu_name,
        "GPUs": detection.gpu_count(),
        "CUDA driver": "none" if driver is None else f"{driver // 1000}.{driver % 1000 // 10}",
        "Python": f"{platform.python_version()} on {sys.platform}",
    } | {name: installed[name] for name in _PACKAGES if name in installed}
    for name, fact in facts.items():
        print(f"{name:14}{fact}")
    return 0
