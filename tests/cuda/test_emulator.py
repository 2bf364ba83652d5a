"""The emulator runs right kernels rightly, and catches each kind of fault."""

import os
import pathlib
import platform
import subprocess
import sys

import numpy as np
import pytest
from numpy import int32, uint32
from numpy.testing import assert_array_equal

from tests.cuda import emulator
from tests.cuda.emulator import EmulatorError, configured, counters

if (reason := emulator.unavailable_reason()) and "CI" not in os.environ:
    pytest.skip(reason, allow_module_level=True)

from tests.cuda import nvrtc

cupy = emulator.stand_in()
SOURCE = pathlib.Path(emulator.__file__).with_name("samples.cu").read_text()
OPTIONS = ("--std=c++17", "--fmad=false")
BINS = np.random.default_rng(0).integers(256, size=5000, dtype=np.uint8)


def kernel(name, *options):
    return cupy.RawModule(code=SOURCE, options=OPTIONS + options).get_function(name)


def launch(name, *args, grid=1, block=32, shared=0):
    kernel(name)((grid,), (block,), args, shared_mem=shared)


def histogram(fault=0, count=BINS.size):
    counts = cupy.zeros(256, int32)
    arguments = cupy.asarray(BINS), int32(count), counts, int32(fault)
    launch("histogram", *arguments, grid=3, block=96, shared=1024)
    return counts.get()


def fault(message):
    return pytest.raises(EmulatorError, match=message)


@pytest.mark.parametrize("checked", [True, False])
def test_histogram_equals_numpy(checked):
    with configured(check_accesses=checked):
        assert_array_equal(histogram(), np.bincount(BINS))


def test_definitions_null_pointers_and_constants():
    out = cupy.empty(4)
    kernel("scale", "-DSCALE=3")((1,), (32,), (cupy.arange(4.0), out, int32(4)))
    assert out.tolist() == [0, 3, 6, 9]
    launch("scale", None, out, int32(4))
    assert out.tolist() == [2, 3, 5, 7]


def test_shuffles_and_votes():
    out = cupy.empty((7, 32), np.int64)
    launch("warp_operations", out)
    lane = np.arange(32)
    expected = [
        lane // 8 * 8 + 3,
        np.where(lane % 16 >= 3, lane - 3, lane),
        np.where(lane % 16 < 13, lane + 3, lane),
        lane ^ 5,
        np.full(32, 0x11111111),
        0xFF << (lane // 8 * 8),
        np.where(lane < 16, 1, 2),
    ]
    assert_array_equal(out.get(), expected)


@pytest.mark.parametrize("threads", [2, 33, 1024])
def test_removed_barrier(threads):
    values = cupy.arange(threads, dtype=int32)
    launch("reverse", values, False, block=threads)
    assert_array_equal(values.get(), np.arange(threads)[::-1])
    with fault(r"race: .* 'cells'(.|\n)*line \d+: .*cells\["):
        launch("reverse", values, True, block=threads)


def test_removed_warp_barrier():
    values = cupy.arange(32, dtype=int32)
    launch("swap_neighbours", values, uint32(0xFFFF), False)
    assert_array_equal(values.get(), np.arange(32) ^ 1)
    with fault("race"):
        launch("swap_neighbours", values, uint32(0xFFFF), True)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [(1, "race: .*shared.* this block"), (2, "race: .*'counts'.* another block"), (3, "uninit")],
)
def test_missing_atomic_or_clearing(mistake, message):
    with fault(message):
        histogram(fault=mistake)


def test_blocks_communicate_only_through_a_fence():
    def total(faulty):
        out = cupy.zeros(1, np.int64)
        launch("total", cupy.empty(5, np.int64), cupy.zeros(1, uint32), out, faulty, grid=5)
        return out.item()

    assert total(False) == 5 * sum(range(32)) << 32
    with fault("race"):
        total(True)


def test_threads_may_store_one_value_but_not_several():
    out = cupy.ones(1, int32)
    launch("store", out, int32(0), grid=2)
    assert out.item() == 0
    with fault("race: writes"):
        launch("store", out, int32(1))


@pytest.mark.parametrize("checked", [True, False])
def test_overruns(checked):
    with configured(check_accesses=checked):
        with fault("out of bounds.*'out'"):
            launch("scale", cupy.ones(9), cupy.empty(8), int32(9))
        with fault("out of bounds.*dynamic shared"):
            launch("store_shared", int32(8), block=1, shared=32)


def test_reads_past_the_end_of_an_array_or_view():
    with fault("out of bounds: 1 bytes at offset 5000 of 'bins'"):
        histogram(count=BINS.size + 1)
    with fault("out of bounds"):
        launch("scale", cupy.ones(20)[:8], cupy.empty(9), int32(9))


def test_unwritten_global_memory():
    out = cupy.zeros(8)
    with fault("uninitialised read: .*'values'"):
        launch("scale", cupy.empty(8), out, int32(8))
    with configured(check_uninitialised=False):
        launch("scale", cupy.empty(8), out, int32(8))
    assert cupy.isnan(out).all()


