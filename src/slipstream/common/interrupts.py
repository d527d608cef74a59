"""Delivers Ctrl-C, SIGTERM, SIGHUP and a deadline as exceptions that cannot be lost.

Python discards an exception that a signal handler raises within a fork hook or a finalizer, and
a library may catch one. So SIGALRM raises it again whenever the previous one no longer exists.
One that still exists is unwinding the stack, and its cleanup is not disturbed.
"""

import contextlib
import gc
import math
import signal
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any

_CHECK_INTERVAL_SECONDS = 0.5
_MIN_DELAY_SECONDS, _MAX_DELAY_SECONDS = 1e-3, 1e8


class _Interrupt(KeyboardInterrupt):
    """Unlike its base class, it supports weak references."""


class _DeadlineInterrupt(_Interrupt):
    """The timeout of `run_with_timeout` has expired."""


_pending_type: type[_Interrupt] | None = None
_live_exceptions: "weakref.WeakSet[_Interrupt]" = weakref.WeakSet()


@contextlib.contextmanager
def handle_interrupts() -> Iterator[None]:
    """Raise KeyboardInterrupt on a signal, and again until one leaves this context."""
    previous_hook = sys.unraisablehook

    def handle_unraisable(event: Any) -> None:
        if isinstance(event.exc_value, _Interrupt):
            _schedule_interrupt(type(event.exc_value), _MIN_DELAY_SECONDS)
        else:
            previous_hook(event)

    signal.signal(signal.SIGALRM, _handle_alarm)
    signal.signal(signal.SIGTERM, _handle_signal)  # a cancelled CI job cleans up too
    for number in (signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _handle_signal)
    sys.unraisablehook = handle_unraisable
    try:
        yield
    finally:
        _schedule_interrupt(None)
        sys.unraisablehook = previous_hook


def run_with_timeout(function: Callable[[], object], timeout_seconds: float) -> bool:
    """Return whether `function` finished in time. Requires `handle_interrupts`."""
    try:
        try:
            if timeout_seconds < math.inf and _pending_type is None:
                delay_seconds = min(max(timeout_seconds, _MIN_DELAY_SECONDS), _MAX_DELAY_SECONDS)
                _schedule_interrupt(_DeadlineInterrupt, delay_seconds)
            function()
        finally:
            _cancel_deadline()
    except _DeadlineInterrupt:
        _cancel_deadline()  # it may have been raised within the first call
        return False
    return True


def _cancel_deadline() -> None:
    if _pending_type is _DeadlineInterrupt:
        _schedule_interrupt(None)


def _schedule_interrupt(exception_type: type[_Interrupt] | None, delay_seconds: float = 0) -> None:
    global _pending_type
    _pending_type = exception_type
    signal.setitimer(signal.ITIMER_REAL, delay_seconds, _CHECK_INTERVAL_SECONDS)


def _handle_signal(*_: object) -> None:
    _schedule_interrupt(_Interrupt, _CHECK_INTERVAL_SECONDS)
    raise _create_exception(_Interrupt)


def _handle_alarm(*_: object) -> None:
    if _live_exceptions:
        gc.collect()  # a reference cycle may hold one that was caught
    if _pending_type and not _live_exceptions:
        raise _create_exception(_pending_type)


def _create_exception(exception_type: type[_Interrupt]) -> _Interrupt:
    """Use a separate frame: a local variable of the raising frame would keep it alive."""
    _live_exceptions.add(exception := exception_type())
    return exception
