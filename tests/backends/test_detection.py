"""Which backend the import chooses, on machines made up of a fake driver and a fake CuPy."""

import ctypes
import inspect
import subprocess
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpuboost import backends
from gpuboost.backends import detection


def nvidia_libraries(cards, driver):
    """A stand-in for `ctypes.CDLL`. Its driver lacks every call that would initialise CUDA."""

    def put(reference, value):
        reference._obj.value = value
        return 0

    def capability(card, major, minor):
        number = cards[card.value - 1]
        return put(major, number // 10) + put(minor, number % 10)

    libraries = {
        "libcuda.so.1": SimpleNamespace(cuDriverGetVersion=lambda version: put(version, driver)),
        "libnvidia-ml.so.1": SimpleNamespace(
            nvmlInit_v2=lambda: 0,
            nvmlShutdown=lambda: 0,
            nvmlDeviceGetCount_v2=lambda count: put(count, len(cards)),
            nvmlDeviceGetHandleByIndex_v2=lambda index, card: put(card, index + 1),
            nvmlDeviceGetCudaComputeCapability=capability,
        ),
    }

    def load(name):
        if driver is None:
            raise OSError(f"{name}: cannot open shared object file")
        return libraries[name]

    return load


@pytest.fixture
def machine(monkeypatch):
    if sys.platform == "win32":
        pytest.skip("the fake libraries have Linux's names")

    def set_up(cards=(90,), driver=13000, cupy="14.2.0", nvrtc=13, headers="include", **variables):
        def compiler_version():
            if nvrtc is None:
                raise RuntimeError("libnvrtc.so.13 was not found")
            return nvrtc, 0

        cuda = SimpleNamespace(nvrtc=SimpleNamespace(getVersion=compiler_version))
        finder = SimpleNamespace(find_nvidia_header_directory=lambda name: headers)
        fake = SimpleNamespace(**vars(ctypes) | {"CDLL": nvidia_libraries(cards, driver)})
        monkeypatch.setattr(detection, "ctypes", fake)
        monkeypatch.setitem(
            sys.modules, "cupy", cupy and SimpleNamespace(__version__=cupy, cuda=cuda)
        )
        monkeypatch.setitem(sys.modules, "cuda.pathfinder", finder)
        for name in ("GPUBOOST_BACKEND", "CUDA_VISIBLE_DEVICES"):
            monkeypatch.delenv(name, raising=False)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return set_up


def choice_and_warnings():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return detection.choose(), [str(warning.message) for warning in caught]


@pytest.mark.parametrize(
    "setup",
    [
        {"driver": None},
        {"driver": None, "cupy": None},
        {"cards": ()},
        {"CUDA_VISIBLE_DEVICES": ""},
        {"CUDA_VISIBLE_DEVICES": "-1", "nvrtc": None},
    ],
    ids=str,
)
def test_no_gpu_is_quiet(machine, setup):
    machine(**setup)
    assert choice_and_warnings() == (("numba", "numba", "no NVIDIA GPU was found"), [])


@pytest.mark.parametrize(
    "setup", [{}, {"cards": (61, 75)}, {"nvrtc": 12}, {"cards": (70,), "nvrtc": 12}], ids=str
)
def test_a_working_gpu_is_chosen_quietly(machine, setup):
    machine(**setup)
    choice, said = choice_and_warnings()
    assert (choice.name, choice.cpu_name, said) == ("cuda", "numba", [])


BROKEN = [
    ({"cupy": None}, "ModuleNotFoundError.*'cuda13' extra"),
    ({"cupy": None, "driver": 12040}, "'cuda12' extra"),
    ({"nvrtc": None}, "libnvrtc.*'cuda13' extra"),
    ({"driver": 12040}, "built for CUDA 13, the driver for 12.*'cuda12' extra"),
    ({"cupy": "13.6.0", "nvrtc": 12}, "older than 14.*'cuda12' extra"),
    ({"headers": None}, "headers.*'cuda13' extra"),
    ({"cards": (70,)}, "cannot compile for this card.*'cuda12' extra"),
    ({"cards": (61,)}, "6.1, and at least 7.0"),
]


@pytest.mark.parametrize(("setup", "fix"), BROKEN, ids=str)
def test_a_gpu_that_cannot_be_used_gives_one_warning_with_the_fix(machine, setup, fix):
    machine(**setup)
    with pytest.warns(UserWarning, match=f"found a GPU but runs on the CPU.*{fix}") as caught:
        assert detection.choose().name == "numba"
    assert len(caught) == 1


@pytest.mark.parametrize(("setup", "fix"), BROKEN, ids=str)
def test_asking_for_that_gpu_raises_with_the_fix(machine, setup, fix):
    machine(**setup, GPUBOOST_BACKEND="cuda")
    with pytest.raises(RuntimeError, match=fix):
        detection.choose()
    with backends.chosen("numpy"), pytest.raises(RuntimeError, match=fix):
        backends.resolve("cuda")


def test_the_variable_overrides_the_choice(machine):
    machine(nvrtc=None, GPUBOOST_BACKEND="numpy")
    assert choice_and_warnings() == (("numpy", "numpy", "GPUBOOST_BACKEND is set"), [])
    machine(GPUBOOST_BACKEND="gpu")
    with pytest.raises(ValueError, match="GPUBOOST_BACKEND must be one of"):
        detection.choose()


_IMPORT_ON_A_FAKE_GPU = """
import ctypes, os, sys, warnings
from types import SimpleNamespace
import cuda.pathfinder, cupy

{libraries}
fake, real = nvidia_libraries([90], 13000), ctypes.CDLL
ctypes.CDLL = lambda name, *rest, **options: (
    fake(name) if name in ("libcuda.so.1", "libnvidia-ml.so.1") else real(name, *rest, **options)
)
cuda.pathfinder.find_nvidia_header_directory = lambda name: "include"
os.environ.pop("GPUBOOST_BACKEND", None)
os.environ["CUDA_VISIBLE_DEVICES"] = "99"  # so that a real card would refuse a context too
warnings.filterwarnings("error", "gpuboost")
import gpuboost
gpuboost.GPUBoostClassifier()
assert gpuboost.backend == "cuda" and "gpuboost.backends.cuda" not in sys.modules
"""


def test_the_import_makes_no_cuda_context():
    """With the real CuPy and no card behind it, any call that needs a context raises."""
    pytest.importorskip("cupy_backends")
    script = _IMPORT_ON_A_FAKE_GPU.format(libraries=inspect.getsource(nvidia_libraries))
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], check=True)
