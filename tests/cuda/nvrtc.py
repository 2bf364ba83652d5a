"""Compiles CUDA source for a real card with NVRTC, which needs no driver."""

import dataclasses
import re

import cupy  # noqa: F401  (it finds the CUDA libraries)
from cupy_backends.cuda.libs import nvrtc

CUPY_OPTIONS = ("-ftz=true", "--device-as-default-execution-space")


class CompileError(Exception):
    """NVRTC refused the source; the message is its log."""


@dataclasses.dataclass(frozen=True)
class Resources:
    registers: int
    spill_bytes: int
    stack_bytes: int
    static_shared_bytes: int


@dataclasses.dataclass(frozen=True)
class Compiled:
    cubin: bytes
    ptx: str
    log: str
    kernels: dict[str, Resources]


def _resources(report):
    def numbers(pattern):
        return [int(number) for number in re.findall(pattern, report)]

    (registers,) = numbers(r"Used (\d+) registers")
    return Resources(
        registers=registers,
        spill_bytes=sum(numbers(r"(\d+) bytes spill")),
        stack_bytes=max(numbers(r"(\d+) bytes (?:stack frame|cumulative stack)")),
        static_shared_bytes=sum(numbers(r"(\d+) bytes smem")),
    )


def compile_for(source, options, arch):
    """Compile as CuPy would for `arch`, given as 75 or "sm_75"."""
    target = f"-arch=sm_{str(arch).removeprefix('sm_')}"
    program = nvrtc.createProgram(source, "kernels.cu", [], [])
    try:
        nvrtc.compileProgram(program, [*options, *CUPY_OPTIONS, target, "--ptxas-options=-v"])
        log = nvrtc.getProgramLog(program)
        cubin, ptx = nvrtc.getCUBIN(program), nvrtc.getPTX(program)
    except nvrtc.NVRTCError:
        raise CompileError(nvrtc.getProgramLog(program)) from None
    finally:
        nvrtc.destroyProgram(program)
    _, *sections = re.split(r"Compiling entry function '(\w+)'", log)
    kernels = dict(zip(sections[::2], map(_resources, sections[1::2]), strict=True))
    return Compiled(cubin, ptx.decode(), log, kernels)
