"""Faults planted in the product's own kernels are caught by an ordinary small fit."""

import shutil
from functools import cache

import pytest

import gpuboost as gb
from gpuboost import backends
from tests.backends.test_same_model import numbers
from tests.cuda.emulator import EmulatorError

# The file, the text to replace, its replacement, and what the emulator must say.
FAULTS = {
    "no barrier after clearing": (
        *("histogram.cu", "__syncthreads();  // the cells are clear", ""),
        "build_histograms: (race|uninitialised)",
    ),
    "no barrier before flushing": (
        *("histogram.cu", "__syncthreads();  // the cells are complete", ""),
        "build_histograms: race",
    ),
    "no barrier between running totals": (
        *("nodes.cu", "__syncthreads();  // before the next call writes", ""),
        "split_nodes: race",
    ),
    "no warp barrier after staging": (
        *("scan.cu", "__syncwarp();\n\n    const int start", "const int start"),
        "scan_features: (race|uninitialised)",
    ),
    "a shared addition is not atomic": (
        *("histogram.cu", "atomicAdd(cell, uint32(value))", "((*cell += value) - uint32(value))"),
        "build_histograms: race",
    ),
    "a global addition is not atomic": (
        "quantise.cu",
        *("atomic_add(&totals[2 * blockIdx.y], g_total)", "totals[2 * blockIdx.y] += g_total"),
        "quantise: race",
    ),
    "a write past the last row": (
        *("quantise.cu", "if (row < n_rows) {", "if (row <= n_rows) {"),
        "quantise: out of bounds.*'gradients'",
    ),
    "a read past the last row": (
        *("partition.cu", "min(place_in_tile(item), size - 1)", "place_in_tile(item)"),
        "partition: (out of bounds|uninitialised).*'rows'",
    ),
    "a write past shared memory": (
        *("histogram.cu", "cell < 2 * PLANE", "cell <= 2 * PLANE"),
        "build_histograms: out of bounds.*dynamic shared",
    ),
    "a lane misses a vote": (
        *(
            "partition.cu",
            "to_left[item] = __ballot_sync",
            "if (present) to_left[item] = __ballot_sync",
        ),
        "partition: (deadlock|bad mask)",
    ),
}


@pytest.fixture
def kernels(emulated, tmp_path, monkeypatch):
    """A copy of the kernels' folder, from which the backend compiles for the length of a test."""
    cuda = backends.load("cuda")
    copied = shutil.copytree(cuda.source.KERNEL_FOLDER, tmp_path / "kernels")
    monkeypatch.setattr(cuda.source, "KERNEL_FOLDER", copied)
    for name in ("_module", "_kernel"):  # which would remember the sound kernels, and the faulty
        monkeypatch.setattr(cuda.launching, name, cache(getattr(cuda.launching, name).__wrapped__))
    return copied


def fit():
    return gb.GPUBoostRegressor(n_estimators=1, max_depth=7).fit(*numbers(150, 2))


def test_the_unchanged_copy_fits(kernels):
    assert len(fit().forest_.value) > 15


@pytest.mark.parametrize("fault", FAULTS)
def test_fault_is_caught(kernels, fault):
    file, sound, faulty, message = FAULTS[fault]
    text = (kernels / file).read_text()
    assert text.count(sound) == 1
    (kernels / file).write_text(text.replace(sound, faulty))
    with pytest.raises(EmulatorError, match=message):
        fit()
