"""The `race` fixture, and the table of ratios that ends a run."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import pytest

from bench.measuring import Measurement, measure

Call = Callable[[], Any]
_lines: list[str] = []


def _shown(seconds: float) -> str:
    for unit, size in ("s", 1), ("ms", 1e-3):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} µs"


def _line(work: str, name: str, own: Measurement, ours: Measurement, loss: float) -> str:
    ratio = "" if own is ours else f"{own.seconds / ours.seconds:.1f}x"
    shown_loss = "" if math.isnan(loss) else f"{loss:.5g}"
    return (
        f"{work:46}{name:20}{_shown(own.seconds):>9}{ratio:>8}{shown_loss:>12}{own.megabytes:>8.0f}"
    )


@pytest.fixture
def race(benchmark: Any, request: Any) -> Callable[..., None]:
    def run(
        ours: Call,
        peers: dict[str, Call],
        loss: Callable[[Any], float] | None = None,
        slack: float = 0.05,
    ) -> None:
        """Measure every call alike. `loss` scores what a call returns.

        A time means little if our loss is more than the share `slack` above the first peer's.
        """
        benchmark.pedantic(ours, rounds=1, warmup_rounds=1)  # which also compiles
        measured = {name: measure(call) for name, call in ({"gpuboost": ours} | peers).items()}
        losses = {name: loss(own.result) if loss else math.nan for name, own in measured.items()}
        for name, own in measured.items():
            work = request.node.name.removeprefix("test_") if name == "gpuboost" else ""
            _lines.append(_line(work, name, own, measured["gpuboost"], losses[name]))
            figures = {"seconds": own.seconds, "megabytes": own.megabytes, "loss": losses[name]}
            benchmark.extra_info[name] = figures
        if loss and peers:
            first = losses[next(iter(peers))]
            assert losses["gpuboost"] <= first + slack * abs(first)

    return run


@pytest.fixture
def remark(request: Any) -> Callable[[str], None]:
    """Add a figure that is not a race to the closing table."""
    return lambda text: _lines.append(f"{request.node.name.removeprefix('test_'):46}{text}")


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter: Any) -> None:
    if _lines:
        terminalreporter.section("beside the peers (ratio: their time over ours)")
        heading = f"{'work':46}{'library':20}{'time':>9}{'ratio':>8}{'test loss':>12}{'peak MB':>8}"
        terminalreporter.write_line("\n".join([heading, *_lines]))
