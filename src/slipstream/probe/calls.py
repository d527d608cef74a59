"""Times consecutive calls of a benchmark's function: a plain one, a generator or a coroutine."""

from __future__ import annotations

import inspect
import itertools
import timeit
from types import CoroutineType
from typing import Any, Callable

from . import awaiting


def get_arguments(benchmark: Any) -> tuple[Any, ...]:
    """Return the cache and the parameters. asv_runner 0.2 keeps both in one tuple."""
    has_separate_cache = hasattr(benchmark, "_build_params")
    return tuple(benchmark._build_params() if has_separate_cache else benchmark._current_params)


class CallTimer:
    """Times batches of calls to `function`.

    The first batch detects whether it returns an awaitable or a generator, which a decorator can
    hide. If it returns neither, later batches run the same loop as asv_runner.
    """

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self._function, self._arguments = function, arguments
        self._is_asynchronous = inspect.iscoroutinefunction(function)
        self._is_lazy = False
        self._plain_type: type = type(None)
        self._plain_timer: Any = None

    def time_calls(self, call_count: int, clock: Callable[[], float]) -> float:
        """Return the difference of `clock` across `call_count` calls."""
        if self._is_asynchronous:
            coroutine = self._time_awaited_calls(call_count, clock)
            return float(awaiting.get_loop().run_until_complete(coroutine))
        if self._plain_timer:
            self._plain_timer.timer = clock
            return float(self._plain_timer.timeit(call_count))
        seconds = timeit.Timer(self._call_and_complete, timer=clock).timeit(call_count)
        if not self._is_lazy:
            self._plain_timer = timeit.Timer(_bind_arguments(self._function, self._arguments))
        return seconds

    def _call_and_complete(self) -> None:
        result = self._function(*self._arguments)
        if type(result) is self._plain_type:
            return
        if awaiting.is_lazy(result):
            self._is_lazy, self._is_asynchronous = True, awaiting.is_asynchronous(result)
            awaiting.complete_result(result)
        else:
            self._plain_type = type(result)

    async def _time_awaited_calls(self, call_count: int, clock: Callable[[], float]) -> float:
        """Read the clock inside one task, so that entering the event loop is not timed."""
        function, arguments = self._function, self._arguments
        start = clock()
        for _ in itertools.repeat(None, call_count):
            result = function(*arguments)
            if type(result) is CoroutineType:
                result = await result
            if result is not None:
                await awaiting.await_result(result)
                result = None
        return clock() - start


def _bind_arguments(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Callable[[], Any]:
    def call_with_arguments() -> None:
        function(*arguments)

    return call_with_arguments if arguments else function
