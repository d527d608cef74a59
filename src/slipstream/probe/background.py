"""Detects work that a timed call leaves running on a thread, in a child or in an asyncio task.

Before the clock starts, the monitor waits for the work of `setup`. What does not finish is a
service, such as a server. After the clock stops, it waits again and measures the remaining work.
"""

from __future__ import annotations

import os
from collections import Counter
from time import monotonic, sleep
from typing import Callable

from . import activity, awaiting
from .activity import CpuMeter, ThreadScanner, ThreadStatus, get_executor_state, list_python_threads
from .threads import BLOCKED, EXITED, PARKED, RUNNING, SLEEPING

_POLL_SECONDS = 2e-4
# Seconds to wait for the work of setup: usually, and for a new thread once setup is known to start
# services. JAX and executors, which run jobs and rarely services, get _WORK_TIMEOUT.
_SETUP_TIMEOUT, _SERVICE_SETUP_TIMEOUT = 0.25, 0.002
# Seconds to wait after a call: for a new thread that may be a service, and for any other.
_NEW_SERVICE_TIMEOUT, _WORK_TIMEOUT = 1.0, 10.0
# A thread needs some time to become idle after it has delivered its result. Remaining work is
# negligible up to the length of the call, within these seconds, or up to this fraction of the call.
_MIN_TOLERANCE, _MAX_TOLERANCE, _RELATIVE_TOLERANCE = 2e-4, 1e-3, 0.05
# A call that leaves work adds 1 to a score, and any other call subtracts _SCORE_DECAY. So a pool
# that starts on the first call passes, and work on every call or every other call fails.
_FAILING_SCORE, _SCORE_DECAY = 2.5, 0.25
_CONTROL_SECONDS = 0.2


class BackgroundWorkError(RuntimeError):
    """The benchmark returned while work that it started was still running."""


class _WaitSummary:
    """The thread activity that one `_wait_until_idle` observed."""

    def __init__(self) -> None:
        self.elapsed_seconds = self.work_seconds = 0.0
        self.poll_counts: Counter[int] = Counter()  # by thread id, the scans that found it active
        self.running_counts: Counter[int] = Counter()
        self.has_run_suite_thread = False
        self.busy_tids: set[int] = set()
        self.timed_out_tids: set[int] = set()


