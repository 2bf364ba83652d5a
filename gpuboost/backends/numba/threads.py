"""A team of threads that compiled code can hand tasks to in about a microsecond.

A tree level lasts tens of microseconds, less than waking a Python thread takes. So workers wait
in compiled code, watching a mailbox, and go to sleep only after a quiet spell. Tasks are claimed
one at a time and the caller claims them too, so nobody waits for a worker that is not running.
An exception in a task, on whichever thread, is raised in the caller once all tasks have ended.
"""

from __future__ import annotations

import os
import threading
from types import ModuleType
from typing import Any

import numpy as np
from llvmlite import ir
from numba import int64, types
from numba.core import callconv, cgutils

from gpuboost import backends
from gpuboost.backends.cores import thread_count
from gpuboost.backends.numba.compiling import compiled, kernel
from gpuboost.backends.numba.intrinsics import (
    atomic_add,
    atomic_load,
    atomic_swap,
    intrinsic,
    yield_processor,
)
from gpuboost.backends.portable import Formula

# Places in the mailbox; the two counters have cache lines of their own.
_UNCLAIMED, _FUNCTION, _ARGUMENTS, _TASKS, _UNFINISHED, _FAILURE = 0, 1, 2, 3, 16, 17
_SPINS_PER_YIELD = 2000
_YIELDS_BEFORE_SLEEP = 1000
_WORD = ir.IntType(64)
# A task's result is 0, or the address of its exception. That outlives the task, since code that
# cannot allocate raises only constants.
_TASK_TYPE = ir.FunctionType(_WORD, [_WORD, _WORD, _WORD])


@intrinsic
def _package(typing_context: Any, task: Any, arguments: Any) -> Any:
    """The addresses of a C function that runs `task`, and of its arguments on this stack."""
    arguments = types.unliteral(arguments)
    argument_types = (types.int64, types.int64, *map(types.unliteral, arguments))
    task.dispatcher.compile(argument_types)
    result = task.dispatcher.overloads[argument_types]

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        stored = cgutils.alloca_once_value(builder, values[1])
        entry = ir.Function(builder.module, _TASK_TYPE, builder.module.get_unique_name("task"))
        entry.linkage = "internal"
        inner = ir.IRBuilder(entry.append_basic_block())
        address, index, worker = entry.args
        loaded = inner.load(inner.inttoptr(address, stored.type), typ=values[1].type)
        unpacked = cgutils.unpack_tuple(inner, loaded, len(arguments))
        context.add_linking_libs([result.library])
        status, _ = context.call_internal_no_propagate(
            inner, result.fndesc, result.signature, [index, worker, *unpacked]
        )
        inner.ret(inner.select(status.is_ok, _WORD(0), inner.ptrtoint(status.excinfoptr, _WORD)))
        addresses = [builder.ptrtoint(pointer, _WORD) for pointer in (entry, stored)]
        return context.make_tuple(builder, signature.return_type, addresses)

    return types.UniTuple(types.int64, 2)(task, arguments), generate


