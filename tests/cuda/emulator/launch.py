"""RawModule and RawKernel, with every check that CuPy leaves out."""

import math
import operator

import numpy as np

from . import binary, devices, memory, state
from .arrays import ndarray
from .state import EmulatorError, settings

# What CuPy turns Python's own scalars into.
_PYTHON_SCALARS = {bool: np.bool_, int: np.int64, float: np.float64}


def _dtype(parameter):
    return np.dtype(f"{chr(parameter.kind)}{parameter.bytes}")


def _dimensions(what, sizes, limits):
    if not isinstance(sizes, tuple) or not 1 <= len(sizes) <= 3:
        raise EmulatorError(f"the {what} must be a tuple of one to three sizes, not {sizes!r}")
    sizes = (*map(operator.index, sizes), 1, 1)[:3]
    if not all(1 <= size <= limit for size, limit in zip(sizes, limits, strict=True)):
        raise EmulatorError(f"the {what} {sizes} must lie between 1 and {limits}")
    return sizes


def _pack_scalar(name, parameter, value):
    if chr(parameter.kind) == "s":
        raise EmulatorError(f"'{name}' is a struct by value, which the emulator does not implement")
    if type(value) in _PYTHON_SCALARS:
        value = _PYTHON_SCALARS[type(value)](value)
    if not isinstance(value, np.generic) or value.dtype != _dtype(parameter):
        passed = value.dtype if isinstance(value, np.generic) else type(value)
        raise EmulatorError(f"'{name}' is a scalar {_dtype(parameter)}, but got {passed}")
    return value.tobytes().ljust(8, b"\0")


def _buffer(name, parameter, array):
    if not isinstance(array, ndarray):
        raise EmulatorError(f"'{name}' is a pointer and needs a device array, not {type(array)}")
    values, allocation = array._values, array._allocation
    if allocation.device_id != memory.current.device:
        raise EmulatorError(f"'{name}' is on device {allocation.device_id}, not the current one")
    if not (values.flags.c_contiguous or values.flags.f_contiguous):
        raise EmulatorError(f"'{name}' is strided, and a kernel sees only its pointer")
    if not values.flags.c_contiguous:
        raise EmulatorError(f"'{name}' is strided in Fortran order: pass its transpose")
    kind = chr(parameter.kind)
    if kind == "s" and parameter.bytes % values.itemsize:
        raise EmulatorError(f"'{name}' points to {parameter.bytes}-byte structs, not {array.dtype}")
    if kind not in "sv" and values.dtype != _dtype(parameter):
        raise EmulatorError(f"'{name}' points to {_dtype(parameter)}, but got {array.dtype}")
    allocation.access(bool(parameter.writable))
    # CuPy allocates nothing for an empty array, so its pointer is null.
    address = values.ctypes.data if allocation.size else 0
    return binary.Buffer(
        address, values.nbytes, allocation.ptr, allocation.size, parameter.writable, name.encode()
    )


def _pack(kernel, args):
    """The arguments as eight bytes each, and the buffers among them."""
    if not isinstance(args, tuple) or len(args) != len(kernel.parameters):
        raise EmulatorError(f"needs a tuple of {len(kernel.parameters)} arguments, got {len(args)}")
    packed, buffers = [], []
    for (name, parameter), value in zip(kernel.parameters, args, strict=True):
        if not parameter.pointer:
            packed.append(_pack_scalar(name, parameter, value))
        elif value is None:
            packed.append(bytes(8))
        else:
            buffers.append(_buffer(name, parameter, value))
            packed.append(buffers[-1].begin.to_bytes(8, "little"))
    return b"".join(packed), buffers


def _checked_options(options):
    if not isinstance(options, tuple):
        raise TypeError(f"options must be a tuple, not {type(options)}")
    return options


class RawKernel:
    __slots__ = ("_dynamic_limit_by_device", "code", "name", "options")

    def __init__(self, code, name, options=()):
        self.code, self.name, self.options = code, name, _checked_options(options)
        self._dynamic_limit_by_device = {}

    def _compiled(self):
        kernels = binary.load(self.code, self.options)
        if self.name not in kernels:
            raise EmulatorError(f"no kernel is named {self.name}; there are {sorted(kernels)}")
        return kernels[self.name]

    def compile(self, log_stream=None):
        self._compiled()

    @property
    def max_threads_per_block(self):
        return min(self._compiled().export.max_threads, state.MAX_THREADS_PER_BLOCK)

    @property
    def max_dynamic_shared_size_bytes(self):
        return self._dynamic_limit_by_device.get(memory.current.device, state.DEFAULT_SHARED_BYTES)

    @max_dynamic_shared_size_bytes.setter
    def max_dynamic_shared_size_bytes(self, size):
        if not 0 <= size <= settings.card.shared_bytes_per_block:
            raise EmulatorError(f"{self.name}: too much shared memory for the card: {size} bytes")
        self._dynamic_limit_by_device[memory.current.device] = size

    def _shared_limit(self, dynamic_bytes):
        """The most that static and dynamic shared memory may add up to."""
        allowed = min(self.max_dynamic_shared_size_bytes, settings.card.shared_bytes_per_block)
        if not 0 <= dynamic_bytes <= allowed:
            raise EmulatorError(
                f"too much shared memory: {dynamic_bytes} bytes, but "
                f"max_dynamic_shared_size_bytes is {allowed}"
            )
        if memory.current.device in self._dynamic_limit_by_device:
            # Opting in reserves the whole amount, whatever this launch uses of it.
            return settings.card.shared_bytes_per_block - allowed + dynamic_bytes
        return state.DEFAULT_SHARED_BYTES

    def __call__(self, grid, block, args, *, shared_mem=0, stream=None):
        kernel = self._compiled()
        try:
            devices.check_stream(stream)
            grid = _dimensions("grid", grid, state.MAX_GRID)
            block = _dimensions("block", block, state.MAX_BLOCK)
            if math.prod(block) > self.max_threads_per_block:
                raise EmulatorError(
                    f"the block {block} exceeds {self.max_threads_per_block} threads"
                )
            shared_limit = self._shared_limit(shared_mem)
            arguments, buffers = _pack(kernel, args)
        except EmulatorError as error:
            raise EmulatorError(f"{self.name}: {error}") from None
        memory.busy_devices.add(memory.current.device)
        kernel.run(grid, block, arguments, buffers, shared_mem, shared_limit)


class RawModule:
    def __init__(self, code=None, *, options=()):
        self.code, self.options = code, _checked_options(options)

    def compile(self, log_stream=None):
        binary.load(self.code, self.options)

    def get_function(self, name):
        kernel = RawKernel(self.code, name, self.options)
        kernel.compile()
        return kernel
