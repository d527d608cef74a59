"""The `rm` command: selects stored results, counts them, and removes them."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..common.cases import Case, select_cases
from ..common.errors import InputError
from ..common.text import format_count
from ..project.config import Config
from ..project.environment_specs import is_in_environment
from ..project.git import try_open_repository
from ..store.directory import ResultsDirectory
from ..store.editing import iter_intact_files
from ..store.edits import Removal, create_date
from ..store.removal import matches_source, remove_cases
from ..store.renames import list_former_names
from ..store.row import get_start_time
from ..store.table_cache import read_table
from . import CommandOptions

_MAX_LISTED_NAMES = 5


@dataclass
class _Totals:
    """What a removal covers on one machine, in one environment."""

    commits: set[str] = field(default_factory=set)
    measurement_count: int = 0


def plan_removal(
    config: Config, revisions: Sequence[str], options: CommandOptions
) -> tuple[Removal, list[str]]:
    """Return the removal, and a description of what it covers in `results_dir`."""
    if not (revisions or options.machine or options.environments or options.patterns):
        raise InputError("select the results to remove, with commits, -b, -m or -E")
    results = ResultsDirectory(config.get_directory("results_dir"))
    removal = _create_removal(config, results, revisions, options)
    # A runner's clock may be ahead, so every stored measurement counts, whatever its time.
    date, removal.date = removal.date, 2**62
    totals, benchmarks = defaultdict[tuple[str, str], _Totals](_Totals), set[str]()
    for stored in iter_intact_files(results, removal.machine, strict=True):
        if matches_source(removal, stored.machine, stored.environment, stored.commit):
            for row in stored.rows.values():
                entries = row.columns, *filter(None, row.columns.get("details") or ())
                date = max(date, *(int(get_start_time(entry)) for entry in entries))
            details = dict(stored.details)
            if (removed := remove_cases(removal, stored)) or stored.details != details:
                total = totals[stored.machine, stored.environment]
                total.commits.add(stored.commit[:8])
                benchmarks.update(name for name, _ in removed)
                total.measurement_count += len(removed)
    if not totals:
        raise InputError(f"{results.path}: no result matches all of the filters")
    removal.date = date
    lines = [_format_totals(*key, totals[key]) for key in sorted(totals)]
    return removal, lines + [f"Of {_format_names(benchmarks, 'benchmark')}"] * bool(benchmarks)


def _create_removal(
    config: Config, results: ResultsDirectory, revisions: Sequence[str], options: CommandOptions
) -> Removal:
    """Resolve each filter to exact names, so that it means the same in every clone."""
    table, stored_cases = read_table(results, config.table_cache), defaultdict(list)
    for index in sorted(set(table.columns["case"].tolist())):
        stored_cases[table.cases.items[index][0]].append(table.cases.items[index][1])
    cases: dict[str, list[Case] | None] = {}
    for pattern in options.patterns:
        if not select_cases(stored_cases, [pattern]):
            raise InputError(f"no result matches -b {pattern}")
    for name, selected in select_cases(stored_cases, options.patterns).items():
        cases[name] = None if len(selected) == len(stored_cases[name]) else selected
    environments = set[str]()
    for spec in options.environments:
        headers = {(run.environment, table.json_texts.items[run.params]) for run in table.runs}
        pythons = ((name, json.loads(text)["params"].get("python")) for name, text in headers)
        if not (names := {n for n, python in pythons if is_in_environment(n, python, [spec])}):
            raise InputError(f"no result matches -E {spec}")
        environments |= names
    measured = {run.commit for run in table.runs}
    commits = {commit for text in revisions for commit in _find_commits(config, text, measured)}
    return Removal(
        sorted(commits),
        options.machine or "",
        sorted(environments),
        cases if options.patterns else {},
        list_former_names(results.path, options.machine or ""),
        date=create_date(results.path),
    )


def _find_commits(config: Config, text: str, measured: set[str]) -> set[str]:
    """`text` is a revision, a range, or the hash of a commit that the repository may lack."""
    commits = {commit for commit in measured if len(text) >= 7 and commit.startswith(text)}
    if repository := try_open_repository(config):
        if ".." in text:
            commits = {commit.hash for commit in repository.list_commits("--end-of-options", text)}
        elif commit := repository.find_hash(text):
            commits = {commit}
    if not commits & measured:
        raise InputError(f"no result matches the commits {text}")
    return commits


def _format_totals(machine: str, environment: str, totals: _Totals) -> str:
    count = format_count(totals.measurement_count, "measurement")
    return f"{machine} ({environment}): {count} at {_format_names(totals.commits, 'commit')}"


def _format_names(names: set[str], noun: str) -> str:
    listed = ", ".join(sorted(names)[:_MAX_LISTED_NAMES])
    return f"{format_count(len(names), noun)}: {listed}" + ", ..." * (
        len(names) > _MAX_LISTED_NAMES
    )
