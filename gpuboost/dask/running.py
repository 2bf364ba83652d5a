"""Running one function on several workers in step, and finding out why if that fails."""

from __future__ import annotations

import time
import uuid
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from itertools import chain
from typing import Any

import dask.config
from dask.utils import parse_timedelta
from distributed import Client, Future, get_worker, secede, wait

from gpuboost.dask.links import (
    WorkerLostError,
    abandon_links,
    dial_links,
    links_of,
    open_links,
)
from gpuboost.dask.thread_warnings import recorded_warnings
from gpuboost.hypercube import Hypercube

_DEFAULT_TIMEOUT = "20s"
_POLL_SECONDS = 0.5
_SECONDS_TO_FIND_CAUSE = 2.0
_LEAST_SECONDS_TO_START = 120.0  # a worker may have to import gpuboost first


def run_together(client: Client, work: Callable[..., Any], shares: Mapping[str, Any]) -> Any:
    """Call `work(cluster, share)` on each worker, by address, and return the first one's result.

    Each distinct warning of any worker is issued here, once.
    """
    name, addresses = f"gpuboost-{uuid.uuid4().hex}", list(shares)
    timeout = parse_timedelta(dask.config.get("gpuboost.timeout", _DEFAULT_TIMEOUT))
    futures: list[Future] = []
    try:
        starting = {"workers": addresses, "callback_timeout": max(timeout, _LEAST_SECONDS_TO_START)}
        try:
            client.run(open_links, name, addresses, timeout, **starting)
            client.run(dial_links, name, **starting)
        except OSError as error:
            raise _lost(f"not all of {addresses} could be reached ({error!r})") from error
        for rank, (address, share) in enumerate(shares.items()):
            placed = {"key": (name, rank), "workers": [address], "retries": 0}
            futures.append(client.submit(_take_part, name, work, share, **placed))
        _wait_for_all(client, dict(zip(addresses, futures, strict=True)))
        results, caught = zip(*client.gather(futures), strict=True)
    except BaseException:
        client.cancel(futures)
        with suppress(OSError):  # a worker that does not answer has lost its links already
            client.run(abandon_links, name, on_error="ignore", callback_timeout=_POLL_SECONDS)
        raise
    for warning in {(type(own), str(own)): own for own in chain(*caught)}.values():
        warnings.warn(warning, stacklevel=4)
    return results[0]


def _take_part(name: str, work: Callable[..., Any], share: Any) -> tuple[Any, list[Warning]]:
    worker = get_worker()
    links, finished = links_of(worker, name), False
    links.task_key = worker.get_current_task()
    secede()  # or two fits that each held one worker's only thread would wait for ever
    try:
        with recorded_warnings() as caught:
            result = work(Hypercube(links.rank, links.size, links), share)
        finished = True
    finally:
        links.close(finished)
    return None if links.rank else result, caught


def _wait_for_all(client: Client, futures: Mapping[str, Future]) -> None:
    """One worker's failure makes all the others lose a connection. Raise the first cause."""
    give_up_at = float("inf")
    while True:
        if pending := [future for future in futures.values() if not future.done()]:
            with suppress(TimeoutError, CancelledError):
                wait(pending, _POLL_SECONDS)
        if all(future.status == "finished" for future in futures.values()):
            return
        if gone := futures.keys() - client.nthreads().keys():
            raise _lost(f"{', '.join(sorted(gone))} died or left the cluster")
        reasons = []
        for future in futures.values():
            if future.status in ("error", "cancelled"):
                try:
                    future.result()
                except (WorkerLostError, CancelledError) as error:
                    reasons.append(str(error))
        if reasons:
            give_up_at = min(give_up_at, time.monotonic() + _SECONDS_TO_FIND_CAUSE)
            if time.monotonic() > give_up_at:
                raise _lost("; ".join(dict.fromkeys(reasons)))
            time.sleep(_POLL_SECONDS / 10)


def _lost(cause: str) -> WorkerLostError:
    return WorkerLostError(
        f"The fit lost a worker: {cause}. See that worker's log. With "
        "TrainingCheckPoint(resume=True), a new fit carries on from the last saved round."
    )
