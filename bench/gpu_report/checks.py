"""The tests, the self-test and the sanitizers. Nothing is timed, so they run side by side."""

from __future__ import annotations

import os
import shutil
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from bench.gpu_report import outcomes
from bench.gpu_report.running import Result, run_commands

_OUTCOMES = "tests.jsonl"


def commands(folder: Path, emulated: bool) -> dict[str, list[str] | None]:
    """By name. None is a missing tool."""
    pytest = [sys.executable, "-m", "pytest", "-v", "--tb=short", "-p", "no:cacheprovider"]
    pytest += ["-p", outcomes.__name__, f"--outcomes={folder / _OUTCOMES}"]
    pytest += ["-m", "cuda and not emulator", "--continue-on-collection-errors"]
    if emulated:
        return {"tests": [*pytest, "tests/backends/test_same_model.py", "-k", "row"]}
    found: dict[str, list[str] | None] = {
        "tests": [*pytest, "-n", str(min(8, (os.cpu_count() or 1) // 2)), "tests"],
        "selftest": [sys.executable, "-m", "gpuboost", "selftest"],
    }
    sanitizer = shutil.which("compute-sanitizer")
    for tool in ("memcheck", "racecheck"):
        options = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
        tour = [sys.executable, "-m", "bench.gpu_report.tour"]
        found[tool] = [sanitizer, *options, *tour] if sanitizer else None
    return found


def run_checks(
    chosen: dict[str, list[str] | None], folder: Path, seconds: float
) -> Iterator[tuple[str, Result]]:
    if "tests" in chosen:
        (folder / _OUTCOMES).unlink(missing_ok=True)  # an earlier run's
    for name, result in run_commands(chosen, folder, seconds):
        if name != "tests":
            yield name, result
            continue
        tests = outcomes.read(folder / _OUTCOMES)
        counts = Counter(test["outcome"] for test in tests)
        summary = ", ".join(f"{counts[kind]} {kind}" for kind in ("passed", "failed", "skipped"))
        failure = result.failure or (None if counts["passed"] else "no test ran; see tests.log")
        yield name, Result("checks", [{"check": name, "result": summary}], failure)
        for kind in ("failed", "skipped"):
            rows = [
                {"test": t["test"], "reason": t["reason"]} for t in tests if t["outcome"] == kind
            ]
            yield f"{kind} tests", Result(f"{kind} tests", rows)