@intrinsic
def _invoke(_: Any, function: Any, arguments: Any, index: Any, worker: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.call(builder.inttoptr(values[0], _TASK_TYPE.as_pointer()), values[1:])

    return types.int64(*[types.int64] * 4), generate


@intrinsic
def _raise_any(_: Any, failure: Any) -> Any:
    """Raise the exception that a task returned, unless that is 0."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, values[0])):
            exception = builder.inttoptr(values[0], callconv.excinfo_ptr_t)
            status = context.call_conv._get_return_status(
                builder, callconv.RETCODE_USEREXC, exception
            )
            context.call_conv.return_status_propagate(builder, status)

    return types.void(types.int64), generate


@compiled
def _work(mailbox: Any, worker: int) -> bool:
    """Run tasks until none is unclaimed; say whether there was any."""
    worked = False
    while atomic_load(mailbox, _UNCLAIMED) > 0:
        ticket = atomic_add(mailbox, _UNCLAIMED, -1)
        if ticket > 0:
            index = mailbox[_TASKS] - ticket
            failure = _invoke(mailbox[_FUNCTION], mailbox[_ARGUMENTS], index, worker)
            if failure:
                atomic_swap(mailbox, _FAILURE, failure)
            atomic_add(mailbox, _UNFINISHED, -1)
            worked = True
    return worked


@compiled
def _share(mailbox: Any, n_tasks: int, function: int, arguments: int) -> None:
    if n_tasks == 1:
        _raise_any(_invoke(function, arguments, 0, 0))
        return
    mailbox[_FUNCTION], mailbox[_ARGUMENTS] = function, arguments
    mailbox[_TASKS] = mailbox[_UNFINISHED] = n_tasks
    mailbox[_FAILURE] = 0
    atomic_swap(mailbox, _UNCLAIMED, n_tasks)
    _work(mailbox, np.int64(0))
    spins = 0
    while atomic_load(mailbox, _UNFINISHED) > 0:
        spins += 1
        if spins % _SPINS_PER_YIELD == 0:
            yield_processor()
    _raise_any(mailbox[_FAILURE])  # no sooner, since the tasks' arguments are on the caller's stack


@intrinsic
def run_tasks(typing_context: Any, mailbox: Any, n_tasks: Any, task: Any, arguments: Any) -> Any:
    """In compiled code: call `task(index, worker, *arguments)` for each index, and wait."""
    package_type = typing_context.resolve_value_type(_package)
    packaging = package_type.get_call_type(typing_context, (task, arguments), {})
    share_type = types.Dispatcher(_share)
    sharing = share_type.get_call_type(typing_context, (mailbox, *[types.int64] * 3), {})

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        addresses = context.get_function(package_type, packaging)(builder, values[2:])
        share = context.get_function(share_type, sharing)
        share(builder, [*values[:2], *cgutils.unpack_tuple(builder, addresses, 2)])

    return types.void(mailbox, types.int64, *packaging.args), generate


@compiled
def owner_of(task_starts: Any, task: int) -> int:
    """Which piece of work a task belongs to, given where each piece's tasks start."""
    low, candidates = 0, len(task_starts) - 1
    while candidates > 1:
        half = candidates >> 1
        low += half & -int64(task_starts[np.uint64(low + half)] <= task)
        candidates -= half
    return low


@kernel
def _serve(mailbox: Any, worker: int) -> None:
    quiet = 0
    while quiet < _YIELDS_BEFORE_SLEEP * _SPINS_PER_YIELD:
        quiet += 1
        if atomic_load(mailbox, _UNCLAIMED) > 0 and _work(mailbox, worker):
            quiet = 0
        elif quiet % _SPINS_PER_YIELD == 0:
            yield_processor()


class Team:
    """The calling thread, as worker 0, and `size - 1` others that start when first needed."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._mailbox = np.zeros(32, np.int64)
        self._started = False
        self._sleepers: list[threading.Lock] = []

    def mailbox(self, wake: bool = True) -> np.ndarray:
        """The first argument of `run_tasks`. Work too small to share need not wake anyone."""
        if wake and not self._started:
            self._start()
        while wake and self._sleepers:
            self._sleepers.pop().release()
        return self._mailbox

    def _start(self) -> None:
        self._started = True
        if self.size > 1:
            # Here, not in a worker, which could hold the compiler's lock across a fork.
            _serve.compile((types.int64[::1], types.int64))
        for worker in range(1, self.size):
            threading.Thread(
                target=self._live, args=(worker,), name="gpuboost", daemon=True
            ).start()

    def _live(self, worker: int) -> None:
        alarm = threading.Lock()
        alarm.acquire()
        while True:
            _serve(self._mailbox, worker)
            self._sleepers.append(alarm)
            alarm.acquire()


_idle_teams: dict[int, list[Team]] = {}
_current = threading.local()


def _forget_teams() -> None:
    _idle_teams.clear()
    if team := getattr(_current, "team", None):
        _current.team = Team(team.size)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_teams)


def current_team() -> Team:
    return _current.team


class Session:
    """Lends the calling thread a team of its own, so that concurrent calls share nothing."""

    def __init__(self, ordinal: int | None, n_jobs: int | None) -> None:
        self._size = thread_count(n_jobs)

    def __enter__(self) -> ModuleType:
        self._outer = getattr(_current, "team", None)
        try:
            _current.team = _idle_teams[self._size].pop()
        except LookupError:
            _current.team = Team(self._size)
        return backends.load("numba")

    def __exit__(self, *_: object) -> None:
        _idle_teams.setdefault(self._size, []).append(_current.team)
        _current.team = self._outer


def parallel(task: Formula) -> Formula:
    """Turn `task(index, worker, *arguments)` into `run(n_tasks, *arguments)`, called from Python.

    `worker` is below `current_team().size`, for choosing scratch space. A task returns nothing.
    """
    body = compiled(task)

    def share(mailbox: Any, n_tasks: int, arguments: Any) -> None:
        run_tasks(mailbox, n_tasks, body, arguments)

    share.__qualname__ = f"{task.__module__}.{task.__qualname__}"  # names the cache file
    driver = kernel(share)
    return lambda n_tasks, *arguments: driver(
        _current.team.mailbox(n_tasks > 1), n_tasks, arguments
    )
