"""Prepares a slot's environments, and the builds in them."""

import contextlib
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from ..common.errors import WorkError
from ..project.builds import Build, Builder
from ..project.config import Config
from ..project.environments import Environment, load_environments
from ..project.git import Commit, Repository
from ..project.resource_locks import ResourceLocks
from ..runners.asv.workers import WorkerFactory, WorkerSettings
from .machine import Machine
from .slots import Slot

logger = logging.getLogger(__name__)


class MeasurementObserver(Protocol):
    def on_activity(self, activity: str) -> None: ...
    def on_lock_wait(self) -> None: ...
    def on_round(self, round_number: int, unsettled_count: int) -> None: ...


@dataclass(frozen=True)
class MeasurementContext:
    """Everything that a measurement needs besides its commits."""

    config: Config
    slot: Slot
    locks: ResourceLocks
    builder: Builder
    attributes: Mapping[str, Any]
    observer: MeasurementObserver
    private_cache_keys: set[str] = field(default_factory=set)
    builder_overrides: Mapping[str, Builder] = field(default_factory=dict)  # by commit

    @property
    def machine(self) -> Machine:
        return self.slot.machine

    @contextlib.contextmanager
    def open_builds(self, commits: Sequence[Commit]) -> Iterator[list[Build | WorkError]]:
        """Build `commits` for a paired measurement, which has priority over any backfill."""
        with self.locks.hold_priority(), contextlib.ExitStack() as stack:
            builds: list[Build | WorkError] = []
            for commit in commits:
                builder = self.builder_overrides.get(commit.hash, self.builder)
                if not builder.is_ready(commit.hash):
                    self.observer.on_activity(f"Building {commit.title}")
                try:
                    builds.append(stack.enter_context(builder.build_commit(commit.hash, keep=True)))
                except WorkError as error:
                    builds.append(error)
            yield builds

    def get_settings(self, deadline: float = math.inf) -> WorkerSettings:
        return WorkerSettings(self.config, self.attributes, deadline, self.private_cache_keys)

    @contextlib.contextmanager
    def open_worker_factories(
        self, builds: Sequence[Build], deadline: float = math.inf
    ) -> Iterator[list[WorkerFactory]]:
        settings = self.get_settings(deadline)
        with contextlib.ExitStack() as stack:
            factories = (WorkerFactory(settings, build, is_paired=True) for build in builds)
            yield [stack.enter_context(contextlib.closing(factory)) for factory in factories]


class ContextFactory:
    """Confines this process to a slot, and creates a MeasurementContext for each environment."""

    def __init__(
        self,
        config: Config,
        observer: MeasurementObserver,
        slot: Slot,
        attributes: Mapping[str, Any],
    ) -> None:
        self._config, self._observer, self._attributes = config, observer, attributes
        self._slot, self.machine, self.repository = slot, slot.machine, Repository(config)
        slot.bind_process()
        cores = attributes.get("cpu_affinity") or slot.cores
        is_shared = slot.is_confined and len(cores) == len(slot.host_cores)
        gpus, on_wait = self.machine.gpus, observer.on_lock_wait
        self._locks = ResourceLocks(gpus, cores, slot.host_cores, on_wait, is_shared)

    def list_environments(self, specs: Sequence[str]) -> list[Environment]:
        return load_environments(self._config, specs)

    def create_context(self, environment: Environment) -> MeasurementContext:
        """Raises WorkError if the environment cannot be created."""
        self._observer.on_activity(f"Preparing {environment.name}")
        models = sorted({gpu["name"] for gpu in self.machine.hardware["gpus"]})
        builder = Builder(environment.config, self.repository, environment, self._locks, models)
        return MeasurementContext(
            self._config, self._slot, self._locks, builder, self._attributes, self._observer
        )

    def create_first_context(self, specs: Sequence[str], preferred: str = "") -> MeasurementContext:
        """Create a context for the environment named `preferred`, or else the first of `specs`."""
        environments = self.list_environments(specs)
        selected = next((e for e in environments if e.name == preferred), environments[0])
        if len(environments) > 1 and selected.name != preferred:
            logger.warning(f"using the environment {selected.name}; -E chooses another")
        try:
            return self.create_context(selected)
        except WorkError as error:
            reason = f"the environment {selected.name} cannot be created: {error.reason}"
            raise WorkError(reason, error.output) from None
