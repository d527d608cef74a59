"""Finds the devices that a command will use, and the machine name of each."""

import logging
import math
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ..common.errors import WorkError
from ..common.text import format_count
from ..measure.machine import check_machine_name
from ..measure.slots import (
    Slot,
    disambiguate_names,
    find_local_slots,
    matrix_selects_gpus,
    read_machine_description,
    resume_histories,
)
from ..project.config import Config
from . import require_dask
from .backends import Backend
from .backends.inline import InlineBackend
from .proxy import FleetObserver

if TYPE_CHECKING:
    from .backends.dask import DaskBackend

logger = logging.getLogger(__name__)

_FIRST_WORKER_TIMEOUT_SECONDS = 10


class FleetOptions(NamedTuple):
    """The command-line options that select devices."""

    machine: str | None = None
    scheduler: str | None = None
    certificates: Path | None = None
    worker_count: int | None = None  # to wait for


def discover_devices(
    config: Config, options: FleetOptions, observer: FleetObserver, *, single_machine: bool
) -> Backend:
    """Return the backend. With `single_machine`, it has only the machine with the most devices."""

    def select_slots(slots: list[Slot]) -> list[Slot]:
        counts = Counter(slot.machine.name for slot in slots)
        if single_machine and len(counts) > 1:
            name = counts.most_common(1)[0][0]
            logger.warning(f"using {name}; -m chooses another of {', '.join(sorted(counts))}")
            return [slot for slot in slots if slot.machine.name == name]
        return slots

    if not options.scheduler:
        slots = select_slots(find_local_slots(config, options.machine))
        slots[0].machine.warn_if_gpu_failed()
        if len(slots) == 1:
            return InlineBackend(slots[0])
        from .backends.subprocess import SubprocessBackend

        return SubprocessBackend(slots, config.worker_timeout)
    require_dask()
    from .backends.dask import DaskBackend

    if matrix_selects_gpus(config):
        raise config.create_error("its matrix sets CUDA_VISIBLE_DEVICES, which workers must set")
    if options.machine:
        check_machine_name(options.machine)
    backend = DaskBackend(options.scheduler, options.certificates, config)
    try:
        if options.worker_count:
            observer.on_activity(f"Waiting for {format_count(options.worker_count, 'worker')}")
        backend.select_machines(select_slots(_wait_for_slots(config, backend, options)))
    except BaseException:
        backend.close()
        raise
    return backend


def _wait_for_slots(config: Config, backend: "DaskBackend", options: FleetOptions) -> list[Slot]:
    results = config.get_directory("results_dir")

    def list_slots() -> list[Slot]:
        return list({e.slot.device: e.slot for e in backend.list_endpoints()}.values())

    def list_suitable_slots() -> list[Slot]:
        slots = [s for s in list_slots() if max(len(s.machine.gpus), 1) == config.gpus_per_job]
        return _apply_machine_name(results, disambiguate_names(slots, results), options.machine)

    def has_enough_workers() -> bool:
        if options.worker_count:  # unsuitable workers count too, or the wait might never end
            return len(list_slots()) + backend.unusable_count >= options.worker_count
        return bool(list_suitable_slots())

    timeout = math.inf if options.worker_count else _FIRST_WORKER_TIMEOUT_SECONDS
    backend.wait_for_workers(has_enough_workers, timeout)
    if slots := list_suitable_slots():
        return slots
    hint = "see the warnings" if backend.unusable_count else "start one with `slipstream worker`"
    if machines := [slot.machine for slot in list_slots()]:
        kinds = {f"{m.name} ({format_count(len(m.gpus), 'GPU')} a job)" for m in machines}
        hint = f"it has only {', '.join(sorted(kinds))}"
    raise WorkError(f"no worker of {backend.address} can take the job: {hint}")


def _apply_machine_name(results: Path, slots: list[Slot], name: str | None) -> list[Slot]:
    """Select the slots called `name`, or else rename those that match its stored hardware."""
    if not name:
        return resume_histories(slots, results)
    if matching := [slot for slot in slots if slot.machine.name == name]:
        return matching
    if stored := read_machine_description(results, name):
        keys = "cpu", "num_cpu", "gpu"
        slots = [s for s in slots if all(s.machine.params.get(k) == stored.get(k) for k in keys)]
    return disambiguate_names([slot.copy_with_name(name) for slot in slots], results)
