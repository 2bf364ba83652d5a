"""How much of the host's memory this process could still get."""

from __future__ import annotations

from pathlib import Path

import psutil

# A container's limit, under the two versions of control groups.
_LIMIT_FILES = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def available_bytes() -> int:
    process, swap = psutil.Process(), psutil.swap_memory().free
    used, rooms = process.memory_info(), [psutil.virtual_memory().available + swap]
    for path in map(Path, _LIMIT_FILES):
        if path.is_file() and (limit := path.read_text().strip()).isdigit():
            rooms.append(int(limit) + swap - used.rss + getattr(used, "shared", 0))
    if hasattr(psutil, "RLIMIT_AS") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) >= 0:
        rooms.append(cap - used.vms)
    return max(min(rooms), 0)
