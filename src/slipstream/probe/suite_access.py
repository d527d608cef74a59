"""Detects two accesses by the suite's code: reading ASV_COMMIT, and writing to shared paths."""

from __future__ import annotations

import mmap
import os
import sys
from typing import Any, Callable

from .threads import has_started_child

# For each audit event that writes, the index of the argument that is the path.
_PATH_INDICES = {"open": 0, "os.symlink": 1, "os.link": 1, "os.rename": 1, "sqlite3.connect": 0}
_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR
_was_commit_read = False


class _WatchedValue(bytes):
    """An environment value that records its reads, since os.environ decodes it on each one."""

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        global _was_commit_read
        _was_commit_read = True
        return super().decode(encoding, errors)


def watch_commit_variable() -> None:
    if b"ASV_COMMIT" in os.environb:
        os.environb[b"ASV_COMMIT"] = _WatchedValue(os.environb[b"ASV_COMMIT"])


def may_have_read_commit() -> bool:
    """Starting a child counts, since it inherits ASV_COMMIT. Forks inherit the result."""
    global _was_commit_read
    _was_commit_read = _was_commit_read or has_started_child()
    return _was_commit_read


def watch_external_writes(private_directories: list[str]) -> Callable[[], bool]:
    """Return a function that reports whether Python code wrote outside `private_directories`."""
    ignored_prefixes = tuple(os.path.realpath(path) + os.sep for path in private_directories)
    ignored_prefixes += ("/proc/", "/dev/null", "/dev/pts/", "/dev/nvidia")
    external_paths = []

    def record_path(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "mmap.__new__" and arguments[0] >= 0 and arguments[2] != mmap.ACCESS_READ:
            path = f"/proc/self/fd/{arguments[0]}"  # shared memory is opened without an event
        elif event in _PATH_INDICES and (event != "open" or arguments[2] & _WRITE_FLAGS):
            path = arguments[_PATH_INDICES[event]]
        else:
            return
        if isinstance(path, (str, bytes, os.PathLike)):
            directory, name = os.path.split(os.fsdecode(path))
            # A new link is recorded by its path, not by its target.
            resolve: Any = os.path.realpath if event in ("open", "mmap.__new__") else str
            path = resolve(os.path.join(os.path.realpath(directory), name)) + os.sep
            if not path.startswith(ignored_prefixes) and "__pycache__" not in path:
                external_paths.append(path)

    if hasattr(sys, "addaudithook"):  # from Python 3.8; the hook cannot be removed
        sys.addaudithook(record_path)
    return lambda: bool(external_paths)
