"""Bringing a host table to the GPU, so that copying, the bus and the kernels all overlap."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

import cupy
import cupyx
import numpy as np

from gpuboost.backends import Array
from gpuboost.backends.cuda.memory import copying_threads, to_device

_LEAST_STAGED_BYTES = 1 << 20  # a smaller block is there before threads could start


class _Stage:
    """A pinned buffer and its twin on the GPU, with a stream that copies between them."""

    def __init__(self) -> None:
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self._pinned = np.empty(0, np.uint8)
        self._twin: Array = None

    def send(self, block: np.ndarray, threads: ThreadPoolExecutor, n_parts: int) -> Array:
        """The block on the GPU, for the current stream, until `release` is called."""
        self.stream.synchronize()
        if block.nbytes > len(self._pinned):
            try:
                self._pinned = cupyx.empty_pinned(block.nbytes, np.uint8)
            except cupy.cuda.runtime.CUDARuntimeError:  # some systems pin little memory
                return cupy.asarray(block)
            self._twin = cupy.empty(block.nbytes, np.uint8)
            self.release()  # the pool may have given memory that queued work still uses
        pinned = self._pinned[: block.nbytes].view(block.dtype).reshape(block.shape)
        twin = self._twin[: block.nbytes].view(block.dtype).reshape(block.shape)
        list(
            threads.map(np.copyto, np.array_split(pinned, n_parts), np.array_split(block, n_parts))
        )
        twin.set(pinned, self.stream)
        cupy.cuda.get_current_stream().wait_event(self.stream.record())
        return twin

    def release(self) -> None:
        self.stream.wait_event(cupy.cuda.get_current_stream().record())


def resident_blocks(blocks: Iterable[tuple[int, Array]]) -> Iterator[tuple[int, Array]]:
    stages: list[_Stage] = []
    turns, n_threads = cycle((0, 1)), copying_threads()
    with ThreadPoolExecutor(n_threads) as threads:
        try:
            for first_row, block in blocks:
                if not isinstance(block, np.ndarray) or block.nbytes < _LEAST_STAGED_BYTES:
                    yield first_row, to_device(block)
                    continue
                stages = stages or [_Stage(), _Stage()]
                stage, by_column = (
                    stages[next(turns)],
                    abs(block.strides[0]) < abs(block.strides[1]),
                )
                sent = stage.send(block.T if by_column else block, threads, n_threads)
                yield first_row, sent.T if by_column else sent
                stage.release()
        finally:
            for stage in stages:
                stage.stream.synchronize()  # before its pinned memory goes back to the pool
