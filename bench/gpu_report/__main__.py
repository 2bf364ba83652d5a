"""Test the CUDA path on this GPU and time it beside XGBoost. See docs/gpu.md."""

from __future__ import annotations

import argparse
import os
import re
import shutil
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

from bench.gpu_report.running import Clock, Step, Worker, run_commands
from bench.gpu_report.shapes import SHAPES, SOURCES
from bench.gpu_report.writing import Report

_CHECKS_SECONDS = 150
_NEEDS_NO_GPU = "emulator", "compilation", "faults", "budgets", "report"


def commands(emulated: bool) -> dict[str, list[str] | None]:
    """The checks that are not timed, and so run side by side. None is a missing tool."""
    pytest = [sys.executable, "-m", "pytest", "-v", "--tb=short", "-p", "no:cacheprovider"]
    pytest += ["-p", "bench.gpu_report.skipping"]
    if emulated:
        return {"tests": [*pytest, "tests/backends/test_same_model.py", "-k", "cuda and row"]}
    pytest += ["-k", "cuda and not numba", "-n", str(max(1, (os.cpu_count() or 1) // 3))]
    core = ["tests/cuda", "tests/backends/test_same_model.py"]
    found: dict[str, list[str] | None] = {
        "tests": [*pytest, *core, *(f"--ignore=tests/cuda/test_{n}.py" for n in _NEEDS_NO_GPU)],
        "other-tests": [*pytest, "tests", *(f"--ignore={path}" for path in core)],
        "selftest": [sys.executable, "-m", "gpuboost", "selftest"],
    }
    sanitizer = shutil.which("compute-sanitizer")
    for tool in ("memcheck", "racecheck"):
        options = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
        tour = [sys.executable, "-m", "bench.gpu_report.tour"]
        found[tool] = [sanitizer, *options, *tour] if sanitizer else None
    return found


def steps() -> Iterator[Step]:
    """The most important first, since the time may run out."""
    for shape, source in product(SHAPES, SOURCES):
        yield Step("fit", (shape, 6, 100, source))
    yield Step("descent")
    for kind, shape in product(("kernels", "identical"), SHAPES):
        yield Step(kind, (shape,))
    yield Step("every_kernel")
    for kind, shape in product(("predict", "shap"), SHAPES):
        yield Step(kind, (shape, 6, 100))
    for shape in SHAPES:
        yield Step("fit", (shape, 10, 100, "device"))
        yield Step("predict", (shape, 10, 100))
        yield Step("shap", (shape, 10, 100))
        yield Step("memory", (shape, 6, "device"))
    for shape, (depth, source) in product(SHAPES, [(10, "device"), (6, "host"), (10, "host")]):
        yield Step("memory", (shape, depth, source))
    for shape in SHAPES:
        yield Step("fit", (shape, 10, 100, "host"))
    for depth, shape in product((6, 10), SHAPES):
        yield from (Step("fit", (shape, depth, 500, source), 120) for source in SOURCES)
        yield from (Step(kind, (shape, depth, 500), 120) for kind in ("predict", "shap"))


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench.gpu_report", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-report"), help="folder for results")
    parser.add_argument("--seconds", type=float, default=460, help="the whole run's time limit")
    parser.add_argument("--only", default="", help="a regular expression for the steps to run")
    parser.add_argument("--dry-run", action="store_true", help="tiny tables, on the emulator")
    options = parser.parse_args()
    clock, chosen = Clock(options.seconds), re.compile(options.only).search
    todo = [step for step in steps() if chosen(step.name)]
    if options.dry_run:
        todo = list({step.kind: step for step in todo if "wide" not in step.arguments}.values())
    checks = {name: line for name, line in commands(options.dry_run).items() if chosen(name)}
    report = Report(options.out, options.dry_run, [*checks, *(step.name for step in todo)])

    with Worker(options.dry_run) as worker:
        report.add("machine", worker.run(Step("machine"), clock))
        if not report.failures:
            limit = clock.left() if options.dry_run else min(_CHECKS_SECONDS, clock.left())
            used = tuple(shape for shape in SHAPES if any(shape in s.arguments for s in todo))
            with ThreadPoolExecutor(1) as meanwhile:
                prepared = meanwhile.submit(worker.run, Step("prepare", used, limit), clock)
                for name, result in run_commands(checks, options.out, limit):
                    report.add(name, result)
            report.add("prepare", prepared.result())
            for step in todo:
                if clock.left() > 0:
                    report.add(step.name, worker.run(step, clock))
    print(report.text())
    return 1 if report.failures else 0


if __name__ == "__main__":
    sys.exit(main())
