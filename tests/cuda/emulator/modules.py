"""Assembles the stand-in `cupy` and `cupyx`, each name checked against the real ones."""

import importlib
import importlib.machinery
import types

import cupy as real_cupy
import numpy as np
from cupy_backends.cuda.libs import nvrtc as real_nvrtc

from . import arrays, compiler, devices, functions, launch, memory
from .state import DEVICE_COUNT

CUDA_VERSION = 13000
modules = {}


def _module(name, members, real=None, forwarding_to=None):
    real = real or importlib.import_module(name)
    if invented := [member for member in members if not hasattr(real, member)]:
        raise AttributeError(f"the real {name} has no {invented}")
    module = modules[name] = types.ModuleType(name)
    module.__spec__ = importlib.machinery.ModuleSpec(name, None, is_package=True)
    module.__path__ = []
    vars(module).update(members)

    def forward(member):
        setattr(module, member, functions.forwarded_member(real, forwarding_to, member))
        return getattr(module, member)

    if forwarding_to:
        module.__getattr__ = forward
    return module


def _from(module, names):
    return {name: getattr(module, name) for name in names.split()}


_pool = memory.MemoryPool()
_runtime = {
    "CUDARuntimeError": devices.CUDARuntimeError,
    "deviceSynchronize": devices.synchronise_device,
    "driverGetVersion": lambda: CUDA_VERSION,
    "runtimeGetVersion": lambda: CUDA_VERSION,
    "getDevice": devices.get_device,
    "setDevice": devices.set_device,
    "getDeviceCount": lambda: DEVICE_COUNT,
    "getDeviceProperties": devices.device_properties,
    "memGetInfo": lambda: memory.memory_info(memory.current.device),
    "is_hip": False,
    **_from(real_cupy.cuda.runtime, "hostAllocMapped hostAllocPortable"),
}
_cuda = {
    **_from(devices, "Device Event Stream get_current_stream get_elapsed_time"),
    **_from(memory, "MemoryPointer MemoryPool PinnedMemory UnownedMemory alloc_pinned_memory"),
    "get_device_id": devices.get_device,
    "is_available": lambda: True,
    "compiler": _module("cupy.cuda.compiler", _from(compiler, "CompileException")),
    "driver": _module(
        "cupy.cuda.driver", _from(real_cupy.cuda.driver, "CUDADriverError"), real_cupy.cuda.driver
    ),
    "memory": _module("cupy.cuda.memory", _from(memory, "MemoryPool OutOfMemoryError")),
    "nvrtc": _module("cupy.cuda.nvrtc", _from(real_nvrtc, "NVRTCError getVersion"), real_nvrtc),
    "runtime": _module("cupy.cuda.runtime", _runtime),
}
cupy = _module(
    "cupy",
    {
        **_from(functions, "array asarray asnumpy empty empty_like from_dlpack get_array_module"),
        **_from(launch, "RawKernel RawModule"),
        "__version__": real_cupy.__version__,
        "_environment": real_cupy._environment,  # the real NVRTC wrapper finds its library with it
        "asanyarray": functions.asarray,
        "ndarray": arrays.ndarray,
        "ufunc": functions.ufunc,
        "is_available": lambda: True,
        "get_default_memory_pool": lambda: _pool,
        "cuda": _module("cupy.cuda", _cuda),
        "linalg": _module("cupy.linalg", {}, forwarding_to=np.linalg),
    },
    forwarding_to=np,
)
_module("cupyx.scipy", {})
_module("cupyx.scipy.sparse", _from(functions, "csr_matrix"))
cupyx = _module("cupyx", _from(memory, "empty_pinned zeros_pinned"))
