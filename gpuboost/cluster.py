"""The one place where a fit's workers meet. A fit on one machine is a cluster of one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gpuboost.backends import Array


class Cluster:
    """Every worker makes the same calls in the same order."""

    size = 1
    rank = 0  # this worker's place in what `gather` gives

    def sum(self, array: Array) -> Array:
        """The elementwise total over all workers, where `array` lives."""
        return array

    def add_up(self, arrays: Sequence[Array]) -> None:
        """`sum` in place, in one exchange, for contiguous arrays of one type."""

    def gather(self, item: Any) -> list[Any]:
        """Every worker's host object, in the same order everywhere."""
        return [item]


ALONE = Cluster()
