"""Schedules the use of a host's GPUs and cores among Slipstream processes.

A measurement locks its GPUs exclusively, and its cores too unless it runs on a GPU. A build
locks all cores. No lock is held while another is awaited, so there can be no deadlock.
"""

import contextlib
import logging
import os
import re
import sys
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from ..common.errors import shorten_message
from . import lock_file
from .lock_file import LockRegion

logger = logging.getLogger(__name__)

_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 0.002, 0.1
_POLL_FRACTION = 0.02  # of the time waited so far
_REPORT_AFTER_SECONDS = 1.0
# The interpreter before a script or a module, in /proc/PID/cmdline.
_PYTHON_PREFIX = re.compile(r"^[^\0]*python[\d.]*\0(-m\0|(?=[^-]))")


def list_usable_cores() -> list[int]:
    if sys.platform == "linux":
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def set_affinity(cores: Collection[int]) -> None:
    """Set the CPU affinity of this process, which its children inherit."""
    if sys.platform == "linux":
        os.sched_setaffinity(0, cores)


class ResourceLease:
    """The locks that a measurement holds on its GPUs and cores."""

    def __init__(self, cores: frozenset[int]) -> None:
        self._cores, self.is_exclusive = cores, False

    def share_cores(self) -> None:
        lock_file.release(LockRegion.TRIAL, self._cores)
        if self.is_exclusive:
            self.is_exclusive = not lock_file.try_acquire(LockRegion.USE, self._cores, shared=True)


