"""Detects this machine's name and hardware, without prompting the user."""

import logging
import os
import platform
import re
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..common.errors import InputError
from ..common.files import read_json

logger = logging.getLogger(__name__)

_MARKETING_PATTERN = r"\((?:R|TM)\)|@.*|\b(?:CPU|Processor|\d+-Cores?)\b"


@dataclass(frozen=True)
class Machine:
    """A machine name and the hardware behind it."""

    # What asv records. asv starts a new graph when any of it changes, so it is kept coarse.
    params: dict[str, Any]
    hardware: dict[str, Any]  # the exact hardware detected on this run
    # The `params` that it would have without asv's machine file, if that describes this hardware
    # and `-m` was not given.
    detected_params: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return str(self.params["machine"])

    @property
    def gpus(self) -> list[str]:
        return [gpu["uuid"] for gpu in self.hardware["gpus"]]

    @property
    def device(self) -> str:
        return str(self.hardware["device"])

    @property
    def kind(self) -> str:
        """A name for the CPU and the GPU, which is the default machine name."""
        return _get_hardware_kind(self.hardware)

    @property
    def gpu_kind(self) -> str:
        """The part of `kind` that names the GPU model, or "" without a GPU."""
        return slugify(" ".join(_list_gpu_models(self.hardware)))

    def warn_if_gpu_failed(self) -> None:
        if "gpu_error" in self.hardware:
            logger.warning(f"the GPU does not work: {self.hardware['gpu_error']}")


def identify_machine(name: str | None, devices: dict[str, Any]) -> Machine:
    """Use `-m`, else asv's machine file, else a name made from the CPU and the GPU."""
    cpu, cores = read_cpu_model(), os.cpu_count()
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    hardware = {"cpu": cpu, "cores": cores, "memory_bytes": memory, "os": platform.platform()}
    hardware |= devices
    gpus = _list_gpu_models(hardware)
    detected = {
        "machine": name or _get_hardware_kind(hardware),
        "arch": platform.machine(),
        "cpu": cpu,
        "num_cpu": str(cores),
        "os": platform.system(),
        "ram": f"{round(memory / 2**30)}GB",
        **({"gpu": ", ".join(gpus)} if gpus else {}),
    }
    params = _read_machine_file(name) or detected
    check_machine_name(str(params["machine"]))
    # `asv machine` fills in the host's name and the CPU's model, without the codes added here.
    model = str(params.get("cpu", "")).partition("@")[0].strip()
    is_this_host = params["machine"] == platform.node() or (model and cpu.startswith(model))
    return Machine(params, hardware, detected if is_this_host and name is None else {})


def check_machine_name(name: str) -> None:
    if not re.fullmatch(r"(?!\.\.?$)[^/\\\0-\x1f]{1,120}", name):
        raise InputError(f"{name!r} cannot be a machine's name: it must be a valid directory name")


def _list_gpu_models(hardware: dict[str, Any]) -> list[str]:
    return list(dict.fromkeys(gpu["name"] for gpu in hardware["gpus"]))


def _get_hardware_kind(hardware: dict[str, Any]) -> str:
    cpu = re.sub(_MARKETING_PATTERN, " ", hardware["cpu"])
    return slugify(" ".join([cpu, f"{hardware['cores']}cpu", *_list_gpu_models(hardware)]))


def slugify(text: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", text.lower()))


def _read_machine_file(name: str | None) -> dict[str, Any] | None:
    path = Path("~/.asv-machine.json").expanduser()
    entries = read_json(path) if path.exists() else {}
    entries.pop("version", None)
    if not all(isinstance(entry, dict) and "machine" in entry for entry in entries.values()):
        raise InputError(f'{path}: each entry must be an object with a "machine"')
    if name is None and len(entries) == 1:
        return dict(*entries.values())
    return entries.get(name or platform.node())


def read_cpu_model() -> str:
    if sys.platform == "darwin":
        return subprocess.getoutput("sysctl -n machdep.cpu.brand_string")
    return parse_cpu_model(Path("/proc/cpuinfo").read_text())


def parse_cpu_model(cpuinfo: str) -> str:
    fields = dict(re.findall(r"^(\w[\w ]*?)\s*: (.*\S)", cpuinfo, re.MULTILINE)[::-1])
    name: str = fields.get("model name", platform.machine())
    if "model name" in fields and re.search(r"\d", name.partition("@")[0]):
        return name
    # Virtual machines and Arm give one name to many generations, which must be told apart.
    numbers = [fields[key] for key in ("cpu family", "model", "CPU part") if key in fields]
    return " ".join([name.partition("@")[0].strip(), *numbers])
