"""CuPy's functions: written out where they move or allocate memory, otherwise NumPy's."""

import cupy as real_cupy
import numpy as np

from . import arrays, memory
from .arrays import SCALARS, allocate, ndarray, operate, to_device, values_of

# NumPy answers these with a Python value where CuPy gives a 0-d array.
_DEVICE_ANSWERS = frozenset({"allclose", "array_equal", "array_equiv", "count_nonzero"})
# These read only an array's description.
_DESCRIPTIVE = frozenset({"can_cast", "isscalar", "ndim", "result_type", "shape", "size"})


def empty(shape, dtype=float, order="C"):
    return allocate(shape, dtype, order)


def empty_like(prototype, dtype=None, order="K", subok=None, shape=None):
    if order in "KA":
        order = arrays.order_of(prototype)
    shape = prototype.shape if shape is None else shape
    return allocate(shape, prototype.dtype if dtype is None else dtype, order)


def _is_on_device(obj):
    if isinstance(obj, (list, tuple)):
        return bool(obj) and all(map(_is_on_device, obj))
    return isinstance(obj, ndarray)


def array(obj, dtype=None, copy=True, order="K", subok=False, ndmin=0, *, blocking=False):
    if not _is_on_device(obj):
        return arrays.upload(np.array(obj, dtype, order=order, ndmin=ndmin))
    if not isinstance(obj, ndarray):
        return to_device(np.array(values_of(obj), dtype, order=order, ndmin=ndmin))
    if obj.device.id != memory.current.device:
        arrays.check_copy_source(obj, order)
        copy = True
    source = obj._values if dtype in (None, obj.dtype) else arrays.flushed(obj._values)
    values = np.array(source, dtype, copy=copy or None, order=order, ndmin=ndmin)
    return obj if values is obj._values else to_device(values)


def asarray(a, dtype=None, order=None, *, copy=None, blocking=False):
    return array(a, dtype, copy, order or "K")


def asnumpy(a, stream=None, order="C", out=None, *, blocking=True):
    if isinstance(a, ndarray):
        return a.get(stream, order, out, blocking)
    return np.asarray(a, order=order)


def from_dlpack(array, *, device=None, copy=None):
    if array.__dlpack_device__()[0] != arrays.DLPACK_CUDA:
        raise BufferError("the array is not on a CUDA device")
    exported = array.__dlpack__(stream=1).exported
    return exported.copy() if copy else exported[...]


def get_array_module(*args):
    return arrays._stand_in() if any(isinstance(arg, ndarray) for arg in args) else np


class csr_matrix:
    """Only what it takes to hold a sparse matrix on the device and to bring it back."""

    __module__ = "cupyx.scipy.sparse._csr"

    def __init__(self, matrix):
        self._host, self.data = matrix.tocsr(copy=True), asarray(matrix.data)
        self.shape, self.dtype, self.ndim = matrix.shape, matrix.dtype, 2

    def get(self, stream=None):
        return self._host.copy()


class ufunc:
    """An elementwise function, with only the methods that CuPy implements for it."""

    def __init__(self, name, real):
        self.__name__ = name
        self._real = real
        self._numpy = getattr(np, name)

    def __call__(self, *args, **kwargs):
        if unknown := set(kwargs) - {"out", "dtype", "casting"}:
            raise TypeError(f"cupy's {self.__name__}() got unexpected keywords {sorted(unknown)}")
        for operand in args[: self._real.nin]:
            if not isinstance(operand, (ndarray, *SCALARS)):
                raise TypeError(f"Unsupported type {type(operand)}")
        return operate(self.__name__, self._numpy, args, kwargs)

    def _method(self, name, supported, args, kwargs):
        if not supported:
            raise NotImplementedError(f"`cupy.{self.__name__}.{name}` is not supported yet")
        forwarded = arrays.forward(name, getattr(real_cupy.ufunc, name), self._bound(name))
        return forwarded(self, *args, **kwargs)

    def _bound(self, name):
        return lambda _, *args, **kwargs: getattr(self._numpy, name)(*args, **kwargs)

    def at(self, a, indices, b=None):
        if a.dtype.itemsize < 4:
            raise TypeError(f"cupy.{self.__name__}.at does not support {a.dtype}")
        supported = [
            "add",
            "subtract",
            "maximum",
            "minimum",
            "bitwise_and",
            "bitwise_or",
            "bitwise_xor",
        ]
        self._method("at", self.__name__ in supported, (a, indices, b), {})

    def reduce(self, *args, **kwargs):
        return self._method("reduce", self.__name__ in ("add", "multiply"), args, kwargs)

    def accumulate(self, *args, **kwargs):
        return self._method("accumulate", self.__name__ in ("add", "multiply"), args, kwargs)

    def reduceat(self, *args, **kwargs):
        return self._method("reduceat", self.__name__ == "add", args, kwargs)

    def outer(self, *args, **kwargs):
        return self._method("outer", True, args, kwargs)


def _descriptive(function):
    def describe(*args, **kwargs):
        return function(*(a._values if isinstance(a, ndarray) else a for a in args), **kwargs)

    return describe


def forwarded_member(real_module, numpy_module, name):
    """The stand-in for a name that both CuPy and NumPy have."""
    if name.startswith("_") or not hasattr(real_module, name):
        raise AttributeError(f"module '{real_module.__name__}' has no attribute '{name}'")
    real, function = getattr(real_module, name), getattr(numpy_module, name, None)
    if real is function:
        return real
    if not callable(function) or isinstance(function, type):
        raise AttributeError(f"the emulator does not implement {real_module.__name__}.{name}")
    if isinstance(real, real_cupy.ufunc):
        return ufunc(name, real)
    if name in _DESCRIPTIVE:
        return _descriptive(function)
    if name in _DEVICE_ANSWERS:
        return arrays.forward(name, real, lambda *a, **k: np.asarray(function(*a, **k)))
    return arrays.forward(name, real, function)
