import pytest

from gpuboost import backends


@pytest.fixture
def cupy(switch_backend):
    """Makes CUDA the backend, on a card or emulated, and gives its array module."""
    switch_backend("cuda")
    return backends.load("cuda").xp


@pytest.fixture
def emulated(cupy):
    """Gives a test the `emulator` marker, and so skips it where there is a GPU."""
