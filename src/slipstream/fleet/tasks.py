"""A task source for a fixed list of tasks, such as discoveries or the parts of a comparison."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic

from ..common.errors import DeviceLostError, WorkError
from .coordinator import EXECUTOR_ERRORS, Coordinator
from .executor import ExecutorLostError
from .proxy import ExecutorProxy, Result, Task

# Work that loses this many workers is assumed to be what kills them.
MAX_ATTEMPTS = 3


@dataclass
class TaskSpec(Generic[Result]):
    """A task that any executor of `machine` can run. It gets a result or a blocking error."""

    machine: str
    environment: str
    start: Callable[[ExecutorProxy], Task[Result]]
    preferred_device: str = ""  # no other device takes it while this one is available
    result: Result | None = None
    blocking_error: tuple[str, WorkError] | None = None
    attempt_count: int = 0


class TaskList(Generic[Result]):
    """Runs each task, and retries it if its executor fails."""

    def __init__(self, coordinator: Coordinator, specs: Sequence[TaskSpec[Result]]) -> None:
        self._coordinator, self._pending, self._running_count = coordinator, list(specs), 0

    def take_task(self, executor: ExecutorProxy) -> Task[None] | None:
        for index, spec in enumerate(self._pending):
            is_free = spec.preferred_device in ("", executor.device)
            if is_free and executor.can_run(spec.machine, spec.environment):
                return self._run_task(executor, self._pending.pop(index))
        return None

    def update_state(self) -> bool:
        for spec in self._pending:
            target = spec.machine, spec.environment
            if not (executors := self._coordinator.list_available_executors(*target)):
                spec.blocking_error = self._coordinator.explain_unavailability(*target)
            elif spec.preferred_device not in (executor.device for executor in executors):
                spec.preferred_device = ""
        self._pending = [spec for spec in self._pending if not spec.blocking_error]
        return not self._pending and not self._running_count

    def _run_task(self, executor: ExecutorProxy, spec: TaskSpec[Result]) -> Task[None]:
        self._running_count += 1
        try:
            spec.result = yield from spec.start(executor)
        except EXECUTOR_ERRORS as error:
            had_started = isinstance(error, DeviceLostError) and any(error.args)
            spec.attempt_count += had_started or isinstance(error, ExecutorLostError)
            if spec.attempt_count < MAX_ATTEMPTS:
                self._pending.append(spec)
            else:
                heading = f"Gave up after losing {MAX_ATTEMPTS} workers"
                spec.blocking_error = heading, WorkError(str(error))
            raise
        finally:
            self._running_count -= 1
