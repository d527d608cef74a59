"""Runs the requests for one device. The same code runs under every backend."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

from ..common.errors import DeviceLostError, InputError, WorkError
from ..common.masking import register_config
from ..measure.comparison import Comparison, ComparisonOptions, compare_commits
from ..measure.context import ContextFactory, MeasurementContext, MeasurementObserver
from ..measure.gpu_monitor import GpuMonitor
from ..measure.gpus import are_gpus_healthy
from ..measure.job import JobClient, run_job
from ..measure.plan import Job
from ..measure.slots import Slot
from ..project.base_environment import find_base_environment
from ..project.config import Config
from ..project.environments import list_unavailable_pythons
from ..project.git import Commit
from ..project.packs import Pack
from ..project.suite_bundle import BundleManifest, SuiteBundle
from ..project.workspace import Workspace, WorkspaceState
from ..runners.asv.discovery import DiscoveredSuite, discover_suite


class ExecutorLostError(Exception):
    """An executor died, hangs or is unreachable. It was last alive `silent_seconds` ago."""

    def __init__(self, reason: str, silent_seconds: float = 0) -> None:
        super().__init__(reason)
        self.silent_seconds = silent_seconds


class HostUnusableError(Exception):
    """A host cannot run jobs, for example because its disk is full. The job is not at fault."""


class ExecutorObserver(MeasurementObserver, JobClient, Protocol):
    """Receives an executor's progress and results."""

    def on_packs_stored(self, commits: Sequence[str]) -> None: ...


@dataclass(frozen=True)
class JobSettings:
    """The parameters that all jobs of one command share."""

    config: Config
    environment_specs: Sequence[str]
    attributes: Mapping[str, Any]
    manifest: BundleManifest | None = None  # set if the executor's host lacks the project


class DeviceExecutor:
    """Holds one device's environments and builders. Each public method is a request."""

    def __init__(self, observer: ExecutorObserver) -> None:
        self._observer = observer
        self._workspace: Workspace | None = None
        self._contexts: dict[str, MeasurementContext] = {}

    def initialize_slot(
        self, slot: Slot, settings: JobSettings, bundle: SuiteBundle | None = None
    ) -> tuple[dict[str, dict[str, Any]], WorkspaceState | None] | str:
        """Bind this process to the GPUs and cores of `slot`.

        Return each environment's result file header, and the state of a remote host's workspace.
        If that workspace lacks the bundle and `bundle` is None, return only its ID.
        """
        config = settings.config
        register_config(config.settings)
        if settings.manifest:
            self._workspace = Workspace(settings.manifest)
            if not self._workspace.ensure_bundle(bundle):
                return self._workspace.id
            config = self._workspace.relocate_config(config)
        self._factory = ContextFactory(config, self._observer, slot, settings.attributes)
        self._specs = settings.environment_specs
        self._is_gpu_checked = not slot.machine.gpus
        self._monitor = GpuMonitor(slot.machine.gpus)
        self._environments = {e.name: e for e in self._factory.list_environments(self._specs)}
        headers = {name: environment.header for name, environment in self._environments.items()}
        return headers, self._workspace.read_state() if self._workspace else None

    def prepare_environment(self, environment: str) -> None:
        self._contexts[environment] = self._factory.create_context(self._environments[environment])

    def run_with_packs(self, packs: Sequence[Pack], request: Callable[[Self], Any]) -> Any:
        """Store the commits in `packs`, and then run `request`, which needs them."""
        assert self._workspace
        self._workspace.store_packs(packs)
        self._observer.on_packs_stored([pack.commit for pack in packs])
        return request(self)

    def discover_suite(self, environment: str, commit: str) -> DiscoveredSuite:
        context = self._get_context(environment)
        builder, locks = context.builder, context.locks
        with builder.build_commit(commit, keep=True) as build, locks.lock_for_measurement("import"):
            return discover_suite(context.config, build)

    def measure_job(self, job: Job) -> None:
        run_job(job, self._get_context(job.environment), self._monitor, self._observer)

    def compare_commits(
        self, environment: str, base: Commit, head: Commit, options: ComparisonOptions
    ) -> Comparison:
        context = self._get_context(environment)
        try:
            if separate := find_base_environment(self._environments, environment, self._specs):
                builder = self._factory.create_context(separate).builder
                context = replace(context, builder_overrides={base.hash: builder})
        except (InputError, WorkError) as error:
            failure = error if isinstance(error, WorkError) else WorkError(str(error))
            errors = {"The base's own environment cannot be created": failure}
            return Comparison(environment, blocking_errors=errors)
        comparison = compare_commits(context, base, head, options)
        # On a cluster, another worker may have the Python that this one lacks.
        if not self._specs and not self._workspace:
            for python in list_unavailable_pythons(context.config, self._environments.values()):
                failure = WorkError("it is not installed; install it, or choose others with -E")
                comparison.blocking_errors[f"Python {python} was not compared"] = failure
        return comparison

    def _get_context(self, environment: str) -> MeasurementContext:
        context = self._contexts[environment]
        if not self._is_gpu_checked:  # or the first case would be blamed for a GPU that was dead
            with context.locks.lock_for_measurement("GPU check"):
                if not are_gpus_healthy(context.machine.gpus):
                    raise DeviceLostError
            self._is_gpu_checked = True
        return context
