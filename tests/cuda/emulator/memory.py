"""Device memory: poisoned, guarded and counted."""

import collections
import threading
import weakref

import numpy as np

from . import ordering
from .state import DEVICE_COUNT, EmulatorError, counters, settings

ALIGNMENT = 256
GUARD_BYTES = 256
# A NaN as float32 and as float64, and far out of range as an index.
POISON = 0x7FFBADC3

busy_devices = set()  # those with work that the host has not waited for
_used_bytes = collections.Counter()
_allocation_by_storage = weakref.WeakValueDictionary()


class _Current(threading.local):
    device = 0

    def __init__(self):
        self.streams = [[] for _ in range(DEVICE_COUNT)]  # those entered, on each device


current = _Current()
null_queues = [ordering.Queue(device, is_null=True) for device in range(DEVICE_COUNT)]


def current_queue(device=None):
    device = current.device if device is None else device
    streams = current.streams[device]
    return streams[-1].queue if streams and streams[-1].ptr else null_queues[device]


class OutOfMemoryError(MemoryError):
    def __init__(self, size, total, limit=0):
        super().__init__(size, total, limit)

    def __str__(self):
        return "Out of memory allocating {:,} bytes (allocated so far: {:,} bytes).".format(
            *self.args
        )


def capacity():
    return settings.card.memory_bytes if settings.memory_limit is None else settings.memory_limit


def memory_info(device):
    """Free and total bytes."""
    return max(0, capacity() - _used_bytes[device]), capacity()


def _release(device, size, history):
    history.release()
    _used_bytes[device] -= size
    counters.device_bytes -= size


class Allocation:
    """`size` bytes on the current device, at `offset` in `storage`."""

    def __init__(self, size, on_host=False):
        self.device_id = current.device
        self.size, self.history = size, ordering.History(current_queue())
        if not on_host and _used_bytes[self.device_id] + size > capacity():
            raise OutOfMemoryError(size, _used_bytes[self.device_id])
        if not on_host and 0 < settings.pool_limit < _used_bytes[self.device_id] + size:
            raise OutOfMemoryError(size, _used_bytes[self.device_id], settings.pool_limit)
        self.storage = np.full((size + 2 * GUARD_BYTES + ALIGNMENT) // 4 + 1, POISON, np.uint32)
        start = self.storage.ctypes.data
        self.offset = GUARD_BYTES + -(start + GUARD_BYTES) % ALIGNMENT
        self.ptr = start + self.offset
        _allocation_by_storage[id(self.storage)] = self
        if on_host:
            counters.pinned_bytes += size
            return
        _used_bytes[self.device_id] += size
        counters.device_bytes += size
        counters.peak_device_bytes = max(counters.peak_device_bytes, counters.device_bytes)
        weakref.finalize(self, _release, self.device_id, size, self.history)

    def access(self, writes, stream=None):
        self.history.access(stream.queue if stream else current_queue(self.device_id), writes)


def allocation_of(values):
    """The allocation that a NumPy array is a view of, or None."""
    while getattr(values, "base", None) is not None:
        values = values.base
    return _allocation_by_storage.get(id(values))


class MemoryPool:
    """A pool that keeps nothing: memory is free as soon as its last array is gone."""

    def used_bytes(self):
        return _used_bytes[current.device]

    total_bytes = used_bytes

    def free_bytes(self):
        return 0

    def get_limit(self):
        return settings.pool_limit

    def free_all_blocks(self, stream=None):
        pass


_pinned_by_pointer = weakref.WeakValueDictionary()


class PinnedMemory:
    """Host memory that kernels can read and write at the same address. No device counts it."""

    def __init__(self, size, flags=0):
        self.allocation = Allocation(size, on_host=True)
        self.size, self.ptr = size, self.allocation.ptr if size else 0
        _pinned_by_pointer[self.ptr] = self


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id=-1):
        pinned = _pinned_by_pointer.get(ptr)
        if pinned is None or pinned is not owner or size > pinned.size:
            raise EmulatorError("unowned memory must lie within its owner, a PinnedMemory")
        self.allocation = pinned.allocation
        if device_id >= 0:
            self.allocation.device_id = device_id


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr = mem.allocation, mem.allocation.ptr + offset


def alloc_pinned_memory(size):
    return memoryview(np.full(size // 4 + 1, POISON, np.uint32)).cast("B")[:size]


def empty_pinned(shape, dtype=float, order="C"):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, alloc_pinned_memory(size), order=order)


def zeros_pinned(shape, dtype=float, order="C"):
    return np.zeros(shape, dtype, order)
