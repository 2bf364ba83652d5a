"""Devices, streams, events and the runtime API. All work runs as soon as it is queued."""

import itertools
import threading
import time

from . import memory, ordering, state
from .memory import current
from .state import DEVICE_COUNT, EmulatorError, counters, settings


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(status)
        self.status = status


def synchronise(device=None, clock=None):
    """Wait for the work on `clock`, or else for the device's current stream."""
    counters.synchronisations += 1
    memory.busy_devices.discard(current.device if device is None else device)
    ordering.wait_for(memory.current_queue(device).mark() if clock is None else clock)


def synchronise_device(device=None):
    synchronise(device)
    ordering.wait_for_device(current.device if device is None else device)


def get_device():
    return current.device


def set_device(device):
    if not 0 <= device < DEVICE_COUNT:
        invalid_device = 101
        raise CUDARuntimeError(invalid_device)
    current.device = device


def device_properties(device):
    card = settings.card
    with Device(device):
        return {
            "name": card.name.encode(),
            "major": card.major,
            "minor": card.minor,
            "totalGlobalMem": memory.capacity(),
            "multiProcessorCount": settings.multiprocessors,
            "warpSize": 32,
            "maxThreadsPerBlock": state.MAX_THREADS_PER_BLOCK,
            "maxThreadsPerMultiProcessor": card.threads_per_multiprocessor,
            "maxThreadsDim": state.MAX_BLOCK,
            "maxGridSize": state.MAX_GRID,
            "sharedMemPerBlock": state.DEFAULT_SHARED_BYTES,
            "sharedMemPerBlockOptin": card.shared_bytes_per_block,
            "sharedMemPerMultiprocessor": card.shared_bytes_per_multiprocessor,
            "regsPerBlock": 65536,
            "regsPerMultiprocessor": 65536,
            "l2CacheSize": card.l2_cache_bytes,
        }


_PROPERTY_BY_ATTRIBUTE = {
    "MultiProcessorCount": "multiProcessorCount",
    "WarpSize": "warpSize",
    "MaxThreadsPerBlock": "maxThreadsPerBlock",
    "MaxThreadsPerMultiProcessor": "maxThreadsPerMultiProcessor",
    "MaxSharedMemoryPerBlock": "sharedMemPerBlock",
    "MaxSharedMemoryPerBlockOptin": "sharedMemPerBlockOptin",
    "MaxSharedMemoryPerMultiprocessor": "sharedMemPerMultiprocessor",
    "MaxRegistersPerBlock": "regsPerBlock",
    "MaxRegistersPerMultiprocessor": "regsPerMultiprocessor",
    "L2CacheSize": "l2CacheSize",
}


class _Stacks(threading.local):
    def __init__(self):
        self.devices = []


_entered = _Stacks()


class Device:
    def __init__(self, device=None):
        self.id = current.device if device is None else int(device)

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __hash__(self):
        return self.id

    def __repr__(self):
        return f"<CUDA Device {self.id}>"

    def __enter__(self):
        previous = current.device
        self.use()
        _entered.devices.append(previous)
        return self

    def __exit__(self, *exception):
        current.device = _entered.devices.pop()

    def use(self):
        set_device(self.id)
        return self

    def synchronize(self):
        synchronise_device(self.id)

    @property
    def compute_capability(self):
        return f"{settings.card.major}{settings.card.minor}"

    @property
    def mem_info(self):
        with self:
            return memory.memory_info(self.id)

    @property
    def attributes(self):
        properties = device_properties(self.id)
        attributes = {name: properties[key] for name, key in _PROPERTY_BY_ATTRIBUTE.items()}
        for axis, block, grid in zip("XYZ", state.MAX_BLOCK, state.MAX_GRID, strict=True):
            attributes |= {f"MaxBlockDim{axis}": block, f"MaxGridDim{axis}": grid}
        return attributes


class Event:
    done = True

    def __init__(self, block=False, disable_timing=False, interprocess=False):
        self._timed = not disable_timing
        self._time, self.clock = None, {}

    def record(self, stream=None):
        self._time = time.perf_counter() if self._timed else None
        self.clock = (stream or get_current_stream()).queue.mark()

    def synchronize(self):
        synchronise(clock=self.clock)


def get_elapsed_time(start_event, end_event):
    """Milliseconds of host time, which say nothing of a card's."""
    if start_event._time is None or end_event._time is None:
        invalid_handle = 400
        raise CUDARuntimeError(invalid_handle)
    return 1000 * (end_event._time - start_event._time)


class Stream:
    done = True
    _handles = itertools.count(16)

    def __init__(self, null=False, non_blocking=False, ptds=False):
        self.ptr = 0 if null else next(self._handles)
        self.device_id = -1 if null else current.device
        self.is_non_blocking = non_blocking
        self._queue = None if null else ordering.Queue(current.device, False, not non_blocking)

    @property
    def queue(self):
        return self._queue or memory.null_queues[current.device]

    def __enter__(self):
        check_stream(self)
        current.streams[current.device].append(self)
        return self

    def __exit__(self, *exception):
        current.streams[current.device].pop()

    def use(self):
        check_stream(self)
        current.streams[current.device][-1:] = [self]
        return self

    def synchronize(self):
        synchronise(clock=self.queue.mark())

    def record(self, event=None):
        event = event or Event(disable_timing=True)
        event.record(self)
        return event

    def wait_event(self, event):
        if not isinstance(event, Event):
            raise TypeError(f"expected an Event, got {type(event)}")
        self.queue.follow(event.clock)


Stream.null = Stream(null=True)


def check_stream(stream):
    if stream is not None and stream.device_id not in (-1, current.device):
        raise EmulatorError(f"the stream is on device {stream.device_id}, not {current.device}")


def get_current_stream(device_id=-1):
    streams = current.streams[current.device if device_id == -1 else device_id]
    return streams[-1] if streams else Stream.null
