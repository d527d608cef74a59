"""Runs each request as one task on a Dask cluster."""

import asyncio
import contextlib
import logging
import pickle
import secrets
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import Any

import dask
import distributed

from ...common.errors import InputError, WorkError, shorten_message
from ...common.log import get_log_level, route_library_logs
from ...measure.slots import Slot
from ...project.config import Config
from ..executor import ExecutorLostError
from ..security import check_reachable, explain_connection_error, load_security, normalize_address
from . import Backend, Connection, Endpoint, EventSink, Request, dask_worker

logger = logging.getLogger(__name__)

_CONNECT_SECONDS, _SHUTDOWN_SECONDS = 10, 7
# These tasks leave the thread pool at once, so they may go ahead of a cluster's other tasks.
_PRIORITY = 1000
_HINTS = {
    OSError: "the scheduler cannot reach it at that address (see --listen): ",
    ImportError: "install the same Slipstream on all hosts: ",
}


@dataclass
class _WorkerState:
    """What the scheduler reports of one worker process."""

    address: str
    last_heartbeat: float = 0  # by the scheduler's clock
    alive_at: float = 0  # by this process's monotonic clock
    slots: list[Slot] | None = None  # None until it is registered, and empty if it is unusable
    registration: "asyncio.Task[None] | None" = None


class DaskBackend(Backend):
    """A Dask client. It detects lost workers by the heartbeats that the scheduler records."""

    is_remote = True

    def __init__(self, address: str, certificates: Path | None, config: Config) -> None:
        self.address = normalize_address(address, certificates)
        self.timeout, self._gpus_per_job = config.worker_timeout, config.gpus_per_job
        security = load_security("client", self.address, certificates)
        route_library_logs()
        warnings.filterwarnings("ignore", category=distributed.versions.VersionMismatchWarning)
        dask.config.set({"distributed.admin.large-graph-warning-threshold": "4 GiB"})
        try:
            asyncio.run(check_reachable(self.address, security, "client", _CONNECT_SECONDS))
            self.client: Any = distributed.Client(
                self.address, security=security, timeout=_CONNECT_SECONDS, set_as_default=False
            )
        except (OSError, RuntimeError, ValueError) as error:
            raise InputError(f"{self.address}: {explain_connection_error(error)}") from error
        # By local directory, which unlike the address is new after every restart.
        self.workers: dict[str, _WorkerState] = {}
        self._connections: dict[str, _DaskConnection] = {}  # by executor key
        self._machine_names: dict[tuple[str, str, int], str] | None = None
        self.client.sync(self._update_workers)
        loop = self.client.loop.asyncio_loop
        self._monitor = asyncio.run_coroutine_threadsafe(self._monitor_workers(), loop)

    @property
    def unusable_count(self) -> int:
        return sum(worker.slots == [] for worker in list(self.workers.values()))

    def wait_for_workers(self, is_enough: Callable[[], object], timeout: float) -> None:
        """Wait until all present workers are registered and `is_enough()`."""
        deadline = time.monotonic() + timeout
        while self.client.status != "closed":
            slots = [worker.slots for worker in list(self.workers.values())]
            if None not in slots and (is_enough() or time.monotonic() > deadline):
                return
            time.sleep(0.025)
        raise WorkError(f"{self.address}: lost the connection to the scheduler")

    def select_machines(self, slots: Sequence[Slot]) -> None:
        """From now on list only the hardware of `slots`, under their machine names."""
        names = {slot.device: slot.machine.name for slot in slots}
        listed = (e.slot for e in self.list_endpoints() if e.slot.device in names)
        self._machine_names = {_get_hardware_key(slot): names[slot.device] for slot in listed}
        self.machines = sorted(set(names.values()))

    def list_endpoints(self) -> list[Endpoint]:
        """Where several workers see one GPU, the worker that lists it earliest comes first."""
        ranked = [
            (rank, Endpoint(worker_id, slot))
            for worker_id, worker in list(self.workers.items())
            if time.monotonic() - worker.alive_at < self.timeout and self.client.status == "running"
            for rank, slot in enumerate(worker.slots or ())
        ]
        endpoints = [endpoint for _, endpoint in sorted(ranked, key=lambda pair: pair[0])]
        if self._machine_names is None:
            return endpoints
        named = ((e, self._machine_names.get(_get_hardware_key(e.slot))) for e in endpoints)
        return [Endpoint(e.worker_id, e.slot.copy_with_name(name)) for e, name in named if name]

    def connect(self, endpoint: Endpoint, sink: EventSink, observer: Any) -> Connection:
        connection = _DaskConnection(self, endpoint, sink)
        self._connections[connection.executor_key] = connection
        # The subscription does not survive a reconnection to the scheduler, so it is repeated.
        with contextlib.suppress(Exception):  # `submit` reports a closed client
            self.client.subscribe_topic(self.client.id, self._dispatch_events)
        return connection

    def close(self) -> None:
        self._monitor.cancel()
        used = {connection.endpoint.worker_id for connection in self._connections.values()}
        alive = {endpoint.worker_id for endpoint in self.list_endpoints()}
        with contextlib.suppress(Exception):  # Dask then stops them as the client disconnects
            addresses = [self.workers[worker_id].address for worker_id in used & alive]
            stop = partial(self.client.run, workers=addresses, on_error="ignore")
            keys, timeout = list(self._connections), min(_SHUTDOWN_SECONDS, self.timeout)
            self.client.sync(stop, dask_worker.stop_executors, keys, callback_timeout=timeout)
        with contextlib.suppress(Exception):
            if self.client.status == "running":
                self.client.unsubscribe_topic(self.client.id)
            self.client.close(timeout=2)

    def _dispatch_events(self, record: tuple[float, Any]) -> None:
        if not isinstance(message := record[1], dict):  # the scheduler's own events are dicts
            executor_key, events = message
            for event in events:
                self._connections[executor_key].sink(pickle.loads(event))

    async def _monitor_workers(self) -> None:
        while True:
            await asyncio.sleep(min(1, self.timeout / 4))
            await self._update_workers()

    async def _update_workers(self) -> None:
        """Register new workers, and fail the connections to those that left or timed out."""
        with contextlib.suppress(Exception):  # without an answer, every worker times out
            identity = await asyncio.wait_for(self.client.scheduler.identity(), self.timeout)
            workers = {}
            for address, info in identity["workers"].items():
                if not (worker := self.workers.get(worker_id := info["local_directory"])):
                    worker = _WorkerState(address)
                    worker.registration = asyncio.create_task(self._register_worker(worker))
                if worker.last_heartbeat != info["last_seen"]:
                    worker.last_heartbeat, worker.alive_at = info["last_seen"], time.monotonic()
                workers[worker_id] = worker
            self.workers = workers
        for connection in list(self._connections.values()):
            if not (worker := self.workers.get(connection.endpoint.worker_id)):
                connection.report_loss("it has left the cluster")
            elif (silent_seconds := time.monotonic() - worker.alive_at) >= self.timeout:
                reason = f"no heartbeat within worker_timeout={self.timeout:g} s"
                connection.report_loss(reason, silent_seconds)

    async def _register_worker(self, worker: _WorkerState) -> None:
        register, digest = dask_worker.register_worker, dask_worker.compute_code_digest()
        call = self.client.run(register, self._gpus_per_job, digest, workers=[worker.address])
        reply = asyncio.ensure_future(call)
        if not (await asyncio.wait([reply], timeout=self.timeout))[0]:
            logger.warning(f"not waiting for the worker {worker.address}: it does not respond")
            worker.slots = []
        try:
            slots: list[Slot] = pickle.loads((await reply)[worker.address])
            for slot in slots:
                if gpu_error := slot.machine.hardware.get("gpu_error"):
                    raise RuntimeError(f"its GPU does not work: {gpu_error}")
            worker.slots = slots
        except Exception as error:
            hint = "".join(text for kind, text in _HINTS.items() if isinstance(error, kind))
            cause = hint + shorten_message(str(error))
            logger.warning(f"not using the worker {worker.address}: {cause}")
            worker.slots = []


