"""Which backend this machine can run, found without creating a CUDA context."""

from __future__ import annotations

import ctypes
import os
import warnings
from importlib.util import find_spec
from typing import NamedTuple

_NAMES = ("cuda", "numba", "numpy")
_OLDEST_CARD = 70  # earlier ones give a block under 64 KB of shared memory
_OLDEST_CARD_OF_CUDA_13 = 75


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


def gpu_capabilities() -> list[int]:
    """Each GPU's compute capability, such as 75, or 0 if unknown. NVML does not initialise CUDA."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return []
    try:
        nvml = ctypes.CDLL("nvml.dll" if os.name == "nt" else "libnvidia-ml.so.1")
    except OSError:
        return []
    if nvml.nvmlInit_v2() != 0:
        return []
    count, capabilities = ctypes.c_uint(), []
    nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
    for index in range(count.value):
        card, major, minor = ctypes.c_void_p(), ctypes.c_int(), ctypes.c_int()
        if nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(card)) == 0:
            nvml.nvmlDeviceGetCudaComputeCapability(card, ctypes.byref(major), ctypes.byref(minor))
        capabilities.append(10 * major.value + minor.value)
    nvml.nvmlShutdown()
    return capabilities


def gpu_count() -> int:
    return len(gpu_capabilities())


def _reinstall(cuda: int) -> str:
    return f"Remove any other CuPy and install gpuboost's 'cuda{cuda}' extra."


def _cupy_obstacle() -> str | None:
    """Why CuPy cannot compile kernels here, and the fix."""
    driver = driver_version()
    fix = _reinstall(13 if (driver or 0) >= 13000 else 12)
    try:
        import cupy

        compiler = cupy.cuda.nvrtc.getVersion()
    except Exception as error:  # a broken install fails in many ways
        return f"CuPy does not work ({type(error).__name__}: {error}). {fix}"
    if driver is not None and compiler[0] > driver // 1000:
        return f"CuPy is built for CUDA {compiler[0]}, the driver for {driver // 1000}. {fix}"
    return None


def _first_launch_obstacle(capability: int) -> str | None:
    """What a CuPy that imports would fail on only when it first compiles a kernel."""
    import cupy

    compiler = cupy.cuda.nvrtc.getVersion()[0]
    if 0 < capability < _OLDEST_CARD:
        return f"the card's compute capability is {capability / 10}, and at least 7.0 is needed."
    if 0 < capability < _OLDEST_CARD_OF_CUDA_13 and compiler >= 13:
        return f"CUDA {compiler} cannot compile for this card. {_reinstall(12)}"
    if int(cupy.__version__.partition(".")[0]) < 14:
        return f"CuPy {cupy.__version__} is older than 14. {_reinstall(max(compiler, 12))}"
    from cuda.pathfinder import find_nvidia_header_directory

    if find_nvidia_header_directory("cudart") is None:
        return f"CuPy cannot find CUDA's headers. {_reinstall(compiler)}"
    return None


def cuda_obstacle() -> str | None:
    """Why the CUDA backend cannot run, or None if CuPy finds a GPU."""
    if obstacle := _cupy_obstacle():
        return obstacle
    import cupy

    if (cards := gpu_capabilities()) and (obstacle := _first_launch_obstacle(max(cards))):
        return obstacle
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
    if not (capabilities := gpu_capabilities()):
        missing = "" if cpu_name == "numba" else ", and Numba is not installed"
        return Choice(cpu_name, cpu_name, f"no NVIDIA GPU was found{missing}")
    if obstacle := _cupy_obstacle() or _first_launch_obstacle(max(capabilities)):
        warnings.warn(f"gpuboost found a GPU but runs on the CPU: {obstacle}", stacklevel=2)
        return Choice(cpu_name, cpu_name, obstacle)
    return Choice("cuda", cpu_name, "a GPU and a working CuPy were found")
