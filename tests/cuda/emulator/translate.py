"""Rewrites the parts of CUDA C++ that macros cannot."""

import re

_SHARED = re.compile(
    r"(?:\b(?:extern|static|volatile|alignas\(\w+\)|__align__\(\w+\))\s+)*__shared__\b[^;]*;"
)
_PARENTHESES = r"\(((?:[^()]|\((?:[^()]|\([^()]*\))*\))*)\)"
_BOUNDS = re.compile(r"__launch_bounds__\s*" + _PARENTHESES)
_KERNEL = re.compile(r"(?:__launch_bounds__[^;{]*?)?\b__global__\b[^;{]*\{")
_NESTED = re.compile(r"\[[^\[\]]*\]|\([^()]*\)|<[^<>]*>")
_LINE_MARKER = re.compile(r"^#.*$", re.MULTILINE)

# Scalar float32 arithmetic, comparisons and conversions in x86-64 assembly.
_FLOAT32_INSTRUCTION = re.compile(
    r"^\t(?:(?:add|sub|mul|div|min|max|sqrt|u?comi|cmp\w*)ss|cvtss2sd|cvtsd2ss)\t.*$", re.MULTILINE
)
_FLOAT64_INSTRUCTION = re.compile(
    r"^\t(?:(?:add|sub|mul|div|min|max|sqrt|u?comi|cmp\w*)sd|cvt\w*sd\w*)\t.*$", re.MULTILINE
)
# It leaves the flags and every register as they were.
_COUNT = r"""\tmovq %rax, .Lsaved(%rip)
\tmovq .Lcount(%rip), %rax
\tleaq 1(%rax), %rax
\tmovq %rax, .Lcount(%rip)
\tmovq .Lsaved(%rip), %rax
\g<0>"""
_COUNTER = """
.data
.balign 8
.globl float64_operations
float64_operations:
.Lcount: .quad 0
.Lsaved: .quad 0
"""
_FLOAT_MODES = "\n.section .rodata\n.Lflush: .long 0x9fc0\n.Lkeep: .long 0x1f80\n"


def _declared_names(declarations):
    """The names in comma-separated C declarations."""
    while _NESTED.search(declarations):
        declarations = _NESTED.sub(" ", declarations)
    words = (re.findall(r"\w+", declaration) for declaration in declarations.split(","))
    return [declaration[-1] for declaration in words if declaration]


def _rewrite_shared(match):
    declaration = re.sub(r"\b(extern|static|__shared__)\b|\[\s*\]", " ", match[0])
    names = _declared_names(declaration)
    # A struct lets the compiler work out each name's type and alignment.
    holder = f"Shared{match.start()}"
    text = f"struct {holder} {{ {declaration} }};"
    for name in names:
        member = f"{holder}::{name}"
        if re.search(r"\bextern\b", match[0]):
            text += f" auto* const {name} = (decltype({member})*)EMULATOR_DYNAMIC_SHARED;"
        else:
            # The last statement stops a declaration outside a function from compiling.
            text += (
                f" static char {holder}_{name}; auto& {name} = *(decltype({member})*)"
                f'emulator::static_shared(&{holder}_{name}, "{name}", sizeof({member}),'
                f" __alignof__({member})); (void){name};"
            )
    return text


def translate(preprocessed):
    """Return C++ for preprocessed CUDA text, and each kernel's parameter names."""
    exports, kernels = [], {}
    for heading in _KERNEL.findall(_LINE_MARKER.sub("", preprocessed)):
        bounds = _BOUNDS.search(heading)
        name, parameters = re.search(r"(\w+)\s*" + _PARENTHESES, _BOUNDS.sub("", heading)).groups()
        kernels[name] = _declared_names(parameters)
        exports.append(f"EMULATOR_EXPORT({name}, {bounds[1] if bounds else ''})")
    body = _SHARED.sub(_rewrite_shared, preprocessed)
    return "\n".join(['#include "device.h"', '#include "exports.h"', body, *exports, ""]), kernels


def flush_float32_subnormals(assembly):
    """Imitate -ftz=true on x86-64, whose flush mode would affect float64 too if it stayed on."""
    flushed = r"\tldmxcsr .Lflush(%rip)\n\g<0>\n\tldmxcsr .Lkeep(%rip)"
    return _FLOAT32_INSTRUCTION.sub(flushed, assembly) + _FLOAT_MODES


def count_float64_operations(assembly):
    """Make x86-64 code count its float64 arithmetic, comparisons and conversions."""
    return _FLOAT64_INSTRUCTION.sub(_COUNT, assembly) + _COUNTER
