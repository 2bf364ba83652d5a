"""Single machine operations that Numba has no name for, and the portable primitives."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from gpuboost.backends import portable

intrinsic: Any = extending.intrinsic  # callers leave out the typing context, which mypy misses
_INT32, _INT64, _DOUBLE = ir.IntType(32), ir.IntType(64), ir.DoubleType()
COUNTED = 32


def _call(builder: Any, name: str, result: Any, arguments: list[Any]) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _element(context: Any, builder: Any, signature: Any, arguments: Any, count: Any = 1) -> Any:
    """The address of the element (second argument) of a contiguous array (first), seen as flat.

    NUMBA_BOUNDSCHECK covers the `count` elements from there on, as it does ordinary indexing.
    """
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    if context.enable_boundscheck:
        count = _INT64(count) if isinstance(count, int) else count
        with builder.if_then(builder.icmp_signed(">", count, _INT64(0))):
            for index in (arguments[1], builder.add(arguments[1], builder.sub(count, _INT64(1)))):
                cgutils.do_boundscheck(context, builder, index, array.nitems)
    return builder.gep(array.data, [arguments[1]])


def _broadcast(builder: Any, value: Any, lanes: int) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, lanes), None)
    first = builder.insert_element(empty, value, _INT32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_INT32, lanes), None))


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _element(context, builder, signature, arguments, 0)  # a hint may point anywhere
        address = builder.bitcast(address, cgutils.voidptr_t)
        for_reading, keep_close, is_data = _INT32(0), _INT32(3), _INT32(1)
        _call(
            builder, "llvm.prefetch.p0", ir.VoidType(), [address, for_reading, keep_close, is_data]
        )

    return types.void(array, types.int64), generate


@intrinsic(prefer_literal=True)
def stack_array(_: Any, size: Any, dtype: Any) -> Any:
    """An uninitialised array of constant size that lasts until the calling function returns."""
    if not isinstance(size, types.IntegerLiteral):
        return None
    array_type = types.Array(dtype.instance_type, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        element = context.get_data_type(array_type.dtype)
        data = cgutils.alloca_once(builder, element, size=size.literal_value)
        data.align = 64
        array = context.make_array(array_type)(context, builder)
        itemsize = _INT64(context.get_abi_sizeof(element))
        shape = [_INT64(size.literal_value)]
        context.populate_array(
            array, data=data, shape=shape, strides=[itemsize], itemsize=itemsize, meminfo=None
        )
        return array._getvalue()

    return array_type(size, dtype), generate


@intrinsic
def flat_element(_: Any, array: Any, index: Any) -> Any:
    """`array.reshape(-1)[index]`, without the call into Numba's library that reshaping takes."""
    if array.layout != "C":
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_element(context, builder, signature, arguments))

    return array.dtype(array, types.uint64), generate


@intrinsic
def add_pair(_: Any, array: Any, index: Any, first: Any, second: Any) -> Any:
    """Add to two neighbouring int64 elements with one vector instruction."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(_INT64, 2)
        address = _element(context, builder, signature, arguments, 2)
        address = builder.bitcast(address, vector.as_pointer())
        pair = builder.insert_element(ir.Constant(vector, None), arguments[2], _INT32(0))
        pair = builder.insert_element(pair, arguments[3], _INT32(1))
        builder.store(builder.add(builder.load(address, align=8), pair), address, align=8)

    return types.void(array, types.int64, types.int64, types.int64), generate


@intrinsic
def nonzero_pairs(_: Any, array: Any, index: Any) -> Any:
    """A bit for each of the 16 pairs of int64 from `index` on: whether either is not zero."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(_INT64, 32)
        address = _element(context, builder, signature, arguments, 32)
        pairs = builder.load(builder.bitcast(address, vector.as_pointer()), align=8)
        lanes = ir.VectorType(_INT32, 16)
        halves = [
            builder.shuffle_vector(pairs, pairs, lanes(list(range(i, 32, 2)))) for i in (0, 1)
        ]
        either = builder.or_(*halves)
        flags = builder.icmp_unsigned("!=", either, ir.Constant(either.type, None))
        return builder.zext(builder.bitcast(flags, ir.IntType(16)), _INT64)

    return types.int64(array, types.int64), generate


