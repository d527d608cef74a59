"""Divides a host into slots. A slot is one GPU with its share of the cores, or the CPU alone."""

import json
import os
import platform
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from ..common.errors import InputError
from ..common.files import compute_digest, read_json
from ..project.config import Config
from ..project.resource_locks import list_usable_cores, set_affinity
from ..store.directory import MACHINE_FILE, ResultsDirectory
from ..store.renames import find_renames
from ..store.result_file import DETAILS_SUFFIX, get_device_id
from .gpus import describe_gpus
from .machine import Machine, identify_machine, slugify

_ALL_GPUS = 2**16


@dataclass(frozen=True)
class Slot:
    """The GPUs and cores on which one job runs at a time."""

    machine: Machine
    host: str
    cores: tuple[int, ...]
    host_cores: tuple[int, ...]
    is_confined: bool  # the host has other GPUs, which its benchmarks must not see

    @property
    def device(self) -> str:
        return self.machine.device

    @property
    def label(self) -> str:
        return f"{self.host} {self.device[:12]}"

    def copy_with_name(self, name: str) -> "Slot":
        """Return a copy named `name`. The hardware-derived name also gets the detected params."""
        machine = self.machine
        detected = machine.detected_params if name == machine.kind else {}
        params = (detected or machine.params) | {"machine": name}
        return replace(self, machine=replace(machine, params=params))

    def copy_as_placed(self) -> "Slot":
        """Return a copy whose results record that their device was chosen among several."""
        hardware = self.machine.hardware | {"placed": True}
        return replace(self, machine=replace(self.machine, hardware=hardware))

    def bind_process(self) -> None:
        """Restrict this process and its children to the slot's GPUs and cores."""
        if self.is_confined:
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(self.machine.gpus)
        set_affinity(self.cores)


def find_slots(name: str | None, gpus_per_job: int) -> list[Slot]:
    """Group GPUs of the same model in bus order. An incomplete group is omitted."""
    description, all_cores = describe_gpus(), tuple(_sort_by_physical_core(list_usable_cores()))
    gpus, groups, slots = description["gpus"], [], []
    for model in {gpu["name"] for gpu in gpus}:
        matching = [gpu for gpu in gpus if gpu["name"] == model]
        ends = range(gpus_per_job, len(matching) + 1, gpus_per_job)
        groups += [matching[end - gpus_per_job : end] for end in ends]
    groups = sorted(groups, key=lambda group: gpus.index(group[0])) or [gpus]
    core_count = len(all_cores) // len(groups)
    for index, group in enumerate(groups):
        cores = all_cores[index * core_count : (index + 1) * core_count] or all_cores
        devices = description | {"gpus": group} | _make_device_identity(group, cores)
        machine = identify_machine(name, devices)
        slots.append(Slot(machine, platform.node(), cores, all_cores, len(group) < len(gpus)))
    return slots


def find_local_slots(config: Config, name: str | None) -> list[Slot]:
    """Return this host's slots. With several GPU models, `name` may select one model's slots."""
    size = _ALL_GPUS if matrix_selects_gpus(config) else config.gpus_per_job
    slots, results = find_slots(name, size), config.get_directory("results_dir")
    if name and (matching := [s for s in slots if f"-{name}".endswith(f"-{s.machine.kind}")]):
        return matching
    model = str(read_machine_description(results, name).get("gpu", "")) if name else ""
    models = {gpu["name"] for slot in slots for gpu in slot.machine.hardware["gpus"]}
    is_absent = model and "," not in model and model not in models
    if is_absent and str(name).endswith(slugify(model)):
        raise InputError(f"-m {name}: is named after a GPU that this host does not show")
    slots = disambiguate_names(slots, results)
    return slots if name else resume_histories(slots, results)


def resume_histories(slots: Sequence[Slot], results: Path) -> list[Slot]:
    """Give each slot the name under which `results` holds its history, if that is another.

    Its directory may have been renamed, or asv's machine file written after the history began.
    """
    renames = cache(partial(find_renames, results))

    def resolve_name(name: str) -> str:
        return name if (results / name).exists() else renames().get(name, name)

    def resume_history(slot: Slot) -> Slot:
        name, kind = resolve_name(slot.machine.name), slot.machine.kind
        is_detected = slot.machine.detected_params
        if is_detected and _is_superseded(results / name, results / resolve_name(kind)):
            return slot.copy_with_name(kind).copy_with_name(resolve_name(kind))
        return slot if name == slot.machine.name else slot.copy_with_name(name)

    return list(map(resume_history, slots))


def _is_superseded(directory: Path, other: Path) -> bool:
    """Return whether Slipstream never wrote to `directory`, and `other` has more results."""
    if any(directory.glob(f"*{DETAILS_SUFFIX}")):
        return False
    return len(ResultsDirectory(other).list_files()) > len(ResultsDirectory(directory).list_files())


def disambiguate_names(slots: Sequence[Slot], results: Path) -> list[Slot]:
    """Append the hardware kind to a machine name that covers several kinds, or once did."""

    def qualify_name(slot: Slot) -> Slot:
        full_name = f"{slot.machine.name}-{slot.machine.kind}"
        kinds = {other.machine.kind for other in slots if other.machine.name == slot.machine.name}
        is_shared = len(kinds) > 1 or read_machine_description(results, full_name)
        return slot.copy_with_name(full_name) if is_shared else slot

    return list(map(qualify_name, slots))


def read_machine_description(results: Path, machine: str) -> dict[str, Any]:
    path = results / machine / MACHINE_FILE
    return read_json(path) if os.path.exists(path) else {}


def matrix_selects_gpus(config: Config) -> bool:
    """Return whether an environment of the matrix names GPUs, which would override a slot's."""
    text = json.dumps([config["matrix"], config["include"]])
    values = re.findall(r'"CUDA_VISIBLE_DEVICES": (\[[^\]]*\]|"[^"]*")', text)
    return any(re.search(r'"(\d|GPU-|MIG-)', value) for value in values)


def _make_device_identity(gpus: Sequence[dict[str, Any]], cores: Sequence[int]) -> dict[str, Any]:
    # A digest, since results are published and a host's name may be private.
    identity = Path("/etc/machine-id")
    host = platform.node(), identity.read_bytes() if identity.is_file() else b""
    device = get_device_id({"gpus": gpus}) or f"CPU-{compute_digest(host, sorted(cores))}"
    is_partial = len(cores) < (os.cpu_count() or 0)
    return {"device": device} | ({"own_cores": len(cores)} if is_partial else {})


def _sort_by_physical_core(cores: Sequence[int]) -> list[int]:
    """Make hardware threads adjacent, so that two slots do not share a physical core."""

    def get_first_sibling(core: int) -> int:
        path = Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list")
        return int(re.findall(r"\d+", path.read_text())[0]) if path.exists() else core

    return sorted(cores, key=get_first_sibling)
