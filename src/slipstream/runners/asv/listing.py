"""Lists the cases of two builds, and selects those that match the `-b` patterns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from ...common.cases import (
    GPU_MEMORY_SUFFIX,
    Benchmark,
    Case,
    expand_params,
    format_case_name,
    select_cases,
)
from ...common.errors import WorkError
from ...project.builds import Build
from ...project.config import Config
from .discovery import create_no_match_error, discover_suite


@dataclass
class CaseListing:
    """The cases of either commit, and the modules of the suite that the head cannot import."""

    benchmarks: dict[str, Benchmark] = field(default_factory=dict)
    cases: dict[str, list[Case]] = field(default_factory=dict)
    broken_modules: dict[str, WorkError] = field(default_factory=dict)
    selected_cases: list[tuple[Benchmark, Case]] = field(default_factory=list)
    exact_names: Sequence[str] = ()  # if all patterns are names: only their modules were imported


def list_cases(
    config: Config,
    builds: Sequence[Build],
    patterns: Sequence[str],
    deadline: float = math.inf,
    *,
    allows_unmatched: bool = False,
) -> CaseListing:
    """Raise InputError for a pattern that matches nothing, unless a module failed to import."""
    patterns = [text.removesuffix(GPU_MEMORY_SUFFIX) for text in patterns]
    # A name begins with its module, so the others need not be imported. A regex can match anywhere.
    may_be_exact_names = all("." in text for text in patterns)
    listing = _discover_cases(config, builds, patterns if may_be_exact_names else (), deadline)
    names = {format_case_name(name, c) for name, cases in listing.cases.items() for c in cases}
    names.update(listing.cases)
    if names.issuperset(patterns):
        listing.exact_names = patterns
    elif may_be_exact_names:
        listing = _discover_cases(config, builds, (), deadline)
    matches = select_cases(listing.cases, patterns)
    unmatched = [p for p in patterns if p not in names and not select_cases(listing.cases, [p])]
    if not listing.broken_modules and (not matches or (unmatched and not allows_unmatched)):
        raise create_no_match_error(config, unmatched)
    for name in sorted(matches):
        listing.selected_cases += [(listing.benchmarks[name], case) for case in matches[name]]
    return listing


def _discover_cases(
    config: Config, builds: Sequence[Build], names: Sequence[str], deadline: float
) -> CaseListing:
    listing = CaseListing()
    for suite in (discover_suite(config, build, names, deadline) for build in builds):
        listing.benchmarks |= suite.benchmarks
        listing.broken_modules = suite.broken_modules
        for name, benchmark in suite.benchmarks.items():
            previous = [c for c in listing.cases.get(name, []) if len(c) == len(benchmark.params)]
            listing.cases[name] = list(dict.fromkeys(expand_params(benchmark.params) + previous))
    return listing
