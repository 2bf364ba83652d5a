"""Running steps in other processes, so that a crash or a hang costs only that step."""

from __future__ import annotations

import multiprocessing
import os
import signal
import subprocess
import time
import traceback
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).parents[2]


class Step(NamedTuple):
    kind: str  # a function in measuring.py, which yields rows of figures
    arguments: tuple[Any, ...] = ()
    seconds: float = 60

    @property
    def name(self) -> str:
        return " ".join(map(str, (self.kind, *self.arguments)))


class Result(NamedTuple):
    section: str
    rows: list[dict[str, Any]]
    failure: str | None = None

    @property
    def timed_out(self) -> bool:
        return str(self.failure).startswith("stopped after")


class Clock:
    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    def left(self) -> float:
        return max(0.0, self._end - time.monotonic())


def run_commands(
    commands: dict[str, list[str] | None], folder: Path, seconds: float
) -> Iterator[tuple[str, Result]]:
    """Run all at once, each with a log in `folder`."""
    clock, started = Clock(seconds), {}
    for name, command in commands.items():
        if command is None:
            yield name, Result("checks", [{"check": name, "result": "not installed"}])
            continue
        with (folder / f"{name}.log").open("w") as log:
            started[name] = subprocess.Popen(
                command,
                cwd=ROOT,
                stdout=log,
                stderr=log,
                env=os.environ | {"PYTHONUNBUFFERED": "1"},
                start_new_session=True,
            )
    for name, process in started.items():
        try:
            code = process.wait(clock.left())
            failure = f"exit status {code}; see {name}.log" if code else None
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            failure = f"stopped after {seconds:.0f} s; see {name}.log"
        lines = (folder / f"{name}.log").read_text(errors="replace").strip().splitlines()
        row = {"check": name, "result": lines[-1].strip("= ") if lines else ""}
        yield name, Result("checks", [row], failure)


def _serve(connection: Connection, emulated: bool) -> None:
    """Answer each step with its rows, then None or a traceback."""
    try:
        if emulated:
            from tests.cuda import emulator

            emulator.install()
            os.environ["GPUBOOST_BACKEND"] = "numpy"  # which needs no compiling
        from bench.gpu_report import measuring, shapes

        shapes.emulated = emulated
        while step := connection.recv():
            for row in getattr(measuring, step.kind)(*step.arguments):
                connection.send(row)
            measuring.release_memory()
            connection.send(None)
    except Exception:
        connection.send(traceback.format_exc(limit=-6))


class Worker:
    """One process for all steps, replaced after a failure, since CUDA errors are permanent."""

    def __init__(self, emulated: bool) -> None:
        self._emulated = emulated
        self._process: Any = None

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *error: Any) -> None:
        self._stop()

    def _stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join(5)
            self._process = None

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, other_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(other_end, self._emulated))
        self._process.start()
        other_end.close()

    def run(self, step: Step, whole_run: Clock) -> Result:
        if self._process is None:
            self._start()
        # An emulated step may first have to compile every kernel with g++.
        seconds = whole_run.left() if self._emulated else min(step.seconds, whole_run.left())
        clock, rows = Clock(seconds), []
        try:
            self._connection.send(step)
            while self._connection.poll(clock.left()):
                if not isinstance(answer := self._connection.recv(), dict):
                    break
                rows.append(answer)
            else:
                answer = f"stopped after {seconds:.0f} s"
        except (EOFError, OSError):
            answer = "the process died"
        if answer:
            self._stop()
        return Result(step.kind, rows, answer)
