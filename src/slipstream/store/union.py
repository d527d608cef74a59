"""Merges two result files of one commit. The latest measurement of each case wins; none is lost."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from ..common.cases import Case, build_params
from . import schemas
from .result_file import ResultFile, is_imported
from .row import Row, build_case_columns, drop_nulls, get_start_time

_Entry = dict[str, Any]  # an item of "superseded", or a row in that form


def merge_result_files(target: ResultFile, source: ResultFile) -> None:
    """Merge `source` into `target`. Raise ValueError if either has an invalid "superseded"."""
    files = sorted([target, source], key=lambda f: (get_latest_start_time(f), _to_json(f.header)))
    old_entries = defaultdict(list)
    for entry in (entry for file in files for entry in file.details["superseded"]):
        schemas.validate_type(entry, schemas.SUPERSEDED_ROW, "superseded[...]")
        old_entries[entry["benchmark"]].append(entry)
    rows, superseded = {}, []
    for name in sorted({*target.rows, *source.rows, *old_entries}):
        file_rows = [file.rows[name] for file in files if name in file.rows]
        entries = sorted([*old_entries[name], *map(_build_entry, file_rows)], key=_get_sort_key)
        if file_rows:
            rows[name] = _merge_rows(file_rows, entries, is_imported(target.environment))
        superseded += _collect_superseded(name, entries, rows.get(name))

    contexts = files[0].details["contexts"] | files[1].details["contexts"]
    details = files[0].details | files[1].details
    details |= {"contexts": dict(sorted(contexts.items())), "rows": target.details["rows"]}
    details["superseded"] = sorted(superseded, key=_to_json)
    for key in ("same_as", "circumstances"):
        if key in details:
            details[key] = sorted({item for file in files for item in file.details.get(key, [])})
    if any(file.path.exists() and not file.build_failure for file in files):
        details.pop("build_failure", None)  # the commit did build for one of them
    target.header = dict(sorted(files[1].header.items()))
    target.rows, target.details = rows, dict(sorted(details.items()))


def _merge_rows(rows: Sequence[Row], entries: Sequence[_Entry], is_import: bool) -> Row:
    """Take the version and cases from the latest row, and fill it from `entries` of that version.

    With `is_import`, cases are added too: each shard of a test run knows only its own.
    """
    latest = max(rows, key=lambda row: _get_sort_key(drop_nulls(row.columns)))
    timed: defaultdict[Case, list[tuple[float, str, dict[str, Any]]]] = defaultdict(list)
    for entry in entries:
        for cells in entry["cases"] if entry.get("version") == latest.version else []:
            if "params" in cells:
                # Only a build failure has details but no time. It supersedes nothing.
                time = get_start_time(cells.get("details", entry))
                timed[tuple(cells["params"])].append((time, _to_json(cells), cells))
    if is_import and timed.keys() - latest.case_indexes.keys():
        params = build_params(sorted({*timed, *latest.cases}))
        header = {key: latest.columns.get(key) for key in ("version", "started_at")}
        latest = Row(schemas.validate_row(header | {"params": params}))
    # Content breaks a tie, so the order of the files never decides.
    chosen = {c: max(timed[c], key=lambda item: item[:2])[2] for c in latest.cases if c in timed}
    columns = build_case_columns(latest.cases, chosen)
    if all(_to_json(columns[name]) == _to_json(latest.columns.get(name)) for name in columns):
        return latest
    if all("details" in cells for cells in chosen.values()):
        duration = sum(cells["details"].get("duration", 0) for cells in chosen.values())
        columns["duration"] = round(duration, 4)
    return Row(latest.columns | columns)


def _collect_superseded(name: str, entries: Sequence[_Entry], kept: Row | None) -> list[_Entry]:
    """Return each measurement that `kept` lacks once, grouped by start time."""
    seen = {(kept.version, _to_json(c)) for c in _build_entry(kept)["cases"]} if kept else set()
    groups: defaultdict[str, list[Any]] = defaultdict(list)
    for entry in entries:
        header = drop_nulls({key: entry.get(key) for key in ("version", "started_at", "duration")})
        for cells in entry["cases"]:
            if (key := (entry.get("version"), _to_json(cells))) not in seen:
                seen.add(key)
                time = cells.get("details", {}).get("started_at")
                case_header = drop_nulls({"version": entry.get("version"), "started_at": time})
                groups[_to_json(case_header if time else header)].append(cells)
        if entry.get("profile") not in (None, kept and kept.columns.get("profile")):
            groups[_to_json(header | {"profile": entry["profile"]})] = []
    return [
        {"benchmark": name, **json.loads(key), "cases": sorted(cases, key=_to_json)}
        for key, cases in groups.items()
    ]


def _build_entry(row: Row) -> _Entry:
    measured = filter(row.get, row.case_indexes)
    cases = [{"params": list(case), **drop_nulls(row.get_cells(case))} for case in measured]
    keys = "version", "started_at", "duration", "profile"
    return drop_nulls({key: row.columns.get(key) for key in keys}) | {"cases": cases}


def get_latest_start_time(file: ResultFile) -> float:
    return max((get_start_time(row.columns) for row in file.rows.values()), default=0)


def _get_sort_key(entry: dict[str, Any]) -> tuple[float, str]:
    return get_start_time(entry), _to_json(entry)


def _to_json(content: object) -> str:
    return json.dumps(content, sort_keys=True)
