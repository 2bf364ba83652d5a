"""`python -m bench.gpu_report`: its dry run, its plan, and what it keeps after a failure."""

import json
import subprocess
import sys
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import log_loss

from bench.gpu_report import __main__ as command_line
from bench.gpu_report import checks, plan, shapes
from bench.gpu_report.libraries import LIBRARIES
from bench.gpu_report.running import ROOT, Clock, Result, Step, Worker, run_commands
from bench.gpu_report.shapes import SHAPES, SOURCES
from bench.gpu_report.writing import Report
from bench.tables import generated
from tests.optional import require


def saved(folder):
    return json.loads((folder / "report.json").read_text())


def test_the_dry_run_takes_every_kind_of_step_and_says_that_no_gpu_ran(emulated, tmp_path):
    require("xgboost")
    command = [sys.executable, "-m", "bench.gpu_report", "--dry-run", "--out", tmp_path]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    report = saved(tmp_path)
    assert (report["emulated"], report["failures"], report["not run"]) == (True, {}, [])
    assert all(report[step.kind] for step in (*plan.goal_steps([]), *plan.other_steps([])))
    ours, *others = report["goal"]
    assert {row["library"] for row in others} >= {"gpuboost", "xgboost"}
    for row in others:
        assert row["loss"] == pytest.approx(ours["loss"], rel=0.05) and "verdict" not in row
    assert "No GPU ran this" in (tmp_path / "report.md").read_text()


def test_the_plan_has_every_target_once():
    steps = *plan.goal_steps(plan.PEERS), *plan.other_steps(plan.PEERS)
    planned = [(step.kind.replace("goal", "fit"), *step.arguments) for step in steps]
    grid = [shape for shape in SHAPES if shape != "large"]
    wanted = [
        *product(["fit"], grid, (6, 10), (100, 500), SOURCES, LIBRARIES),
        *product(["fit"], ["large"], [8], [100], SOURCES, LIBRARIES),
        *product(["predict", "shap"], grid, (6, 10), (100, 500), ["gpuboost", "xgboost"]),
        *product(["memory"], grid, (6, 10), SOURCES, LIBRARIES),
        *product(["identical", "kernels"], SHAPES),
    ]
    assert [planned.count(step) for step in wanted] == [1] * len(wanted)


@pytest.fixture
def rehearse(monkeypatch, tmp_path):
    """Runs the command with made-up steps, which take `seconds(step)` on a made-up clock."""

    def run(peers=plan.PEERS, seconds=lambda step: 1, failing=()):
        order, left = [], [540]

        def take(worker, step, clock):
            order.append(step.name)
            allowed = min(step.seconds, left[0])
            left[0] -= min(seconds(step), allowed)
            if seconds(step) > allowed:
                return Result(step.kind, [], f"stopped after {allowed} s")
            rows = []
            if step.kind == "peers":
                rows = [{"timed": "yes" if step.arguments[0] in peers else "no"}]
            return Result(step.kind, rows, "wrong" if step.name in failing else None)

        def check(commands, folder, limit):
            order.append("checks")
            return [(name, Result("checks", [])) for name in commands]

        monkeypatch.setattr(Worker, "run", take)
        monkeypatch.setattr(checks, "run_checks", check)
        monkeypatch.setattr(command_line, "Clock", lambda _: SimpleNamespace(left=lambda: left[0]))
        monkeypatch.setattr(sys, "argv", ["gpu_report", "--out", str(tmp_path)])
        return command_line.main(), order[order.index("smoke") :], saved(tmp_path)

    return run


def test_the_goal_comes_first_and_running_out_of_time_later_is_no_failure(rehearse):
    status, order, report = rehearse(seconds=lambda step: 7)
    goal = [step.name for step in plan.goal_steps(plan.PEERS)]
    assert order[: len(goal) + 2] == ["smoke", *goal, "checks"]
    assert {"goal wide 10 500 host xgboost", "goal large 8 100 device bonsai"} <= set(goal)
    assert (status, report["not run"][0]) == (0, order[-1])


def test_a_goal_that_is_not_reached_is_a_failure(rehearse):
    status, _, report = rehearse(seconds=lambda step: 50)
    assert status == 1 and "goal wide 10 500 device gpuboost" in report["failures"]["time limit"]


def test_a_library_that_hangs_waits_until_the_others_and_the_checks_are_done(rehearse):
    def seconds(step):
        return 999 if step.kind == "goal" and "bonsai" in step.arguments else 1

    status, order, _ = rehearse(seconds=seconds)
    before = order[: order.index("checks")]
    assert status == 1 and sum("bonsai" in name for name in before) == 1
    assert {step.name for step in plan.goal_steps(["xgboost"])} <= set(before)


