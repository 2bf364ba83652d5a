"""Fixtures that put a test on each backend, and the markers that say which tests use CUDA.

Without a GPU, "cuda" is the emulator. With one, `-m "cuda and not emulator"` is what it runs.
"""

import inspect
import os
from types import CodeType

import pytest

import gpuboost
from gpuboost import backends
from gpuboost.backends.detection import Choice, choose
from tests import optional
from tests.cuda import emulator

BACKENDS = ("numpy", "numba", "cuda")
_UNMARKED = "This test uses the CUDA backend, so a GPU must run it: add @pytest.mark.cuda."


def pytest_configure(config):
    config.pluginmanager.register(optional)  # a hook here would not be asked about a folder
    # On a machine with a GPU too, only the tests that ask for CUDA get it.
    if backends.CHOICE.name == "cuda" and not os.environ.get("GPUBOOST_BACKEND"):
        os.environ["GPUBOOST_BACKEND"] = gpuboost.backend = backends.CHOICE.cpu_name
        backends.CHOICE = choose()


def _names_cuda(value):
    """Whether this is "cuda", or a tuple or a function's code that holds it or `BACKENDS`."""
    if isinstance(value, CodeType):
        return "BACKENDS" in value.co_names or _names_cuda(value.co_consts)
    if isinstance(value, tuple):
        return any(map(_names_cuda, value))
    return isinstance(value, str) and value == "cuda"


def _switches_to_cuda(item):
    if "switch_backend" not in item.fixturenames:
        return False
    fixtures = [found[-1].func for found in item._fixtureinfo.name2fixturedefs.values()]
    bodies = [inspect.unwrap(function).__code__ for function in (item.function, *fixtures)]
    switching = [c for c in bodies if "switch_backend" in (*c.co_varnames, *c.co_cellvars)]
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return _names_cuda((*switching, *parameters))


@pytest.hookimpl(tryfirst=True)  # before -m deselects
def pytest_collection_modifyitems(items):
    for item in items:
        if "emulated" in item.fixturenames:
            item.add_marker("emulator")
        if backends.CHOICE.name == "cuda" or _switches_to_cuda(item):
            item.add_marker("cuda")


def pytest_runtest_setup(item):
    if item.get_closest_marker("emulator") and emulator.real_gpu_present():
        pytest.skip("needs the emulator's counts, settings or checks")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Fails a test, or a fixture of any scope, that reaches the CUDA backend without the marker."""
    load = backends.load

    def load_unless_cuda(name):
        if name.startswith("cuda"):
            pytest.fail(_UNMARKED)
        return load(name)

    with pytest.MonkeyPatch.context() as patch:
        if not item.get_closest_marker("cuda"):
            patch.setattr(backends, "load", load_unless_cuda)
        return (yield)


def require_cuda():
    if emulator.real_gpu_present():
        return
    if reason := emulator.unavailable_reason():
        optional.skip_unless_ci(reason)
    emulator.install()


@pytest.fixture
def switch_backend(request, monkeypatch):
    """A function that makes the named backend the one that device="auto" runs."""

    def switch(name):
        if name == "cuda":
            if not request.node.get_closest_marker("cuda"):
                pytest.fail(_UNMARKED)
            require_cuda()
        cpu_name = "numba" if name == "cuda" else name
        monkeypatch.setattr(backends, "CHOICE", Choice(name, cpu_name, "chosen by a test"))

    return switch


@pytest.fixture(params=BACKENDS)
def each_backend(request, switch_backend):
    switch_backend(request.param)
    return request.param
