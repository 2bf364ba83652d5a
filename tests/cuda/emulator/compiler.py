"""Builds the runtime and CUDA source text with g++, through a cache on disk."""

import functools
import hashlib
import json
import os
import pathlib
import re
import subprocess
import tempfile

from . import translate

NATIVE = pathlib.Path(__file__).with_name("native")
_COMMON_FLAGS = ["-std=c++17", "-fPIC", "-fvisibility=hidden", "-fno-plt", "-fno-strict-aliasing"]
_KERNEL_FLAGS = [
    *_COMMON_FLAGS,
    *("-O1", "-g1", "-nostdinc", f"-I{NATIVE}", "-ffp-contract=off", "-fwrapv", "-fsigned-char"),
    *("-fno-builtin", "-fno-math-errno", "-fno-exceptions", "-Werror=return-type"),
    "-fmax-errors=5",
    "-fsanitize=alignment,null,bounds,integer-divide-by-zero,shift-exponent,float-cast-overflow",
    "-fno-sanitize-recover=all",
]
_CHECKING_FLAGS = [
    "-fsanitize=thread",
    "--param=tsan-instrument-func-entry-exit=0",
    "--param=tsan-distinguish-volatile=1",
]
_OPTION_WITHOUT_EFFECT = re.compile(r"--?(std=c\+\+17|fmad=false|lineinfo|generate-line-info)")


class CompileException(Exception):
    """The source text is not CUDA that the emulator accepts."""


def _run_compiler(*arguments, text=None):
    command = ["g++", *map(str, arguments)]
    result = subprocess.run(command, input=text, capture_output=True, text=True)
    if result.returncode:
        raise CompileException(result.stderr[:6000])
    return result.stdout


def _digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


@functools.cache
def _cache_directory():
    """A private directory for this version of the emulator and of g++."""
    root = pathlib.Path(tempfile.gettempdir(), f"gpuboost-emulator-{os.getuid()}")
    root.mkdir(mode=0o700, exist_ok=True)
    if root.stat().st_uid != os.getuid():
        raise PermissionError(f"{root} belongs to another user")
    sources = [*sorted(NATIVE.iterdir()), pathlib.Path(__file__), pathlib.Path(translate.__file__)]
    directory = root / _digest(_run_compiler("--version"), *(path.read_text() for path in sources))
    directory.mkdir(exist_ok=True)
    return directory


def _cached(name, build):
    """The directory that `build` fills, published by one rename so that processes can share it."""
    target = _cache_directory() / name
    if not target.exists():
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            staged = pathlib.Path(scratch, name)
            staged.mkdir()
            build(staged)
            try:
                staged.rename(target)
            except OSError:
                if not target.exists():
                    raise
    return target


def runtime_library():
    def build(directory):
        sources = sorted(NATIVE.glob("*.cpp"))
        _run_compiler(*_COMMON_FLAGS, "-O2", "-shared", *sources, "-o", directory / "runtime.so")

    return _cached("runtime", build) / "runtime.so"


def kernel_library(source, options, architecture, checked):
    """Return the path of the compiled `source`, and each kernel's parameter names."""
    definitions = [option for option in options if option.startswith("-D")]
    for option in options:
        if option not in definitions and not _OPTION_WITHOUT_EFFECT.fullmatch(option):
            raise CompileException(f"the emulator does not implement the option {option}")
    definitions += ["-D__CUDACC__", "-D__CUDACC_RTC__"]
    if "__CUDA_ARCH__" in source:
        definitions.append(f"-D__CUDA_ARCH__={architecture}")

    def build(directory):
        from_text = ("-x", "c++", "-", "-o", "-")
        preprocessed = _run_compiler(
            "-E", "-std=c++17", "-nostdinc", *definitions, *from_text, text=source
        )
        code, kernels = translate.translate(preprocessed)
        flags = _KERNEL_FLAGS + (_CHECKING_FLAGS if checked else [])
        assembly = translate.flush_float32_subnormals(
            _run_compiler("-S", *flags, *from_text, text=code)
        )
        assembly = translate.count_float64_operations(assembly)
        # Linked without -fsanitize, so that the hooks are the runtime's own.
        _run_compiler(
            *("-shared", "-Wl,--no-undefined", "-o", directory / "kernels.so"),
            *("-x", "assembler", "-", "-x", "none", runtime_library()),
            text=assembly,
        )
        (directory / "kernels.json").write_text(json.dumps(kernels))

    directory = _cached(_digest(source, definitions, checked), build)
    return directory / "kernels.so", json.loads((directory / "kernels.json").read_text())
