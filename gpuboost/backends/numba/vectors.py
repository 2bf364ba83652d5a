"""SIMD registers of floats as a Numba type, for loops that must keep their sums in registers.

A function's `like` argument is an array that only gives the element type.
"""

from __future__ import annotations

from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import models, register_model

from gpuboost.backends.numba.intrinsics import _broadcast, _call, _element, intrinsic

_FEATURES = config.CPU_FEATURES  # type: ignore[attr-defined]
if _FEATURES is None:
    _FEATURES = binding.get_host_cpu_features().flatten()
VECTOR_BYTES = 64 if "+avx512f" in _FEATURES else 32

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.lanes = 8 * VECTOR_BYTES // dtype.bitwidth
        super().__init__(f"Vector({dtype})")


def _machine_type(dtype: Any, lanes: int) -> Any:
    return ir.VectorType(ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType(), lanes)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, _machine_type(vector.dtype, vector.lanes))


@intrinsic
def lanes_of(_: Any, like: Any) -> Any:
    return types.int64(like), lambda *_: _INT64(Vector(like.dtype).lanes)


@intrinsic
def splat(_: Any, like: Any, value: Any) -> Any:
    vector = Vector(like.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _broadcast(builder, arguments[1], vector.lanes)

    return vector(like, like.dtype), generate


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """A whole vector from a contiguous array, seen as flat."""
    vector = Vector(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        machine_type = context.get_value_type(vector)
        address = _element(context, builder, signature, arguments, vector.lanes)
        return builder.load(builder.bitcast(address, machine_type.as_pointer()), align=1)

    return vector(array, types.int64), generate


@intrinsic
def load_first(_: Any, array: Any, index: Any, count: Any, like: Any) -> Any:
    """Up to `count` elements, widened to the type of `like`; the other lanes are zero."""
    vector = Vector(like.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        stored = _machine_type(array.dtype, vector.lanes)
        places = ir.Constant(ir.VectorType(_INT32, vector.lanes), list(range(vector.lanes)))
        limit = _broadcast(builder, builder.trunc(arguments[2], _INT32), vector.lanes)
        count, lanes = arguments[2], _INT64(vector.lanes)
        count = builder.select(builder.icmp_signed("<", count, lanes), count, lanes)
        address = _element(context, builder, signature, arguments, count)
        operands = [
            builder.bitcast(address, stored.as_pointer()),
            _INT32(1),
            builder.icmp_signed("<", places, limit),
            ir.Constant(stored, None),
        ]
        name = f"llvm.masked.load.v{vector.lanes}f{array.dtype.bitwidth}.p0"
        loaded = _call(builder, name, stored, operands)
        if array.dtype == like.dtype:
            return loaded
        return builder.fpext(loaded, context.get_value_type(vector))

    return vector(array, types.int64, types.int64, like), generate


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _element(context, builder, signature, arguments, arguments[2].type.count)
        address = builder.bitcast(address, arguments[2].type.as_pointer())
        builder.store(arguments[2], address, align=1)

    return types.void(array, types.int64, Vector(array.dtype)), generate


def _binary(operation: str) -> Any:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return a(a, a), lambda _, builder, __, operands: getattr(builder, operation)(*operands)

    return apply


add, subtract, multiply = _binary("fadd"), _binary("fsub"), _binary("fmul")


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, fused where the processor can."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name = f"llvm.fmuladd.v{a.lanes}f{a.dtype.bitwidth}"
        return _call(builder, name, arguments[0].type, list(arguments))

    return a(a, a, a), generate


def _fold(builder: Any, first: Any, second: Any, width: int) -> Any:
    """Halve each run of `width` lanes of two vectors, by adding its halves, into one vector."""
    lanes = first.type.count
    lower = [place for place in range(2 * lanes) if place % width < width // 2]
    halves = [
        builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT32, lanes), places))
        for places in (lower, [place + width // 2 for place in lower])
    ]
    return builder.fadd(*halves)


def _sums(builder: Any, pending: list[Any]) -> Any:
    """A vector whose first lanes are the sums of each of these, a power of two in number."""
    width = pending[0].type.count
    while width > 1:
        pairs = zip(pending[::2], pending[1::2] or pending, strict=True)
        pending = [_fold(builder, *pair, width) for pair in pairs]
        width //= 2
    return pending[0]


@intrinsic
def total(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(_sums(builder, list(arguments)), _INT32(0))

    return vector.dtype(vector), generate


@intrinsic
def totals(_: Any, square: Any) -> Any:
    """The sum of each vector of a `square_of`, for less than a `total` of each would cost."""
    vector = Vector(square.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(square)(context, builder, arguments[0]).data
        first = builder.bitcast(data, context.get_value_type(vector).as_pointer())
        addresses = [builder.gep(first, [_INT64(place)]) for place in range(vector.lanes)]
        return _sums(builder, [builder.load(address, align=1) for address in addresses])

    return vector(square), generate


@intrinsic
def square_of(_: Any, like: Any) -> Any:
    """An unset flat array of as many vectors as one has lanes, in registers or on the stack."""
    array_type, size = types.Array(like.dtype, 1, "C"), Vector(like.dtype).lanes ** 2

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        element, itemsize = context.get_data_type(like.dtype), _INT64(like.dtype.bitwidth // 8)
        space = cgutils.alloca_once(builder, ir.ArrayType(element, size))
        space.align = VECTOR_BYTES
        array = context.make_array(array_type)(context, builder)
        data = builder.bitcast(space, element.as_pointer())
        context.populate_array(
            array,
            data=data,
            shape=[_INT64(size)],
            strides=[itemsize],
            itemsize=itemsize,
            meminfo=None,
        )
        return array._getvalue()

    return array_type(like), generate
