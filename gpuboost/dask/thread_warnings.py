"""Recording one thread's warnings while the rest of the process warns as usual.

`warnings.catch_warnings` swaps the whole process's handler and later swaps it back, so two that
overlap leave the wrong one for good. Here nothing is swapped back: the handler and the filter stay,
and do nothing outside a thread that is recording.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

_RECORD: ContextVar[list[Warning] | None] = ContextVar("record", default=None)


class _Handler(NamedTuple):
    usual: Callable[..., None]

    def __call__(self, message: Any, *details: Any, **options: Any) -> None:
        if (record := _RECORD.get()) is None:
            self.usual(message, *details, **options)
        else:
            record.append(message)


class _MatchesWhileRecording(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _RECORD.get() is not None


class _RecordedWarning(Warning, metaclass=_MatchesWhileRecording):
    """To a filter, any warning in a thread that is recording."""


@contextmanager
def recorded_warnings() -> Iterator[list[Warning]]:
    """A list that takes this thread's warnings, in place of their being shown."""
    if not isinstance(usual := warnings.showwarning, _Handler):
        warnings.showwarning = _Handler(usual)  # type: ignore[assignment]
    # By default a text is shown once, and so would reach only one of the fits that gave it.
    warnings.simplefilter("always", _RecordedWarning, append=True)
    record: list[Warning] = []
    token = _RECORD.set(record)
    try:
        yield record
    finally:
        _RECORD.reset(token)
