"""Arithmetic that gives the same bits on every backend.

A `@formula` is plain Python over `+ - * /`, comparisons, `& |`, `abs` and the primitives here.
NumPy runs it on arrays, Numba compiles it for scalars, and the CUDA backend traces it into C++.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeAlias, TypeVar

import numpy as np

Number: TypeAlias = Any  # an array, a scalar or a traced symbol
Formula: TypeAlias = Callable[..., Any]
Function = TypeVar("Function", bound=Formula)

LARGEST = float(np.finfo(np.float64).max)
SHARED_FUNCTIONS: list[Formula] = []


def formula(function: Function) -> Function:
    """Let Numba's kernels call this function, without importing Numba here."""
    SHARED_FUNCTIONS.append(function)
    return function


def _primitive(function: Formula) -> Formula:
    @wraps(function)
    def dispatch(*operands: Number) -> Number:
        for operand in operands:
            if hasattr(operand, "trace_call"):
                return operand.trace_call(function.__name__, operands)
        return function(*operands)

    return dispatch


@_primitive
def where(condition: Number, if_true: Number, if_false: Number) -> Number:
    chosen: Number = np.where(condition, if_true, if_false)
    return chosen[()]


@_primitive
def floor(x: Number) -> Number:
    return np.floor(x)


@_primitive
def sqrt(x: Number) -> Number:
    return np.sqrt(x)


@_primitive
def two_to(power: Number) -> Number:
    """2 ** power, for a whole-numbered float from -1022 to 1023."""
    return ((np.asarray(power).astype(np.int64) + 1023) << 52).view(np.float64)


@_primitive
def exponent_of(x: Number) -> Number:
    """floor(log2(x)) as a float, for a positive normal x."""
    return (bits_of(x) >> 52) - 1023.0


def bits_of(x: Number) -> Number:
    """The 64 bits of a float as a signed integer."""
    return np.asarray(x, np.float64).view(np.int64)[()]


def float_of(bits: Number) -> Number:
    return np.asarray(bits, np.int64).view(np.float64)[()]


@formula
def maximum(a: Number, b: Number) -> Number:
    return where(a < b, b, a)


@formula
def minimum(a: Number, b: Number) -> Number:
    return where(a > b, b, a)


# ln 2 in two parts; the first is short enough that its product with an exponent is exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = -2.1219444005469058e-4
_LOG2_E = 1 / math.log(2)
_SQRT_2 = math.sqrt(2)


@formula
def exp(x: Number) -> Number:
    """e ** x within a few units in the last place; x is held within ±708."""
    x = minimum(maximum(x, -708.0), 708.0)
    power = floor(x * _LOG2_E + 0.5)
    r = (x - power * _LN2_HIGH) - power * _LN2_LOW
    # The Taylor series to r^13, split into even and odd powers to shorten the dependency chain.
    s = r * r
    even = 1 / 40320 + s * (1 / 3628800 + s * (1 / 479001600))
    even = 1 / 2 + s * (1 / 24 + s * (1 / 720 + s * even))
    odd = 1 / 362880 + s * (1 / 39916800 + s * (1 / 6227020800))
    odd = 1 / 6 + s * (1 / 120 + s * (1 / 5040 + s * odd))
    return (1.0 + (r + s * (even + r * odd))) * two_to(power)


@formula
def log(x: Number) -> Number:
    """ln x within a few units in the last place; x is held between 1e-300 and 1e300."""
    x = minimum(maximum(x, 1e-300), 1e300)
    power = exponent_of(x * _SQRT_2)
    mantissa = x * two_to(-power)
    # ln m = 2 atanh(z), whose series converges quickly for m between 1/√2 and √2.
    z = (mantissa - 1.0) / (mantissa + 1.0)
    s = z * z
    series = 2 / 13 + s * (2 / 15 + s * (2 / 17 + s * (2 / 19 + s * (2 / 21))))
    series = 2 / 3 + s * (2 / 5 + s * (2 / 7 + s * (2 / 9 + s * (2 / 11 + s * series))))
    return power * _LN2_HIGH + (2.0 * z + (z * s * series + power * _LN2_LOW))
