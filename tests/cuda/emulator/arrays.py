"""The device array: NumPy memory behind a class that NumPy cannot read."""

import functools
import math
import operator
import sys
import types

import cupy as real_cupy
import numpy as np

from . import devices, memory
from .signatures import bind
from .state import EmulatorError, counters

DLPACK_CUDA = 2
SCALARS = (bool, int, float, complex, np.bool_, np.number)

# Operations whose result's size, or whose checks, the host must wait for.
_SYNCHRONISING = frozenset(
    [
        "argwhere",
        "bincount",
        "compress",
        "delete",
        "extract",
        "flatnonzero",
        "histogram",
        "intersect1d",
        "nonzero",
        "place",
        "setdiff1d",
        "trim_zeros",
        "union1d",
        "unique",
        "unique_all",
        "unique_counts",
        "unique_inverse",
        "unique_values",
    ]
)
# Operations that keep float32 subnormals, unless they change the type.
_MOVES = frozenset(
    ["ascontiguousarray", "asfortranarray", "astype", "column_stack", "concatenate", "copy"]
    + ["flatten", "setitem", "stack", "take", "tile", "where"]
)
_FLUSHED_TYPES = "float32", "bfloat16"
_IN_PLACE = frozenset(
    ["fill", "setitem", "sort"]
    + [f"__i{name}__" for name in ("add", "sub", "mul", "truediv", "and", "or", "xor")]
)
_ARRAY_PARAMETERS = frozenset(
    ["a", "ar", "ary", "b", "condition", "v", "weights", "x", "x1", "x2", "y"]
)


def allocate(shape, dtype, order="C"):
    """An uninitialised array on the current device."""
    dtype = np.dtype(dtype)
    if (dtype.char not in "?bhilqBHILQefdFD" and dtype.name != "bfloat16") or not dtype.isnative:
        raise ValueError(f"Unsupported dtype {dtype}")
    shape = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
    if any(length < 0 for length in shape):
        raise ValueError("Negative dimensions are not allowed")
    allocation = memory.Allocation(math.prod(shape) * dtype.itemsize)
    values = np.ndarray(shape, dtype, allocation.storage, allocation.offset, order=order)
    return _view(values, allocation)


def _view(values, allocation):
    array = object.__new__(ndarray)
    array._values, array._allocation = values, allocation
    return array


def order_of(values):
    return "F" if values.flags.f_contiguous and not values.flags.c_contiguous else "C"


def to_device(result):
    """Turn what NumPy returned into device arrays, keeping views as views."""
    if isinstance(result, (tuple, list)):
        items = [to_device(item) for item in result]
        return result._make(items) if hasattr(result, "_make") else type(result)(items)
    if not isinstance(result, (np.ndarray, np.generic)):
        return result
    if allocation := memory.allocation_of(result):
        if result.dtype.names:
            raise ValueError(f"Unsupported dtype {result.dtype}")
        return _view(result, allocation)
    array = allocate(result.shape, result.dtype, order_of(result))
    array._values[...] = result
    return array


def values_of(operand):
    """The NumPy form of an operand, which must not be a host array or on another device."""
    if isinstance(operand, ndarray):
        device = operand._allocation.device_id
        if device != memory.current.device:
            raise ValueError(
                f"The device where the array resides ({device}) is different from the current "
                f"device ({memory.current.device})."
            )
        operand._allocation.access(writes=False)
        return operand._values
    if type(operand) in (tuple, list):
        return type(operand)(values_of(item) for item in operand)
    if hasattr(operand, "__array__") and not isinstance(operand, (np.generic, type)):
        raise TypeError(f"Unsupported type {type(operand)}: host arrays need cupy.asarray")
    return operand


def check_copy_source(array, order):
    """CuPy queues a copy between devices on the receiving one, and cannot gather strides."""
    if array.device.id == memory.current.device:
        return
    if order == "K" and not array.flags.forc:
        raise NotImplementedError("CuPy cannot copy non-contiguous array between devices.")
    if array.device.id in memory.busy_devices:
        raise EmulatorError(f"a copy from device {array.device.id} may overtake the work there")


def flushed(values):
    """Operands as CuPy's kernels, which are compiled with -ftz=true, see them."""
    if type(values) in (tuple, list):
        return type(values)(map(flushed, values))
    if isinstance(values, (np.ndarray, np.float32)) and values.dtype.name in _FLUSHED_TYPES:
        with np.errstate(all="ignore"):
            tiny = (values != 0) & (abs(values) < np.finfo(np.float32).tiny)
            if tiny.any():
                return np.where(tiny, values * values.dtype.type(0), values)
    return values


