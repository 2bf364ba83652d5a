"""Loads compiled kernels and runs them in the native runtime."""

import ctypes
import dataclasses
import functools
import re
import subprocess

from . import compiler
from .memory import GUARD_BYTES, POISON
from .state import EmulatorError, counters, settings


def _fields(kind, names):
    return [(name, kind) for name in names.split()]


class Parameter(ctypes.Structure):
    _fields_ = _fields(ctypes.c_int, "kind bytes pointer writable")


class Export(ctypes.Structure):
    _fields_ = [
        ("entry", ctypes.c_uint64),
        ("parameters", ctypes.POINTER(Parameter)),
        *_fields(ctypes.c_uint64, "parameter_count max_threads image_begin image_end"),
    ]


class Buffer(ctypes.Structure):
    _fields_ = [
        *_fields(ctypes.c_uint64, "begin bytes allocation allocation_bytes writable"),
        ("name", ctypes.c_char_p),
    ]


class Launch(ctypes.Structure):
    _fields_ = [
        ("entry", ctypes.c_uint64),
        ("arguments", ctypes.c_char_p),
        ("buffers", ctypes.POINTER(Buffer)),
        *_fields(ctypes.c_uint64, "buffer_count image_begin image_end dynamic_bytes shared_limit"),
        *_fields(ctypes.c_uint64, "guard_bytes poison seed check_accesses check_uninitialised"),
        ("count_sectors", ctypes.c_uint64),
        *_fields(ctypes.c_uint * 3, "grid block"),
        *_fields(ctypes.c_uint64, "shared_atomics bank_conflicts sectors fault_site"),
        ("fault", ctypes.c_char * 512),
    ]


@functools.cache
def _runtime():
    # PyDLL keeps the GIL, which is what stops two launches from sharing the runtime's state.
    return ctypes.PyDLL(str(compiler.runtime_library()))


@dataclasses.dataclass
class CompiledKernel:
    name: str
    source: str
    path: str
    export: Export
    parameters: list[tuple[str, Parameter]]
    float64_operations: ctypes.c_uint64

    def run(self, grid, block, arguments, buffers, dynamic_bytes, shared_limit):
        """Launch with `arguments` packed as eight bytes each."""
        launch = Launch(
            entry=self.export.entry,
            arguments=arguments,
            buffers=(Buffer * len(buffers))(*buffers),
            buffer_count=len(buffers),
            image_begin=self.export.image_begin,
            image_end=self.export.image_end,
            dynamic_bytes=dynamic_bytes,
            shared_limit=shared_limit,
            guard_bytes=GUARD_BYTES,
            poison=POISON,
            seed=(settings.seed << 32) + counters.launches[self.name],
            check_accesses=settings.check_accesses,
            check_uninitialised=settings.check_uninitialised,
            count_sectors=settings.count_sectors,
            grid=grid,
            block=block,
        )
        _runtime().run_launch(ctypes.byref(launch))
        counters.launches[self.name] += 1
        counters.shared_atomics[self.name] += launch.shared_atomics
        counters.bank_conflicts[self.name] += launch.bank_conflicts
        counters.sector_bytes[self.name] += 32 * launch.sectors
        counters.float64_operations[self.name] += self.float64_operations.value
        self.float64_operations.value = 0
        if launch.fault:
            raise EmulatorError(
                f"{self.name}: {launch.fault.decode()}{self._quote(launch.fault_site)}"
            )

    def _quote(self, site):
        """The source lines of a return address, innermost inlined function first."""
        if not site:
            return ""
        command = ["addr2line", "-i", "-e", self.path, hex(site - 1 - self.export.image_begin)]
        places = subprocess.run(command, capture_output=True, text=True).stdout
        lines = dict(enumerate(self.source.splitlines(), start=1))
        return "".join(
            f"\n  line {number}: {lines.get(int(number), '').strip()}"
            for number in re.findall(r"<stdin>:(\d+)", places)
        )


@functools.cache
def _load(source, options, architecture, checked):
    path, parameter_names = compiler.kernel_library(source, options, architecture, checked)
    library = ctypes.CDLL(str(path))
    kernels, counter = {}, ctypes.c_uint64.in_dll(library, "float64_operations")
    for name, names in parameter_names.items():
        export = Export.in_dll(library, f"export_{name}")
        parameters = [(names[i], export.parameters[i]) for i in range(export.parameter_count)]
        kernels[name] = CompiledKernel(name, source, str(path), export, parameters, counter)
    return kernels


def load(source, options):
    """The kernels of `source` by name, compiled for the current settings."""
    architecture = 100 * settings.card.major + 10 * settings.card.minor
    return _load(source, options, architecture, settings.check_accesses)
