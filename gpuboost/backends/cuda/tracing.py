"""Turns a `@formula` into a CUDA device function by running it on symbols."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

from gpuboost.backends.portable import Formula


def _spelled(operand: Any) -> str:
    if isinstance(operand, Symbol):
        return operand.name
    if math.isinf(operand):
        return "INFINITE" if operand > 0 else "(-INFINITE)"
    return f"({float(operand).hex()})"


def _operator(template: str) -> Callable[..., Any]:
    return lambda *operands: operands[0].assign(template.format(*map(_spelled, operands)))


class Symbol:
    """A C++ variable. Each operation on it appends one statement."""

    def __init__(self, name: str, statements: list[str]) -> None:
        self.name = name
        self._statements = statements

    def assign(self, expression: str) -> Symbol:
        result = Symbol(f"t{len(self._statements)}", self._statements)
        self._statements.append(f"const auto {result.name} = {expression};")
        return result

    def trace_call(self, primitive: str, operands: tuple[Any, ...]) -> Symbol:
        return self.assign(f"{primitive}({', '.join(map(_spelled, operands))})")

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch on its arguments; use where()")

    __add__, __radd__ = _operator("{0} + {1}"), _operator("{1} + {0}")
    __sub__, __rsub__ = _operator("{0} - {1}"), _operator("{1} - {0}")
    __mul__, __rmul__ = _operator("{0} * {1}"), _operator("{1} * {0}")
    __truediv__, __rtruediv__ = _operator("{0} / {1}"), _operator("{1} / {0}")
    __lt__, __le__ = _operator("{0} < {1}"), _operator("{0} <= {1}")
    __gt__, __ge__ = _operator("{0} > {1}"), _operator("{0} >= {1}")
    __eq__, __ne__ = _operator("{0} == {1}"), _operator("{0} != {1}")
    __and__, __or__ = _operator("{0} && {1}"), _operator("{0} || {1}")
    __neg__, __abs__ = _operator("-{0}"), _operator("fabs({0})")


def device_function(name: str, formula: Formula) -> str:
    """A function of doubles that returns a double, or a double2 for a pair."""
    statements: list[str] = []
    count = len(inspect.signature(formula).parameters)
    parameters = [Symbol(f"a{place}", statements) for place in range(count)]
    result = formula(*parameters)
    if isinstance(result, tuple):
        returned = f"make_double2({', '.join(map(_spelled, result))})"
    else:
        returned = f"double({_spelled(result)})"
    signature = ", ".join(f"double {parameter.name}" for parameter in parameters)
    body = "\n  ".join([*statements, f"return {returned};"])
    return f"__device__ __forceinline__ auto {name}({signature}) {{\n  {body}\n}}"
