"""Gives the interpreter of a `timeraw_` benchmark the same waits as a `time_` benchmark."""

from __future__ import annotations

import os
import textwrap
import time
from typing import Any, Callable

from .background import BackgroundMonitor, BackgroundWorkError
from .clock import DrainingClock

_ERROR_PREFIX = f"{BackgroundWorkError.__name__}: "
# timeit runs the setup code in the function whose parameter `_timer` is the clock. The modules
# that the probe loads are removed again, since the benchmark may be timing their import.
_BOOTSTRAP = """
import sys
modules, finders = dict(sys.modules), dict(sys.path_importer_cache)
package = sys.modules["_slipstream_probe"] = type(sys)("_slipstream_probe")
package.__path__ = [{directory!r}]
timer = __import__("_slipstream_probe.timeraw").timeraw.RawClock({synchronize})
for name in set(sys.modules) - set(modules):
    if not name.startswith("_slipstream_probe"):
        del sys.modules[name]
for path in set(sys.path_importer_cache) - set(finders):
    del sys.path_importer_cache[path]
"""


class RawClock:
    """The timer in the benchmark's interpreter, which calls it once to start and once to stop."""

    def __init__(self, synchronize: bool) -> None:
        self._clock = DrainingClock(time.perf_counter, synchronize, cold_cache=False)
        self._clock.uses_events = False
        self._monitor = BackgroundMonitor(is_single_call=True) if synchronize else None
        self._is_running = False

    def __call__(self) -> float:
        if self._is_running:
            reading = self._clock()
            extra_seconds = self._monitor and self._monitor.end_call(self._clock.measure_drain)
            return reading + (extra_seconds or 0.0)
        self._is_running = True
        self._clock.prepare_interval()
        if self._monitor:
            self._monitor.start_call()
        return self._clock()


def install_clock(function: Callable[..., Any], synchronize: bool) -> Callable[..., Any]:
    """Wrap a `timeraw_` function, so that the setup code it returns installs a RawClock."""
    directory = os.path.dirname(os.path.abspath(__file__))
    # In hexadecimal, since asv_runner pastes the code into a string literal.
    source = _BOOTSTRAP.format(directory=directory, synchronize=synchronize).encode().hex()
    prefix = f"_timer = {{}}; exec(bytes.fromhex('{source}'), _timer); _timer = _timer['timer']\n"

    def get_code(*arguments: Any) -> tuple[str, str]:
        code = function(*arguments)
        statement, setup = code if isinstance(code, tuple) else (code, "")
        return statement, prefix + textwrap.dedent(setup)

    return get_code


def raise_background_error(error: RuntimeError) -> None:
    """Raise the interpreter's BackgroundWorkError, if `error` contains the traceback of one."""
    _, separator, message = str(error).rpartition(_ERROR_PREFIX)
    if separator:
        raise BackgroundWorkError(message.strip()) from None
