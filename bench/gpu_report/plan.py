"""Which steps the report takes, the most important first, since the time may run out."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

from bench.gpu_report.libraries import LIBRARIES
from bench.gpu_report.running import Step
from bench.gpu_report.shapes import SHAPES, SOURCES

PEERS = [name for name in LIBRARIES if name != "gpuboost"]
# Table, depth and trees. The slowest is last, so that it cannot starve the others.
GOAL = ("tall", 6, 500), ("tall", 10, 500), ("large", 8, 100), ("wide", 6, 500), ("wide", 10, 500)
_LONG_SECONDS = 120  # twice what XGBoost is expected to need for the slowest
_GRID = [shape for shape in SHAPES if shape != "large"]


def goal_steps(peers: list[str]) -> Iterator[Step]:
    """A step for each library, so that one's crash or hang costs none of the others' figures."""
    for source, fit, library in product(SOURCES, GOAL, ["gpuboost", *peers]):
        yield Step("goal", (*fit, source, library), _LONG_SECONDS)


def other_steps(peers: list[str]) -> Iterator[Step]:
    libraries = ["gpuboost", *peers]
    predictors = [library for library in libraries if library != "bonsai"]

    def fits(trees: int, seconds: float) -> Iterator[Step]:
        for depth, shape, source, library in product((6, 10), _GRID, SOURCES, libraries):
            if (shape, depth, trees) not in GOAL:
                yield Step("fit", (shape, depth, trees, source, library), seconds)

    def predictions(depth: int, trees: int, seconds: float) -> Iterator[Step]:
        for kind, shape, library in product(("predict", "shap"), _GRID, predictors):
            yield Step(kind, (shape, depth, trees, library), seconds)

    for kind, shape in product(("kernels", "identical"), SHAPES):
        yield Step(kind, (shape,))
    yield Step("every_kernel")
    yield Step("descent")
    yield from predictions(6, 100, 60)
    for depth, shape, source, library in product((6, 10), _GRID, SOURCES, libraries):
        yield Step("memory", (shape, depth, source, library))
    yield from fits(100, 60)
    yield from predictions(10, 100, 60)
    yield from fits(500, _LONG_SECONDS)
    for depth in (6, 10):
        yield from predictions(depth, 500, _LONG_SECONDS)


def one_of_each_kind(steps: list[Step]) -> list[Step]:
    """For the dry run: the steps of the first case of each kind, from both sources, by all."""
    cases: dict[str, tuple[object, ...]] = {}

    def is_first(step: Step) -> bool:
        case = tuple(part for part in step.arguments if part not in (*LIBRARIES, *SOURCES))
        return cases.setdefault(step.kind, case) == case

    return list(filter(is_first, steps))