def operate(name, function, args, kwargs):
    """Run a NumPy function on device operands, as CuPy would its own."""
    values = values_of(args)
    keywords = {key: values_of(value) for key, value in kwargs.items()}
    in_place = name in _IN_PLACE and function is not getattr(np, name, None)
    written = kwargs.get("out", args[0] if in_place else None)
    if isinstance(written, ndarray):
        written._allocation.access(writes=True)
    with np.errstate(all="ignore"):
        if name not in _MOVES:
            values = (*values[:in_place], *flushed(values[in_place:]))
        result = function(*values, **keywords)
        if name in _MOVES and getattr(result, "dtype", np.float32) != np.float32:
            result = function(*flushed(values), **keywords)
    counters.array_operations[name] += 1
    memory.busy_devices.add(memory.current.device)
    for operand in (*args, *kwargs.values()):
        if isinstance(operand, ndarray) and result is operand._values:
            return operand
    return to_device(result)


def forward(name, real_function, function):
    """`function` from NumPy, limited to the calls that CuPy's `real_function` accepts."""

    def forwarded(*args, **kwargs):
        arguments = bind(name, real_function, args, kwargs)
        for key in _ARRAY_PARAMETERS.intersection(arguments):
            if isinstance(arguments[key], (list, tuple, range)):
                raise TypeError(f"cupy's {name}() needs a device array for '{key}'")
        if name == "searchsorted" and not isinstance(arguments["v"], (ndarray, int, float)):
            raise NotImplementedError("Only python scalars or ndarrays are supported for v")
        if name in ("sort", "argsort"):
            if arguments.get("kind") not in (None, "stable"):
                raise ValueError("kind can only be None or 'stable'")
            kwargs = kwargs | {"kind": "stable"}
            devices.synchronise()  # Thrust waits for its stream
            if args[0].ndim > 1:  # and merges (row, value) pairs between two buffers
                allocate(args[0].size * (16 + args[0].itemsize), np.uint8)
        if name == "repeat" and isinstance(arguments["repeats"], ndarray):
            devices.synchronise()
        if name in _SYNCHRONISING or (name == "where" and len(arguments) == 1):
            devices.synchronise()
        return operate(name, function, args, kwargs)

    forwarded.__name__ = name
    return forwarded


def _index_values(key):
    """An index for NumPy. As in CuPy, host arrays may index, and masks synchronise."""
    parts = []
    for part in key if isinstance(key, tuple) else (key,):
        if isinstance(part, ndarray):
            part = values_of(part)
        elif isinstance(part, (np.ndarray, list)):
            counters.bytes_to_device += np.asarray(part).nbytes
        parts.append(part)
    # The ellipsis makes a single element a 0-d view instead of a copy.
    return tuple(parts) if any(part is ... for part in parts) else (*parts, ...)


def _masks(index):
    return any(isinstance(part, np.ndarray) and part.dtype == bool for part in index)


