"""The Python that runs for each tree on a GPU, with the kernels themselves stubbed out.

It leaves out what CuPy and the driver spend on a launch. Without a GPU, the emulator's arrays
stand in for CuPy's.
"""

from __future__ import annotations

from functools import cache
from types import SimpleNamespace
from typing import Any

import pytest

import gpuboost
from bench.tables import generated
from gpuboost import backends
from gpuboost.boosting.training import Training
from gpuboost.estimators.arguments import Given
from tests.conftest import require_cuda

_ROUNDS = 256  # enough that trees are brought to the host as often as in a long fit


class _Stub:
    max_dynamic_shared_size_bytes = 0

    def __call__(self, grid: Any, block: Any, arguments: Any, shared_mem: int) -> None:
        """The buffer keeps its copies of the one real tree, to be collected again."""


@pytest.mark.parametrize(
    "parameters",
    [
        {"max_depth": 6},
        {"max_depth": 10},
        {"max_depth": 0, "grow_policy": "lossguide", "max_leaves": 31},
    ],
    ids=["depth 6", "depth 10", "31 leaves"],
)
def test_python_per_tree(benchmark: Any, monkeypatch: Any, capsys: Any, parameters: Any) -> None:
    require_cuda()
    model = gpuboost.GPUBoostClassifier(n_estimators=_ROUNDS, device="cuda", **parameters)
    with backends.use("cuda") as backend:
        training = Training(backend, model._read_task(Given(*generated(4000, 28)), [], None))
        training.add_round()
        for part in training._booster._harvest._buffer:  # which the stubs will not fill
            part[1:] = part[:1]

        def rounds() -> None:
            for _ in range(_ROUNDS):
                training.add_round()

        launching = backend.launching
        stubs = SimpleNamespace(get_function=lambda name: _Stub())
        monkeypatch.setattr(launching, "_module", lambda ordinal, variant: stubs)
        monkeypatch.setattr(launching, "_kernel", cache(launching._kernel.__wrapped__))
        benchmark.pedantic(rounds, rounds=9, warmup_rounds=1)
    milliseconds = 1000 * benchmark.stats["median"] / _ROUNDS
    benchmark.extra_info["ms per tree"] = milliseconds
    with capsys.disabled():
        print(f"\n{parameters}: {milliseconds:.3f} ms of Python a tree")
