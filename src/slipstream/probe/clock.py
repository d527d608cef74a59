"""A benchmark's timer, wrapped so that it waits for the work that CUDA and JAX have queued."""

from __future__ import annotations

import re
import sys
import time
from types import BuiltinFunctionType, FrameType
from typing import Any, Callable, NamedTuple

from . import cuda, jax_fence

# Libraries name their event timing `elapsed_time`, `get_elapsed_time`, `cuEventElapsedTime`...
_DEVICE_TIMER_NAME = re.compile(r"(?i)elapsed|time_till|time_since|globaltimer")
_HOST_CLOCK_NAME = re.compile(
    r"(perf_counter|monotonic|process_time|thread_time|clock_gettime)(_ns)?"
    r"|default_timer|gettimeofday|getrusage"
)
# These are too common as names of variables, and count only as built-in functions that were called.
_HOST_CLOCK_FUNCTIONS = {"time", "time_ns", "times", "now", "utcnow"}


class TimeBreakdown(NamedTuple):
    """The launch time and the device time of one interval or sample."""

    launch_seconds: float  # until the benchmark returned
    device_seconds: float | None  # between events on the GPU, if they were used


class DeviceQueues:
    """The JAX devices and CUDA contexts that are in use when this object is created."""

    def __init__(self) -> None:
        self._driver = cuda.load_driver()
        self._fences = jax_fence.prepare_fences()
        self.contexts = self._driver.list_contexts() if self._driver else []

    def __bool__(self) -> bool:
        return bool(self._fences or self.contexts)

    def drain_devices(self, event_timer: cuda.EventTimer | None = None) -> None:
        """Wait for all queued work, and record its end in `event_timer`."""
        # Wait for JAX first, since its threads may not have submitted their work to CUDA yet.
        if self._fences:
            jax_fence.wait_for_fences(self._fences)
        if event_timer:
            event_timer.record_end()
        if self._driver:
            self._driver.drain_contexts(self.contexts)


class DrainingClock:
    """A timer that drains the devices before the clock starts, and again before it stops.

    With `synchronize` false, or a device timer, the second drain follows the reading.
    timeit calls its timer in pairs, so calls alternate between starting and stopping.
    """

    def __init__(self, timer: Callable[[], float], synchronize: bool, cold_cache: bool) -> None:
        self._driver, self._timer = cuda.load_driver(), timer
        self._drains_before_reading, self._cold_cache = synchronize, cold_cache
        self.is_device_timer: bool | None = None
        self._queues: Any = None
        self._event_timer: cuda.EventTimer | None = None
        self._start_time: float | None = None
        self.uses_events = True
        self.intervals: list[TimeBreakdown] = []
        self.last_seconds = self.total_seconds = 0.0
        self.gpus: set[str] = set()

    def __call__(self) -> float:
        start_time = self._start_time
        return self._start_interval() if start_time is None else self._stop_interval(start_time)

    def begin_sample(self) -> None:
        """Begin a sample, which may consist of several intervals."""
        self.intervals, self.total_seconds = [], 0.0

    def prepare_interval(self) -> None:
        """Wait for the work of setup. Call this before each pair of readings."""
        self._queues, self._start_time = DeviceQueues(), None
        if self._queues and self.is_device_timer is None:
            self.is_device_timer = _is_device_timer(self._timer)
            self._drains_before_reading &= not self.is_device_timer
        self._queues.drain_devices()

    def measure_drain(self) -> float:
        """Return the seconds that it takes to drain the devices once more."""
        start_time = time.perf_counter()
        self._queues.drain_devices()
        return time.perf_counter() - start_time

    def _start_interval(self) -> float:
        self._queues.drain_devices()  # a thread from setup may have queued more
        contexts, self._event_timer = self._queues.contexts, None
        if self._driver and contexts:
            if self._cold_cache:
                self._driver.flush_l2(contexts)
            if self.uses_events:
                self._event_timer = cuda.EventTimer(self._driver, contexts)
        # Record the event last, to exclude host work, unless that would delay the reading.
        if self._event_timer and not self._drains_before_reading:
            self._event_timer.record_start()
        reading = self._timer()
        if self._event_timer and self._drains_before_reading:
            self._event_timer.record_start()
        self._start_time = time.perf_counter()
        return reading

    def _stop_interval(self, start_time: float) -> float:
        launch_end_time = time.perf_counter()
        if self._drains_before_reading and self._queues:
            self._queues.drain_devices(self._event_timer)
            reading = self._timer()
        else:
            reading = self._timer()
            self._queues.drain_devices(self._event_timer)
        new_contexts = []
        if self._driver:
            # Listing contexts takes time, so it comes after the clock has been read.
            contexts = self._driver.list_contexts()
            new_contexts = [context for context in contexts if context not in self._queues.contexts]
            if new_contexts:
                self._driver.drain_contexts(new_contexts)
                reading = self._timer() if self._drains_before_reading else reading
            self.gpus.update(map(self._driver.get_context_uuid, contexts))
        self.last_seconds = time.perf_counter() - start_time
        self.total_seconds += self.last_seconds
        event_seconds = self._event_timer.read_seconds() if self._event_timer else None
        device_seconds = None if new_contexts else event_seconds
        self.intervals.append(TimeBreakdown(launch_end_time - start_time, device_seconds))
        self._start_time = None
        return reading


def _is_device_timer(timer: Callable[[], float]) -> bool:
    """Return whether a traced call of `timer` reads GPU event times and no host clock.

    Both advance with real time, so only the code that they run distinguishes them. A timer of
    unknown kind counts as a host clock: a needless drain adds microseconds to a sample, and a
    missing one excludes all the device's work.
    """
    if timer is time.perf_counter or isinstance(timer, BuiltinFunctionType):
        return False
    names: set[str] = set()
    builtin_names: set[str] = set()

    def record_names(frame: FrameType, event: str, function: Any) -> None:
        if event == "call":
            names.update(frame.f_code.co_names)
        elif event == "c_call":
            builtin_names.add(function.__name__)

    timer()  # the first reading may import or initialise a library
    previous_profiler = sys.getprofile()
    sys.setprofile(record_names)
    try:
        timer()
    finally:
        sys.setprofile(previous_profiler)
    names |= builtin_names
    if builtin_names & _HOST_CLOCK_FUNCTIONS or any(map(_HOST_CLOCK_NAME.fullmatch, names)):
        return False
    return any(map(_DEVICE_TIMER_NAME.search, names))
