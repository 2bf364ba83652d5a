"""Which backend this machine can run, found without creating a CUDA context."""

from __future__ import annotations

import ctypes
import os
import warnings
from importlib.util import find_spec
from typing import NamedTuple

_NAMES = ("cuda", "numba", "numpy")


class Choice(NamedTuple):
    name: str
    cpu_name: str  # what device="cpu" runs
    reason: str


def driver_version() -> int | None:
    """The CUDA version of the installed driver, such as 13000, or None without a driver."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return None
    version = ctypes.c_int()
    return version.value if driver.cuDriverGetVersion(ctypes.byref(version)) == 0 else None


def gpu_count() -> int:
    """How many GPUs this process may use. NVML answers without initialising CUDA."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return 0
    try:
        nvml = ctypes.CDLL("nvml.dll" if os.name == "nt" else "libnvidia-ml.so.1")
    except OSError:
        return 0
    count = ctypes.c_uint()
    if nvml.nvmlInit_v2() == 0:
        nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
        nvml.nvmlShutdown()
    return count.value


def _cupy_obstacle() -> str | None:
    """Why CuPy cannot compile kernels here, and the fix."""
    driver = driver_version()
    extra = "cuda13" if (driver or 0) >= 13000 else "cuda12"
    fix = f"Remove any other CuPy and install gpuboost's '{extra}' extra."
    try:
        import cupy

        compiler = cupy.cuda.nvrtc.getVersion()
    except Exception as error:  # a broken install fails in many ways
        return f"CuPy does not work ({type(error).__name__}: {error}). {fix}"
    if driver is not None and compiler[0] > driver // 1000:
        return f"CuPy is built for CUDA {compiler[0]}, the driver for {driver // 1000}. {fix}"
    return None


def cuda_obstacle() -> str | None:
    """Why the CUDA backend cannot run, or None if CuPy finds a GPU."""
    if obstacle := _cupy_obstacle():
        return obstacle
    import cupy

    try:
        return None if cupy.cuda.runtime.getDeviceCount() else "no GPU is visible"
    except cupy.cuda.runtime.CUDARuntimeError as error:
        return f"no usable GPU was found ({error})"


def choose() -> Choice:
    cpu_name = "numba" if find_spec("numba") else "numpy"
    if forced := os.environ.get("GPUBOOST_BACKEND"):
        if forced not in _NAMES:
            raise ValueError(f"GPUBOOST_BACKEND must be one of {_NAMES}, not {forced!r}")
        if forced == "cuda" and (obstacle := cuda_obstacle()):
            raise RuntimeError(f"GPUBOOST_BACKEND=cuda cannot be used: {obstacle}")
        return Choice(forced, cpu_name if forced == "cuda" else forced, "GPUBOOST_BACKEND is set")
    if not gpu_count():
        missing = "" if cpu_name == "numba" else ", and Numba is not installed"
        return Choice(cpu_name, cpu_name, f"no NVIDIA GPU was found{missing}")
    if obstacle := _cupy_obstacle():
        warnings.warn(f"gpuboost found a GPU but runs on the CPU: {obstacle}", stacklevel=2)
        return Choice(cpu_name, cpu_name, obstacle)
    return Choice("cuda", cpu_name, "a GPU and a working CuPy were found")