class ResourceLocks:
    """Acquires the locks of one slot. It calls `on_wait` once in each wait of over a second."""

    def __init__(
        self,
        gpus: Collection[str],
        cores: Collection[int],
        host_cores: Collection[int],
        on_wait: Callable[[], None],
        shares_cores: bool = False,
    ) -> None:
        """With `shares_cores`, the command's other GPUs have the same cores."""
        self._gpu_uuids = {lock_file.get_gpu_offset(uuid): uuid for uuid in gpus}
        self._gpus, self._cores = frozenset(self._gpu_uuids), frozenset(cores)
        self._host_cores, self._on_wait = host_cores, on_wait
        self._has_priority, self._shares_cores = False, shares_cores
        # By measurement key. It stays False once any case has run without a GPU.
        self._uses_gpu: dict[str, bool] = {}
        self._logged_pids: set[int] = set()

    @contextlib.contextmanager
    def hold_priority(self) -> Iterator[None]:
        """Take priority over every backfill, which pauses at the end of its round."""
        offsets = self._gpus | self._cores
        self._wait_until(lambda: lock_file.try_acquire(LockRegion.PRIORITY, offsets, shared=True))
        self._has_priority = True
        try:
            yield
        finally:
            self._has_priority = False
            lock_file.release(LockRegion.PRIORITY, offsets)

    @contextlib.contextmanager
    def lock_for_build(self, is_finished: Callable[[], bool]) -> Iterator[None]:
        """Lock and use all host cores. Stop waiting, without the lock, once `is_finished()`."""
        cores, original_cores = frozenset(self._host_cores), list_usable_cores()
        try:
            self._wait_until(lambda: is_finished() or self._try_lock(cores, frozenset()))
            set_affinity(self._host_cores)
            yield
        finally:
            self._release_all(cores)
            set_affinity(original_cores)

    @contextlib.contextmanager
    def lock_for_measurement(self, key: str) -> Iterator[ResourceLease]:
        """Lock the slot for the measurement `key`. A new key gets exclusive cores if they are free.

        Otherwise it shares them with GPU measurements, and must be repeated if it uses no GPU.
        """
        uses_gpu = self._uses_gpu.get(key, self._shares_cores or None) if self._gpus else False
        offsets = self._gpus | self._cores
        lease = ResourceLease(self._cores)

        def try_acquire() -> bool:
            lease.is_exclusive = not uses_gpu and self._try_lock(offsets, frozenset())
            if lease.is_exclusive or uses_gpu is False:
                return lease.is_exclusive
            if uses_gpu:
                return self._try_lock(self._gpus, self._cores)
            lock_file.release(LockRegion.QUEUE, self._cores)
            has_trial_lock = lock_file.try_acquire(LockRegion.TRIAL, self._cores)
            if has_trial_lock and self._try_lock(self._gpus, self._cores):
                return True
            lock_file.release(LockRegion.TRIAL, self._cores)
            return False

        try:
            self._wait_until(try_acquire)
            yield lease
        finally:
            self._release_all(offsets)

    def record_gpu_use(self, key: str, *, used_gpu: bool) -> None:
        self._uses_gpu[key] = used_gpu and self._uses_gpu.get(key, True)

    def needs_cores(self, key: str) -> bool:
        return not self._uses_gpu.get(key, True)

    def _try_lock(self, exclusive: frozenset[int], shared: frozenset[int]) -> bool:
        """Try once. On failure, keep the QUEUE lock, and so the position, for the next attempt."""
        if not self._has_priority and not lock_file.is_free(LockRegion.PRIORITY, exclusive):
            lock_file.release(LockRegion.QUEUE, exclusive)
            return False
        if not lock_file.try_acquire(LockRegion.QUEUE, exclusive):
            return False
        if not lock_file.is_free(LockRegion.QUEUE, shared, shared=True):
            return False
        has_exclusive = lock_file.try_acquire(LockRegion.USE, exclusive)
        if has_exclusive and lock_file.try_acquire(LockRegion.USE, shared, shared=True):
            lock_file.release(LockRegion.QUEUE, exclusive)
            return True
        lock_file.release(LockRegion.USE, exclusive)
        return False

    def _wait_until(self, attempt: Callable[[], bool]) -> None:
        lock_file.update_timestamp()
        start_time, is_reported = time.monotonic(), False
        while not attempt():
            waited = time.monotonic() - start_time
            if waited > _REPORT_AFTER_SECONDS:
                if not is_reported:
                    self._on_wait()
                is_reported = True
                self._log_holder()
            time.sleep(min(max(waited * _POLL_FRACTION, _MIN_POLL_SECONDS), _MAX_POLL_SECONDS))

    def _log_holder(self) -> None:
        if (holder := lock_file.find_holder()) and holder[0] not in self._logged_pids:
            pid, offset = holder
            self._logged_pids.add(pid)
            uuid = self._gpu_uuids.get(offset)
            process, resource = _describe_process(pid), f"GPU {uuid}" if uuid else f"core {offset}"
            # The executors of one command routinely wait for each other's builds.
            level = logging.INFO if _find_executor_parent(pid) == os.getppid() else logging.WARNING
            logger.log(level, f"waiting for {process}, which holds the lock on {resource}")

    def _release_all(self, offsets: frozenset[int]) -> None:
        for region in (LockRegion.USE, LockRegion.QUEUE, LockRegion.TRIAL):
            lock_file.release(region, offsets)


def _find_executor_parent(pid: int) -> int | None:
    """Return the parent's pid if `pid` is one of the fleet's executor processes."""
    with contextlib.suppress(OSError):
        if b"slipstream.fleet" in Path(f"/proc/{pid}/cmdline").read_bytes():
            return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
    return None


def _describe_process(pid: int) -> str:
    """Name the program and its first argument only: the rest may hold another user's secrets."""
    if pid <= 0:
        return "an unknown process" if pid else "a process in another PID namespace"
    if parent_pid := _find_executor_parent(pid):
        return f"process {pid}, an executor of {_describe_process(parent_pid)}"
    try:
        command_line = Path(f"/proc/{pid}/cmdline").read_text(errors="replace")
    except OSError:
        command_line = ""
    program, *arguments = _PYTHON_PREFIX.sub("", command_line).rstrip("\0").split("\0")
    command = " ".join([Path(program).name, *arguments[:1], "..." if arguments[1:] else ""])
    return f"process {pid} ({shorten_message(command) or 'unknown command'})"
