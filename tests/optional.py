"""Packages that a GPU machine may lack. Without one, a test is skipped when it first uses it.

    from tests.optional import xgboost

A module that imported one outright would take its device tests down with it. Use them only inside
tests and fixtures, not in `parametrize`.
"""

import os
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

# Paths under tests/ that have no use without these packages, and so do import them outright.
REQUIRED_BY = {
    "dask": ("distributed",),
    "data/test_schema.py": ("polars",),
    "estimators/test_xgboost_names.py": ("xgboost",),
    "model/test_exports.py": ("xgboost", "treelite"),
    "model/test_imports.py": ("xgboost",),
}


def skip_unless_ci(reason):
    """CI installs everything, so a skip there would hide a broken install."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require(package):
    if find_spec(package) is None:
        skip_unless_ci(f"{package} is not installed")


@pytest.hookimpl(tryfirst=True)
def pytest_make_collect_report(collector):
    """Skips a path of `REQUIRED_BY` before it is imported."""
    path = Path(os.path.relpath(collector.path, Path(__file__).parent)).as_posix()
    absent = [package for package in REQUIRED_BY.get(path, ()) if find_spec(package) is None]
    if not absent or os.environ.get("CI"):
        return None
    why = collector.nodeid, 0, f"{absent[0]} is not installed"
    return pytest.CollectReport(collector.nodeid, "skipped", why, [])


class _LazyModule:
    def __init__(self, package):
        self._package = package

    def __getattr__(self, name):
        if name.startswith(("_", "pytest")):  # pytest probes every global of a test module
            raise AttributeError(name)
        require(self._package)
        return getattr(import_module(self._package), name)


optuna, polars, shap, xgboost = map(_LazyModule, ("optuna", "polars", "shap", "xgboost"))
