"""A thread pool that parallelizes NumPy calls, which release the GIL."""

import contextlib
import contextvars
import ctypes
import functools
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Job = TypeVar("Job")

# More threads would contend for the GIL between calls.
MAX_THREADS = 8


def get_thread_count() -> int:
    """Return one thread per available core, up to MAX_THREADS and the BLAS thread limit."""
    has_affinity = hasattr(os, "sched_getaffinity")
    core_count = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    limit = os.environ.get("OPENBLAS_NUM_THREADS") or os.environ.get("OMP_NUM_THREADS", "")
    outer_limit = limit.partition(",")[0].strip()
    if outer_limit.isdecimal() and int(outer_limit) > 0:
        core_count = min(core_count, int(outer_limit))
    return min(core_count, MAX_THREADS)


def run_parallel(function: Callable[[Job], None], jobs: Sequence[Job], thread_count: int) -> None:
    """Call `function` on every job, using up to `thread_count` threads.

    The calling thread also takes jobs, so a worker that starts slowly causes no delay.
    """
    pending = deque(jobs)

    def run_pending_jobs() -> None:
        try:
            while True:
                try:
                    job = pending.popleft()
                except IndexError:
                    return
                function(job)
        finally:
            pending.clear()  # stops the other threads after an error or KeyboardInterrupt

    futures = []
    if (worker_count := min(thread_count, len(jobs)) - 1) > 0:
        pool = _get_pool()
        pool.exclude_current_core()
        with contextlib.suppress(RuntimeError):  # raised during interpreter shutdown
            for _ in range(worker_count):
                # The context carries `numpy.errstate`.
                futures.append(pool.submit(contextvars.copy_context().run, run_pending_jobs))
    run_pending_jobs()
    for future in futures:
        if not future.cancel():
            future.result()


class _WorkerPool(ThreadPoolExecutor):
    """A thread pool that can set the CPU affinity of its workers."""

    def __init__(self) -> None:
        self._thread_ids: list[int] = []
        self._get_current_core = ctypes.CDLL(None).sched_getcpu if sys.platform == "linux" else None
        super().__init__(MAX_THREADS - 1, "slipkernels", self._register_thread)

    def _register_thread(self) -> None:
        self._thread_ids.append(threading.get_native_id())

    def exclude_current_core(self) -> None:
        """Remove the caller's core from the affinity of every worker.

        Idle BLAS threads spin, so Linux finds no idle core and would wake workers on the
        caller's.
        """
        if self._get_current_core:
            other_cores = os.sched_getaffinity(0) - {self._get_current_core()}
            with contextlib.suppress(OSError):  # affinity only affects performance
                for thread_id in self._thread_ids:
                    os.sched_setaffinity(thread_id, other_cores)


_get_pool = functools.cache(_WorkerPool)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_pool.cache_clear)  # threads do not survive a fork
