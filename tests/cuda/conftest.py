import pytest

from gpuboost import backends
from tests.cuda import emulator


@pytest.fixture
def cupy(switch_backend):
    """Makes CUDA the backend, on a card or emulated, and gives its array module."""
    switch_backend("cuda")
    return backends.load("cuda").xp


@pytest.fixture
def emulated(cupy):
    if emulator.real_gpu_present():
        pytest.skip("needs the emulator's counts, settings or checks")
