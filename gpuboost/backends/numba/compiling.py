"""How this backend's loops are compiled and cached."""

from __future__ import annotations

import contextlib
import hashlib
import re
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from numba._dispatcher import compute_fingerprint
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.extending import register_jitable

from gpuboost.backends.numba import intrinsics  # noqa: F401  (compiled forms of the primitives)
from gpuboost.backends.portable import SHARED_FUNCTIONS, Formula

_njit: Any = numba.njit  # whose stubs lack the options for wrappers
# Without Numba's runtime there is no reference counting for threads to fight over, and no
# allocation: callers pass in every buffer.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}
_entry_points: dict[tuple[Any, bytes], Formula] = {}


@cache
def _source(module: str) -> str:
    path = Path(__file__).parents[3].joinpath(*module.split(".")).with_suffix(".py")
    return path.read_text(encoding="utf-8") if path.is_file() else ""


@cache
def _source_stamp(*modules: str) -> str:
    """A digest of these modules and of everything in the package that they import."""
    found = list(modules)
    for module in found:
        for parent, name in re.findall(r"^from (gpuboost\S*) import (.*)", _source(module), re.M):
            imported = [parent, *(f"{parent}.{word}" for word in re.findall(r"\w+", name))]
            found += [new for new in imported if _source(new) and new not in found]
    return hashlib.sha256("".join(map(_source, found)).encode()).hexdigest()


def _modules_of(function: Any) -> list[str]:
    """Where a function, and the functions that it closes over, were written."""
    function = getattr(function, "py_func", function)
    inner = [cell.cell_contents for cell in function.__closure__ or ()]
    return [function.__module__, *(m for f in inner if callable(f) for m in _modules_of(f))]


def _checks_bounds() -> bool:
    return bool(numba.config.BOUNDSCHECK)  # type: ignore[attr-defined]


class _CacheFiles(CompileResultCacheImpl):
    """Bounds-checked code has files of its own, as two processes can mix up one file's entries."""

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        return super().get_filename_base(fullname + ".checked" * _checks_bounds(), abiflags)


class _PackageCache(FunctionCache):
    """Numba's cache watches one file, but a kernel also holds functions from others."""

    _impl_class = _CacheFiles

    def _index_key(self, signature: Any, codegen: Any) -> tuple[Any, ...]:
        stamp = _source_stamp(*_modules_of(self._py_func))
        # Numba rereads its settings whenever it compiles, which is after the files were named.
        return signature, codegen.magic_tuple(), stamp, _checks_bounds()

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        # Skips the import of Numba's whole library, which only compiling needs.
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, target_context)


def _share_formulas() -> None:
    while SHARED_FUNCTIONS:
        register_jitable(forceinline=True, **_OPTIONS)(SHARED_FUNCTIONS.pop())


def kernel(function: Formula) -> Any:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    _share_formulas()
    dispatcher = _njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # no folder is writable
        dispatcher._cache = _PackageCache(function)
    return dispatcher


def bound(dispatcher: Any, fixed: tuple[Any, ...], examples: tuple[Any, ...]) -> Formula:
    """A kernel with its first arguments `fixed`. The others must have the types of `examples`.

    Working out the arguments' types on every call takes as long as splitting a small node.
    """
    arguments = (*fixed, *examples)
    key = dispatcher, compute_fingerprint(arguments)  # typing a record array takes far longer
    if key not in _entry_points:
        _entry_points[key] = dispatcher.compile(tuple(map(dispatcher.typeof_pyval, arguments)))
    return partial(_entry_points[key], *fixed)


def compiled(function: Formula) -> Any:
    """Compile a function that only other compiled functions call."""
    return _njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


def inlined(function: Formula) -> Any:
    """Like `compiled`, for a small function inside a hot loop."""
    return _njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(
        function
    )
