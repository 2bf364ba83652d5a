"""Sums and gathers among workers that each talk to about log2(size) others.

The workers below the largest power of two form a hypercube. Each of the rest hands its part to
one of those, and gets the result back.
"""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from gpuboost.backends import Array, array_module, is_on_gpu, placed_like, to_host
from gpuboost.cluster import Cluster

# Halving sends less, in twice as many steps, which repays only for large arrays.
_LEAST_BYTES_TO_HALVE = 1 << 17
_NARROW = np.iinfo(np.int32)

Message = bytes | memoryview


class Post(Protocol):
    """Messages between two workers arrive in order. Sending never waits."""

    def send(self, peer: int, message: Message) -> None: ...

    def receive(self, peer: int) -> Message: ...


def _corners(size: int) -> int:
    return 1 << (size.bit_length() - 1)


def neighbours(rank: int, size: int) -> list[int]:
    corners = _corners(size)
    across = [rank ^ (1 << axis) for axis in range(corners.bit_length() - 1) if rank < corners]
    return across + [rank ^ corners] * (rank ^ corners < size)


class Hypercube(Cluster):
    def __init__(self, rank: int, size: int, post: Post) -> None:
        self.rank, self.size, self._post = rank, size, post
        corners = _corners(size)
        self._outside = rank >= corners
        self._across = [peer for peer in neighbours(rank, size) if peer ^ rank < corners]
        self._twin = rank ^ corners if rank ^ corners < size else None

    def sum(self, array: Array) -> Array:
        """Every worker gets the same bits, since each addition has the same two terms on all."""
        if self.size == 1:
            return array
        total = np.array(to_host(array), order="C")
        self._add(total.reshape(-1))
        return placed_like(total, array)

    def add_up(self, arrays: Sequence[Array]) -> None:
        flat = [array.reshape(-1) for array in arrays]
        if len(flat) == 1 and not is_on_gpu(flat[0]):
            self._add(flat[0])
            return
        total = to_host(array_module(flat[0]).concatenate(flat))
        self._add(total)
        total, first = placed_like(total, flat[0]), 0
        for own in flat:
            own[...] = total[first : first + len(own)]
            first += len(own)

    def gather(self, item: Any) -> list[Any]:
        items, twin = {self.rank: pickle.dumps(item)}, self._twin
        if twin is not None:
            if self._outside:
                self._post.send(twin, pickle.dumps(items))
            items |= pickle.loads(self._post.receive(twin))
        for peer in self._across:
            self._post.send(peer, pickle.dumps(items))
            items |= pickle.loads(self._post.receive(peer))
        if twin is not None and not self._outside:
            self._post.send(twin, pickle.dumps(items))
        return [pickle.loads(items[rank]) for rank in range(self.size)]

    def _add(self, values: np.ndarray) -> None:
        twin = self._twin
        if twin is None:
            self._add_across(values, self._across)
        elif self._outside:
            self._send(twin, values)
            values[:] = self._receive(twin, values)
        else:
            values += self._receive(twin, values)
            self._add_across(values, self._across)
            self._send(twin, values)

    def _add_across(self, values: np.ndarray, peers: list[int]) -> None:
        if not peers:
            return
        peer = peers[0]
        if len(peers) == 1 or values.nbytes < _LEAST_BYTES_TO_HALVE:
            self._send(peer, values)
            values += self._receive(peer, values)
            self._add_across(values, peers[1:])
            return
        # Each of the two finishes one half with the remaining peers, and they swap the results.
        ours, theirs = np.array_split(values, 2)[:: 1 if self.rank < peer else -1]
        self._send(peer, theirs)
        ours += self._receive(peer, ours)
        self._add_across(ours, peers[1:])
        self._send(peer, ours)
        theirs[:] = self._receive(peer, theirs)

    def _send(self, peer: int, values: np.ndarray) -> None:
        """A copy, since sending does not wait. Most nodes' sums fit in half the bytes."""
        narrow = values.dtype == np.int64 and len(values)
        narrow = narrow and _NARROW.min <= values.min() and values.max() <= _NARROW.max
        self._post.send(
            peer, values.astype(_NARROW.dtype if narrow else values.dtype).view("B").data
        )

    def _receive(self, peer: int, like: np.ndarray) -> np.ndarray:
        message = self._post.receive(peer)
        if like.dtype == np.int64 and 2 * len(message) == like.nbytes:
            return np.frombuffer(message, _NARROW.dtype)
        if len(message) != like.nbytes:
            raise RuntimeError(
                f"Worker {peer} sent {len(message)} bytes where {like.nbytes} were due. "
                "All workers must run the same version of gpuboost, and the same callbacks."
            )
        return np.frombuffer(message, like.dtype)
