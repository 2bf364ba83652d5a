"""`-m cuda` finds every test of the CUDA backend, also where optional packages are missing."""

import os
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]
# What a GPU machine with only CuPy and the usual scientific packages lacks.
ABSENT = "xgboost", "polars", "dask", "distributed", "shap", "optuna", "treelite", "hatchling"

SAMPLES = """
import pytest
import gpuboost
from tests.conftest import BACKENDS

@pytest.fixture
def later(switch_backend):
    return lambda: switch_backend("cuda")

@pytest.fixture
def emulated(): ...

@pytest.fixture(scope="module")
def shared():
    gpuboost.backends.load("cuda")

HIDDEN = "cuda"

def test_each(each_backend): ...
def test_in_the_body(switch_backend): switch_backend("cuda")
def test_in_a_loop(switch_backend): [switch_backend(name) for name in BACKENDS]
def test_in_a_fixture(later): ...
def test_counted(later, emulated): ...
def test_on_the_cpu(switch_backend): switch_backend("numpy")
def test_hidden_switch(switch_backend): switch_backend(HIDDEN)
def test_hidden_fixture(shared): ...
def test_hidden_fit():
    with gpuboost.backends.chosen(HIDDEN):
        gpuboost.GPUBoostRegressor(n_estimators=1).fit([[0], [1]], [0, 1])
"""


def run_pytest(*arguments, absent=()):
    script = f"import sys, pytest; sys.modules.update(dict.fromkeys({absent})); exit(pytest.main())"
    command = [sys.executable, "-c", script, "-q", "-p", "no:cacheprovider", *map(str, arguments)]
    unset = "CI", "GPUBOOST_BACKEND"
    variables = {name: value for name, value in os.environ.items() if name not in unset}
    return subprocess.run(command, cwd=CHECKOUT, env=variables, capture_output=True, text=True)


def selected(markers, *arguments, **options):
    run = run_pytest("--collect-only", "-m", markers, *arguments, **options)
    assert run.returncode == 0, run.stdout + run.stderr
    return {line for line in run.stdout.splitlines() if "::" in line}


def samples_in(folder):
    (folder / "test_samples.py").write_text(SAMPLES)
    return "-c", "pyproject.toml", "-p", "tests.conftest", folder / "test_samples.py"


def test_tests_that_ask_for_cuda_are_marked(tmp_path):
    found = selected("cuda and not emulator", *samples_in(tmp_path))
    assert {name.partition("::test_")[2] for name in found} == {
        "each[cuda]",
        "in_the_body",
        "in_a_loop",
        "in_a_fixture",
    }


def test_using_cuda_without_the_marker_fails(tmp_path):
    printed = run_pytest(*samples_in(tmp_path), "-k", "hidden", "--tb=short", "-rN").stdout
    assert "2 failed" in printed and "1 error" in printed
    assert printed.count("add @pytest.mark.cuda") == 3


def test_missing_packages_hide_no_device_test_but_dasks():
    """If this fails, take the package from `tests.optional` in the module that is named."""
    everything = {name for name in selected("cuda") if not name.startswith("tests/dask/")}
    assert everything and selected("cuda", absent=ABSENT) == everything
