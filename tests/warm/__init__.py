"""Runs the command line in a fork of an interpreter that has imported most of it.

Those imports take longer than most commands of a test. A test of start-up, signals, cores or
namespaces needs a real start, which `Project.command` gives.
"""

import atexit
import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

_HERE = Path(__file__).parent


def build_command(python, variables):
    """Return a faster equivalent of `python -m slipstream` under these variables."""
    read_at_start = {k: v for k, v in variables.items() if k.startswith(("PYTHON", "LD_"))}
    address = _start_server(python, frozenset(read_at_start.items()))
    return python, "-I", "-S", str(_HERE / "client.py"), address


@functools.cache
def _start_server(python, variables):
    directory = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, directory)
    server = subprocess.Popen(
        [python, _HERE / "server.py", address := f"{directory}/socket"],
        env=os.environ | dict(variables),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    atexit.register(server.communicate)
    assert server.stdout.readline() == b"ready\n"
    return address
