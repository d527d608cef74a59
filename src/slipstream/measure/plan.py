"""Determines which cases of a commit are missing or outdated in the stored results."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from ..common.cases import Benchmark, Case
from ..project.attribute_table import filter_method_attributes
from ..project.git import Commit
from ..store.measurement import Measurement, Status, find_helper_edit
from ..store.result_file import ResultFile, get_method_attributes

Work = list[tuple[Benchmark, list[Case]]]
CaseKey = tuple[str, Case]  # a case, with its benchmark's name
GPU_CRASH_REASON = "the GPU stopped working while it ran"


class RerunPolicy(Enum):
    """Which stored results to measure again."""

    NOTHING = auto()
    FAILED = auto()
    EVERYTHING = auto()


@dataclass(frozen=True)
class Job:
    """What to measure of one commit in one environment."""

    commit: Commit
    environment: str
    work: Work

    @property
    def case_count(self) -> int:
        return sum(len(cases) for _, cases in self.work)


def iter_keys(work: Work) -> Iterator[CaseKey]:
    return ((benchmark.name, case) for benchmark, cases in work for case in cases)


def filter_work(work: Work, keys: Collection[CaseKey]) -> Work:
    names = {name for name, _ in keys}
    return [(b, [c for c in cases if (b.name, c) in keys]) for b, cases in work if b.name in names]


@dataclass(frozen=True)
class RunConditions:
    """What a case would be measured with now."""

    has_gpu: bool
    overrides: Mapping[str, Any]  # the attributes of `-a`
    packages: frozenset[str]  # those that the environment holds


@dataclass
class MissingWork:
    """The cases of one commit to measure, and those that failed earlier."""

    work: Work = field(default_factory=list)
    failed: dict[CaseKey, str] = field(default_factory=dict)  # why each case failed before
    outdated: dict[CaseKey, str] = field(default_factory=dict)  # why a stored case is in `work`


def find_missing(
    selected: Work, stored: ResultFile | None, policy: RerunPolicy, conditions: RunConditions
) -> MissingWork:
    if stored is None or policy is RerunPolicy.EVERYTHING:
        return MissingWork(selected)
    missing = MissingWork()
    for benchmark, cases in selected:
        missing_cases = []
        for case in cases:
            result = stored.get_measurement(benchmark, case)
            if result is None or (result.status is Status.FAILED and policy is RerunPolicy.FAILED):
                missing_cases.append(case)
            elif reason := _explain_outdated(benchmark, case, result, stored, conditions):
                missing_cases.append(case)
                missing.outdated[benchmark.name, case] = reason
            elif result.status is Status.FAILED:
                missing.failed[benchmark.name, case] = result.reason
        if missing_cases:
            missing.work.append((benchmark, missing_cases))
    return missing


def _explain_outdated(
    benchmark: Benchmark, case: Case, result: Measurement, stored: ResultFile, now: RunConditions
) -> str:
    """Return why `result` is outdated under the conditions `now`, or "" if it is not.

    A new version of Slipstream is no reason, so that an upgrade does not invalidate the history.
    """
    context = stored.get_context(result)
    failed_without_running = result.status is Status.FAILED and "method" not in context
    if failed_without_running or result.reason == GPU_CRASH_REASON:
        return ""  # the suite did not cause it, or a retry could crash another device
    edit = find_helper_edit(result.helpers, benchmark.helpers)
    if edit and not benchmark.has_declared_version:
        return edit
    if result.status is Status.SKIPPED:
        if now.has_gpu and not context.get("gpus"):
            return "skipped when the machine had no GPU"
        if added := now.packages.difference(context.get("dependencies", now.packages)):
            return f"skipped before {min(added)} was installed"
    if not context:
        is_launch_only = now.has_gpu and benchmark.is_timing
        return "timed by stock asv, which does not wait for the GPU" * is_launch_only
    # A result that matches the config is kept, so that a quick run with `-a` cannot replace it.
    before, configured = get_method_attributes(context), benchmark.attributes.get(case, {})
    for name in sorted(filter_method_attributes({**before, **configured})):
        expected = configured.get(name)
        if before.get(name) not in (expected, now.overrides.get(name, expected)):
            return f"measured with another value of the attribute {name}"
    return ""
