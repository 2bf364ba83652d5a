"""A pytest plugin that writes each test's outcome at once, so a run that is stopped loses none."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any


def pytest_addoption(parser: Any) -> None:
    parser.addoption("--outcomes", type=Path, help="the file for a line of JSON about each test")


def pytest_configure(config: Any) -> None:
    if not hasattr(config, "workerinput"):  # xdist's workers report to their controller
        config.pluginmanager.register(_Recorder(config.getoption("outcomes")))


class _Recorder:
    def __init__(self, path: Path) -> None:
        self._path = path
        path.write_text("")

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.passed and report.when != "call":
            return
        row = {"test": report.nodeid, "outcome": report.outcome, "reason": _reason(report)}
        with self._path.open("a") as file:
            file.write(json.dumps(row) + "\n")

    pytest_collectreport = pytest_runtest_logreport


def _reason(report: Any) -> str:
    if isinstance(report.longrepr, tuple | list):  # a skip's path, line and message
        return report.longrepr[2].removeprefix("Skipped: ")
    lines = report.longreprtext.splitlines()
    return next((line[1:].strip() for line in lines if line.startswith("E ")), "".join(lines[-1:]))


def read(path: Path) -> list[dict[str, str]]:
    """The outcomes so far. A last line that was cut short is left out."""
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return list(map(json.loads, dict.fromkeys(lines)))  # each worker collects, and so skips, anew