class ndarray:
    __slots__ = ("__weakref__", "_allocation", "_values")
    __module__ = "cupy"
    __array_priority__ = 100
    __hash__ = None

    def __new__(cls, shape, dtype=float, memptr=None, strides=None, order="C"):
        if memptr is None:
            return allocate(shape, dtype, order)
        storage = memptr.mem.storage
        offset = memptr.ptr - storage.ctypes.data
        return _view(np.ndarray(shape, dtype, storage, offset, strides, order), memptr.mem)

    @property
    def device(self):
        return devices.Device(self._allocation.device_id)

    @property
    def flags(self):
        """CuPy's own class, which lacks NumPy's `aligned` and `writeable`."""
        flags = self._values.flags
        return real_cupy._core.flags.Flags(flags.c_contiguous, flags.f_contiguous, flags.owndata)

    @property
    def data(self):
        return types.SimpleNamespace(
            ptr=self._values.ctypes.data, mem=self._allocation, device_id=self.device.id
        )

    @property
    def __cuda_array_interface__(self):
        return self._values.__array_interface__ | {"stream": 1}

    def __dlpack_device__(self):
        return DLPACK_CUDA, self.device.id

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        """Not a real capsule: only the stand-in's `from_dlpack` can open it."""
        return types.SimpleNamespace(exported=self)

    def get(self, stream=None, order="C", out=None, blocking=True):
        self._allocation.access(False, stream)
        if blocking:
            devices.synchronise(self.device.id)
        counters.bytes_to_host += self.nbytes
        if out is None:
            return self._values.copy(order)
        self._check_transfer(out)
        if not (out.flags.c_contiguous or out.flags.f_contiguous):
            raise RuntimeError("`out` cannot be specified when copying to non-contiguous ndarray")
        out[...] = self._values
        return out

    def set(self, arr, stream=None):
        self._check_transfer(arr)
        if not (self.flags.c_contiguous or self.flags.f_contiguous):
            raise RuntimeError("Cannot set to non-contiguous array")
        self._allocation.access(True, stream)
        counters.bytes_to_device += self.nbytes
        self._values[...] = arr

    def _check_transfer(self, host):
        if not isinstance(host, np.ndarray):
            raise TypeError("Only numpy.ndarray can be copied to or from cupy.ndarray")
        if host.dtype != self.dtype:
            raise TypeError(f"{host.dtype} array cannot be copied to or from {self.dtype} array")
        if host.shape != self.shape:
            raise ValueError(
                f"Shape mismatch: {host.shape} on the host, {self.shape} on the device"
            )

    def copy(self, order="C"):
        check_copy_source(self, order)
        if self.device.id == memory.current.device:
            self._allocation.access(writes=False)
        return operate("copy", lambda: self._values.copy(order), (), {})

    def __copy__(self):
        return self.copy()

    def __deepcopy__(self, memo):
        with self.device:
            return self.copy()

    def __reduce__(self):
        return upload, (self.get(),)

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key):
        index = _index_values(key)
        counters.synchronisations += _masks(index)
        result = self._values[index]
        if memory.allocation_of(result) is None:
            values_of(self)
            counters.array_operations["getitem"] += 1
        return to_device(result)

    def __setitem__(self, key, value):
        if not isinstance(value, (ndarray, *SCALARS)):
            raise TypeError(f"Unsupported type {type(value)}: host arrays need cupy.asarray")
        index = _index_values(key)
        counters.synchronisations += _masks(index)
        if isinstance(value, ndarray) and value.dtype != self.dtype:
            value = _view(flushed(value._values), value._allocation)
        operate("setitem", lambda to, source: to.__setitem__(index, source), (self, value), {})

    def __array__(self, dtype=None, copy=None):
        raise TypeError(
            "Implicit conversion to a NumPy array is not allowed. "
            "Please use `.get()` to construct a NumPy array explicitly."
        )

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        return getattr(getattr(_stand_in(), ufunc.__name__), method)(*inputs, **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        try:
            path = [*function.__module__.split(".")[1:], function.__name__]
            replacement = functools.reduce(getattr, path, _stand_in())
        except AttributeError:
            return NotImplemented
        return replacement(*args, **kwargs)


def _stand_in():
    return sys.modules[f"{__package__}.modules"].cupy


def upload(host):
    counters.bytes_to_device += host.nbytes
    return to_device(host.view(np.ndarray))


def _attribute(name):
    return property(lambda self: to_device(getattr(self._values, name)))


def _viewing_method(name):
    """A method that launches nothing when it gives a view, and so works from any device."""

    def method(self, *args, **kwargs):
        bind(name, getattr(real_cupy.ndarray, name), (self, *args), kwargs)
        return to_device(getattr(self._values, name)(*args, **kwargs))

    return method


def _downloading_method(name):
    return lambda self, *args: getattr(self.get(), name)(*args)


def _operator(name):
    def method(self, *others):
        if not all(isinstance(other, (ndarray, np.ndarray, *SCALARS)) for other in others):
            return NotImplemented
        return operate(name, getattr(np.ndarray, name), (self, *others), {})

    return method


def _add_numpy_members():
    for name in ["shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides"]:
        setattr(ndarray, name, property(operator.attrgetter(f"_values.{name}")))
    for name in ["T", "mT", "real", "imag"]:
        setattr(ndarray, name, _attribute(name))
    for name in ["view", "reshape", "ravel", "squeeze", "swapaxes", "transpose"]:
        setattr(ndarray, name, _viewing_method(name))
    for name in ["item", "tolist", "tobytes"]:
        setattr(ndarray, name, _downloading_method(name))
    for name in ["bool", "int", "float", "complex", "repr", "str", "format"]:
        setattr(ndarray, f"__{name}__", _downloading_method(f"__{name}__"))

    binary = [
        "add",
        "sub",
        "mul",
        "truediv",
        "floordiv",
        "mod",
        "pow",
        "and",
        "or",
        "xor",
        "lshift",
        "rshift",
        "matmul",
    ]
    operators = [prefix + name for name in binary for prefix in ("", "r", "i")]
    for name in operators + [
        "divmod",
        "rdivmod",
        "neg",
        "pos",
        "abs",
        "invert",
        "eq",
        "ne",
        "lt",
        "le",
        "gt",
        "ge",
    ]:
        if hasattr(real_cupy.ndarray, f"__{name}__"):
            setattr(ndarray, f"__{name}__", _operator(f"__{name}__"))

    for name in set(dir(real_cupy.ndarray)) & set(dir(np.ndarray)) - set(dir(ndarray)):
        method = getattr(np.ndarray, name)
        if callable(method) and not name.startswith("_"):
            setattr(ndarray, name, forward(name, getattr(real_cupy.ndarray, name), method))


_add_numpy_members()
