"""Replacing a file all at once, so that a failed or killed save leaves nothing behind."""

from __future__ import annotations

import os
import secrets
import shutil
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

_TEMPORARY_NAME = ".gpuboost-{}.tmp"
_ABANDONED_SECONDS = 3600  # a younger temporary file may belong to a save on another machine


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """`path` holds either what it did before or, flushed to disk, all of `content`."""
    target = Path(path).resolve()
    _remove_abandoned(target.parent, time.time() // _ABANDONED_SECONDS)
    temporary = target.with_name(_TEMPORARY_NAME.format(secrets.token_hex(8)))
    try:
        if not _write_then_name(temporary, content, target):
            with temporary.open("xb") as file:
                _write(file, temporary, content, target)
        temporary.replace(target)
    except OSError as error:
        if error.filename is None:
            raise
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with suppress(OSError):
            temporary.unlink()


def _write_then_name(temporary: Path, content: bytes, target: Path) -> bool:
    """Write a file that has no name until it is whole, or return False if the system cannot."""
    try:
        descriptor = os.open(target.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
    except (AttributeError, OSError):  # only Linux has these, and not on every file system
        return False
    with open(descriptor, "wb") as file:
        unnamed = Path(f"/proc/self/fd/{descriptor}")
        if not unnamed.exists():
            return False
        _write(file, unnamed, content, target)
        try:
            # Without a `src_dir_fd`, Python calls link(2), which does not follow /proc's link.
            os.link(unnamed, temporary, src_dir_fd=descriptor)
        except OSError:
            return False
    return True


def _write(file: BinaryIO, its_path: Path, content: bytes, target: Path) -> None:
    if target.is_file():
        shutil.copymode(target, its_path)
    file.write(content)
    file.flush()
    os.fsync(file.fileno())


@lru_cache
def _remove_abandoned(folder: Path, period: float) -> None:
    """Clear up after killed saves, once a period, since a folder of many models is slow to list."""
    with suppress(OSError):
        for path in folder.glob(_TEMPORARY_NAME.format("[0-9a-f]" * 16)):
            with suppress(OSError):  # it is another user's, or has just gone
                if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                    path.unlink()
