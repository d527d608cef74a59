"""Runs the awaitables and generators that the suite's functions return, on one event loop."""

from __future__ import annotations

import functools
import re
import warnings
from collections import deque
from collections.abc import Awaitable
from types import AsyncGeneratorType, GeneratorType, MethodType
from typing import Any, Callable

_SUITE_FUNCTION = re.compile(r"(?i)(time|timeraw|mem|peakmem|track)_|set_?up|tear_?down")
_loops: list[Any] = []


def get_loop() -> Any:
    """Return the event loop of all hooks and calls: the suite's current loop, or a new one."""
    if not _loops or _loops[0].is_closed():
        import asyncio  # on first use, since it takes longer than a round's samples

        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            try:
                loop = asyncio.get_event_loop()
            except RuntimeError:
                loop = None
        if loop is None or loop.is_closed():
            loop = asyncio.new_event_loop()
            asyncio.set_event_loop(loop)
        _loops[:] = [loop]
    return _loops[0]


def list_tasks() -> set[Any]:
    """Return the unfinished tasks of the event loop, if there is a loop."""
    if not _loops or _loops[0].is_closed():
        return set()
    import asyncio

    return asyncio.all_tasks(_loops[0])


def run_loop_once() -> None:
    loop = get_loop()
    loop.call_soon(loop.stop)
    loop.run_forever()


def is_asynchronous(result: Any) -> bool:
    return isinstance(result, (Awaitable, AsyncGeneratorType))


def is_lazy(result: Any) -> bool:
    """Return whether `complete_result` has anything to run."""
    return is_asynchronous(result) or _is_suite_generator(result)


def _is_suite_generator(result: Any) -> bool:
    """Return whether `result` is the body of a benchmark or a hook, and not a value of one."""
    # A generator that a plain function returns may be endless, and asv does not run it.
    return isinstance(result, GeneratorType) and bool(_SUITE_FUNCTION.match(result.__name__))


async def await_result(result: Any) -> Any:
    """Await `result`, and what that returns, until the value is not awaitable."""
    while is_asynchronous(result):
        if isinstance(result, AsyncGeneratorType):
            async for _ in result:
                pass
            return None
        awaitable, result = result, await result
        if result is awaitable:  # such as a client that connects when awaited
            break
    return result


def complete_result(result: Any) -> Any:
    """Return the value of an awaitable, exhaust a generator, and pass anything else through."""
    if is_asynchronous(result):
        result = get_loop().run_until_complete(await_result(result))
    if _is_suite_generator(result):
        deque(result, maxlen=0)
    return result


def make_synchronous(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `function` with `complete_result`. A method stays one, which asv_runner checks."""
    if isinstance(function, MethodType):
        return MethodType(make_synchronous(function.__func__), function.__self__)

    @functools.wraps(function)
    def call_and_complete(*arguments: Any) -> Any:
        return complete_result(function(*arguments))

    return call_and_complete


def make_hooks_synchronous(benchmark: Any) -> None:
    """Let asv_runner call a benchmark's setup, teardown and setup_cache, whatever their kind."""
    benchmark._setups = list(map(make_synchronous, benchmark._setups))
    benchmark._teardowns = list(map(make_synchronous, benchmark._teardowns))
    if benchmark._setup_cache is not None:
        benchmark._setup_cache = make_synchronous(benchmark._setup_cache)
