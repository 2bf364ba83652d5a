"""Which queued work is sure to come before which, by a vector clock for each stream.

Work runs at once here, so a missing wait gives right answers. It is reported all the same.
"""

import threading
import weakref

from .state import EmulatorError

_lock = threading.RLock()
_finished = {}  # the host has waited for each queue up to this tick
_queues = weakref.WeakSet()
_faults = []  # found where nothing can be raised


def _merge(clock, other):
    for queue, tick in list(other.items()):
        clock[queue] = max(clock.get(queue, 0), tick)


class Queue:
    """One stream's work. A blocking stream keeps in order with its device's null stream."""

    def __init__(self, device, is_null=False, is_blocking=True):
        self.device, self.is_null, self.is_blocking = device, is_null, is_blocking
        self.key, self.clock = object(), {}
        with _lock:
            _queues.add(self)

    def mark(self):
        """The clock as of all that has been queued so far."""
        with _lock:
            for other in _queues:
                paired = self.is_null != other.is_null and self.is_blocking and other.is_blocking
                if paired and other.device == self.device:
                    _merge(self.clock, other.clock)
            return dict(self.clock)

    def follow(self, clock):
        with _lock:
            _merge(self.clock, clock)

    def is_after(self, key, tick):
        if key is self.key or tick <= _finished.get(key, 0):
            return True
        return tick <= self.mark().get(key, 0)

    def tick(self):
        with _lock:
            self.clock[self.key] = self.clock.get(self.key, 0) + 1
            return self.clock[self.key]


def wait_for(clock):
    with _lock:
        _merge(_finished, clock)


def wait_for_device(device):
    with _lock:
        for queue in _queues:
            if queue.device == device:
                wait_for(queue.clock)


class History:
    """The last write to an allocation, and the reads since. Allocating counts as a write, since
    a pool hands out memory that the stream's earlier work may still be using."""

    def __init__(self, home):
        self._home, self._write, self._reads = home, {home.key: home.tick()}, {}

    def access(self, queue, writes):
        if _faults:
            raise EmulatorError(_faults.pop())
        earlier = [*self._write.items(), *(list(self._reads.items()) if writes else ())]
        if not all(queue.is_after(*own) for own in earlier):
            raise EmulatorError("two streams use an array, and neither waits for the other")
        if writes:
            self._write, self._reads = {queue.key: queue.tick()}, {}
        else:
            self._reads[queue.key] = queue.tick()

    def release(self):
        if not all(self._home.is_after(*own) for own in (self._write | self._reads).items()):
            _faults.append("an array was freed while another stream could still be using it")
