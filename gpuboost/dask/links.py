"""One fit's connections between Dask workers, made to the ports that they already listen on.

The connections live on the worker's event loop, and the fit in a task's thread. A failure on any
of them closes them all, so that it spreads to every worker.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Sequence
from queue import SimpleQueue
from typing import Any

from distributed import Worker
from distributed.comm import Comm, connect
from distributed.protocol import to_serialize

from gpuboost.hypercube import Message, neighbours

_HEARTBEAT, _GOODBYE = "heartbeat", "goodbye"
_BEATS_IN_TIMEOUT = 10
_LEAST_BYTES_FOR_A_FRAME = 1 << 16  # which Dask does not copy, but takes longer to describe


class WorkerLostError(RuntimeError):
    """A worker died, stopped answering or gave up during a fit."""


class Links:
    """The `Post` of one worker. It is kept as that worker's handler for messages named `name`."""

    def __init__(self, worker: Worker, name: str, addresses: Sequence[str], timeout: float) -> None:
        self._worker, self._name, self._addresses, self._timeout = worker, name, addresses, timeout
        self.rank, self.size = addresses.index(worker.address), len(addresses)
        peers = neighbours(self.rank, self.size)
        self._inboxes: dict[int, SimpleQueue[Any]] = {peer: SimpleQueue() for peer in peers}
        self._outboxes: dict[int, asyncio.Queue[Any]] = {peer: asyncio.Queue() for peer in peers}
        self._heard = dict.fromkeys(peers, time.monotonic())
        self._comms: list[Comm] = []
        self._jobs: list[asyncio.Task[None]] = []
        self._loop = asyncio.get_running_loop()
        self._failure: str | None = None
        self.task_key: Any = None  # of the task that is fitting, once it has started

    # For the thread of the fit.

    def send(self, peer: int, message: Message) -> None:
        small = len(message) < _LEAST_BYTES_FOR_A_FRAME
        wrapped = bytes(message) if small else to_serialize(memoryview(message))
        self._loop.call_soon_threadsafe(self._outboxes[peer].put_nowait, wrapped)

    def receive(self, peer: int) -> Message:
        message = None if self._failure else self._inboxes[peer].get()
        if message is None:
            raise WorkerLostError(self._failure or f"{self._addresses[peer]} finished too early")
        return message

    def close(self, finished: bool) -> None:
        if finished:
            self._loop.call_soon_threadsafe(self._say_goodbye)
        else:
            self._loop.call_soon_threadsafe(self.fail, "this worker's part of the fit failed")

    # For the event loop.

    async def dial(self) -> None:
        """Connect to the neighbours of higher rank. The others connect to `accept`."""
        self._heard = dict.fromkeys(self._heard, time.monotonic())
        self._jobs.append(asyncio.create_task(self._watch()))
        for peer in filter(lambda peer: peer > self.rank, list(self._inboxes)):
            address, options = self._addresses[peer], self._worker.connection_args
            comm = await connect(address, timeout=self._timeout, **options)
            await comm.write({"op": self._name, "peer": self.rank, "reply": False})
            self._jobs.append(asyncio.create_task(self.accept(comm, peer)))

    async def accept(self, comm: Comm, peer: int) -> None:
        self._comms.append(comm)
        try:
            if not self._failure:
                async with asyncio.TaskGroup() as both:
                    both.create_task(self._read(comm, peer))
                    both.create_task(self._write(comm, peer))
                await comm.close()
        except Exception:
            self.fail(f"the connection to {self._addresses[peer]} was lost")
        finally:
            comm.abort()

    def fail(self, reason: str) -> None:
        self._failure = self._failure or reason
        self._worker.handlers.pop(self._name, None)
        for inbox in self._inboxes.values():
            inbox.put(None)
        for comm in self._comms:
            comm.abort()
        self._say_goodbye()

    def _say_goodbye(self) -> None:
        self._worker.handlers.pop(self._name, None)
        for outbox in self._outboxes.values():
            outbox.put_nowait(_GOODBYE)

    async def _read(self, comm: Comm, peer: int) -> None:
        while (message := (await comm.read())[0]) != _GOODBYE:
            self._heard[peer] = time.monotonic()
            if message != _HEARTBEAT:
                self._inboxes[peer].put(message)
        del self._heard[peer]
        self._inboxes[peer].put(None)

    async def _write(self, comm: Comm, peer: int) -> None:
        message = None
        while message is not _GOODBYE:
            await comm.write([message := await self._outboxes[peer].get()])

    async def _watch(self) -> None:
        """Tell the neighbours that this worker lives, and fail if one of them falls silent."""
        while self._name in self._worker.handlers:
            for outbox in self._outboxes.values():
                outbox.put_nowait(_HEARTBEAT)
            task = self._worker.state.tasks.get(self.task_key)
            if task is not None and task.state == "cancelled":
                self.fail("the fit was cancelled")
            # Measured before sleeping, so that a stall of this worker is not blamed on a peer.
            limit = time.monotonic() - self._timeout
            await asyncio.sleep(self._timeout / _BEATS_IN_TIMEOUT)
            for peer, heard in self._heard.items():
                if heard < limit:
                    self.fail(f"{self._addresses[peer]} was silent for {self._timeout:g} s")


def links_of(worker: Worker, name: str) -> Links:
    if name not in worker.handlers:
        raise WorkerLostError(f"the fit had failed before {worker.address} could start on it")
    accept: Any = worker.handlers[name]
    return accept.__self__


# What the client runs on the workers, in this order.


def open_links(name: str, addresses: Sequence[str], timeout: float, dask_worker: Worker) -> None:
    dask_worker.handlers[name] = Links(dask_worker, name, addresses, timeout).accept


async def dial_links(name: str, dask_worker: Worker) -> None:
    await links_of(dask_worker, name).dial()


def abandon_links(name: str, dask_worker: Worker) -> None:
    if name in dask_worker.handlers:
        links_of(dask_worker, name).fail("the fit was abandoned")
