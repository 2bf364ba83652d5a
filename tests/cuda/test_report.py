"""`python -m bench.gpu_report`: its dry run, its plan, and what it keeps after a failure."""

import json
import subprocess
import sys
from itertools import product

import pytest

from bench.gpu_report.__main__ import steps
from bench.gpu_report.running import ROOT, Clock, Step, Worker, run_commands
from bench.gpu_report.shapes import SHAPES, SOURCES
from bench.gpu_report.writing import Report


def test_the_dry_run_takes_every_kind_of_step_and_says_that_no_gpu_ran(emulated, tmp_path):
    command = [sys.executable, "-m", "bench.gpu_report", "--dry-run", "--out", tmp_path]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["emulated"], report["failures"], report["not run"]) == (True, {}, [])
    assert all(report[step.kind] for step in steps())
    (fit,) = report["fit"]
    assert fit["gpuboost loss"] == pytest.approx(fit["xgboost loss"], rel=0.05)
    assert "No GPU ran this" in (tmp_path / "report.md").read_text()


def test_the_plan_has_every_target_once():
    planned = [(step.kind, *step.arguments) for step in steps()]
    wanted = [
        *product(["fit"], SHAPES, (6, 10), (100, 500), SOURCES),
        *product(["predict", "shap"], SHAPES, (6, 10), (100, 500)),
        *product(["memory"], SHAPES, (6, 10), SOURCES),
        *product(["identical", "kernels"], SHAPES),
    ]
    assert [planned.count(step) for step in wanted] == [1] * len(wanted)


def test_a_failed_step_costs_no_other(emulated, tmp_path):
    report, clock = Report(tmp_path, True, ["broken", "machine", "later"]), Clock(120)
    with Worker(emulated=True) as worker:
        report.add("broken", worker.run(Step("identical", ("no such table",)), clock))
        report.add("machine", worker.run(Step("machine"), clock))
    kept = json.loads((tmp_path / "report.json").read_text())
    assert "KeyError: 'no such table'" in kept["failures"]["broken"]
    assert kept["machine"][0]["card"] == "Emulated T4" and kept["not run"] == ["later"]


def test_checks_that_fail_hang_or_are_missing(tmp_path):
    def python(script):
        return [sys.executable, "-c", script]

    finished = {"fails": python("print('1 failed'); exit(1)"), "missing": None}
    results = dict(run_commands(finished, tmp_path, 120))
    results |= run_commands({"hangs": python("import time; time.sleep(600)")}, tmp_path, 0)
    assert results["fails"].rows == [{"check": "fails", "result": "1 failed"}]
    assert results["fails"].failure == "exit status 1; see fails.log"
    assert results["hangs"].failure.startswith("stopped after")
    assert results["missing"].rows[0]["result"] == "not installed"


def test_only_a_missing_optional_package_turns_a_failure_into_a_skip(tmp_path):
    (tmp_path / "test_top.py").write_text("import an_absent_package")
    (tmp_path / "test_inside.py").write_text(
        "def test_optional(): import an_absent_package\ndef test_own(): import bench.absent"
    )
    command = [sys.executable, "-m", "pytest", "-p", "bench.gpu_report.skipping", tmp_path]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert "1 failed, 2 skipped" in run.stdout
