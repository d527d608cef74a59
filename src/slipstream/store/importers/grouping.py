"""Groups the imported cases of several reports by benchmark."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ...common.cases import Case, format_case_name
from ...common.errors import InputError
from ...common.files import compute_digest
from ...common.masking import mask_name
from ..measurement import REPEAT_COUNT_PREFIX, Measurement
from .base import ToolReport

logger = logging.getLogger(__name__)

# Stock asv names a file after each benchmark.
_MAX_NAME_BYTES = 200


class BenchmarkKey(NamedTuple):
    """A benchmark's name and parameter names, which together identify it."""

    name: str
    parameters: tuple[str, ...]


ImportedCases = dict[Case, tuple[ToolReport, Measurement]]


def group_by_benchmark(
    reports: Sequence[ToolReport], prefix: str
) -> dict[BenchmarkKey, ImportedCases]:
    """Group the cases. A duplicate goes to a separate benchmark whose name ends in #2, #3, ..."""
    benchmarks: defaultdict[BenchmarkKey, ImportedCases] = defaultdict(dict)
    repeats = Counter[tuple[BenchmarkKey, Case]]()
    reports, base_keys = sorted(reports, key=lambda report: report.path), []
    for index, report in enumerate(reports):
        if any(report.cases == earlier.cases for earlier in reports[:index]):
            continue
        for name, arguments, measurement in report.cases:
            name = _normalize_name(prefix, name, report)
            key = base = BenchmarkKey(name, tuple(arguments))
            case = tuple(map(mask_name, arguments.values()))
            while case in benchmarks[key]:
                if (first := benchmarks[key][case][0]) is not report:
                    require_same_origin(first.origin, report, format_case_name(key.name, case))
                    logger.warning(f"{report.path}: names also in {first.path} get #2, #3, ...")
                repeats[base, case] += 1
                key = base._replace(name=f"{base.name} #{repeats[base, case] + 1}")
            benchmarks[key][case] = report, measurement
            base_keys.append((measurement, (base, case)))
    # Duplicates are identified only by order, so a change in their count is a benchmark change.
    for measurement, base_key in base_keys:
        measurement.helpers = f"{REPEAT_COUNT_PREFIX}{repeats[base_key] + 1}"
    return benchmarks


def require_same_origin(origin: str, report: ToolReport, name: str) -> None:
    """Refuse a `name` that another program has used too, as all of CUB's benchmarks do."""
    if origin != report.origin:
        raise InputError(
            f"{report.path}: {name} comes from {report.origin}, and also from {origin};"
            " tell them apart with --prefix, -m or -E"
        )


def _normalize_name(prefix: str, name: str, report: ToolReport) -> str:
    if not name.strip():
        raise InputError(f"{report.path}: a benchmark has no name")
    name = mask_name(f"{prefix}.{name}" if prefix else name)
    if len(encoded := name.encode(errors="replace")) > _MAX_NAME_BYTES:
        return f"{encoded[: _MAX_NAME_BYTES - 20].decode(errors='ignore')}...{compute_digest(name)}"
    return "version_" if name == "version" else name  # a key of benchmarks.json itself