def test_after_a_failed_smoke_test_the_checks_come_before_the_goal(rehearse):
    status, order, _ = rehearse(failing=["smoke"])
    assert (status, order[:3]) == (1, ["smoke", "checks", "goal tall 6 500 host gpuboost"])


def test_without_a_peer_gpuboost_is_timed_and_the_run_fails(rehearse):
    status, order, report = rehearse(peers=[])
    assert (status, list(report["failures"])) == (1, ["peers"])
    assert order[1:11] == [step.name for step in plan.goal_steps([])]


def test_the_targets_are_three_times_xgboost_and_ahead_of_bonsai(tmp_path):
    report = Report(tmp_path, emulated=False)
    for depth, times in {6: (5.8, 2, 2.1), 10: (12.4, 4, 3.9)}.items():
        for library, seconds in zip(("xgboost", "gpuboost", "bonsai"), times, strict=True):
            report.add("fit", Result("goal", [{"depth": depth, "library": library, "s": seconds}]))
    found = [(row["ratio"], row["verdict"]) for row in saved(tmp_path)["goal"] if "ratio" in row]
    assert found == [(2.9, "missed"), (1.05, "met"), (3.1, "met"), (0.975, "missed")]


@pytest.mark.parametrize("peer", plan.PEERS)
@pytest.mark.parametrize("classes", [2, 3])
def test_a_peer_has_our_settings_and_is_caught_on_the_cpu(peer, classes):
    pytest.importorskip(peer)
    X, y = generated(4000, 8, classes)
    libraries = [LIBRARIES[name](on_gpu=False) for name in ("gpuboost", peer)]
    models = [library.fit(X, y, 7, 5, classes) for library in libraries]
    ours, theirs = (log_loss(y, model.predict_proba(X)) for model in models)
    assert theirs == pytest.approx(ours, rel=0.05)
    with pytest.raises(RuntimeError, match=f"{peer} ran on .* not on the GPU"):
        LIBRARIES[peer](on_gpu=True).check_device(models[1])


def test_every_block_of_a_table_has_new_rows_and_the_same_labelling(monkeypatch):
    monkeypatch.setitem(SHAPES, "blocks", (4000, 5, 2))
    monkeypatch.setattr(shapes, "_BLOCK_CELLS", 5 * 1500)
    data, library = shapes.table.__wrapped__("blocks"), LIBRARIES["gpuboost"](on_gpu=False)
    assert len(np.unique(np.vstack([data.X, data.X_test])[:, [0, 4]], axis=0)) == 8000
    model = library.fit(data.X[:1500], data.y[:1500], 4, 20, 2)
    assert model.score(data.X_test, data.y_test) > 0.7


def test_a_failed_step_costs_no_other(emulated, tmp_path):
    report, clock = Report(tmp_path, emulated=True), Clock(120)
    report.expect(["broken", "machine", "later"])
    with Worker(emulated=True) as worker:
        report.add("broken", worker.run(Step("identical", ("no such table",)), clock))
        report.add("machine", worker.run(Step("machine"), clock))
    kept = saved(tmp_path)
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


SAMPLES = {
    "test_absent.py": "import pytest; pytest.skip('no such package', allow_module_level=True)",
    "test_broken.py": "import an_absent_package",
    "test_others.py": """
import pytest
pytestmark = pytest.mark.cuda
def test_passes(): assert True
def test_skips(): pytest.skip("needs two GPUs")
@pytest.mark.emulator
def test_counts(): assert False
""",
}


def checked(folder, names, *options):
    for name in names:
        (folder / name).write_text(SAMPLES[name])
    command = checks.commands(folder, emulated=False)["tests"][:-1]
    return dict(checks.run_checks({"tests": [*command, *options, str(folder)]}, folder, 120))


@pytest.mark.parametrize("workers", ["0", "2"])
def test_skipped_and_failed_tests_are_listed_with_reasons(tmp_path, workers):
    results = checked(tmp_path, SAMPLES, "-n", workers, "--rootdir", str(tmp_path))
    assert results["tests"].rows[0]["result"] == "1 passed, 1 failed, 2 skipped"
    assert results["tests"].failure
    assert results["skipped tests"].rows == [
        {"test": "test_absent.py", "reason": "no such package"},
        {"test": "test_others.py::test_skips", "reason": "needs two GPUs"},
    ]
    assert "No module named 'an_absent_package'" in results["failed tests"].rows[0]["reason"]


def test_skipping_every_test_is_a_failure(tmp_path):
    results = checked(tmp_path, ["test_others.py"], "-n", "0", "-k", "test_skips")
    assert results["tests"].failure.startswith("no test ran")
