"""Applies a `Removal` to the contents of one file."""

from collections.abc import Iterable
from typing import Any

from ..common.cases import Case, format_case_name
from .edits import Removal
from .result_file import ResultFile
from .row import Row, build_case_columns, get_start_time

CaseKey = tuple[str, Case]


def matches_source(removal: Removal, machine: str, environment: str, *commits: str) -> bool:
    return (
        (not removal.machine or machine in (removal.machine, *removal.former_names))
        and environment in (removal.environments or [environment])
        and any(commit in (removal.commits or commits) for commit in commits)
    )


def matches_case_name(removal: Removal, text: str) -> bool:
    """`text` is a benchmark's name, with the parameter values of a case if it has any."""
    return not removal.cases or any(
        text in (format_case_name(name, case) for case in cases)
        if cases is not None
        else text == name or text.startswith(f"{name}(")
        for name, cases in removal.cases.items()
    )


def remove_cases(removal: Removal, stored: ResultFile) -> list[CaseKey]:
    """Remove the matching measurements from `stored`. Return those that were not superseded."""
    removed = []
    for name, row in list(stored.rows.items()):
        if removal.cases and name not in removal.cases:
            continue
        measured = {case: row.get_cells(case) for case in row.case_indexes if row.get(case)}
        kept = _filter_kept(removal, name, row.columns, measured.items())
        removed += [(name, case) for case in measured if case not in kept]
        if not kept:
            del stored.rows[name]
        elif len(kept) < len(measured):
            stored.rows[name] = Row(row.columns | build_case_columns(row.cases, kept))
    # A merge would restore a superseded measurement in place of the removed one.
    entries = []
    for entry in stored.details["superseded"]:
        cells = [(tuple(cells.get("params", ())), cells) for cells in entry["cases"]]
        kept_cells = [
            c for case, c in cells if _filter_kept(removal, entry["benchmark"], entry, [(case, c)])
        ]
        if kept_cells or (removal.cases and entry["benchmark"] not in removal.cases):
            entries.append(entry | {"cases": kept_cells})
    stored.details["superseded"] = entries
    if not removal.cases:
        for key in ("same_as", "circumstances", "build_failure"):
            stored.details.pop(key, None)
    return removed


def _filter_kept(
    removal: Removal, name: str, row: dict[str, Any], cases: Iterable[tuple[Case, dict[str, Any]]]
) -> dict[Case, dict[str, Any]]:
    selected = removal.cases.get(name, []) if removal.cases else None
    return {
        case: cells
        for case, cells in cases
        if (selected is not None and case not in selected)
        or (get_start_time(cells.get("details") or {}) or get_start_time(row)) > removal.date
    }
