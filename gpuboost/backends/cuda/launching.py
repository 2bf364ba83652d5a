"""Compiling the files in `kernels/` and launching their kernels."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import cupy

from gpuboost.backends.cuda.source import OPTIONS, Variant, source_of

WARP = 32
MOST_GRID_ROWS = 65535
_STATIC_SHARED_LIMIT = 48 << 10


class Card(NamedTuple):
    processors: int
    shared_bytes: int  # the most that one block may ask for


@cache
def _card(ordinal: int) -> Card:
    attributes = cupy.cuda.Device(ordinal).attributes
    return Card(attributes["MultiProcessorCount"], attributes["MaxSharedMemoryPerBlockOptin"])


def card() -> Card:
    return _card(cupy.cuda.runtime.getDevice())


def blocks_for(items: int, per_block: int, per_processor: int = 8) -> int:
    """A grid for a kernel that strides over its work: enough to fill the card, never empty."""
    return max(1, min(-(-items // per_block), card().processors * per_processor))


@cache
def _module(ordinal: int, variant: Variant) -> Any:
    return cupy.RawModule(code=source_of(variant), options=OPTIONS)


@cache
def _kernel(ordinal: int, variant: Variant, name: str) -> Any:
    return _module(ordinal, variant).get_function(name)


def launch(
    variant: Variant,
    name: str,
    grid: int | tuple[int, ...],
    threads: int,
    *arguments: Any,
    shared_bytes: int = 0,
) -> None:
    """Queue a kernel on the current stream.

    CuPy checks nothing: pass contiguous arrays, None for a null pointer, `int` for a `long long`
    and `float` for a `double`.
    """
    kernel = _kernel(cupy.cuda.runtime.getDevice(), variant, name)
    if shared_bytes > _STATIC_SHARED_LIMIT and kernel.max_dynamic_shared_size_bytes < shared_bytes:
        if shared_bytes > card().shared_bytes:
            raise RuntimeError("This GPU has too little shared memory; use device='cpu'.")
        kernel.max_dynamic_shared_size_bytes = shared_bytes
    blocks = grid if isinstance(grid, tuple) else (grid,)
    kernel(blocks, (threads,), arguments, shared_mem=shared_bytes)
