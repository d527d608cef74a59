"""The interface between the coordinator and the process in which an executor runs.

A request goes to the executor, and events come back in order. The last event of a request is
`on_request_finished`. Events have no reply.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from ...measure.slots import Slot
from ..executor import DeviceExecutor

# A `methodcaller` for the executor's proxy.
Event = Callable[[Any], object]
EventSink = Callable[[Event], None]


class Request(NamedTuple):
    """A call of one executor method. `known_builds` is set for the jobs of `run` only.

    It lists the fingerprints of other commits' builds. A remote executor ends its job after such a
    build, so that the coordinator can look for results to reuse.
    """

    call: Callable[[DeviceExecutor], Any]
    known_builds: list[str] | None = None


class Connection(Protocol):
    """The coordinator's handle of one executor, which runs one request at a time."""

    def submit(self, request: Request) -> None: ...

    def close(self) -> None:
        """Cancel the request and stop the executor, without waiting for either."""


class Endpoint(NamedTuple):
    """A slot, and the worker through which an executor can be started on it."""

    worker_id: str
    slot: Slot


class Backend(Protocol):
    """Starts executors."""

    is_inline: bool = False
    is_remote: bool = False
    machines: list[str]

    def list_endpoints(self) -> Sequence[Endpoint]: ...

    def connect(self, endpoint: Endpoint, sink: EventSink, observer: Any) -> Connection:
        """Start an executor. `sink` is thread-safe; only an inline one calls `observer`."""

    def close(self) -> None:
        """Wait until every executor has stopped."""
