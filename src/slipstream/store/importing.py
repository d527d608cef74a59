"""Stores other tools' reports as the results of one commit."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ..common.cases import PARAM_SEPARATOR, Benchmark, Case, build_params, format_case_name
from ..common.errors import InputError
from ..common.files import compute_digest
from ..project.git import Commit
from .directory import ResultsDirectory, SuiteEntries
from .importers.base import ToolReport
from .importers.grouping import BenchmarkKey, ImportedCases, require_same_origin
from .measurement import Measurement, Status
from .result_file import IMPORTED, ResultFile
from .row import MAX_CASES


@dataclass
class ImportCounts:
    """Numbers of imported cases. `import` prints the field names."""

    added: int = 0
    replaced: int = 0
    unchanged: int = 0


def build_header(commit: Commit, machine: str, variant: str | None) -> dict[str, Any]:
    """Return the header of asv's result file, for the environment "imported[-VARIANT]"."""
    variant = variant and variant.removeprefix(f"{IMPORTED}-")
    return {
        "commit_hash": commit.hash,
        "date": commit.date,
        "env_name": f"{IMPORTED}-{variant}" if variant else IMPORTED,
        "params": {"machine": machine} | ({"environment": variant} if variant else {}),
        "python": "",
        "requirements": {},
        "env_vars": {},
    }


def store_imports(
    results: ResultsDirectory,
    header: dict[str, Any],
    machine: dict[str, Any],
    benchmarks: Mapping[BenchmarkKey, ImportedCases],
) -> ImportCounts:
    """Store `benchmarks` in the result file of `header`. Any refusal precedes all writes."""
    if not benchmarks:
        return ImportCounts()
    suite = results.read_benchmarks(strict=True)
    for (name, _), cases in benchmarks.items():
        path = next(iter(cases.values()))[0].path
        if name in suite and "imported" not in suite[name]:
            raise InputError(f"{path}: the suite already has a benchmark {name}; use --prefix")
        if len(cases) > MAX_CASES:
            raise InputError(f"{path}: {name} has more than {MAX_CASES:,} cases")
    with results.update_result(header, machine) as stored:
        writer = _ImportWriter(stored, suite)
        # Benchmarks that have a history go first, so that they keep their names.
        ordered = sorted(benchmarks, key=lambda key: not writer.list_known_names(key))
        added = [writer.add_benchmark(key, benchmarks[key]) for key in ordered]
    results.add_benchmarks(added)
    return writer.counts


class _ImportWriter:
    """Adds imported benchmarks to one result file, and counts their cases."""

    def __init__(self, stored: ResultFile, suite: SuiteEntries) -> None:
        self._stored, self._suite, self._now = stored, suite, int(time.time() * 1000)
        self.counts = ImportCounts()

    def list_known_names(self, key: BenchmarkKey) -> list[str]:
        version = compute_digest(key.parameters)
        names = key.name, _qualify_name(key.name, key)
        return [name for name in names if self._suite.get(name, {}).get("version") == version]

    def add_benchmark(self, key: BenchmarkKey, cases: ImportedCases) -> Benchmark:
        rows, version = self._stored.rows, compute_digest(key.parameters)
        name = [*self.list_known_names(key), key.name][0]
        while name in rows and rows[name].version != version:
            name = _qualify_name(name, key)
        report = next(iter(cases.values()))[0]
        all_cases = dict.fromkeys([*(rows[name].cases if name in rows else []), *cases])
        if len(all_cases) > MAX_CASES or len(set(map(len, all_cases))) > 1:
            raise InputError(f"{report.path}: {name} does not fit its row of {self._stored.path}")
        params, names = build_params(all_cases), list(key.parameters)
        entry: dict[str, Any] = {
            "name": name,
            "type": "time",
            "unit": "seconds",
            "version": version,
            "code": "",
            "params": params,
            "param_names": names if len(names) == len(params) else [PARAM_SEPARATOR.join(names)],
            "imported": report.tool,
        }
        if report.min_change:
            entry["least_change"] = report.min_change
        benchmark = Benchmark("", entry)
        self._add_changed_cases(benchmark, cases)
        return benchmark

    def _add_changed_cases(self, benchmark: Benchmark, cases: ImportedCases) -> None:
        changed: dict[int, tuple[ToolReport, dict[Case, Measurement]]] = {}
        for case, (report, new) in cases.items():
            new.number = new.number if new.samples else None  # asv stores it only with samples
            if old := self._stored.get_measurement(benchmark, case):
                origin = self._stored.get_context(old).get("origin", "")
                require_same_origin(origin, report, format_case_name(benchmark.name, case))
                would_lose_value = old.status is Status.OK and new.status is not Status.OK
                if would_lose_value or replace(old, started_at=None, context="") == new:
                    self.counts.unchanged += 1
                    continue
            self.counts.replaced += bool(old)
            self.counts.added += not old
            new.started_at = self._now
            changed.setdefault(id(report), (report, {}))[1][case] = new
        for report, measurements in changed.values():
            self._stored.add_measurements(benchmark, measurements, report.context)


def _qualify_name(name: str, key: BenchmarkKey) -> str:
    """Append the parameter names, for a `name` that a benchmark with other parameters has."""
    return f"{name} [{', '.join(key.parameters)}]"
