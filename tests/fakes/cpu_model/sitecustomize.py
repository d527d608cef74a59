"""Makes /proc/cpuinfo report the model name in the variable FAKE_CPU, if that is set."""

import os
from pathlib import Path

_read_real_text = Path.read_text


def _read_text(path, *arguments, **options):
    if str(path) == "/proc/cpuinfo" and "FAKE_CPU" in os.environ:
        return f"model name\t: {os.environ['FAKE_CPU']}\n"
    return _read_real_text(path, *arguments, **options)


Path.read_text = _read_text
