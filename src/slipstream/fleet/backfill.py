"""The task source of `run`: dispatches its jobs, records their results, and handles failures."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from ..common.cases import format_case_name
from ..common.errors import DeviceLostError, WorkError
from ..common.text import format_count
from ..measure.identical_builds import IdenticalBuildIndex
from ..measure.job import JobClient, ResultBatch
from ..measure.plan import GPU_CRASH_REASON, CaseKey, Job, Work, iter_keys
from ..measure.recorder import JobRecorder, JobResult
from ..store.directory import ResultsDirectory
from .coordinator import Coordinator
from .executor import DeviceExecutor, ExecutorLostError
from .job_queue import ActiveCommit, JobQueue
from .proxy import ExecutorProxy, FleetObserver, Task
from .tasks import MAX_ATTEMPTS

logger = logging.getLogger(__name__)

MOVE_NOTICE = "to other devices; the history records this as a hardware change"


class JobObserver(FleetObserver, Protocol):
    """Displays the progress of jobs."""

    def on_blocking_error(self, heading: str, error: WorkError) -> None: ...
    def on_job_started(self, worker: str, job: Job) -> None: ...
    def on_benchmark_started(self, worker: str, job: Job, benchmark: str) -> None: ...
    def on_progress(self, worker: str, benchmark: str, case_count: float) -> None: ...
    def on_cases_failed(self, worker: str, case_count: int) -> None: ...
    def on_commit_finished(self, result: JobResult) -> None: ...


@dataclass
class _RunningJob(JobClient):
    """Passes one job's events to its recorder and to the observer."""

    worker: str
    job: Job
    recorder: JobRecorder
    observer: JobObserver
    benchmark: str = ""  # in progress

    def record_build(self, context: dict[str, Any], seconds: float) -> Work:
        return self.recorder.record_build(context, seconds)

    def begin_benchmark(self, benchmark: str) -> None:
        self.benchmark = benchmark
        self.observer.on_benchmark_started(self.worker, self.job, benchmark)

    def report_progress(self, benchmark: str, cases: float) -> None:
        self.observer.on_progress(self.worker, benchmark, cases)

    def save_batch(self, batch: ResultBatch) -> None:
        previous_count = len(self.recorder.result.failures)
        self.recorder.save_batch(batch)
        failure_count = len(self.recorder.result.failures) - previous_count
        self.observer.on_cases_failed(self.worker, failure_count)


