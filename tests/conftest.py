"""Fixtures that put a test on each backend. Without a GPU, "cuda" is the emulator."""

import os

import pytest

from gpuboost import backends
from gpuboost.backends.detection import Choice
from tests.cuda import emulator

BACKENDS = ("numpy", "numba", "cuda")


def require_cuda():
    if emulator.real_gpu_present():
        return
    if reason := emulator.unavailable_reason():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    emulator.install()


@pytest.fixture
def switch_backend(monkeypatch):
    """A function that makes the named backend the one that device="auto" runs."""

    def switch(name):
        if name == "cuda":
            require_cuda()
        cpu_name = "numba" if name == "cuda" else name
        monkeypatch.setattr(backends, "CHOICE", Choice(name, cpu_name, "chosen by a test"))

    return switch


@pytest.fixture(params=BACKENDS)
def each_backend(request, switch_backend):
    switch_backend(request.param)
    return request.param
