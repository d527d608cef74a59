"""Reads the threads of this process and of its descendants from Linux's /proc."""

from __future__ import annotations

import contextlib
import ctypes
import os
import resource
import struct
import sys
import time

# PARKED is a futex wait without a timeout. BLOCKED is any other wait but a plain sleep.
RUNNING, SLEEPING, BLOCKED, PARKED, EXITED = "running", "sleeping", "blocked", "parked", "exited"

HAS_PROC = sys.platform == "linux" and os.path.isdir("/proc/self/task")
_PR_SET_CHILD_SUBREAPER = 36
_SYSCALL_NUMBERS = {
    "x86_64": {"sleep": (35, 230), "select": (23, 270), "futex": (202,), "robust_list": (274,)},
    "aarch64": {"sleep": (101, 115), "select": (72,), "futex": (98,), "robust_list": (100,)},
}.get(os.uname().machine, {})
# In glibc's thread descriptor, the start routine lies within this distance of the robust list.
_DESCRIPTOR_BYTES = 1024
_LIBC = ctypes.CDLL(None)
_subreaper_pids: list[int] = []


def become_subreaper() -> None:
    """Adopt the orphans of this process's forks, so that `list_threads` there still finds them."""
    if HAS_PROC and _LIBC.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0:
        _subreaper_pids.append(os.getpid())


def list_threads() -> dict[int, int]:
    """Return the process id of each thread id, except for this process's main thread."""
    current_pid = os.getpid()
    pid_by_tid = dict.fromkeys(_list_thread_ids(current_pid), current_pid)
    pids = []
    if has_started_child():
        parents = [*pid_by_tid.items(), *zip(_subreaper_pids, _subreaper_pids)]
        pids = [child for tid, pid in parents for child in _list_children(pid, tid)]
    for pid in pids:
        if pid not in pid_by_tid:
            for tid in _list_thread_ids(pid):
                pid_by_tid[tid] = pid
                pids += _list_children(pid, tid)
    pid_by_tid.pop(current_pid, None)
    return pid_by_tid


def read_state(pid: int, tid: int, classify_wait: bool = True) -> str:
    """Return the thread's state. A wait is BLOCKED unless `classify_wait` finds its type."""
    fields = _read_stat(pid, tid)
    if not fields or fields[0] in "ZX":
        return EXITED
    if fields[0] in "RD":
        return RUNNING
    if not classify_wait:
        return BLOCKED
    number, *arguments = _read_file(pid, tid, "syscall").split() or [""]
    if number == "running":
        return RUNNING
    if not (number.isdigit() and _SYSCALL_NUMBERS):
        return BLOCKED
    # Before Python 3.11, time.sleep is a select on no descriptors.
    is_empty_select = int(number) in _SYSCALL_NUMBERS["select"] and arguments[0] == "0x0"
    if int(number) in _SYSCALL_NUMBERS["sleep"] or is_empty_select:
        return SLEEPING
    is_parked = int(number) in _SYSCALL_NUMBERS["futex"] and arguments[3] == "0x0"
    return PARKED if is_parked else BLOCKED


def read_cpu_seconds(pid: int, tid: int) -> float:
    """Return a thread's CPU time, or 0 if it has exited. In another process it lags by a tick."""
    if pid == os.getpid():
        try:
            return time.clock_gettime(~tid << 3 | 6)  # the kernel's MAKE_THREAD_CPUCLOCK
        except OSError:
            return 0.0
    statistics = _read_file(pid, tid, "schedstat").split()
    if statistics:
        return int(statistics[0]) / 1e9
    return sum(map(int, _read_stat(pid, tid)[11:13])) / os.sysconf("SC_CLK_TCK")


def read_code_mappings(pid: int) -> list[tuple[int, int, str]]:
    """Return the start address, end address and path of each executable mapping."""
    mappings = []
    for line in _read_file(pid, pid, "maps").splitlines():
        if " r-xp " in line:
            addresses, *_, path = line.split(None, 5)
            start, end = addresses.split("-")
            mappings.append((int(start, 16), int(end, 16), path))
    return mappings


def find_start_library(pid: int, tid: int, mappings: list[tuple[int, int, str]]) -> str | None:
    """Return the path of the library that holds a thread's start routine, or None if unknown.

    get_robust_list(2) gives an address inside glibc's descriptor of the thread, once the thread
    has started. The first code address after it is the argument of pthread_create.
    """
    head, size = ctypes.c_void_p(), ctypes.c_size_t()
    for number in _SYSCALL_NUMBERS.get("robust_list", ()):
        _LIBC.syscall(number, tid, ctypes.byref(head), ctypes.byref(size))
    if head.value:
        with contextlib.suppress(OSError, struct.error), open(f"/proc/{pid}/mem", "rb", 0) as file:
            descriptor = os.pread(file.fileno(), _DESCRIPTOR_BYTES, head.value)
            for (word,) in struct.iter_unpack("P", descriptor):
                for start, end, path in mappings if word else ():
                    if start <= word < end:
                        return path
    return None


def has_started_child() -> bool:
    """Return whether this process has or had a child. True if the platform cannot report it."""
    if resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss or not hasattr(os, "waitid"):
        return True
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _list_thread_ids(pid: int) -> list[int]:
    try:
        return list(map(int, os.listdir(f"/proc/{pid}/task")))
    except OSError:
        return []


def _list_children(pid: int, tid: int) -> list[int]:
    return list(map(int, _read_file(pid, tid, "children").split()))


def _read_stat(pid: int, tid: int) -> list[str]:
    """Return the fields after the thread's name, which may contain spaces."""
    return _read_file(pid, tid, "stat").rpartition(")")[2].split()


def _read_file(pid: int, tid: int, name: str) -> str:
    """Return an empty string if the thread has exited or the kernel lacks the file."""
    try:
        with open(f"/proc/{pid}/task/{tid}/{name}", "rb", 0) as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""