def test_misaligned_and_null_accesses():
    source, out = cupy.arange(32, dtype=np.uint8), cupy.empty(16, np.uint8)
    launch("load_wide", source[16:], out, block=1)
    assert out.tolist() == list(range(16, 32))
    with fault("misaligned"):
        launch("load_wide", source[4:], out, block=1)
    with fault("null"):
        launch("store", None, int32(0))


@pytest.mark.parametrize(
    ("mask", "callers", "source", "message"),
    [
        (0xFFFFFFFF, 16, 0, "deadlock"),
        (0xFFFF, 17, 0, "bad mask: .* calling lane 16"),
        (0xFFFF, 16, 20, "bad mask: .* from lane 20"),
    ],
)
def test_bad_masks(mask, callers, source, message):
    with fault(message):
        launch("shuffle", uint32(mask), int32(callers), int32(source))
    launch("shuffle", uint32(0xFFFF), int32(16), int32(0))


def test_divergent_barrier_and_endless_spin():
    with fault("divergent barrier"):
        launch("divergent_barrier", None, block=64)
    with fault("deadlock"):
        launch("spin", cupy.zeros(1, int32))


def test_order_is_shuffled_by_the_seed():
    def order(seed):
        arrivals = cupy.empty(7 * 64, int32)
        counters.reset()
        with configured(seed=seed):
            launch("arrival_order", cupy.zeros(1, int32), arrivals, grid=7, block=64)
        return arrivals.tolist()

    assert order(1) == order(1) != order(2)
    assert order(1) != sorted(order(1)) == list(range(7 * 64))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="emulated only on x86-64")
def test_only_float32_subnormals_are_flushed():
    positive = cupy.empty(2, bool)
    launch("subnormals", np.float32(1e-40), 1e-310, positive, block=1)
    assert positive.tolist() == [False, True]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda good: (good, good), "3 arguments"),
        (lambda good: (good, good, 4), "'count' is a scalar int32, but got int64"),
        (lambda good: (good, good, uint32(4)), "got uint32"),
        (lambda good: (good, good, cupy.asarray(4, int32)), "'count' is a scalar"),
        (lambda good: (good.astype(np.float32), good, int32(4)), "points to float64"),
        (lambda good: (good[::2], good, int32(4)), "'values' is strided"),
        (lambda good: (np.ones(1), good, int32(1)), "needs a device array"),
    ],
)
def test_wrong_arguments(arguments, message):
    with fault(message):
        launch("scale", *arguments(cupy.ones(8)))


def test_launch_shapes():
    for grid, block in [((0,), (1,)), ((1, 65536), (1,)), ((1,), (1025,)), ((1,), (64, 32))]:
        with fault("grid|block"):
            kernel("store")(grid, block, (None, int32(0)))
    with fault("exceeds 256 threads"):
        launch("scale", None, None, int32(0), block=257)


