"""The coordinator's state for one device, and the receiver of that device's events."""

import logging
import math
from collections.abc import Callable, Generator, Sequence
from typing import Any, Protocol, TypeVar

from ..common.errors import WorkError
from ..measure.job import JobClient, ResultBatch
from ..measure.plan import Work
from ..measure.slots import Slot
from ..project.workspace import WorkspaceState
from .backends import Connection, Request

logger = logging.getLogger(__name__)

Result = TypeVar("Result")
# A coroutine that the coordinator drives. It yields a request and is resumed with its result or
# its exception. It yields None to wait while other executors make progress.
Task = Generator[Request | None, Any, Result]


class FleetObserver(Protocol):
    """Displays what each executor is doing."""

    def on_activity(self, activity: str) -> None: ...
    def on_lock_wait(self) -> None: ...
    def on_worker_status(self, worker: str, activity: str) -> None: ...
    def on_tick(self) -> None: ...


class ExecutorProxy:
    """Outlives its connection, since a lost executor may be started again."""

    # The current task's receivers of events.
    job_client: JobClient
    on_round: Callable[[int, int], None]

    def __init__(self, slot: Slot, observer: FleetObserver, is_inline: bool) -> None:
        self.slot, self.device, self.label = slot, slot.device, slot.label
        self._observer, self._is_inline = observer, is_inline
        self.connection: Connection | None = None
        self.workspace: WorkspaceState | None = None
        self.generation = 0  # counts disconnections
        self.task: Task[None] | None = None
        self.is_busy = False  # a request is running
        self.results: list[Any] = []  # the finished request's, until the task is resumed
        self.environments: dict[str, dict[str, Any]] = {}  # the header of each usable one
        self.environment_errors: dict[str, WorkError] = {}
        self.is_initializing, self.is_excluded = True, False
        self.reconnect_deadline = math.inf  # the monotonic time until which its cases wait for it
        self._unsaved: ResultBatch = {}
        self.error: Exception | None = None

    def can_run(self, machine: str, environment: str) -> bool:
        return self.slot.machine.name == machine and environment in self.environments

    def on_request_finished(self, result: Any) -> None:
        self.results.append(result)

    def on_log(self, level: int, message: str) -> None:
        logger.log(level, message if level >= logging.WARNING else f"{self.label}: {message}")

    def on_packs_stored(self, commits: Sequence[str]) -> None:
        assert self.workspace
        self.workspace.commits = dict.fromkeys(commits) | self.workspace.commits

    def on_activity(self, activity: str) -> None:
        self._observer.on_activity(activity)
        self._observer.on_worker_status(self.label, activity)

    def on_lock_wait(self) -> None:
        if self._is_inline:
            self._observer.on_lock_wait()
        self._observer.on_worker_status(self.label, "waiting for a build or a lock")

    def record_build(self, context: dict[str, Any], seconds: float) -> Work | None:
        return self.job_client.record_build(context, seconds)

    def begin_benchmark(self, benchmark: str) -> None:
        self.job_client.begin_benchmark(benchmark)

    def report_progress(self, benchmark: str, case_count: float) -> None:
        self.job_client.report_progress(benchmark, case_count)

    def save_batch(self, batch: ResultBatch) -> None:
        for name, (benchmark, cases) in batch.items():
            self._unsaved.setdefault(name, (benchmark, {}))[1].update(cases)
        if self._is_inline:  # its next case starts when this call returns
            self.flush_cases()

    def flush_cases(self) -> None:
        batch, self._unsaved = self._unsaved, {}
        if batch:
            self.job_client.save_batch(batch)
