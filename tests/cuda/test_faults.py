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
        *(
            "histogram.cuh",
            "if (__syncthreads_or(!carries && spent + cost > WARP_BUDGET))",
            "if (false)",
        ),
        "search_owned_nodes: (race|uninitialised)",
    ),
    "no barrier before the cells are read": (
        *("histogram.cuh", "__syncthreads();  // the cells are complete", ""),
        "search_owned_nodes: race",
    ),
    "no barrier in the transpose": (
        *("owned_nodes.cu", "__syncthreads();  // every cell has been read", ""),
        "search_owned_nodes: race",
    ),
    "no barrier between running totals": (
        *("blocks.cuh", "__syncthreads();  // before the next call writes", ""),
        "(plan_search|split_nodes): race",
    ),
    "a shared addition is not atomic": (
        *("histogram.cuh", "atomicAdd(cell, uint32(value))", "((*cell += value) - uint32(value))"),
        "search_owned_nodes: race",
    ),
    "a global addition is not atomic": (
        *("quantise.cuh", "atomic_add(&totals[0], g_total)", "totals[0] += g_total"),
        "(update_gradients|check_units): race",
    ),
    "a write past the last row": (
        *("quantise.cuh", "if (row >= n_rows) continue;", "if (row > n_rows) continue;"),
        "(update_gradients|check_units): (out of bounds|race).*'gradients'",
    ),
    "a read past the last row": (
        *("partition.cu", "min(place_in_tile(item), size - 1)", "place_in_tile(item)"),
        "partition: (out of bounds|uninitialised).*'(rows|bin_data)'",
    ),
    "a write past shared memory": (
        *("histogram.cuh", "turn < CELLS / 4 / THREADS", "turn <= CELLS / 4 / THREADS"),
        "search_owned_nodes: out of bounds.*dynamic shared",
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
