"""Runs CUDA kernels on the CPU, behind a strict stand-in for CuPy.

    from tests.cuda import emulator

    if emulator.unavailable_reason() is None and not emulator.real_gpu_present():
        emulator.install()      # from here on, `import cupy` and `import cupyx` give the stand-in

`stand_in()` returns the same module without installing it. A faulty kernel or launch raises
`EmulatorError`, quoting the source line; a misused array raises what CuPy would.

`settings` can be assigned to, or changed for a block by `with configured(name=value):`
    card                  `T4` (default) or `H100`: launch limits and device attributes
    multiprocessors       2
    memory_limit          bytes per device, or None for the card's
    pool_limit            a cap on CuPy's pool, which the driver's free bytes do not show; 0 is none
    seed                  of the order of blocks and threads
    check_accesses        exact bounds and races on every access (default), or only guard bytes
    check_uninitialised   with check_accesses, reading unwritten memory is an error (default)
    count_sectors         with check_accesses, fill `counters.sector_bytes`

`counters` are cleared by `counters.reset()`. By name: `launches`, `array_operations`,
`shared_atomics` (one per thread), `bank_conflicts` (extra passes per warp), `float64_operations`
(on x86-64) and `sector_bytes`: the 32-byte sectors of global memory that are read, and that are
written, each counted once for a block between two of its barriers. In all:
`synchronisations`, `bytes_to_host`, `bytes_to_device`, `device_bytes`, `peak_device_bytes`, and
`pinned_bytes` (all that `PinnedMemory` has allocated).

Accesses are ordered by `__syncthreads`, by `__syncwarp` (not by shuffles or votes), and by a
`__threadfence` followed by an atomic. Volatile accesses count as atomic, and threads may store the
same value together. A kernel may touch only the views that it was passed. A copy between devices
must be contiguous, and follow a synchronisation of its source.

An array may pass from one stream to another, or be freed after that, only behind an event or a
synchronisation. Kernels and array functions flush float32 subnormals, as CuPy's do.

Not emulated: blocks that wait for each other, register limits (see `tests.cuda.nvrtc`), and the
flushing of subnormals in kernels on aarch64.
"""

import importlib.util
import shutil
import sys

from .state import H100, T4, EmulatorError, configured, counters, settings

__all__ = [
    "H100",
    "T4",
    "EmulatorError",
    "configured",
    "counters",
    "install",
    "real_gpu_present",
    "settings",
    "stand_in",
    "unavailable_reason",
]


def unavailable_reason():
    """Why the emulator cannot run here, or None."""
    if shutil.which("g++") is None:
        return "the CUDA emulator needs g++"
    if importlib.util.find_spec("cupy_backends") is None:
        return "the CUDA emulator needs CuPy"
    return None


def real_gpu_present():
    """Whether the real CuPy sees a card, whether or not the stand-in is installed."""
    try:
        import cupy  # noqa: F401  (it finds the CUDA libraries)
        from cupy_backends.cuda.api import runtime

        return runtime.getDeviceCount() > 0
    except (ImportError, RuntimeError):
        return False


def stand_in():
    """The stand-in `cupy` module."""
    from .modules import cupy

    return cupy


def install():
    """Put the stand-in in the place of `cupy` and `cupyx`, and return it."""
    from .modules import cupy, modules

    for name in list(sys.modules):
        if name.partition(".")[0] in ("cupy", "cupyx") and name not in modules:
            del sys.modules[name]
    sys.modules.update(modules)
    return cupy
