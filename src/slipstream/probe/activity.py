"""Finds which threads, of this process and its descendants, have work in progress."""

from __future__ import annotations

import os
import re
import sys
import time
from typing import Any, NamedTuple

from . import threads
from .threads import BLOCKED, PARKED, RUNNING

# The pools of these libraries finish a parallel region before the call returns, and then
# busy-wait for the next one. The CUDA driver's threads serve work that the clock drains.
_SYNCHRONOUS_RUNTIME = re.compile(
    r"blas|libblis|libmkl|lib(g|i|nv)?omp|libtbb|libtorch_cpu|pthreadpool|onnxruntime|opencv|^cv2"
    r"|ggml|libcuda\.|libnvidia|libnccl|libcupti"
)
_JAX_RUNTIME = re.compile(r"/jaxlib/|/jax_plugins/")
# A thread with more CPU time than this has passed the C library's start-up code.
_STARTUP_CPU_SECONDS = 1e-3
# More CPU time than a thread needs to wake up, find no work and wait again.
WAKEUP_CPU_SECONDS = 1e-4
_EXECUTOR_DIRECTORY = os.path.join("concurrent", "futures", "")


class ThreadStatus(NamedTuple):
    """One thread's state at a scan. `state` is one of the constants in `threads`."""

    pid: int
    state: str
    cpu_seconds: float
    has_progressed: bool  # whether cpu_seconds grew since the previous scan


class ThreadScanner:
    """Scans all threads except the main one and those of synchronous runtimes."""

    def __init__(self) -> None:
        self.runtime_tids: set[int] = set()
        self.jax_tids: set[int] = set()
        self.statuses: dict[int, ThreadStatus] = {}
        self._classified_tids: set[int] = set()

    def scan_threads(self) -> dict[int, ThreadStatus]:
        """Return the status of each thread by its id, and keep it in `statuses`."""
        if not threads.HAS_PROC:
            status = ThreadStatus(os.getpid(), BLOCKED, 0.0, False)
            self.statuses = dict.fromkeys(list_python_threads(), status)
            return self.statuses
        pid_by_tid = threads.list_threads()
        if not self._classified_tids.issuperset(pid_by_tid):
            self._classify_threads(pid_by_tid)
        tids = [tid for tid in pid_by_tid if tid not in self.runtime_tids]
        self.statuses = {tid: self._read_status(pid_by_tid[tid], tid) for tid in tids}
        return self.statuses

    def _read_status(self, pid: int, tid: int) -> ThreadStatus:
        previous = self.statuses.get(tid)
        cpu_seconds = threads.read_cpu_seconds(pid, tid)
        has_progressed = previous is None or cpu_seconds > previous.cpu_seconds
        # JAX has dozens of threads on a large host. They only compute, so `stat` is enough.
        state = threads.read_state(pid, tid, classify_wait=tid not in self.jax_tids)
        return ThreadStatus(pid, state, cpu_seconds, has_progressed)

    def _classify_threads(self, pid_by_tid: dict[int, int]) -> None:
        """Assign each new native thread to the library that created it."""
        self._classified_tids.update(list_python_threads(), pid_by_tid.values())
        mappings: dict[int, list[tuple[int, int, str]]] = {}
        for tid in pid_by_tid.keys() - self._classified_tids:
            pid = pid_by_tid[tid]
            if pid not in mappings:
                mappings[pid] = threads.read_code_mappings(pid)
            library = threads.find_start_library(pid, tid, mappings[pid])
            if library is None and _is_starting(pid, tid):
                continue
            # A thread of unknown origin may belong to any library that the process has loaded.
            paths = [library] if library else [path for _, _, path in mappings[pid]]
            if any(_SYNCHRONOUS_RUNTIME.search(os.path.basename(path)) for path in paths):
                self.runtime_tids.add(tid)
            elif library and _JAX_RUNTIME.search(library):
                self.jax_tids.add(tid)
            self._classified_tids.add(tid)


class CpuMeter:
    """Sums the CPU time that the scanned threads use after this object is created."""

    def __init__(self, scanner: ThreadScanner, ignored_tids: set[int]) -> None:
        # No call here releases the GIL: a Python thread could finish and exit in the meantime.
        self._scanner, self._pid = scanner, os.getpid()
        self.python_tids = list_python_threads().keys() - ignored_tids
        self._first_seconds: dict[int, float] = {}
        self._last_seconds: dict[int, float] = {}
        if self.python_tids and threads.HAS_PROC:
            for tid in self.python_tids:
                self._first_seconds[tid] = threads.read_cpu_seconds(self._pid, tid)
            self._other_tids = scanner.runtime_tids | ignored_tids
            self._first_total_seconds = self._read_total_seconds()

    def record_scan(self, statuses: dict[int, ThreadStatus]) -> None:
        for tid, status in statuses.items():
            if status.cpu_seconds:
                self._first_seconds.setdefault(tid, status.cpu_seconds)
                self._last_seconds[tid] = status.cpu_seconds

    def list_busy_tids(self) -> set[int]:
        return {t for t in self._last_seconds if self._get_used_seconds(t) > WAKEUP_CPU_SECONDS}

    def _get_used_seconds(self, tid: int) -> float:
        return self._last_seconds[tid] - self._first_seconds[tid]

    def read_seconds(self) -> float:
        tids = self._last_seconds.keys() - self._scanner.runtime_tids
        seconds = sum(map(self._get_used_seconds, tids))
        if threads.HAS_PROC and self.python_tids - list_python_threads().keys():
            # Only the clock of the whole process includes a thread that has exited.
            return max(seconds, self._read_total_seconds() - self._first_total_seconds)
        return seconds

    def _read_total_seconds(self) -> float:
        other_seconds = sum(threads.read_cpu_seconds(self._pid, tid) for tid in self._other_tids)
        return time.process_time() - time.thread_time() - other_seconds


def list_python_threads() -> dict[int, Any]:
    """Return each `threading.Thread` but the main one by its native id, which needs Python 3.8."""
    threading = sys.modules.get("threading")
    if threading is None or threading.active_count() == 1:
        return {}
    # A _DummyThread represents a native thread that once called into Python.
    excluded_types = threading._MainThread, threading._DummyThread
    return {
        thread.native_id: thread
        for thread in threading.enumerate()
        if getattr(thread, "native_id", None) and not isinstance(thread, excluded_types)
    }


def get_executor_state(tid: int) -> str | None:
    """For a thread of `concurrent.futures`, return RUNNING inside a work item and else PARKED."""
    thread, state = list_python_threads().get(tid), None
    frame = sys._current_frames().get(thread.ident) if thread else None
    while frame:
        if _EXECUTOR_DIRECTORY in frame.f_code.co_filename:
            if frame.f_code.co_name == "run" and frame.f_code.co_filename.endswith("thread.py"):
                return RUNNING
            state = PARKED
        frame = frame.f_back
    return state


def _is_starting(pid: int, tid: int) -> bool:
    is_running = threads.read_state(pid, tid) == RUNNING
    return is_running and threads.read_cpu_seconds(pid, tid) < _STARTUP_CPU_SECONDS
