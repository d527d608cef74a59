"""Sends log records to stderr. Modules log through `logging.getLogger(__name__)`."""

import contextlib
import logging
import sys

from .masking import mask_message
from .text import escape_controls

_LEVELS = [logging.WARNING, logging.INFO, logging.DEBUG]
_logger = logging.getLogger("slipstream")


class _StderrHandler(logging.Handler):
    """Prints each distinct warning once, above any progress bar."""

    def __init__(self) -> None:
        super().__init__()
        self._printed_warnings: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        source = "" if record.name.startswith("slipstream") else f"{record.name}: "
        line = f"{record.levelname.lower()}: {source}{record.getMessage()}"
        if record.exc_info:
            line += f": {record.exc_info[1]!r}"
        if record.levelno >= logging.WARNING and not source:
            if line in self._printed_warnings:
                return
            self._printed_warnings.add(line)
        else:
            line = mask_message(line)
        tqdm_module = sys.modules.get("tqdm")
        write_line = tqdm_module.tqdm.write if tqdm_module else print
        with contextlib.suppress(OSError):  # a full disk must not raise inside Dask
            write_line(escape_controls(line), file=sys.stderr)


def configure_logging(verbosity: int) -> None:
    """Print warnings. `verbosity` 1 adds info records, and 2 adds debug records."""
    _logger.handlers[:] = [_StderrHandler()]
    _logger.setLevel(_LEVELS[min(verbosity, 2)])


def get_log_level() -> int:
    return _logger.getEffectiveLevel()


def route_library_logs() -> None:
    """Print the records of Dask and its servers like Slipstream's. Call it after importing Dask."""
    for name in ("distributed", "tornado", "bokeh"):
        library_logger = logging.getLogger(name)
        library_logger.handlers[:], library_logger.propagate = [_StderrHandler()], False
        library_logger.setLevel(max(get_log_level(), logging.INFO))