@intrinsic
def count_below(_: Any, array: Any, index: Any, count: Any, limit: Any) -> Any:
    """How many of `count` uint32 elements from `index` on, at most COUNTED, are below `limit`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(_INT32, COUNTED)
        count, limits = (
            _broadcast(builder, builder.trunc(own, _INT32), COUNTED) for own in arguments[2:]
        )
        wanted = builder.icmp_unsigned("<", vector(list(range(COUNTED))), count)
        address = _element(context, builder, signature, arguments, arguments[2])
        address = builder.bitcast(address, vector.as_pointer())
        name = f"llvm.masked.load.v{COUNTED}i32.p0"
        values = _call(builder, name, vector, [address, _INT32(4), wanted, limits])
        below = builder.bitcast(builder.icmp_unsigned("<", values, limits), ir.IntType(COUNTED))
        return builder.zext(builder.ctpop(below), _INT64)

    return types.int64(array, types.int64, types.int64, types.int64), generate


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The place of the lowest bit that is set; there must be one."""
    return types.int64(types.int64), lambda _, builder, __, arguments: builder.cttz(
        arguments[0], cgutils.true_bit
    )


def _atomic(operation: str) -> Any:
    @intrinsic
    def update(_: Any, array: Any, index: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            address = _element(context, builder, signature, arguments)
            return builder.atomic_rmw(operation, address, arguments[2], "seq_cst")

        return types.int64(array, types.int64, types.int64), generate

    return update


# Both return the int64 element's earlier value.
atomic_add = _atomic("add")
atomic_swap = _atomic("xchg")


@intrinsic
def atomic_load(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _element(context, builder, signature, arguments)
        return builder.load_atomic(address, "acquire", 8, typ=_INT64)

    return types.int64(array, types.int64), generate


@intrinsic
def yield_processor(_: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _call(builder, "SwitchToThread" if os.name == "nt" else "sched_yield", _INT32, [])

    return types.void(), generate


@type_callable(portable.where)
def _type_where(context: Any) -> Any:
    return lambda condition, if_true, if_false: context.unify_types(if_true, if_false)


@lower_builtin(portable.where, types.Boolean, types.Any, types.Any)
def _lower_where(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    choices = [
        context.cast(builder, arguments[place], signature.args[place], signature.return_type)
        for place in (1, 2)
    ]
    return builder.select(arguments[0], *choices)


def _lower_unary(
    primitive: Any, result: Any, generate: Callable[[Any, Any], Any], operand: Any = types.float64
) -> None:
    type_callable(primitive)(lambda context: lambda x: result(operand))
    lower_builtin(primitive, operand)(
        lambda context, builder, signature, arguments: generate(builder, arguments[0])
    )


def _two_to(builder: Any, power: Any) -> Any:
    # Adding 2^52 leaves the biased exponent in the low bits, with no slow conversion.
    biased = builder.bitcast(builder.fadd(power, _DOUBLE(2.0**52 + 1023)), _INT64)
    return builder.bitcast(builder.shl(biased, _INT64(52)), _DOUBLE)


def _exponent_of(builder: Any, x: Any) -> Any:
    biased = builder.trunc(builder.ashr(builder.bitcast(x, _INT64), _INT64(52)), _INT32)
    return builder.fsub(builder.sitofp(biased, _DOUBLE), _DOUBLE(1023.0))


def _llvm(name: str) -> Callable[[Any, Any], Any]:
    return lambda builder, x: _call(builder, name, _DOUBLE, [x])


_lower_unary(portable.floor, types.float64, _llvm("llvm.floor.f64"))
_lower_unary(portable.sqrt, types.float64, _llvm("llvm.sqrt.f64"))
_lower_unary(portable.two_to, types.float64, _two_to)
_lower_unary(portable.exponent_of, types.float64, _exponent_of)
_lower_unary(portable.bits_of, types.int64, lambda builder, x: builder.bitcast(x, _INT64))
_lower_unary(
    portable.float_of, types.float64, lambda builder, x: builder.bitcast(x, _DOUBLE), types.int64
)
