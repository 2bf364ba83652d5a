"""Real NVRTC compiles everything that the product can launch, for each supported card."""

import inspect
import pkgutil
import re
from importlib import import_module

import numpy as np
import pytest

from gpuboost import boosting
from gpuboost.backends import load
from gpuboost.boosting.objectives import LOSSES
from tests.conftest import require_cuda
from tests.cuda import nvrtc

ARCHITECTURES = (75, 80, 89, 90)


def submodules(package):
    found = pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    return [import_module(module.name) for module in found]


def elementwise_formulas():
    """Formulas of a margin or prediction, a target and a parameter."""
    return {
        function
        for module in submodules(boosting)
        for function in vars(module).values()
        if inspect.isfunction(function)
        and function.__module__ == module.__name__
        and [p.annotation for p in inspect.signature(function).parameters.values()]
        == ["Number"] * 3
    }


@pytest.fixture(scope="module")
def cuda():
    require_cuda()
    return load("cuda")


@pytest.fixture(scope="module")
def variants(cuda):
    listed = [variant for module in submodules(cuda) for variant in getattr(module, "VARIANTS", ())]
    # Every loss over the usual bins, and the longest of them over all bins.
    by_loss = [
        cuda.planting.variants_for(own.derivatives) for own in LOSSES.values() if own.derivatives
    ]
    listed += [own[np.dtype(np.uint8)] for own in by_loss]
    listed += cuda.planting.variants_for(LOSSES["reg:tweedie"].derivatives).values()
    return {*listed, *map(cuda.elementwise.variant_for, elementwise_formulas())}


def test_every_kernel_file_has_a_variant(cuda, variants):
    files = {path.name for path in cuda.source.KERNEL_FOLDER.glob("*.cu")}
    assert {variant.file for variant in variants} == files


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_kernels_compile_without_spills_or_local_memory(cuda, variants, architecture):
    wasteful = {}
    for variant in variants:
        built = nvrtc.compile_for(cuda.source.source_of(variant), cuda.source.OPTIONS, architecture)
        assert built.kernels
        for name, usage in built.kernels.items():
            if usage.spill_bytes or usage.stack_bytes:
                wasteful[name, variant.macros] = usage
    assert not wasteful


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_histogram_uses_wide_loads_and_32_bit_shared_atomics(cuda, architecture):
    variant = next(variant for variant in cuda.searching.VARIANTS if variant.file == "histogram.cu")
    built = nvrtc.compile_for(cuda.source.source_of(variant), cuda.source.OPTIONS, architecture)
    assert built.ptx.count("atom.shared.add.u32") == built.ptx.count("atom.shared") >= 64
    assert "ld.global.nc.v4.u32" in built.ptx
    # The additions without carries: a row's 64, with its loads, take under 240 instructions.
    runs = re.split(r"^\$L__\w+:|\bbra\b", built.ptx, flags=re.MULTILINE)
    lengths = [run.count(";") for run in runs if run.count("atom.shared") == 64]
    assert lengths and max(lengths) < 240
    usage = built.kernels["build_histograms"]
    assert usage.static_shared_bytes == 0  # a T4 has no room beside the two planes
    assert usage.registers * 1024 <= 65536
