"""Runs each executor in a child process. Dask workers use these processes too."""

import contextlib
import os
import pickle
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection as MessagePipe
from typing import Any

from ...common.log import get_log_level
from ...measure.slots import Slot
from ..executor import ExecutorLostError
from . import Backend, Connection, Endpoint, EventSink, Request, child

_MAX_BUFFER_SECONDS = 0.5
_CHECK_STOPPED = os.WSTOPPED | os.WNOHANG | os.WNOWAIT
_START_CHILD = f"import {child.__name__} as child; child.serve_requests()"


class ExecutorProcess:
    """The parent's end of an executor process. `timeout` is the config's `worker_timeout`."""

    def __init__(
        self, timeout: float, log_level: int, variables: Mapping[str, str] | None = None
    ) -> None:
        self._socket, child_socket = socket.socketpair()
        send_timeout = struct.pack("ll", int(timeout), 0)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, send_timeout)
        with child_socket:
            arguments = map(str, [child_socket.fileno(), timeout, log_level])
            # Without -P, a project's directories could shadow the tracker's packages.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START_CHILD, *arguments],
                env=variables,
                stdin=subprocess.DEVNULL,
                pass_fds=[child_socket.fileno()],
                start_new_session=True,
            )
        self._pipe, self._timeout = MessagePipe(os.dup(self._socket.fileno())), timeout

    def run_request(self, request: bytes, publish: Callable[[list[bytes]], None]) -> None:
        """Send the pickled `request`, and pass batches of pickled events to `publish`."""
        events, published_at = list[bytes](), time.monotonic()
        try:
            self._pipe.send_bytes(request)
            while True:
                kind = child.BUFFERED
                if message := self._receive_message(is_blocking=not events):
                    kind = message[:1]
                    events.append(message[1:])
                if kind != child.BUFFERED or time.monotonic() > published_at + _MAX_BUFFER_SECONDS:
                    publish(events)
                    events, published_at = [], time.monotonic()
                if kind == child.FINAL:
                    return
                if kind == child.ACKNOWLEDGED:
                    self._pipe.send_bytes(b"")
        except (EOFError, OSError) as error:
            reason = f"its process {'is stopped' if type(error) is TimeoutError else 'has died'}"
            publish([*events, child.encode_result(ExecutorLostError(reason))])

    def _receive_message(self, *, is_blocking: bool) -> bytes:
        """Raises TimeoutError if a signal keeps the process stopped for the timeout."""
        was_stopped = False
        while not self._pipe.poll(self._timeout / 2 if is_blocking else _MAX_BUFFER_SECONDS):
            if not is_blocking:
                return b""
            is_stopped = os.waitid(os.P_PID, self._process.pid, _CHECK_STOPPED)
            if was_stopped and is_stopped:
                raise TimeoutError
            was_stopped = bool(is_stopped)
        return self._pipe.recv_bytes()

    def start_shutdown(self) -> threading.Thread:
        """Let the process clean up, then kill it and its descendants, in the returned thread."""

        def shut_down() -> None:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
            self._process.send_signal(signal.SIGCONT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(child.EXIT_SECONDS)
            self._process.kill()
            child.kill_session(self._process.pid)
            self._socket.close()

        (thread := threading.Thread(target=shut_down)).start()
        return thread


class SubprocessBackend(Backend):
    """Has an executor process for each slot of this host."""

    def __init__(self, slots: Sequence[Slot], timeout: float) -> None:
        self._slots, self._timeout = slots, timeout
        self.machines = sorted({slot.machine.name for slot in slots})
        self._shutdowns: list[threading.Thread] = []

    def list_endpoints(self) -> list[Endpoint]:
        return [Endpoint("", slot) for slot in self._slots]

    def connect(self, endpoint: Endpoint, sink: EventSink, observer: Any) -> Connection:
        process = ExecutorProcess(self._timeout, get_log_level())
        return _SubprocessConnection(process, sink, self._shutdowns)

    def close(self) -> None:
        for thread in self._shutdowns:
            thread.join()


@dataclass
class _SubprocessConnection:
    """Reads the events of each request in a thread."""

    process: ExecutorProcess
    sink: EventSink
    shutdowns: list[threading.Thread]

    def submit(self, request: Request) -> None:
        arguments = pickle.dumps(request), self._publish_events
        threading.Thread(target=self.process.run_request, args=arguments, daemon=True).start()

    def close(self) -> None:
        self.shutdowns.append(self.process.start_shutdown())

    def _publish_events(self, events: list[bytes]) -> None:
        for event in events:
            self.sink(pickle.loads(event))
