"""Imports the JSON of pytest-benchmark's `--benchmark-json` and `--benchmark-save`."""

import re
from typing import Any

from ..measurement import Measurement
from ..schemas import validate_type
from .base import ImportedCase, InputFile, ToolReport, get_nested, is_bounded_number, parse_quantity
from .names import normalize_literal, parse_pytest_id, strip_addresses

TOOL = "pytest-benchmark"

_SUMMARY_KEYS = {"mean": "mean", "stddev": "stdev", "min": "min", "max": "max", "rounds": "count"}
_MAX_VALUE_LENGTH = 60


def matches_format(source: InputFile) -> bool:
    return source.has_json_keys("machine_info", "fullname")


def parse_report(source: InputFile) -> ToolReport:
    document, cases = source.parse_json(), []
    for test in document["benchmarks"]:
        full_name = validate_type(test["fullname"], str, "fullname")
        function, id_argument = parse_pytest_id(full_name)
        params = test["params"] if isinstance(test.get("params"), dict) else {}
        # An object's repr differs between runs, so the test's id replaces it.
        fallback = id_argument.get("id", "None")
        arguments = {name: _format_value(params[name]) or fallback for name in sorted(params)}
        measurement = _parse_measurement(validate_type(test["stats"], dict, "stats"), full_name)
        cases.append(ImportedCase(function, arguments or id_argument, measurement))
    metadata = {
        "cpu": get_nested(document, "machine_info", "cpu", "brand_raw"),
        "cores": get_nested(document, "machine_info", "cpu", "count"),
        "python": get_nested(document, "machine_info", "python_version"),
        "version": document.get("version"),
    }
    return ToolReport(source.path, TOOL, cases, metadata)


def _format_value(value: object) -> str:
    """Return the repr of `value`, or "" if it is long or differs between runs."""
    if match := isinstance(value, str) and re.fullmatch(r"UNSERIALIZABLE\[(.*)\]", value):
        text = normalize_literal(match[1])
    else:
        text = repr(tuple(value) if isinstance(value, list) else value)
    is_stable = strip_addresses(str(value)) == str(value)
    return text if is_stable and len(text) <= _MAX_VALUE_LENGTH else ""


def _parse_measurement(stats: dict[str, Any], name: str) -> Measurement:
    stats = {"data": [], "iterations": 1, "total": 0, **stats}
    calls = parse_quantity(stats["iterations"], f"the iterations of {name}")
    label, data = f"a time of {name}", stats["data"]
    summary: dict[str, Any] = {key: stats.get(source) for source, key in _SUMMARY_KEYS.items()}
    return Measurement(
        value=parse_quantity(stats["median"], label),
        samples=[parse_quantity(sample, label) for sample in validate_type(data, list, "data")],
        number=int(calls),
        duration=parse_quantity(stats["total"], label) * calls,
        summary={key: value for key, value in summary.items() if is_bounded_number(value)},
    )