class BackgroundMonitor:
    """Detects the work that a timed call leaves running.

    Call `start_call` after setup and `end_call` after the call, both outside the timed region.
    With `is_single_call`, the first call is the sample and cannot be repeated.
    """

    def __init__(self, is_single_call: bool = False) -> None:
        self._is_single_call = is_single_call
        self._scanner = ThreadScanner()
        # Services that compute are ignored. For those that sleep in a loop, CPU time still counts.
        self._computing_tids: set[int] = set()
        self._polling_tids: set[int] = set()
        self._periodic_tids: set[int] = set()
        self._initial_tids: set[int] | None = None
        self._initial_tasks: set[object] = set()
        self._previous_tids: set[int] = set()
        self._has_services = False
        self._new_threads_may_block = False
        self._call_count, self._score, self._start_time = 0, 0.0, 0.0

    @property
    def has_active_services(self) -> bool:
        """Whether any thread is ignored, so that work handed to it would go unnoticed."""
        return bool(self._computing_tids or self._polling_tids or self._periodic_tids)

    def start_call(self) -> None:
        self._previous_tids = set(self._scanner.statuses)
        self._initial_tids, self._initial_tasks = None, awaiting.list_tasks()
        if self._computing_tids or self._polling_tids:
            self._remove_idle_services()
        summary = self._wait_until_idle(self._get_setup_timeout)
        if summary.timed_out_tids:
            self._has_services = True
            self._add_services(summary)
        self._initial_tids = set(self._scanner.statuses)
        self._start_time = monotonic()

    def end_call(self, measure_drain: Callable[[], float] | None = None) -> float | None:
        """Return seconds to add to the sample, or None if the sample must be taken again.

        `measure_drain` returns the seconds of device work that other threads queued too late.
        Raises BackgroundWorkError if the benchmark leaves work running call after call.
        """
        call_seconds = monotonic() - self._start_time
        summary = self.wait_for_call()
        if measure_drain and summary.has_run_suite_thread:
            summary.work_seconds += measure_drain()
        self._call_count += 1
        tolerance = min(max(call_seconds, _MIN_TOLERANCE), _MAX_TOLERANCE)
        tolerance = max(tolerance, _RELATIVE_TOLERANCE * call_seconds)
        if summary.work_seconds <= tolerance:
            self._score = max(self._score - _SCORE_DECAY, 0)
            return 0.0
        if summary.busy_tids and summary.busy_tids <= self._scanner.jax_tids:
            return summary.elapsed_seconds  # such as a transfer, which no JAX fence waits for
        is_stuck = any(self._get_call_timeout(t) == _WORK_TIMEOUT for t in summary.timed_out_tids)
        if summary.timed_out_tids and not is_stuck:
            states = {self._scanner.statuses.get(tid) for tid in summary.timed_out_tids}
            self._add_services(summary)
            if all(status and status.state == BLOCKED for status in states):
                self._new_threads_may_block = True
                return 0.0
            if self._is_single_call and not summary.timed_out_tids & self._computing_tids:
                return 0.0
        self._score += 1
        if not (is_stuck or self._is_single_call or self._score >= _FAILING_SCORE):
            return None
        if not is_stuck and self._find_periodic_threads(summary, call_seconds):
            self._score = 0
            return 0.0
        raise BackgroundWorkError(
            f"the benchmark returned with {summary.work_seconds * 1e3:.3g} ms or more of work "
            "still running on a thread, in a child process or in an asyncio task. Wait for it in "
            "the benchmark, as with join() or shutdown(), or set `synchronize = False` to time "
            "the launch alone"
        )

    def wait_for_call(self) -> _WaitSummary:
        """Wait for the work that began since `start_call`."""
        return self._wait_until_idle(self._get_call_timeout)

    def _get_setup_timeout(self, tid: int) -> float:
        if tid in self._scanner.jax_tids:
            return _WORK_TIMEOUT
        if self._has_services and tid not in self._previous_tids:
            return _SERVICE_SETUP_TIMEOUT
        return _WORK_TIMEOUT if get_executor_state(tid) else _SETUP_TIMEOUT

    def _get_call_timeout(self, tid: int) -> float:
        """Only a new thread may be a service: one that is blocked, a daemon or a native one."""
        status, thread = self._scanner.statuses.get(tid), list_python_threads().get(tid)
        if not (status and self._is_new(tid)) or tid in self._scanner.jax_tids:
            return _WORK_TIMEOUT
        if get_executor_state(tid):
            return _WORK_TIMEOUT
        is_foreground = status.pid == tid or (thread and not thread.daemon)
        return _WORK_TIMEOUT if is_foreground and status.state != BLOCKED else _NEW_SERVICE_TIMEOUT

    def _is_new(self, tid: int) -> bool:
        return self._initial_tids is not None and tid not in self._initial_tids

    def _is_waiting_in_job(self, tid: int, status: ThreadStatus) -> bool:
        """Return whether a thread that is off the CPU is in the middle of a job."""
        if tid in self._polling_tids or status.state not in (SLEEPING, BLOCKED):
            return False
        if status.state == SLEEPING:
            return True
        thread, executor_state = list_python_threads().get(tid), get_executor_state(tid)
        if executor_state:
            return executor_state == RUNNING
        if thread is None and status.pid != tid:
            return False
        # A daemon or a child that the first call starts is usually a pool or a monitor.
        is_lazy_service = (thread is None or thread.daemon) and not self._call_count
        return self._is_new(tid) and not (is_lazy_service or self._new_threads_may_block)

    def _wait_until_idle(self, get_timeout: Callable[[int], float]) -> _WaitSummary:
        """Poll until each thread is idle, or has been active for `get_timeout(tid)` seconds."""
        summary, scanner = _WaitSummary(), self._scanner
        ignored_tids = self._computing_tids | self._periodic_tids
        meter = CpuMeter(scanner, ignored_tids)
        start_time = scan_time = monotonic()
        waiting_tids: set[int] = set()
        waiting_seconds, rescan_count = 0.0, 0
        while True:
            tasks = awaiting.list_tasks() - self._initial_tasks
            if tasks:
                awaiting.run_loop_once()
            statuses = {t: s for t, s in scanner.scan_threads().items() if t not in ignored_tids}
            if not (statuses or tasks or meter.python_tids or summary.poll_counts):
                break
            meter.record_scan(statuses)
            progressed_tids = {tid for tid, status in statuses.items() if status.has_progressed}
            progressed_tids -= scanner.jax_tids
            if progressed_tids or meter.python_tids - statuses.keys():
                summary.has_run_suite_thread = True
            previous_time, scan_time = scan_time, monotonic()
            running_tids = {tid for tid, status in statuses.items() if status.state == RUNNING}
            previous_waiting_tids = waiting_tids
            waiting_tids = {t for t, s in statuses.items() if self._is_waiting_in_job(t, s)}
            if tasks or previous_waiting_tids & waiting_tids:
                waiting_seconds += scan_time - previous_time
            summary.elapsed_seconds = scan_time - start_time
            summary.running_counts.update(running_tids)
            summary.poll_counts.update(running_tids | waiting_tids)
            if summary.elapsed_seconds > _NEW_SERVICE_TIMEOUT:
                self._initial_tasks |= tasks
            for tid in running_tids | waiting_tids:
                if summary.elapsed_seconds > get_timeout(tid):
                    summary.timed_out_tids.add(tid)
                    ignored_tids.add(tid)
            if tasks or (running_tids | waiting_tids) - ignored_tids:
                rescan_count = 0
                sleep(_POLL_SECONDS)
            elif rescan_count < 2 and progressed_tids:
                rescan_count += 1  # a thread may have woken one that the scan had already passed
            else:
                break
        if summary.elapsed_seconds:
            # CPU time excludes the scheduler's delays, and elapsed time its accounting lag.
            work_seconds = max(meter.read_seconds(), waiting_seconds)
            summary.work_seconds = min(work_seconds, summary.elapsed_seconds)
            summary.busy_tids = meter.list_busy_tids().union(summary.poll_counts)
        return summary

    def _add_services(self, summary: _WaitSummary) -> None:
        # Threads that compete for the GIL alternately appear blocked, so not all time out.
        for tid, poll_count in summary.poll_counts.items():
            status = self._scanner.statuses.get(tid)
            if status and status.state not in (PARKED, EXITED):
                is_computing = 2 * summary.running_counts[tid] > poll_count
                (self._computing_tids if is_computing else self._polling_tids).add(tid)

    def _remove_idle_services(self) -> None:
        """Monitor a thread again once it is idle: it was a worker with a long job from setup."""
        idle_states = {os.getpid(): (PARKED, EXITED)}
        active_tids = {
            tid
            for tid, status in self._scanner.scan_threads().items()
            if status.state not in idle_states.get(status.pid, (BLOCKED, PARKED, EXITED))
        }
        self._computing_tids &= active_tids
        self._polling_tids &= active_tids

    def _find_periodic_threads(self, summary: _WaitSummary, call_seconds: float) -> bool:
        """Observe a control interval without a call, and ignore a thread that is active in it."""
        live_tids = summary.busy_tids & self._scanner.statuses.keys()
        cpu_seconds = {tid: 0.0 for tid in live_tids if not self._is_new(tid)}
        deadline = monotonic() + max(_CONTROL_SECONDS, 2 * call_seconds)
        while cpu_seconds and monotonic() < deadline:
            previous_statuses = self._scanner.statuses
            sleep(_POLL_SECONDS)
            statuses = self._scanner.scan_threads()
            for tid in cpu_seconds.keys() & statuses.keys() & previous_statuses.keys():
                increase = statuses[tid].cpu_seconds - previous_statuses[tid].cpu_seconds
                cpu_seconds[tid] += increase if increase > activity.WAKEUP_CPU_SECONDS else 0
                is_waiting = statuses[tid].state == SLEEPING and tid not in self._polling_tids
                if is_waiting or cpu_seconds[tid] > summary.work_seconds / 2:
                    self._periodic_tids.add(tid)
                    return True
        return False
