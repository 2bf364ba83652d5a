"""The text that NVRTC compiles: a kernel file, after everything that it builds on."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuboost.backends import records
from gpuboost.backends.cuda.tracing import device_function
from gpuboost.backends.portable import Formula

# A fused multiply-add rounds once where the CPU rounds twice.
OPTIONS = ("--std=c++17", "--fmad=false")

_PACKAGE = Path(__file__).parents[2]
KERNEL_FOLDER = _PACKAGE / "kernels"
if not KERNEL_FOLDER.is_dir():  # a checkout keeps them beside the package
    KERNEL_FOLDER = _PACKAGE.parent / "kernels"

C_TYPES = {
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "int32": "int",
    "uint32": "unsigned int",
    "int64": "long long",
    "uint64": "unsigned long long",
    "float32": "float",
    "float64": "double",
}


class Variant(NamedTuple):
    """One compilation of a kernel file."""

    file: str
    macros: tuple[tuple[str, str | int], ...] = ()
    formulas: tuple[tuple[str, Formula], ...] = ()  # each becomes a device function of that name


def _records_header() -> str:
    lines = []
    for name, value in vars(records).items():
        if name.isupper() and isinstance(value, np.dtype):
            fields = " ".join(
                f"{C_TYPES[value[field].name]} {field};" for field in value.names or ()
            )
            alignment = 16 if value.itemsize % 16 == 0 else value.alignment
            lines.append(f"struct __align__({alignment}) {name.title()} {{ {fields} }};")
        elif name.isupper() and isinstance(value, int):
            lines.append(f"constexpr int {name} = {value};")
        elif name.isupper() and isinstance(value, float):
            lines.append(f"constexpr double {name} = {value.hex()};")
    return "\n".join(lines)


def _with_headers(file: str, seen: set[str]) -> str:
    """Headers are pasted in because CuPy's disk cache does not notice when one changes."""
    if file in seen:
        return ""
    seen.add(file)
    text = (KERNEL_FOLDER / file).read_text(encoding="utf-8")
    return re.sub(r'#include "(.+)"', lambda match: _with_headers(match[1], seen), text)


def source_of(variant: Variant) -> str:
    seen: set[str] = set()
    return "\n".join(
        [
            *(f"#define {name} {value}" for name, value in variant.macros),
            _records_header(),
            _with_headers("common.cuh", seen),
            *(device_function(name, formula) for name, formula in variant.formulas),
            _with_headers(variant.file, seen),
        ]
    )
