"""One benchmark's row of a result file: a list per column, with one item per case."""

import dataclasses
import math
import sys
import time
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

from asv_runner.statistics import compute_stats

from ..common.cases import Benchmark, Case, expand_params
from .measurement import Measurement, Status

_STATISTICS = ["ci_99_a", "ci_99_b", "q_25", "q_75", "number", "repeat"]
_STATISTICS_COLUMNS = [f"stats_{name}" for name in _STATISTICS]
_ROW_COLUMNS = ["params", "version", "started_at", "duration"]
COLUMNS = ["result", *_ROW_COLUMNS, *_STATISTICS_COLUMNS, "samples", "profile"]
_CASE_COLUMNS = ["result", *_STATISTICS_COLUMNS, "samples", "details"]
_ASV_FIELDS = ("value", "samples", "number")
_DETAIL_FIELDS = [f.name for f in dataclasses.fields(Measurement) if f.name not in _ASV_FIELDS]
_DETAIL_FIELD_SET = frozenset(_DETAIL_FIELDS)
_NUMBER_TYPES, _MAX_FLOAT = (int, float), sys.float_info.max
MAX_CASES = 1_000_000


class Row:
    """`columns` holds asv's columns by name, and "details" where Slipstream has some."""

    def __init__(self, columns: dict[str, Any]) -> None:
        self.columns = columns
        self.params: list[list[str]] = columns.get("params") or []
        self.version: str | None = columns.get("version")
        self.size = math.prod(map(len, self.params))
        if self.size > MAX_CASES:
            raise ValueError(f"column 'params': expected at most {MAX_CASES:,} cases")

    @property
    def cases(self) -> list[Case]:
        return expand_params(self.params)

    @cached_property
    def case_indexes(self) -> dict[Case, int]:
        return {case: index for index, case in enumerate(self.cases)}

    def get_column(self, name: str) -> list[Any]:
        """Return a column with exactly one item for each case."""
        items = self.columns.get(name) or []
        return items if len(items) == self.size else (items + [None] * self.size)[: self.size]

    def get_cell(self, name: str, case: Case) -> Any:
        items, index = self.columns.get(name) or [], self.case_indexes.get(case, self.size)
        return items[index] if index < min(len(items), self.size) else None

    def get(self, case: Case) -> Measurement | None:
        """Return the measurement of `case`, or None if it has not been run."""
        cells = self.get_cells(case)
        value, details = cells.get("result"), cells.get("details") or {}
        if not cells or (_is_nan(value) and not details):
            # asv writes NaN for both skipped and not run. Rerunning a skipped case is cheap.
            return None
        measurement = Measurement(**{k: v for k, v in details.items() if k in _DETAIL_FIELD_SET})
        samples, number = cells["samples"], cells["stats_number"]
        if isinstance(samples, list) and _are_finite(samples):
            measurement.samples = samples
        measurement.number = number if is_finite_number(number) else None
        if is_finite_number(value):
            measurement.status, measurement.value = Status.OK, value
        else:
            measurement.status = Status.SKIPPED if _is_nan(value) else Status.FAILED
        return measurement

    def matches_version(self, benchmark: Benchmark) -> bool:
        """Return whether the row has the version of `benchmark`, or none, as in old files."""
        return self.version in (None, benchmark.version)

    def copy_without_results(self) -> "Row":
        results = [math.nan] * self.size
        return Row({"params": self.params, "version": self.version, "result": results})

    def copy_with_cases(self, other: "Row", cases: Collection[Case]) -> "Row":
        cells = [(other if case in cases else self).get_cells(case) for case in self.case_indexes]
        return Row(self.columns | {name: [c[name] for c in cells] for name in _CASE_COLUMNS})

    def get_cells(self, case: Case) -> dict[str, Any]:
        index = self.case_indexes.get(case)
        return {} if index is None else {name: column[index] for name, column in self._case_columns}

    @cached_property
    def _case_columns(self) -> list[tuple[str, list[Any]]]:
        return [(name, self.get_column(name)) for name in _CASE_COLUMNS]


def merge_measurements(
    old: Row | None, benchmark: Benchmark, new: Mapping[Case, Measurement]
) -> tuple[Row, dict[str, Any] | None]:
    """Return `old` updated with `new`, and the "superseded" entry for any replaced cases."""
    cases = expand_params(benchmark.params)
    previous = {c: old.get_cells(c) for c in old.case_indexes if old.get(c)} if old else {}
    same_version = old is not None and old.matches_version(benchmark)
    kept = {c: previous.pop(c) for c in cases if same_version and c in previous and c not in new}
    cells = kept | {case: _build_cells(measurement) for case, measurement in new.items()}

    old_columns, columns = old.columns if old else {}, build_case_columns(cases, cells)
    old_duration = old_columns.get("duration", 0)
    kept_duration = old_duration if kept and is_finite_number(old_duration) else 0
    now = int(time.time() * 1000)
    started_at = min((m.started_at for m in new.values() if m.started_at), default=now)
    columns |= {
        "params": benchmark.params,
        "version": benchmark.version,
        # It must differ from the old row's: the details are keyed by it.
        "started_at": started_at + (started_at == old_columns.get("started_at")),
        "duration": round(kept_duration + sum(m.duration for m in new.values()), 4),
        "profile": old_columns.get("profile") if same_version else None,
    }
    if not previous:
        return Row(columns), None
    superseded = {
        **{name: old_columns.get(name) for name in ("version", "started_at", "duration")},
        "profile": None if same_version else old_columns.get("profile"),
        "cases": [{"params": list(case), **drop_nulls(c)} for case, c in previous.items()],
    }
    return Row(columns), {"benchmark": benchmark.name, **drop_nulls(superseded)}


def build_case_columns(cases: list[Case], cells: Mapping[Case, dict[str, Any]]) -> dict[str, Any]:
    """Return the per-case columns. A case that `cells` lacks is stored as not run."""
    ordered = [cells.get(case, {"result": math.nan}) for case in cases]
    columns = {name: [c.get(name) for c in ordered] for name in _CASE_COLUMNS}
    return {k: v if any(x is not None for x in v) else None for k, v in columns.items()}


def is_finite_number(value: object) -> bool:
    return isinstance(value, _NUMBER_TYPES) and abs(value) <= _MAX_FLOAT


def get_start_time(entry: dict[str, Any]) -> float:
    return float(entry["started_at"]) if is_finite_number(entry.get("started_at")) else 0


def _are_finite(values: list[Any]) -> bool:
    """Test the sum, which is much faster than testing each of a million samples."""
    try:
        return math.isfinite(sum(values))
    except (TypeError, OverflowError):
        return False


def _is_nan(value: object) -> bool:
    return isinstance(value, float) and math.isnan(value)


def drop_nulls(cells: dict[str, Any]) -> dict[str, Any]:
    return {name: cell for name, cell in cells.items() if cell is not None}


def _build_cells(measurement: Measurement) -> dict[str, Any]:
    details = {name: value for name in _DETAIL_FIELDS if (value := getattr(measurement, name))}
    result = math.nan if measurement.status is Status.SKIPPED else measurement.value
    cells: dict[str, Any] = {"result": result, "details": details}
    if measurement.samples:
        cells["samples"] = measurement.samples
        median, statistics = compute_stats(measurement.samples, measurement.number)
        cells["result"] = median if result is None else result
        for name, item in statistics.items():
            cells[f"stats_{name}"] = float(f"{item:.5g}") if isinstance(item, float) else item
    return cells
