"""The main program of an executor process: reads pickled requests, and writes pickled events."""

import contextlib
import logging
import os
import pickle
import queue
import signal
import sys
import threading
import time
import traceback
from multiprocessing.connection import Connection
from operator import methodcaller
from typing import Any, cast

from ...common.errors import DeviceLostError, InputError, WorkError, format_os_error
from ...common.interrupts import handle_interrupts
from ...common.masking import mask_message
from ...measure.gpus import DRIVER_LOCK
from ...measure.job import ResultBatch
from ...measure.plan import Work
from ..executor import DeviceExecutor, ExecutorLostError, HostUnusableError

# The first byte of an event. The child pauses until the parent has forwarded an acknowledged one,
# so that a crash or a network partition loses no more than the case in progress.
BUFFERED, ACKNOWLEDGED, FINAL = b"b", b"a", b"f"
EXIT_SECONDS = 5


class _EventWriter(logging.Handler):
    """The executor's observer and log handler. It sends each call to the parent as an event."""

    def __init__(self, pipe: Connection, timeout: float) -> None:
        super().__init__()
        self._pipe, self._timeout, self._send_lock = pipe, timeout, threading.RLock()
        self._inbox, self._is_orphaned = queue.SimpleQueue[bytes](), False
        self.known_builds: list[str] = []
        threading.Thread(target=self._read_pipe, daemon=True).start()
        threading.Thread(target=self._watch_driver, daemon=True).start()

    def __getattr__(self, name: str) -> Any:
        return lambda *arguments: self._send_event(BUFFERED, name, *arguments)

    def emit(self, record: logging.LogRecord) -> None:
        self._send_event(BUFFERED, "on_log", record.levelno, mask_message(record.getMessage()))

    def record_build(self, context: dict[str, Any], seconds: float) -> Work | None:
        self._send_event(BUFFERED, "record_build", context, seconds)
        return [] if context["build"] in self.known_builds else None

    def begin_benchmark(self, benchmark: str) -> None:
        self._send_event(ACKNOWLEDGED, "begin_benchmark", benchmark)

    def save_batch(self, batch: ResultBatch) -> None:
        self._send_event(ACKNOWLEDGED, "save_batch", batch)

    def send_message(self, message: bytes) -> None:
        with self._send_lock, contextlib.suppress(OSError):  # `_read_pipe` handles a closed pipe
            self._pipe.send_bytes(message)

    def receive_message(self, timeout: float | None = None) -> bytes:
        with contextlib.suppress(queue.Empty):
            if not self._is_orphaned:
                return self._inbox.get(timeout=timeout)
        self._is_orphaned = True
        raise KeyboardInterrupt

    def _send_event(self, kind: bytes, method: str, *arguments: Any) -> None:
        self.send_message(kind + pickle.dumps(methodcaller(method, *arguments)))
        if kind == ACKNOWLEDGED:  # with a timeout, since this process holds the device's lock
            self.receive_message(2 * self._timeout)

    def _read_pipe(self) -> None:
        """Queue the parent's messages. End this process when the parent closes the pipe or dies."""
        with contextlib.suppress(EOFError, OSError):
            while True:
                self._inbox.put(self._pipe.recv_bytes())
        self._is_orphaned = True
        signal.pthread_kill(cast(int, threading.main_thread().ident), signal.SIGTERM)
        time.sleep(EXIT_SECONDS)
        kill_session(os.getpid())
        os._exit(1)

    def _watch_driver(self) -> None:
        """Report a GPU driver call that hangs, which is the only wait without a timeout."""
        while DRIVER_LOCK.acquire(timeout=self._timeout):
            DRIVER_LOCK.release()
            time.sleep(self._timeout / 6)
        reason = f"the GPU driver did not respond within worker_timeout={self._timeout:g} s"
        self.send_message(FINAL + encode_result(ExecutorLostError(reason, self._timeout)))


def serve_requests() -> None:
    descriptor, timeout, log_level = int(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3])
    os.set_inheritable(descriptor, False)
    with contextlib.suppress(KeyboardInterrupt), handle_interrupts():
        writer = _EventWriter(Connection(descriptor), timeout)
        logging.getLogger("slipstream").addHandler(writer)
        logging.getLogger("slipstream").setLevel(log_level)
        executor = DeviceExecutor(cast(Any, writer))
        while True:
            call, known_builds = pickle.loads(writer.receive_message())
            writer.known_builds = known_builds or []
            try:
                result = call(executor)
            except Exception as error:
                result = _convert_error(error)
            writer.send_message(FINAL + encode_result(result))


def encode_result(result: object) -> bytes:
    """Return the last event of a request, with its return value or its exception."""
    return pickle.dumps(methodcaller("on_request_finished", result))


def _convert_error(error: Exception) -> Exception:
    """Mask `error` here, since the coordinator does not know this host's secrets."""
    if isinstance(error, WorkError | DeviceLostError):
        return error
    if isinstance(error, OSError):
        return HostUnusableError(mask_message(format_os_error(error)))
    if isinstance(error, InputError):
        error_type = HostUnusableError if isinstance(error.__cause__, OSError) else type(error)
        return error_type(mask_message(str(error)))
    return RuntimeError(mask_message(f"in a worker:\n{traceback.format_exc()}"))


def kill_session(leader_pid: int) -> None:
    for name in os.listdir("/proc") if sys.platform == "linux" else ():
        with contextlib.suppress(OSError):
            if name.isdigit() and int(name) != os.getpid() and os.getsid(int(name)) == leader_pid:
                os.kill(int(name), signal.SIGKILL)
