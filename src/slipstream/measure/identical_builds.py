"""Finds the cases that an identical build of another commit has already measured."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from ..common.cases import Benchmark, Case
from ..common.errors import InputError
from ..store.directory import ResultsDirectory
from ..store.result_file import ResultFile, compute_reuse_key, read_rows
from .plan import Job, RerunPolicy, Work, filter_work, iter_keys


def get_case_context(context: dict[str, Any], benchmark: Benchmark, case: Case) -> dict[str, Any]:
    """Return a job's context, with the config's attributes for this case in its method."""
    if "method" not in context or not (attributes := benchmark.attributes.get(case)):
        return context
    method = context["method"]
    return context | {"method": method | {"attributes": {**attributes, **method["attributes"]}}}


class IdenticalBuildIndex:
    """Indexes one machine's result files by build fingerprint."""

    def __init__(self, results: ResultsDirectory, machine: str, policy: RerunPolicy) -> None:
        self._results, self._machine = results, machine
        self._allows_reuse = policy is not RerunPolicy.EVERYTHING

    def add_file(self, build: str, path: Path) -> None:
        if path not in (paths := self._files.setdefault(build, [])):
            paths.append(path)

    def list_builds(self, excluded_commit: str) -> list[str]:
        """Return the build fingerprints that have results for any other commit."""
        builds = self._files if self._allows_reuse else {}
        prefix = excluded_commit[:8]
        return [b for b, paths in builds.items() if any(p.name[:8] != prefix for p in paths)]

    def split_work(self, job: Job, context: dict[str, Any]) -> tuple[Work, Work, list[str]]:
        """Return the remaining work, the reused work, and the commits that it is reused from."""
        remaining, reused, commits = job.work, [], []
        stored = self._results.read_result(self._machine, job.commit.hash, job.environment)

        def is_reusable(source: ResultFile, benchmark: Benchmark, case: Case) -> bool:
            # What this commit has stored would hide the reused result, so it must be replaced.
            row = stored.rows.get(benchmark.name) if stored else None
            is_outdated = row and not (
                row.matches_version(benchmark) and row.params == benchmark.params
            )
            if is_outdated or (row and row.get(case)):
                return False
            result = source.get_measurement(benchmark, case)
            expected = compute_reuse_key(get_case_context(context, benchmark, case))
            has_same_helpers = result is not None and result.helpers in ("", benchmark.helpers)
            return has_same_helpers and source.get_reuse_key(result) == expected

        for source in self._read_identical_builds(job, context["build"]):
            pairs = ((benchmark, case) for benchmark, cases in remaining for case in cases)
            if keys := {(b.name, case) for b, case in pairs if is_reusable(source, b, case)}:
                reused += filter_work(remaining, keys)
                remaining = filter_work(remaining, set(iter_keys(remaining)) - keys)
                commits.append(source.commit)
        return remaining, reused, list(dict.fromkeys(commits))

    def _read_identical_builds(self, job: Job, build: str) -> Iterator[ResultFile]:
        for path in self._files.get(build, []) if self._allows_reuse else []:
            try:
                source = read_rows(path)
                source.load_details()
            except InputError:  # an unreadable file is not reused
                continue
            if source.commit != job.commit.hash and source.environment == job.environment:
                yield source

    @cached_property
    def _files(self) -> dict[str, list[Path]]:
        return self._results.index_by_build(self._machine)
