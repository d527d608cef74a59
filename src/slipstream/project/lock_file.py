"""Host-wide locks on GPUs and cores, shared by the Slipstream processes of all users.

Each resource is a POSIX byte-range lock on one file, so the kernel releases a dead process's locks.
The file's only content is the id of the last `setup_cache` that wrote to a fixed path.
The path and the offsets are a protocol between releases and must not change.
"""

import contextlib
import fcntl
import functools
import itertools
import os
import re
import signal
import struct
import sys
from enum import IntEnum
from pathlib import Path

from ..common.errors import InputError
from ..common.files import compute_digest

# Not under TMPDIR, which differs between users and jobs.
_DEFAULT_PATH = "/tmp/slipstream.lock"
_FIRST_GPU_OFFSET, _REGION_BYTES = 2**20, 2**44
_FLOCK = struct.Struct("hhqqi4x")  # Linux's struct flock: type, whence, start, length, pid
WRITER_ID_BYTES = 8


class LockRegion(IntEnum):
    """A region of the lock file. Each has one byte for each core and GPU."""

    USE = 0
    QUEUE = 1  # held by the next waiter, so that a holder cannot release and at once reacquire
    PRIORITY = 2  # held by a comparison for as long as it needs the resource
    TRIAL = 3  # held by a benchmark that shares cores before it is known to use a GPU
    SETUP_CACHE = 4  # held while a `setup_cache` at a fixed path is in use


# The arguments of this process's last request that conflicted with another process's lock.
_last_conflict = LockRegion.USE, frozenset[int](), False


def get_gpu_offset(uuid: str) -> int:
    """Return a GPU's offset within a region. The offset of a core is its number."""
    return _FIRST_GPU_OFFSET + int(compute_digest(uuid)[:10], 16)


def try_acquire(region: LockRegion, offsets: frozenset[int], *, shared: bool = False) -> bool:
    """Lock all `offsets` or none, without blocking. This replaces the process's locks on them."""
    global _last_conflict
    try:
        _call_lockf(region, offsets, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        _last_conflict = region, offsets, shared
        release(region, offsets)
        idle_cores = offsets & _find_idle_cores(region)
        return bool(idle_cores) and try_acquire(region, offsets - idle_cores, shared=shared)
    return True


def release(region: LockRegion, offsets: frozenset[int]) -> None:
    _call_lockf(region, offsets, fcntl.LOCK_UN)


def is_free(region: LockRegion, offsets: frozenset[int], *, shared: bool = False) -> bool:
    is_acquired = try_acquire(region, offsets, shared=shared)
    release(region, offsets)
    return is_acquired


def find_holder() -> tuple[int, int] | None:
    """Return the pid and the offset of a lock that blocks the last failed request, if any does.

    The pid is 0 for a process in another PID namespace, and -1 if it is unknown.
    """
    failed_region, offsets, shared = _last_conflict
    lock_type = fcntl.F_RDLCK if shared else fcntl.F_WRLCK
    # The holder of a QUEUE lock is only another waiter, so look for the resource's user first.
    is_queue = failed_region is LockRegion.QUEUE
    regions = [LockRegion.USE, failed_region] if is_queue else [failed_region]
    for region, offset in itertools.product(regions, sorted(offsets, reverse=True)):
        if sys.platform != "linux":
            return -1, offset
        query = _FLOCK.pack(lock_type, os.SEEK_SET, region * _REGION_BYTES + offset, 1, 0)
        held_type, *_, pid = _FLOCK.unpack(fcntl.fcntl(_get_descriptor(), fcntl.F_GETLK, query))
        if held_type != fcntl.F_UNLCK:
            return max(pid, -1), offset
    return None


def read_cache_writer() -> bytes:
    return os.pread(_get_descriptor(), WRITER_ID_BYTES, 0)


def write_cache_writer(writer_id: bytes) -> None:
    os.pwrite(_get_descriptor(), writer_id, 0)


def update_timestamp() -> None:
    """Keep the system's /tmp cleaner from deleting the file as unused."""
    with contextlib.suppress(OSError):
        os.utime(_get_descriptor())


def _find_idle_cores(region: LockRegion) -> set[int]:
    """Return the cores held only by processes that are stopped, or killed and stuck in a driver.

    Such a process uses no core, and would block the whole host indefinitely.
    """
    idle, active, start = set[int](), set[int](), region * _REGION_BYTES
    inode = os.fstat(_get_descriptor()).st_ino
    pattern = rf"(?m)^\d+: POSIX +\w+ +\w+ +(\d+) \w+:\w+:{inode} (\d+) (\d+)$"
    with contextlib.suppress(OSError):
        for fields in re.findall(pattern, Path("/proc/locks").read_text()):
            pid, first, last = map(int, fields)
            if start <= first <= last < start + _FIRST_GPU_OFFSET:
                cores = range(first - start, last - start + 1)
                (idle if _is_stopped_or_killed(pid) else active).update(cores)
        return idle - active
    return set()


def _is_stopped_or_killed(pid: int) -> bool:
    status = dict(re.findall(r"(\w+):\s+(\w+)", Path(f"/proc/{pid}/status").read_text("latin-1")))
    is_killed = int(status.get("ShdPnd", "0"), 16) >> (signal.SIGKILL - 1) & 1
    return status["State"] == "T" or bool(is_killed)


def _call_lockf(region: LockRegion, offsets: frozenset[int], operation: int) -> None:
    """Apply `operation` to each run of consecutive offsets."""
    for _, run in itertools.groupby(enumerate(sorted(offsets)), lambda pair: pair[1] - pair[0]):
        (_, first), *rest = run
        fcntl.lockf(_get_descriptor(), operation, len(rest) + 1, region * _REGION_BYTES + first)


@functools.cache  # closing the descriptor would release every lock
def _get_descriptor() -> int:
    path, flags = os.environ.get("SLIPSTREAM_LOCK") or _DEFAULT_PATH, os.O_RDWR | os.O_NOFOLLOW
    try:
        with contextlib.suppress(FileExistsError):
            os.fchmod(descriptor := os.open(path, flags | os.O_CREAT | os.O_EXCL), 0o666)
            return descriptor
        return os.open(path, flags)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; SLIPSTREAM_LOCK names another file") from error
