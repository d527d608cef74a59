"""Reads, applies and extends accepted-regressions.toml, which lies beside the config, under git."""

import json
import logging
import re
import sys
import tomllib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec

from ..common.cases import select_cases
from ..common.errors import InputError
from ..common.files import read_json, write_atomically
from ..project.config import MAX_CONFIG_BYTES, Config
from ..store.edits import BenchmarkRename, read_edits
from .alerts import ACCEPTED_FILE_NAME, Alert, filter_open_alerts
from .change_points import AlertState
from .series_table import SeriesTable
from .timeline import Timeline

logger = logging.getLogger(__name__)

_DRIFT_MARGIN = 1.25
_RANGE = re.compile(r"(?:([0-9a-f]{7,64})\.\.)?([0-9a-f]{7,64})(~drift)?")


class Acceptance(msgspec.Struct, forbid_unknown_fields=True):
    """One [[accepted]] table. The field names are its TOML keys."""

    commit: str  # a hash or an alert ID
    reason: str
    benchmarks: str | list[str] = ""  # patterns, as for -b; empty means all
    up_to: Annotated[float, msgspec.Meta(gt=0, le=sys.float_info.max)] = 0  # a fraction; 0 is any

    def __post_init__(self) -> None:
        self.commit, self.reason = self.commit.strip().lower(), self.reason.strip()
        if not _RANGE.fullmatch(self.commit):
            raise ValueError("`commit` must be a hash of 7 or more digits, or an alert ID")
        if not self.reason:
            raise ValueError("`reason` must not be empty")


def get_accepted_path(config: Config) -> Path:
    return config.path.with_name(ACCEPTED_FILE_NAME)


def apply_acceptances(
    path: Path, alerts: list[Alert], series_table: SeriesTable, results_directory: Path
) -> None:
    """Set the pending change points that an entry of the file at `path` covers to ACCEPTED."""
    content = read_json(path, tomllib.loads, 8 * MAX_CONFIG_BYTES, language="TOML")
    tables = content.pop("accepted", [])
    if content or not isinstance(tables, list) or not all(isinstance(t, dict) for t in tables):
        raise InputError(f"{path}: must contain only [[accepted]] tables")
    renames = [e for e in read_edits(results_directory).values() if isinstance(e, BenchmarkRename)]
    for number, table in enumerate(tables, 1):
        try:
            entry = msgspec.convert(table, Acceptance)
            patterns = [entry.benchmarks] if isinstance(entry.benchmarks, str) else entry.benchmarks
            names = _select_cases(series_table, patterns, renames) if entry.benchmarks else None
        except (msgspec.ValidationError, InputError) as error:
            label = f"entry {number}" + (f" ({table['commit']!r})" if "commit" in table else "")
            raise InputError(f"{path}: {label}: {str(error).removeprefix('-b ')}") from error
        last = entry.commit.removesuffix("~drift").rpartition(".")[2]
        if all(branch.find_position(last) is None for branch in series_table.timeline.branches):
            logger.warning(f"{path}: {last} is not a commit of this history")
        for alert in _find_covered_alerts(entry.commit, alerts, series_table.timeline):
            for change_point in alert.change_points:
                is_selected = names is None or change_point.name in names
                is_within_limit = not entry.up_to or abs(change_point.change or 0) <= entry.up_to
                if change_point.state.is_pending and is_selected and is_within_limit:
                    change_point.state, change_point.reason = AlertState.ACCEPTED, entry.reason


def _select_cases(
    series_table: SeriesTable, patterns: Sequence[str], renames: Sequence[BenchmarkRename]
) -> set[str]:
    """Match each pattern with the current names, or else with those before each rename in turn."""
    selected, cases = set[str](), series_table.cases
    for rename in [None, *reversed(renames)]:
        cases = [rename.find_former_case(*case) for case in cases] if rename else cases
        current_names = defaultdict(list)
        for case, name in zip(cases, series_table.case_names, strict=True):
            current_names[case].append(name)
        benchmarks = defaultdict(list)
        for benchmark, params in current_names:
            benchmarks[benchmark].append(params)
        matches = {pattern: select_cases(benchmarks, [pattern]) for pattern in patterns}
        for benchmark, matched in (item for match in matches.values() for item in match.items()):
            selected.update(name for case in matched for name in current_names[benchmark, case])
        if not (patterns := [pattern for pattern, match in matches.items() if not match]):
            break
    return selected


