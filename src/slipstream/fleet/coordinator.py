"""Dispatches tasks to executors from one event loop, and handles executors that are lost."""

import contextlib
import logging
import math
import queue
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, cast

from ..common.errors import DeviceLostError, InputError, WorkError
from ..measure.machine import Machine
from ..project.git import Repository
from ..project.packs import create_pack
from ..project.suite_bundle import SuiteBundle, create_bundle
from ..project.workspace import WorkspaceState
from ..runners.asv.discovery import get_suite_directory
from .backends import Backend, Endpoint, Event, Request
from .executor import DeviceExecutor, ExecutorLostError, HostUnusableError, JobSettings
from .proxy import ExecutorProxy, FleetObserver, Result, Task

logger = logging.getLogger(__name__)

EXECUTOR_ERRORS = ExecutorLostError, HostUnusableError, DeviceLostError
_TICK_SECONDS = 0.25
_MAX_CONNECT_ATTEMPTS, _MAX_CONNECT_SECONDS = 3, 10.0
_MAX_PACK_BASES = 3


class TaskSource(Protocol):
    """Supplies the coordinator with tasks."""

    def take_task(self, executor: ExecutorProxy) -> Task[None] | None: ...

    def update_state(self) -> bool:
        """Account for executors that have joined or left. Return whether all work is done."""


