"""A wait for a host lock names the process that holds it."""

import subprocess
import sys

import pytest

from slipstream.project.resource_locks import ResourceLocks, _describe_process

# It locks by literal offset, as every release does, and exits 0.5 s after its stdin closes.
HOLDER = """
import fcntl, os, sys, time
fcntl.lockf(os.open(os.environ["SLIPSTREAM_LOCK"], os.O_RDWR | os.O_CREAT), fcntl.LOCK_EX, 1, {})
print(flush=True)
sys.stdin.read(), time.sleep(0.5)
"""


@pytest.mark.parametrize(("offset", "resource"), [(900, "core 900"), (720356972328, "GPU GPU-1")])
def test_wait_logs_holder_once_with_masked_command(tmp_path, caplog, offset, resource):
    (script := tmp_path / "slipstream").write_text(HOLDER.format(offset))
    command = [sys.executable, script, "https://me:secret@example.org", "other-secret"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        locks = ResourceLocks(["GPU-1"], [900], [900], holder.stdin.close)
        with locks.lock_for_measurement("benchmark"):
            process = f"process {holder.pid} (slipstream https://***@example.org ...)"
    assert caplog.messages == [f"waiting for {process}, which holds the lock on {resource}"]


@pytest.mark.unit
def test_holder_without_visible_pid_is_described():
    assert _describe_process(0) == "a process in another PID namespace"
    assert _describe_process(-1) == "an unknown process"
    assert _describe_process(2**30).endswith("(unknown command)")