def accept_alert(
    path: Path,
    commits: str,
    reason: str,
    patterns: Sequence[str],
    alerts: Sequence[Alert],
    series_table: SeriesTable,
) -> Alert:
    """Accept the one pending alert that `commits` (an ID or a hash) names, preferring open ones."""
    timeline, pending = series_table.timeline, [a for a in alerts if a.state.is_pending]
    if not (matches := [alert for alert in pending if alert.id == commits]):
        commits = _expand_prefix(commits.lower(), timeline)
        matches = _find_covered_alerts(commits, pending, timeline)
        matches = filter_open_alerts(matches) or matches
    if len(matches) != 1:
        problem = " and ".join(alert.id for alert in matches) or "no open alert"
        raise InputError(f"--accept {commits}: matches {problem}; see `slipstream changes`")
    alert, names = matches[0], series_table.select_cases(patterns)
    change_points = [c for c in alert.leading_change_points if c.name in names]
    if not change_points:
        raise InputError(f"no open case of {alert.id} matches -b {' '.join(patterns)}")
    # A wide range may contain other regressions that are not yet detected, and a drift may go on.
    if not patterns and timeline.count_commits(alert.previous, alert.commit) != 1:
        patterns = sorted({c.benchmark for c in change_points})
    max_drift = max(abs(c.change or 0) for c in change_points) * alert.is_drift
    up_to = float(f"{max_drift * _DRIFT_MARGIN:.2g}")
    _append_entry(path, commit=commits, reason=reason.strip(), benchmarks=patterns, up_to=up_to)
    return alert


def _expand_prefix(prefix: str, timeline: Timeline) -> str:
    """Extend a hash prefix to 12 digits, so that it stays unique as the history grows."""
    positions = (branch.find_position(prefix) for branch in timeline.branches)
    return next((timeline.commits[p].hash[:12] for p in positions if p is not None), prefix)


def _append_entry(path: Path, **fields: Any) -> None:
    """Append a table with the non-empty `fields`, preserving the file's comments and layout."""
    # JSON's strings, numbers and lists are valid TOML, once the DEL character is escaped.
    lines = [f"{k} = {json.dumps(v, ensure_ascii=False)}" for k, v in fields.items() if v]
    table = "\n".join(["[[accepted]]", *lines, ""]).replace("\x7f", "\\u007f")
    content = path.read_bytes() if path.exists() else b""
    content += b"\n" * bool(content) + table.encode(errors="replace")
    try:
        tomllib.loads(content.decode("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path}: cannot append an [[accepted]] table: {error}") from error
    write_atomically(path.resolve(), content)


def _find_covered_alerts(commits: str, alerts: Sequence[Alert], timeline: Timeline) -> list[Alert]:
    """Return the alerts whose range contains `commits` (a hash or a range), or lies within it."""
    if not (match := _RANGE.fullmatch(commits)):
        return []
    covered, is_drift = [], bool(match[3])
    for branch in timeline.branches:
        first, last = (branch.find_position(end) if end else None for end in match.group(1, 2))
        if last is None:
            continue
        low = last - 1 if first is None else first
        for alert in alerts:
            overlap = min(last, alert.commit) - max(low, alert.previous)
            if is_drift:  # its ends move a little as the history grows
                is_covered = 2 * overlap > alert.width
            else:
                is_nested = overlap == min(last - low, alert.width) > 0
                is_covered = is_nested or (low, last) == (alert.previous, alert.commit)
            if alert.is_drift == is_drift and is_covered:
                covered.append(alert)
    return covered