class _DaskConnection:
    """Holds the future of its first task, whose key keeps the executor process alive."""

    def __init__(self, backend: DaskBackend, endpoint: Endpoint, sink: EventSink) -> None:
        self._backend, self.endpoint, self.sink = backend, endpoint, sink
        self.executor_key = f"slipstream-executor-{secrets.token_hex(12)}"
        self._futures: list[Any] = []  # of the first task and of the latest one

    def submit(self, request: Request) -> None:
        backend, is_first = self._backend, not self._futures
        arguments = self.executor_key, is_first, pickle.dumps(request), backend.timeout
        # A partial, or Dask would search the arguments for tasks.
        task = partial(dask_worker.run_request, backend.client.id, *arguments, get_log_level())
        key = self.executor_key if is_first else f"slipstream-task-{secrets.token_hex(12)}"
        try:
            worker = backend.workers[self.endpoint.worker_id]
            # Comparisons take no resource, so that they need not wait for a job of `run`. Nor do
            # jobs on a multi-GPU worker, where one waiting task would block those of other GPUs.
            is_exclusive = request.known_builds is not None and len(worker.slots or ()) == 1
            resources = {self.endpoint.slot.device: 1} if is_exclusive else None
            # Pinned to the worker, since a retry by Dask would repeat the cases that are saved.
            options = {"workers": [worker.address], "resources": resources, "priority": _PRIORITY}
            future = backend.client.submit(task, key=key, **options)
        except Exception:  # Dask has no exception class for a closed client
            self.report_loss("it is unreachable")
            return
        self._futures[1:] = [future]
        future.add_done_callback(self._check_future)

    def report_loss(self, reason: str, silent_seconds: float = 0) -> None:
        self.sink(methodcaller("on_request_finished", ExecutorLostError(reason, silent_seconds)))

    def close(self) -> None:
        self._futures, futures = [], self._futures
        for future in futures:
            future.release()

    def _check_future(self, future: Any) -> None:
        if future.status != "finished" and future in self._futures:
            self.report_loss(f"its Dask task ended with status {future.status!r}")


def _get_hardware_key(slot: Slot) -> tuple[str, str, int]:
    return slot.machine.name, slot.machine.kind, len(slot.machine.gpus)
