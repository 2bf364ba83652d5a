"""A pytest plugin that skips whatever needs a package that an offline machine lacks."""

from __future__ import annotations

import re
from collections.abc import Generator
from typing import Any

import pytest

_MISSING = re.compile(r"No module named '(?!gpuboost|bench|tests|cupy)([\w.]+)'")


def _skipped_if_missing(report: Any) -> Any:
    if report.failed and (missing := _MISSING.search(str(report.longrepr))):
        report.outcome = "skipped"
        report.longrepr = report.nodeid, 0, f"{missing[1]} is not installed"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report() -> Generator[None, Any, Any]:
    return _skipped_if_missing((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport() -> Generator[None, Any, Any]:
    return _skipped_if_missing((yield))
