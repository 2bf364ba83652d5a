"""The emulator's settings and counters."""

import collections
import contextlib
import dataclasses

DEVICE_COUNT = 2
MAX_THREADS_PER_BLOCK = 1024
MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65535, 65535)
DEFAULT_SHARED_BYTES = 48 * 1024


class EmulatorError(Exception):
    """A kernel, or its launch, did something that is wrong on a real card."""


@dataclasses.dataclass(frozen=True)
class Card:
    name: str
    major: int
    minor: int
    shared_bytes_per_block: int
    shared_bytes_per_multiprocessor: int
    threads_per_multiprocessor: int
    l2_cache_bytes: int
    memory_bytes: int


T4 = Card("Emulated T4", 7, 5, 64 * 1024, 64 * 1024, 1024, 4 << 20, 15 << 30)
H100 = Card("Emulated H100", 9, 0, 227 * 1024, 228 * 1024, 2048, 50 << 20, 79 << 30)


@dataclasses.dataclass(slots=True)
class Settings:
    card: Card = T4
    multiprocessors: int = 2
    memory_limit: int | None = None
    pool_limit: int = 0
    seed: int = 0
    check_accesses: bool = True
    check_uninitialised: bool = True
    count_sectors: bool = False


def _by_name():
    return dataclasses.field(default_factory=collections.Counter)


@dataclasses.dataclass
class Counters:
    launches: collections.Counter = _by_name()
    array_operations: collections.Counter = _by_name()
    shared_atomics: collections.Counter = _by_name()
    bank_conflicts: collections.Counter = _by_name()
    sector_bytes: collections.Counter = _by_name()
    float64_operations: collections.Counter = _by_name()
    synchronisations: int = 0
    bytes_to_host: int = 0
    bytes_to_device: int = 0
    device_bytes: int = 0
    peak_device_bytes: int = 0
    pinned_bytes: int = 0

    def reset(self):
        """Start counting afresh. Live arrays still count as device bytes."""
        self.__init__(device_bytes=self.device_bytes, peak_device_bytes=self.device_bytes)


settings = Settings()
counters = Counters()


@contextlib.contextmanager
def configured(**changes):
    """Change `settings` for the length of a `with` block."""
    before = {name: getattr(settings, name) for name in changes}
    for name, value in changes.items():
        setattr(settings, name, value)
    try:
        yield
    finally:
        for name, value in before.items():
            setattr(settings, name, value)
