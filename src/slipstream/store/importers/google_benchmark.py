"""Imports the JSON of Google Benchmark's `--benchmark_out` and `--benchmark_format`."""

import re
import statistics
from collections import defaultdict
from typing import Any

from ...common.errors import shorten_message
from ..measurement import Measurement, Status
from ..schemas import validate_type
from .base import ImportedCase, InputFile, ToolReport, get_nested, is_bounded_number, parse_quantity
from .names import get_program_name, name_arguments, normalize_literal, split_top_level

TOOL = "Google Benchmark"

_UNITS_PER_SECOND = {"ns": 1e9, "us": 1e6, "ms": 1e3, "s": 1}
# These control how long a benchmark runs, and are not parameters.
_RUN_OPTION = re.compile(r"(?:min_time|min_warmup_time|iterations|repeats):.*")
_ARGUMENT = re.compile(r"([^:<]++):([^:]++)|(-?\d++)")
# Releases before 1.5 identify an aggregate by its name alone.
_AGGREGATE = re.compile(r"(.+)_(mean|median|stddev|cv|BigO|RMS)")
_INDEX_KEYS = ("family_index", "per_family_instance_index")
_NON_COUNTER_KEYS = {*_INDEX_KEYS, "repetitions", "repetition_index", "threads", "iterations"}
_TIME_KEYS = ("real_time", "cpu_time")

_Run = dict[str, Any]


def matches_format(source: InputFile) -> bool:
    return source.has_json_keys("num_cpus", *_TIME_KEYS)


def parse_report(source: InputFile) -> ToolReport:
    document = source.parse_json()
    # Each benchmark's repetitions, under "", and its aggregates.
    groups: defaultdict[tuple[str, ...], dict[str, list[_Run]]] = defaultdict(dict)
    for run in document["benchmarks"]:
        validate_type(run["name"], str, "name")
        name, aggregate = _identify_run(run)
        if aggregate not in ("BigO", "RMS"):
            key = name, *(str(run.get(index_key)) for index_key in _INDEX_KEYS)
            groups[key].setdefault(aggregate, []).append(run)
    named_runs = ((name, runs) for (name, *_), runs in groups.items())
    cases = [ImportedCase(*_parse_name(n), _parse_measurement(n, runs)) for n, runs in named_runs]
    metadata = {
        "program": get_program_name(get_nested(document, "context", "executable")),
        "cores": get_nested(document, "context", "num_cpus"),
        "version": get_nested(document, "context", "library_version"),
    }
    return ToolReport(source.path, TOOL, cases, metadata)


def _identify_run(run: _Run) -> tuple[str, str]:
    """Return the benchmark's name, and the aggregate's if this is one."""
    if "run_name" in run:
        return str(run["run_name"]), str(run.get("aggregate_name", ""))
    match = run.get("run_type") != "iteration" and _AGGREGATE.fullmatch(run["name"])
    return (match[1], match[2]) if match else (run["name"], "")


def _parse_name(name: str) -> tuple[str, dict[str, str]]:
    """Parse `Fixture/copy<float>/rows:8/64/threads:2/real_time`."""
    words, types, numbers = list[str](), [], []
    for word in split_top_level(name, "/"):
        if words and _RUN_OPTION.fullmatch(word):
            continue
        if words and (argument := _ARGUMENT.fullmatch(word)):
            numbers.append((argument[1] or "", normalize_literal(argument[2] or argument[3])))
        elif template := re.fullmatch(r"([^<]++)<(.+)>", word):
            words.append(template[1])
            types.append(("type", normalize_literal(template[2])))
        else:
            words.append(word)
    return "/".join(words), name_arguments([*types, *name_arguments(numbers).items()])


def _parse_measurement(name: str, groups: dict[str, list[_Run]]) -> Measurement:
    repetitions = groups.get("", [])
    for run in repetitions:
        if run.get("error_occurred"):
            reason = shorten_message(str(run.get("error_message", "")))
            return Measurement(Status.FAILED, reason=reason)
        if run.get("skipped"):
            reason = shorten_message(str(run.get("skip_message", "")))
            return Measurement(Status.SKIPPED, reason=reason)
    runs = repetitions or groups.get("median") or groups.get("mean")
    if not runs:
        raise ValueError(f"{name[:200]} has no time")
    real, cpu = ([_parse_seconds(run, key) for run in runs] for key in _TIME_KEYS)
    result = Measurement(value=statistics.median(real), summary={"cpu": statistics.median(cpu)})
    for counter in sorted(runs[0].keys() - _NON_COUNTER_KEYS - {*_TIME_KEYS, "cpu"}):
        if all(is_bounded_number(run.get(counter)) for run in runs):
            result.summary[counter] = statistics.median(run[counter] for run in runs)
    if repetitions:
        calls = [parse_quantity(run["iterations"], f"the iterations of {name}") for run in runs]
        result.samples, result.number = real, int(calls[0])
        result.duration = sum(n * seconds for n, seconds in zip(calls, real, strict=True))
    elif "stddev" in groups:
        result.summary["stdev"] = _parse_seconds(groups["stddev"][0], "real_time")
    if result.summary.get("bytes_per_second", 0) > 0 and runs[0].get("threads", 1) == 1:
        # The rate is based on CPU time, unless the name says otherwise.
        clock = real if re.search("/(real|manual)_time", name) else cpu
        result.bytes = round(result.summary["bytes_per_second"] * statistics.median(clock))
    return result


def _parse_seconds(run: _Run, key: str) -> float:
    unit = run.get("time_unit", "ns")
    if not isinstance(unit, str) or unit not in _UNITS_PER_SECOND:
        raise ValueError(f"the time unit of {run['name'][:200]} is not ns, us, ms or s")
    return parse_quantity(run[key], f"the {key} of {run['name']}") / _UNITS_PER_SECOND[unit]
