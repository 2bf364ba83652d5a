"""How this backend's loops are compiled and cached."""

from __future__ import annotations

import contextlib
import hashlib
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.extending import register_jitable

from gpuboost.backends.numba import intrinsics  # noqa: F401  (compiled forms of the primitives)
from gpuboost.backends.portable import SHARED_FUNCTIONS, Formula

# Without Numba's runtime there is no reference counting for threads to fight over, and no
# allocation: callers pass in every buffer.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}


@cache
def _source_stamp() -> str:
    package = Path(__file__).parents[2]
    files = sorted(path for part in ("backends", "boosting") for path in _sources(package / part))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


def _sources(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*.py") if path.parent.name != "cuda"]


class _PackageCache(FunctionCache):
    """Numba's cache watches one file, but a kernel also holds functions from others."""

    def _index_key(self, signature: Any, codegen: Any) -> tuple[Any, ...]:
        return signature, codegen.magic_tuple(), _source_stamp()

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
    dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # no folder is writable
        dispatcher._cache = _PackageCache(function)
    return dispatcher


def compiled(function: Formula) -> Any:
    """Compile a function that only other compiled functions call."""
    return numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


def inlined(function: Formula) -> Any:
    """Like `compiled`, for a small function inside a hot loop."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(
        function
    )
