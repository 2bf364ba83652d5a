"""Test the CUDA path on this GPU and time it beside XGBoost and bonsai-gbt. See docs/gpu.md."""

from __future__ import annotations

import argparse
import re
import sys
from pathlib import Path

from bench.gpu_report import checks, plan
from bench.gpu_report.libraries import LIBRARIES
from bench.gpu_report.running import Clock, Result, Step, Worker
from bench.gpu_report.writing import Report

_CHECKS_SECONDS = 180
_NO_PEER = (
    "Neither XGBoost nor bonsai-gbt can use this GPU, so gpuboost is timed alone. "
    "Install xgboost, not xgboost-cpu, or bonsai-gbt."
)


def find_peers(worker: Worker, report: Report, clock: Clock) -> list[str]:
    usable = []
    for name in plan.PEERS:
        result = worker.run(Step("peers", (name,)), clock)
        report.add(f"peers {name}", result)
        if any(row["timed"] == "yes" for row in result.rows):
            usable.append(name)
    if not usable:
        report.add("peers", Result("peers", [], _NO_PEER))
    return usable


def take(steps: list[Step], worker: Worker, report: Report, clock: Clock) -> list[Step]:
    """Returns the steps put off because their library had hung, and might use up the whole run."""
    hung: set[str] = set()
    postponed = []
    for step in steps:
        if clock.left() == 0:
            return []
        if hung.intersection(step.arguments):
            postponed.append(step)
            continue
        result = worker.run(step, clock)
        if result.timed_out and clock.left() == 0:  # it was only cut off, so it stays "not run"
            return []
        report.add(step.name, result)
        if result.timed_out:
            hung |= LIBRARIES.keys() & step.arguments
    return postponed


def run(worker: Worker, report: Report, options: argparse.Namespace, clock: Clock) -> None:
    report.add("machine", worker.run(Step("machine"), clock))
    if report.failures:
        return
    peers, chosen = find_peers(worker, report, clock), re.compile(options.only).search
    goal, others = (
        [step for step in steps(peers) if chosen(step.name)]
        for steps in (plan.goal_steps, plan.other_steps)
    )
    if options.dry_run:
        goal, others = map(plan.one_of_each_kind, (goal, others))
    commands = checks.commands(options.out, options.dry_run)
    commands = {name: command for name, command in commands.items() if chosen(name)}
    essential = [*(step.name for step in goal), *commands]
    report.expect([*essential, *(step.name for step in others)])

    def check() -> None:
        seconds = clock.left() if options.dry_run else min(_CHECKS_SECONDS, clock.left())
        if seconds > 0:
            for name, result in checks.run_checks(commands, options.out, seconds):
                report.add(name, result)

    report.add("smoke", worker.run(Step("smoke", seconds=90), clock))
    # After a wrong answer, its cause is worth more than any time.
    postponed = goal if "smoke" in report.failures else take(goal, worker, report, clock)
    check()
    while postponed:
        postponed = take(postponed, worker, report, clock)
    if missed := [name for name in essential if name in report.waiting]:
        report.add("time limit", Result("checks", [], f"not reached: {'; '.join(missed)}"))
    while others:
        others = take(others, worker, report, clock)


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench.gpu_report", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-report"), help="folder for results")
    parser.add_argument("--seconds", type=float, default=540, help="the whole run's time limit")
    parser.add_argument("--only", default="", help="a regular expression for the steps to run")
    parser.add_argument("--dry-run", action="store_true", help="tiny tables, on the emulator")
    options = parser.parse_args()
    options.out = options.out.resolve()  # the checks run in another folder
    report = Report(options.out, options.dry_run)
    with Worker(options.dry_run) as worker:
        run(worker, report, options, Clock(options.seconds))
    print(report.summary())
    return 1 if report.failures else 0


if __name__ == "__main__":
    sys.exit(main())