class Backfill:
    """Runs the jobs of `queues`. `build_indexes` has each machine's index of identical builds."""

    def __init__(
        self,
        coordinator: Coordinator,
        queues: Sequence[JobQueue],
        results: ResultsDirectory,
        build_indexes: dict[str, IdenticalBuildIndex],
        observer: JobObserver,
    ) -> None:
        self._coordinator, self._queues, self._observer = coordinator, list(queues), observer
        self._results, self._build_indexes = results, build_indexes
        self._running: dict[ExecutorProxy, JobRecorder] = {}
        self._lost_attempts = Counter[tuple[str, CaseKey]]()  # by commit and case
        self._device_failures = Counter[str]()  # by the benchmark that ran at or just before each
        self._succeeded_benchmarks: set[str] = set()
        self._finished: list[JobResult] = []

    def take_task(self, executor: ExecutorProxy) -> Task[None] | None:
        for queue in sorted(self._queues, key=lambda queue: queue.progress[executor.device]):
            is_suitable = executor.can_run(queue.plan.machine, queue.plan.environment)
            if is_suitable and (taken := queue.take_job(executor.device)):
                return self._run_job(executor, queue, *taken)
        return None

    def update_state(self) -> bool:
        coordinator = self._coordinator
        for queue in list(self._queues):
            target = queue.plan.machine, queue.plan.environment
            self._finish_commits(queue)
            if queue.is_done:
                self._queues.remove(queue)
            elif devices := [e.device for e in coordinator.list_available_executors(*target)]:
                moved = queue.placement.update_devices(devices, coordinator.may_still_connect)
                for device, case_count in moved.items():
                    cases = format_count(case_count, "case")
                    logger.warning(f"{device} is gone: moving {cases} {MOVE_NOTICE}")
            elif not any(c.running_count > len(c.failed_builds) for c in queue.active):
                self._observer.on_blocking_error(*coordinator.explain_unavailability(*target))
                self._finished += queue.list_partial_results()
                self._queues.remove(queue)
        return not self._queues

    def list_results(self) -> list[JobResult]:
        """Return a result for each commit that is finished or partly measured."""
        return self._finished + [r for queue in self._queues for r in queue.list_partial_results()]

    def _finish_commits(self, queue: JobQueue) -> None:
        for commit in queue.active:
            all_failed = commit.running_count == len(commit.failed_builds) and not commit.pending
            while commit.failed_builds and (commit.is_built or all_failed):
                device, recorder, error = commit.failed_builds.pop()
                if commit.is_built:  # so the host is at fault, and nothing is stored
                    name = commit.result.job.commit.hash[:8]
                    reason = f"it cannot build {name}, though others can: {error.reason}"
                    self._coordinator.exclude_executor(self._coordinator.executors[device], reason)
                else:
                    recorder.record_build_failure(error)
                queue.finish_job(commit, recorder)
        for result in queue.pop_finished_commits():
            self._finished.append(result)
            self._observer.on_commit_finished(result)

    def _run_job(
        self, executor: ExecutorProxy, queue: JobQueue, commit: ActiveCommit, job: Job
    ) -> Task[None]:
        machine, header = executor.slot.machine, executor.environments[job.environment]
        index = self._build_indexes[machine.name]
        recorder = self._running[executor] = JobRecorder(job, machine, header, self._results, index)
        executor.job_client = running = _RunningJob(executor.label, job, recorder, self._observer)
        self._observer.on_job_started(executor.label, job)
        known_builds = []
        if not self._coordinator.backend.is_inline and recorder.unfinished - commit.reuse_checked:
            known_builds = index.list_builds(job.commit.hash)
        call, build_error = partial(DeviceExecutor.measure_job, job=job), None
        try:
            send = self._coordinator.send_request
            yield from send(executor, call, job.commit.hash, known_builds=known_builds)
            commit.reuse_checked |= recorder.unfinished
        except WorkError as error:
            build_error = error
        except DeviceLostError as error:
            self._blame_device_loss(recorder, error)
            raise
        except ExecutorLostError as error:
            self._count_lost_attempt(running, error)
            raise
        finally:
            del self._running[executor]
            self._succeeded_benchmarks |= recorder.succeeded_benchmarks
            if build_error:
                commit.failed_builds.append((executor.device, recorder, build_error))
            else:
                queue.finish_job(commit, recorder)

    def _blame_device_loss(self, recorder: JobRecorder, error: DeviceLostError) -> None:
        """Never retry the case that was running, since it could break the next device too.

        Its benchmark's other cases are retried if it has succeeded before, as GPUs also just fail.
        """
        case = error.running_case
        name = case[0] if case else ""
        if case:
            has_succeeded = name in self._succeeded_benchmarks | recorder.succeeded_benchmarks
            is_trusted = has_succeeded and not self._device_failures[name]
            keys = {case} if is_trusted else {key for key in recorder.unfinished if key[0] == name}
            recorder.record_failures(keys, GPU_CRASH_REASON)
            self._exclude_name(format_case_name(*case) if is_trusted else name, GPU_CRASH_REASON)
        # A device may fail after the benchmark that broke it has ended.
        self._device_failures.update({error.last_benchmark, name} - {""})
        if self._device_failures[error.last_benchmark] > 1:
            self._exclude_name(error.last_benchmark, "two GPUs stopped working after it ran")

    def _count_lost_attempt(self, running: _RunningJob, error: ExecutorLostError) -> None:
        commit = running.job.commit
        keys = [key for key in running.recorder.unfinished if running.benchmark in ("", key[0])]
        self._lost_attempts.update((commit.hash, key) for key in keys)
        if exhausted := [k for k in keys if self._lost_attempts[commit.hash, k] >= MAX_ATTEMPTS]:
            running.recorder.drop_cases(exhausted)
            reason = f"{MAX_ATTEMPTS} workers were lost while running it; the last one: {error}"
            if running.benchmark:
                self._exclude_name(running.benchmark, reason)
            else:
                heading = f"Gave up building {commit.title}"
                self._observer.on_blocking_error(heading, WorkError(reason))

    def _exclude_name(self, name: str, reason: str) -> None:
        """Leave out the benchmark or case `name`, and cancel the other jobs that include it."""
        self._observer.on_blocking_error(f"Leaving out {name} from here on", WorkError(reason))
        for queue in self._queues:
            selected = iter_keys(queue.plan.selected)
            keys = [key for key in selected if name in (key[0], format_case_name(*key))]
            queue.exclude_cases(keys)
            for executor, recorder in list(self._running.items()):
                is_caller = getattr(executor.task, "gi_running", False)
                if not is_caller and not recorder.unfinished.isdisjoint(keys):
                    self._coordinator.disconnect(executor)
