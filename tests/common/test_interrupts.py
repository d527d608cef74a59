"""A deadline or a signal ends the command, even if its first exception is discarded."""

import subprocess
import sys

import pytest

SCRIPT = """
import contextlib, os, signal, time
from slipstream.common.interrupts import handle_interrupts, run_with_timeout

def receive_signal():
    if SIGNAL == "SIGALRM":
        time.sleep(60)
    signal.raise_signal(getattr(signal, SIGNAL))

def discard_in_fork_hook():
    os.register_at_fork(after_in_parent=receive_signal)
    if os.fork() == 0:
        os._exit(0)

def discard_in_finalizer():
    type("Resource", (), {"__del__": lambda _: receive_signal()})()

def discard_in_cycle():
    try:
        receive_signal()
    except BaseException as error:
        error.cycle = error

def work():
    try:
        DISCARD()
        time.sleep(60)
    finally:
        time.sleep(0.6)  # longer than the interval between alarms
        print("cleaned up")

signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    with handle_interrupts():
        print("finished:", run_with_timeout(work, 0.5 if SIGNAL == "SIGALRM" else 600))
except KeyboardInterrupt:
    print("interrupted")
print(signal.getitimer(signal.ITIMER_REAL)[0])
"""


@pytest.mark.parametrize(
    ("signal_name", "expected"),
    [("SIGALRM", "finished: False"), ("SIGINT", "interrupted"), ("SIGTERM", "interrupted")],
)
def test_discarded_interrupt_is_raised_again_without_interrupting_cleanup(signal_name, expected):
    script = SCRIPT.replace("SIGNAL", repr(signal_name))
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", script.replace("DISCARD", f"discard_in_{location}")],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for location in ("fork_hook", "finalizer", "cycle")
    ]
    for process in processes:
        assert process.communicate(timeout=50)[0] == f"cleaned up\n{expected}\n0.0\n"
