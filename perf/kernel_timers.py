"""Timers for competing implementations. Each returns the median seconds per named call."""

import statistics
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

Calls = dict[str, Callable[[], Any]]
Seconds = dict[str, float]


def _measure_medians(
    calls: Calls, rounds: int, measure: Callable[[Callable[[], Any]], float]
) -> Seconds:
    for call in calls.values():
        call()  # warm-up: compiles kernels and caches plans
    samples = [[measure(call) for call in calls.values()] for _ in range(rounds)]
    return dict(zip(calls, map(statistics.median, zip(*samples, strict=True)), strict=True))


def _time_call(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def time_alternating(calls: Calls) -> Seconds:
    """Alternate single calls, so that each runs while the previous call's threads still spin."""
    return _measure_medians(calls, 7, _time_call)


def time_in_batches(calls: Calls) -> Seconds:
    """Time three batches per call, each started after spinning threads have become idle."""

    def time_batch(call: Callable[[], Any]) -> float:
        for _ in range(100):
            cpu_start = time.process_time()
            time.sleep(0.005)
            if time.process_time() - cpu_start < 0.001:
                break
        count = min(1000, max(1, int(0.02 / _time_call(call))))
        return statistics.median(_time_call(call) for _ in range(count))

    return _measure_medians(calls, 3, time_batch)


class GpuTimer:
    """Timers for calls that launch GPU work."""

    def __init__(self, cupy: ModuleType) -> None:
        self._cupy = cupy
        # Reading this takes long enough for the timed launch to be enqueued meanwhile.
        self._eviction_buffer = cupy.ones(
            4 * cupy.cuda.Device().attributes["L2CacheSize"], "float32"
        )

    def time_cold_cache(self, calls: Calls) -> Seconds:
        """Measure device time, with none of the input in the L2 cache."""
        return _measure_medians(calls, 20, self._time_cold_call)

    def time_until_idle(self, calls: Calls) -> Seconds:
        """Measure wall time until the device is idle, including Python overhead."""
        synchronize = self._cupy.cuda.runtime.deviceSynchronize
        return _measure_medians(
            calls, 20, lambda call: (synchronize(), _time_call(lambda: (call(), synchronize())))[1]
        )

    def measure_bandwidth(self) -> float:
        """Return memory bandwidth in bytes per second, counting a copy's reads and writes."""
        target = self._cupy.empty_like(self._eviction_buffer)
        copy = self.time_cold_cache(
            {"copy": lambda: self._cupy.copyto(target, self._eviction_buffer)}
        )
        return 2 * target.nbytes / copy["copy"]

    def _time_cold_call(self, call: Callable[[], Any]) -> float:
        start, end = self._cupy.cuda.Event(), self._cupy.cuda.Event()
        # Evict by reading: dirty cache lines would be written back during the timed region.
        self._eviction_buffer.sum()
        start.record()
        call()
        end.record()
        end.synchronize()
        return self._cupy.cuda.get_elapsed_time(start, end) / 1000