@pytest.mark.parametrize(("card", "kilobytes"), [(emulator.T4, 64), (emulator.H100, 227)])
def test_shared_memory_limits(card, kilobytes):
    with configured(card=card):
        limit = cupy.cuda.Device().attributes["MaxSharedMemoryPerBlockOptin"]
        assert limit == kilobytes * 1024
        store = kernel("store_shared")
        with fault("too much shared"):
            store((1,), (1,), (int32(0),), shared_mem=48 * 1024 + 1)
        with fault("too much shared"):
            store.max_dynamic_shared_size_bytes = limit + 1
        store.max_dynamic_shared_size_bytes = limit
        store((1,), (1,), (int32(limit // 4 - 1),), shared_mem=limit)
        with fault("4096 static"):
            launch("strided_atomics", int32(1), shared=48 * 1024)


@pytest.mark.parametrize(("stride", "passes"), [(1, 1), (2, 2), (3, 1), (32, 32)])
def test_bank_conflicts_are_counted(stride, passes):
    counters.reset()
    launch("strided_atomics", int32(stride), grid=2)
    assert counters.launches == {"strided_atomics": 1}
    assert counters.shared_atomics == {"strided_atomics": 2 * 3 * 32}
    assert counters.bank_conflicts == {"strided_atomics": 2 * 3 * (passes - 1)}


@pytest.mark.parametrize(
    "mix",
    [
        lambda device, host: np.asarray(device),
        lambda device, host: device + host,
        lambda device, host: host * device,
        lambda device, host: host[device.astype(int)],
        lambda device, host: cupy.add(device, [1, 2]),
        lambda device, host: cupy.sum([1, 2]),
        lambda device, host: cupy.where(device > 0, device, host),
        lambda device, host: cupy.concatenate([device, host]),
        lambda device, host: device.__setitem__(slice(None), host),
    ],
)
def test_host_and_device_do_not_mix(mix):
    with pytest.raises((TypeError, IndexError)):
        mix(cupy.ones(2), np.ones(2))


def test_only_what_cupy_has_is_offered():
    values = cupy.ones(2)
    assert not hasattr(cupy, "errstate") and not hasattr(values, "ctypes")
    for call in [
        lambda: values.sum(where=True),
        lambda: cupy.max(values, initial=0),
        lambda: cupy.add(values, 1, where=True),
        lambda: cupy.add.at(cupy.zeros(2, np.uint8), cupy.arange(2), 1),
    ]:
        with pytest.raises(TypeError):
            call()
    with pytest.raises(ValueError, match="Unsupported dtype"):
        cupy.zeros(2, [("count", int32)])


@pytest.mark.parametrize(
    "compute",
    [
        lambda xp, x: xp.cumsum(x, axis=0) / (1 + x.max()),
        lambda xp, x: xp.searchsorted(xp.sort(x.ravel()), x[0], side="right"),
        lambda xp, x: x[xp.argsort(x[:, 0])][::-1, None].astype(np.float32, copy=False),
        lambda xp, x: xp.linalg.solve(x.T @ x, xp.ones(3)),
        lambda xp, x: xp.stack([x[1, 2], xp.count_nonzero(x > 0.5), np.sum(x)]),
        lambda xp, x: xp.add.reduceat(xp.where(x > 0.5, x, 0).view(np.int64), xp.arange(2)),
    ],
)
def test_array_functions_equal_numpy(compute):
    host = np.random.default_rng(0).random((5, 3))
    assert_array_equal(compute(cupy, cupy.asarray(host)).get(), compute(np, host), strict=True)


def test_views_share_memory():
    values = cupy.zeros((2, 2))
    element = values[1, 1]
    cupy.from_dlpack(values).reshape(-1)[2:] += 1
    assert element.item() == 1 and element.data.ptr == values.data.ptr + 24


def test_transfers_and_synchronisations_are_counted():
    counters.reset()
    values = cupy.asarray(np.arange(10))
    total = (values * 2).sum()
    assert (total.shape, counters.synchronisations, counters.bytes_to_device) == ((), 0, 80)
    assert float(total) == 90
    assert values[values > 4].size == 5
    assert cupy.bincount(values).size == cupy.asnumpy(values).size
    assert (counters.synchronisations, counters.bytes_to_host) == (4, 88)


def test_memory_is_counted_and_limited():
    counters.reset()
    before = counters.device_bytes
    with configured(memory_limit=cupy.get_default_memory_pool().used_bytes() + 1000):
        view = cupy.empty(100)[:1]
        with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
            cupy.empty(100)
        del view
        assert cupy.empty(100).nbytes == 800
    assert counters.device_bytes <= before and counters.peak_device_bytes == before + 800


def test_arrays_stay_on_their_device():
    with cupy.cuda.Device(1):
        values = cupy.ones(4)
    with fault("may overtake"):
        cupy.asarray(values)
    values.device.synchronize()
    assert values.device.id == 1 and (cupy.asarray(values) + 1).device.id == 0
    with pytest.raises(ValueError, match="current device"):
        cupy.sum(values)
    with fault("on device 1"):
        launch("scale", None, values, int32(4))


def test_both_compilers_refuse_a_signed_64_bit_atomic():
    with pytest.raises(cupy.cuda.compiler.CompileException, match="atomicAdd"):
        kernel("signed_atomic", "-DSIGNED_ATOMIC")
    with pytest.raises(nvrtc.CompileError, match="atomicAdd"):
        nvrtc.compile_for(SOURCE, (*OPTIONS, "-DSIGNED_ATOMIC"), 75)


def test_nvrtc_reports_resources():
    compiled = nvrtc.compile_for(SOURCE, (*OPTIONS, "-DSPILLING"), "sm_90")
    assert compiled.cubin.startswith(b"\x7fELF") and ".ftz." in compiled.ptx
    lean, spilling = compiled.kernels["strided_atomics"], compiled.kernels["spilling"]
    assert (lean.spill_bytes, lean.stack_bytes, lean.static_shared_bytes) == (0, 0, 4096)
    assert spilling.spill_bytes > 0 and spilling.stack_bytes > 0
    assert lean.registers < spilling.registers <= 64


def test_installing_replaces_cupy_and_leaves_nvrtc_working():
    # In its own process, so that tests of a real card keep the real CuPy.
    script = """
from tests.cuda import emulator
present = emulator.real_gpu_present()
assert emulator.install() is emulator.install()
import cupy, cupyx, sys
from cupy.cuda.runtime import getDeviceCount
from tests.cuda import nvrtc
assert cupy is emulator.stand_in() and getDeviceCount() == 2
assert cupy.asarray(cupyx.empty_pinned(3)).shape == (3,)
assert emulator.real_gpu_present() == present
assert "scale" in nvrtc.compile_for(sys.stdin.read(), (), 75).kernels
"""
    root = pathlib.Path(__file__).parents[2]
    subprocess.run([sys.executable, "-c", script], input=SOURCE, text=True, cwd=root, check=True)
