"""Imports the JSON of nvbench's `--json`, and the samples that `--jsonbin` writes beside it."""

import re
import struct
from pathlib import Path
from typing import Any

from ...common.errors import InputError, shorten_message
from ...common.files import read_bytes
from ..measurement import Measurement, Status
from ..schemas import validate_type
from .base import ImportedCase, InputFile, ToolReport, get_nested, is_bounded_number, parse_quantity
from .names import get_program_name, name_arguments

TOOL = "nvbench"

# In order of preference. A cold run is one kernel by itself, with the L2 cache flushed.
_MEASUREMENT_KINDS = [("cold", "gpu"), ("batch", "gpu"), ("cpu_only", "cpu")]
_SUMMARY_TAGS = {
    "cpu": "nv/cold/time/cpu/mean",
    "batch": "nv/batch/time/gpu/mean",
    "items_per_second": "nv/cold/bw/item_rate",
}
_SAMPLES_FILE = re.compile(r"(?:^|[/\\])([^/\\\0]{1,250}-bin)[/\\](\d{1,9}\.bin)$")
_MAX_SAMPLES_FILE_BYTES = 2**26


def matches_format(source: InputFile) -> bool:
    return source.has_json_keys("nvbench", "summaries")


def parse_report(source: InputFile) -> ToolReport:
    document = source.parse_json()
    is_unversioned = re.search(r'"summaries"\s*+:\s*+\{', source.text)
    if is_unversioned or get_nested(document, "meta", "version", "json", "major") not in (1, None):
        raise InputError(f"{source.path}: expected version 1 of nvbench's JSON format")
    cases, used_devices = [], set[str]()
    for benchmark in document["benchmarks"]:
        name = validate_type(benchmark["name"], str, "name")
        states = _get_objects(benchmark, "states")
        devices = {str(state.get("device")) for state in states}
        used_devices |= devices
        for state in states:
            arguments = list(map(_parse_axis, _get_objects(state, "axis_values")))
            if len(devices) > 1:
                arguments.insert(0, ("GPU", repr(f"GPU-{state.get('device')}")))
            measurement = _parse_measurement(state, name, source.path.parent)
            cases.append(ImportedCase(name, name_arguments(arguments), measurement))
    gpus = _get_objects(document, "devices")
    gpu_names = [str(gpu.get("name")) for gpu in gpus if str(gpu.get("id")) in used_devices]
    command = get_nested(document, "meta", "argv")
    metadata = {
        "program": get_program_name(command[0]) if command and isinstance(command, list) else "",
        "gpu": ", ".join(dict.fromkeys(gpu_names)),
        "version": get_nested(document, "meta", "version", "nvbench", "string"),
    }
    return ToolReport(source.path, TOOL, cases, metadata)


def _get_objects(parent: dict[str, Any], key: str) -> list[dict[str, Any]]:
    """Return the list of objects at `key`. nvbench writes an empty list as null."""
    return list(validate_type(parent.get(key) or [], list[dict[Any, Any]], key))


def _parse_axis(axis: dict[str, Any]) -> tuple[str, str]:
    name = validate_type(axis["name"], str, "name")
    if axis["type"] == "int64":
        return name, str(int(str(axis["value"])))
    if axis["type"] == "float64":  # an evenly spaced axis has values like 0.0010000000000000002
        return name, repr(float(f"{float(axis['value']):.12g}"))
    return name, repr(str(axis["value"]))


def _parse_measurement(state: dict[str, Any], name: str, directory: Path) -> Measurement:
    if state.get("is_skipped"):
        reason = shorten_message(str(state.get("skip_reason", "")))
        # nvbench reports an exception as a skip.
        status = Status.FAILED if reason.startswith("Unexpected error") else Status.SKIPPED
        return Measurement(status, reason=reason)
    summaries = {
        str(entry["tag"]): {str(i["name"]): i["value"] for i in _get_objects(entry, "data")}
        for entry in _get_objects(state, "summaries")
    }

    def get_statistic(tag: str) -> float:
        """Return 0 for an infinite or null statistic, such as the noise of a single sample."""
        try:
            value = float(get_nested(summaries, tag, "value"))
        except (TypeError, ValueError):
            return 0
        return value if is_bounded_number(value) and value > 0 else 0

    for kind, clock in _MEASUREMENT_KINDS:
        if (tag := f"nv/{kind}/time/{clock}") + "/mean" in summaries:
            break
    else:
        return Measurement(Status.SKIPPED, reason="nvbench gave no time")
    mean = parse_quantity(summaries[f"{tag}/mean"]["value"], f"a time of {name}")
    summary = {key: get_statistic(f"{tag}/{key}") for key in ("min", "max", "median")}
    summary |= {"stdev": get_statistic(f"{tag}/stdev/relative") * mean}
    summary |= {"count": get_statistic(f"nv/{kind}/sample_size")}
    summary |= {key: get_statistic(summary_tag) for key, summary_tag in _SUMMARY_TAGS.items()}
    samples = get_nested(summaries, f"nv/json/bin:nv/{kind}/sample_times", "filename")
    return Measurement(
        value=mean,
        samples=_read_samples(directory, str(samples), summary["count"]),
        number=1,
        device=[mean] if clock == "gpu" else [],
        bytes=round(get_statistic(f"nv/{kind}/bw/global/bytes_per_second") * mean) or None,
        duration=sum(get_statistic(f"nv/{other}/walltime") for other, _ in _MEASUREMENT_KINDS),
        summary={key: value for key, value in summary.items() if value},
    )


def _read_samples(directory: Path, name: str, count: float) -> list[float]:
    """Read the samples file from beside the JSON file, ignoring the directory in `name`."""
    match = _SAMPLES_FILE.search(name)
    if not match or not (path := directory / match[1] / match[2]).is_file():
        return []
    content = read_bytes(path, _MAX_SAMPLES_FILE_BYTES)
    if len(content) != 4 * count:
        raise ValueError(f"{path} does not hold its {count:.0f} samples")
    label = f"a sample in {path}"
    return [parse_quantity(f"{value:.7g}", label) for (value,) in struct.iter_unpack("<f", content)]