class Coordinator:
    """Owns the executors of one command. All its state changes in the calling thread."""

    def __init__(
        self,
        backend: Backend,
        settings: JobSettings,
        repository: Repository,
        observer: FleetObserver,
    ) -> None:
        self.backend, self._repository, self._observer = backend, repository, observer
        self._settings, self._bundle = settings, SuiteBundle()
        if backend.is_remote:
            suite = get_suite_directory(settings.config)
            manifest, self._bundle = create_bundle(settings.config, repository, suite)
            self._settings = replace(settings, manifest=manifest)
        self.executors: dict[str, ExecutorProxy] = {}  # by device
        self._events = queue.SimpleQueue[tuple[ExecutorProxy, int, Event]]()
        self._connect_failures = Counter[tuple[str, str]]()  # by worker and device
        self._workspaces: dict[str, WorkspaceState] = {}  # shared by the executors of a host
        self._uploads: dict[str, ExecutorProxy] = {}  # the sender of each bundle or pack in transit
        self._connect_seconds = min(settings.config.worker_timeout, _MAX_CONNECT_SECONDS)
        self._startup_deadline, self._next_tick = time.monotonic() + self._connect_seconds, 0.0

    def wait_for_executors(self) -> list[tuple[Machine, str]]:
        """Initialize the present devices. Return each pair of machine and environment."""
        executors = self.executors.values()
        self._run_loop(lambda: not any(e.is_initializing for e in executors), lambda _: None)
        machines = {
            (executor.slot.machine.name, environment): executor.slot.machine
            for executor in executors
            for environment in (*executor.environments, *executor.environment_errors)
        }
        if not machines:
            input_errors = (e.error for e in executors if isinstance(e.error, InputError))
            raise next(input_errors, None) or WorkError("no worker can take the job")
        return [(machine, environment) for (_, environment), machine in machines.items()]

    def run_tasks(self, source: TaskSource) -> None:
        self._run_loop(source.update_state, source.take_task)

    def send_request(
        self,
        executor: ExecutorProxy,
        call: Callable[[DeviceExecutor], Result],
        *commits: str,
        known_builds: list[str] | None = None,
    ) -> Task[Result]:
        """Run `call` on `executor`, with those of `commits` that its host lacks."""
        while (workspace := executor.workspace) and (
            missing := [commit for commit in commits if commit not in workspace.commits]
        ):
            if self._reserve_upload(executor, f"{workspace.id} {missing[0]}"):
                bases = list(workspace.commits)[:_MAX_PACK_BASES]
                packs = [create_pack(self._repository, commit, bases) for commit in missing]
                call = partial(DeviceExecutor.run_with_packs, packs=packs, request=call)
                break
            yield None
        return cast(Result, (yield Request(call, known_builds)))

    def list_available_executors(self, machine: str, environment: str) -> list[ExecutorProxy]:
        """Return connected or reconnecting executors for `machine` and `environment`."""
        now = time.monotonic()
        executors = (e for e in self.executors.values() if e.can_run(machine, environment))
        return [e for e in executors if not e.is_excluded and now < e.reconnect_deadline]

    def may_still_connect(self, device: str) -> bool:
        if executor := self.executors.get(device):
            return executor.is_initializing
        return self.backend.is_remote and time.monotonic() < self._startup_deadline

    def explain_unavailability(self, machine: str, environment: str) -> tuple[str, WorkError]:
        """Return an error's heading and cause: no executor can run `environment` on `machine`."""
        executors = [e for e in self.executors.values() if e.slot.machine.name == machine]
        if all(environment in executor.environment_errors for executor in executors):
            error = executors[0].environment_errors[environment]
            return f"The environment {environment} cannot be created", error
        causes = [f"{executor.label}: {executor.error}" for executor in executors if executor.error]
        return f"No worker of {machine} is left", WorkError(causes[-1] if causes else environment)

    def exclude_executor(self, executor: ExecutorProxy, reason: str) -> None:
        """Give `executor` no further task. A task that it is running may finish."""
        executor.is_excluded, executor.error = True, executor.error or HostUnusableError(reason)
        logger.warning(f"not using {executor.label}: {reason}")
        self._observer.on_worker_status(executor.label, f"not used: {reason}")

    def disconnect(self, executor: ExecutorProxy, silent_seconds: float = 0) -> None:
        """Cancel the task of `executor` and stop its process. The event loop may start another."""
        if executor.connection:
            executor.connection.close()
        if executor.task:
            executor.task.close()
        executor.connection, executor.task, executor.is_busy = None, None, False
        executor.results.clear()
        # It gets time to reconnect even after a timeout, which this host may have caused.
        seconds = max(self._settings.config.worker_timeout - silent_seconds, self._connect_seconds)
        executor.reconnect_deadline = min(executor.reconnect_deadline, time.monotonic() + seconds)
        executor.generation += 1
        self._release_uploads(executor)
        self._next_tick = 0

    def close(self) -> None:
        for executor in self.executors.values():
            self.disconnect(executor)

    def _run_loop(
        self, is_done: Callable[[], bool], take_task: Callable[[ExecutorProxy], Task[None] | None]
    ) -> None:
        try:
            while True:
                if time.monotonic() >= self._next_tick:
                    self._connect_executors()
                    if not self.backend.is_inline:
                        self._observer.on_tick()
                    self._next_tick = time.monotonic() + _TICK_SECONDS
                if is_done():
                    return
                # One executor's new task can make another the least loaded, so repeat.
                if not sum(self._dispatch_task(e, take_task) for e in self.executors.values()):
                    self._apply_events(_TICK_SECONDS)
                for executor in self.executors.values():
                    while executor.results:
                        self._resume_task(executor, executor.results.pop(0))
        except KeyboardInterrupt:
            self._apply_events(timeout=0)  # save the cases that have finished
            raise

    def _apply_events(self, timeout: float) -> None:
        """Apply the queued events, or wait for one. Each executor's cases are saved together."""
        with contextlib.suppress(queue.Empty):
            for _ in range(max(self._events.qsize(), 1)):
                executor, generation, event = self._events.get(timeout=timeout)
                if generation == executor.generation:  # so a lost executor can store nothing
                    event(executor)
        for executor in self.executors.values():
            executor.flush_cases()

    def _dispatch_task(
        self, executor: ExecutorProxy, take_task: Callable[[ExecutorProxy], Task[None] | None]
    ) -> bool:
        """Give an idle executor a task, or poll its waiting one. Return whether it became busy."""
        if executor.is_busy or not executor.connection:
            return False
        if not executor.task and executor.is_excluded:
            self.disconnect(executor)
        elif task := executor.task or take_task(executor):
            executor.task = task
            self._resume_task(executor, None)
        else:
            self._observer.on_worker_status(executor.label, "idle")
        return executor.is_busy

    def _resume_task(self, executor: ExecutorProxy, result: Any) -> None:
        """Resume the executor's task with `result`, and submit the request that it yields."""
        executor.is_busy = False
        try:
            if not (task := executor.task):  # it was lost while idle
                raise result
            request = task.throw(result) if isinstance(result, Exception) else task.send(result)
        except StopIteration:
            executor.task = None
            self._release_uploads(executor)
        except EXECUTOR_ERRORS as error:
            self._handle_failure(executor, error)
        else:
            if request and executor.connection:
                executor.is_busy = True
                executor.connection.submit(request)

    def _handle_failure(self, executor: ExecutorProxy, error: Exception) -> None:
        self.disconnect(executor, getattr(error, "silent_seconds", 0))
        executor.is_initializing = False
        executor.error = error.__cause__ if isinstance(error.__cause__, InputError) else error
        if isinstance(error, ExecutorLostError):
            logger.warning(f"lost {executor.label}: {error}")
            self._observer.on_worker_status(executor.label, f"lost: {error}")
        else:
            self.exclude_executor(executor, str(error))

    def _reserve_upload(self, executor: ExecutorProxy, name: str) -> bool:
        """Return False while another executor uploads `name`, so that a host receives it once."""
        return self._uploads.setdefault(name, executor) is executor

    def _release_uploads(self, executor: ExecutorProxy) -> None:
        self._uploads = {name: e for name, e in self._uploads.items() if e is not executor}

    def _connect_executors(self) -> None:
        def count_failures(endpoint: Endpoint) -> int:
            return self._connect_failures[endpoint.worker_id, endpoint.slot.device]

        is_inline = self.backend.is_inline
        for endpoint in sorted(self.backend.list_endpoints(), key=count_failures):
            if not (executor := self.executors.get(device := endpoint.slot.device)):
                slot = endpoint.slot if is_inline else endpoint.slot.copy_as_placed()
                executor = self.executors[device] = ExecutorProxy(slot, self._observer, is_inline)
            is_eligible = not executor.is_excluded and not executor.connection
            if is_eligible and count_failures(endpoint) < _MAX_CONNECT_ATTEMPTS:
                sink = partial(lambda *item: self._events.put(item), executor, executor.generation)
                executor.connection = self.backend.connect(endpoint, sink, executor)
                executor.task = self._initialize_executor(executor, endpoint.worker_id)

    def _initialize_executor(self, executor: ExecutorProxy, worker_id: str) -> Task[None]:
        self._observer.on_worker_status(executor.label, "starting")
        self._connect_failures[worker_id, executor.device] += 1
        call = partial(DeviceExecutor.initialize_slot, slot=executor.slot, settings=self._settings)
        try:
            while isinstance(reply := (yield Request(call)), str):  # the workspace lacks the bundle
                if self._reserve_upload(executor, reply):
                    call = partial(call, bundle=self._bundle)
                while self._uploads.get(reply, executor) is not executor:
                    yield None
        except InputError as error:  # such as a host that lacks the config's Python
            raise HostUnusableError(str(error)) from error
        self._release_uploads(executor)
        headers, workspace = reply
        executor.workspace = workspace and self._workspaces.setdefault(workspace.id, workspace)
        failed = executor.environment_errors
        executor.environments = {name: h for name, h in headers.items() if name not in failed}
        executor.is_initializing = False
        executor.reconnect_deadline = math.inf
        for name in list(executor.environments):
            try:
                yield Request(partial(DeviceExecutor.prepare_environment, environment=name))
            except WorkError as error:
                failed[name] = error
                del executor.environments[name]
                if not self.backend.is_inline:
                    logger.warning(f"{executor.slot.host} cannot create {name}: {error.reason}")
        self._connect_failures[worker_id, executor.device] = 0
