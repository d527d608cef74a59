"""The `run` command: measures a range of commits, and stores the results."""

import logging
from contextlib import ExitStack, closing
from functools import cached_property, partial
from typing import TYPE_CHECKING

from ..common.interrupts import run_with_timeout
from ..common.text import format_count
from ..fleet.backfill import MOVE_NOTICE, Backfill
from ..fleet.coordinator import Coordinator
from ..fleet.devices import FleetOptions, discover_devices
from ..fleet.executor import DeviceExecutor, HostUnusableError, JobSettings
from ..fleet.job_queue import MAX_ACTIVE_COMMITS, JobQueue, count_missing_commits
from ..fleet.placement import Placement, read_previous_placements
from ..fleet.proxy import ExecutorProxy, Task
from ..fleet.tasks import TaskList, TaskSpec
from ..measure.identical_builds import IdenticalBuildIndex
from ..measure.planner import MachinePlan, Planner, RunRequest
from ..project.config import Config
from ..report.progress import RunProgress, RunSummary
from ..runners.asv.discovery import DiscoveredSuite

if TYPE_CHECKING:
    from ..store.table import ResultTable

logger = logging.getLogger(__name__)

_MIN_SUGGESTED_SPEEDUP = 1.5


def measure_history(
    config: Config, request: RunRequest, fleet_options: FleetOptions, budget: float
) -> bool:
    """Measure for at most `budget` seconds. Return whether nothing failed."""
    logger.info("Measuring %s, with the config %s", request.range or "each tip", config.path)
    with closing(RunProgress()) as progress:
        run = _HistoryRun(config, request, fleet_options, progress)
        progress.print_summary(run.run_within_budget(budget))
    return progress.is_complete


class _HistoryRun:
    """Discovers the suite on the fleet, plans the missing jobs, and runs them."""

    def __init__(
        self, config: Config, request: RunRequest, options: FleetOptions, observer: RunProgress
    ) -> None:
        self._config, self._request, self._options = config, request, options
        self._observer = observer
        self._summary = RunSummary()
        self._backfill: Backfill | None = None

    def run_within_budget(self, budget_seconds: float) -> RunSummary:
        with ExitStack() as stack:
            is_finished = run_with_timeout(partial(self._measure_commits, stack), budget_seconds)
            self._summary.is_over_budget = not is_finished
        self._summary.results = self._backfill.list_results() if self._backfill else []
        return self._summary

    def _measure_commits(self, stack: ExitStack) -> None:
        config, request, observer = self._config, self._request, self._observer
        planner = self._planner = Planner(config, request)
        backend = discover_devices(config, self._options, observer, single_machine=False)
        stack.callback(backend.close)
        machines = self._summary.machines = backend.machines
        commits = {commit for machine in machines for commit in planner.get_commits(machine)}
        self._summary.commit_count = len(commits)
        if not commits:
            return
        if not backend.is_inline:  # or a host's slower devices would build each commit again
            cache_size = config["build_cache_size"] + MAX_ACTIVE_COMMITS
            config = config.override_settings(build_cache_size=cache_size)
        settings = JobSettings(config, request.environments, request.attributes)
        self._coordinator = Coordinator(backend, settings, planner.repository, observer)
        stack.callback(self._coordinator.close)

        plans, executors = self._create_plans(), self._coordinator.executors.values()
        for machine in machines:
            jobs = [job for plan in plans if plan.machine == machine for job in plan.jobs.values()]
            device_count = sum(executor.slot.machine.name == machine for executor in executors)
            observer.on_planned(jobs, machine, device_count)
        results, policy = planner.results, request.rerun_policy
        indexes = {machine: IdenticalBuildIndex(results, machine, policy) for machine in machines}
        queues = [self._create_queue(plan) for plan in plans if plan.jobs]
        self._backfill = Backfill(self._coordinator, queues, results, indexes, observer)
        self._coordinator.run_tasks(self._backfill)
        if all(queue.is_done for queue in queues):
            planner.clear_unfinished([plan.machine for plan in plans])

    def _create_plans(self) -> list[MachinePlan]:
        planner, observer, coordinator = self._planner, self._observer, self._coordinator
        available = coordinator.wait_for_executors()
        targets = [(m, name) for m, name in available if planner.get_commits(m.name)]
        specs = [TaskSpec(m.name, name, partial(self._discover_suite, name)) for m, name in targets]
        coordinator.run_tasks(TaskList(coordinator, specs))
        for heading, error in (spec.blocking_error for spec in specs if spec.blocking_error):
            observer.on_blocking_error(heading, error)
            if "connection" in error.output.lower():
                observer.on_activity("Without a network, use -E existing:PYTHON.")
        for module, error in planner.save_benchmarks([s.result for s in specs if s.result]).items():
            observer.on_blocking_error(f"The module {module} cannot be imported", error)
        discovered = [
            (machine, name, spec.result)
            for (machine, name), spec in zip(targets, specs, strict=True)
            if not spec.blocking_error
        ]
        plans, summary = planner.create_plans(discovered), self._summary
        summary.prior_failure_count = sum(plan.prior_failure_count for plan in plans)
        summary.is_partial = self._request.shard[1] > 1 or summary.prior_failure_count > 0
        return plans

    def _discover_suite(
        self, environment: str, executor: ExecutorProxy
    ) -> Task[DiscoveredSuite | None]:
        def discover_at_commit(commit: str) -> Task[DiscoveredSuite]:
            call = partial(DeviceExecutor.discover_suite, environment=environment, commit=commit)
            return self._coordinator.send_request(executor, call, commit)

        executor.on_activity(f"Finding the benchmarks in {environment}")
        target = executor.slot.machine.name, environment
        suite = yield from self._planner.discover_suite(*target, discover_at_commit)
        has_others = len(self._coordinator.list_available_executors(*target)) > 1
        if not suite and has_others and self._options.scheduler:
            raise HostUnusableError("it cannot build any commit, so another will try")
        return suite

    @cached_property
    def _table(self) -> "ResultTable":
        from ..store.table_cache import read_table  # imports NumPy, which one device does not need

        return read_table(self._planner.results, self._config.table_cache)

    def _create_queue(self, plan: MachinePlan) -> JobQueue:
        commit_counts = count_missing_commits(plan)
        read_values = partial(self._planner.read_values, plan)
        if self._coordinator.backend.is_inline:
            return JobQueue(plan, Placement(commit_counts, {}), read_values)
        results = self._planner.results
        previous = read_previous_placements(plan, commit_counts, results, self._table)
        placement = Placement(commit_counts, previous)
        if executors := self._coordinator.list_available_executors(plan.machine, plan.environment):
            # The backfill moves the cases of absent devices later, with a warning.
            placement.update_devices([e.device for e in executors], may_connect=lambda _: True)
            if self._request.rebalances:
                if moved_count := placement.rebalance_cases():
                    cases = format_count(moved_count, "case")
                    self._observer.on_activity(f"Moving {cases} {MOVE_NOTICE}")
            elif (speedup := placement.estimate_rebalance_speedup()) > _MIN_SUGGESTED_SPEEDUP:
                logger.warning(
                    "cases stay on the devices that measured them before; "
                    f"--rebalance would make this run {speedup:.1f} times as fast"
                )
        return JobQueue(plan, placement, read_values)
