"""Applies a `BenchmarkRename` to the contents of one file."""

import math
from dataclasses import replace
from typing import Any

from ..common.cases import build_params, expand_params
from .directory import SuiteEntries
from .edits import BenchmarkRename
from .result_file import ResultFile
from .row import Row, build_case_columns, get_start_time
from .union import merge_result_files


def rename_rows(rename: BenchmarkRename, stored: ResultFile) -> bool:
    """Return whether `stored` changed. If it has both names, the later measurement wins."""
    moved = replace(stored, rows={}, details=stored.details | {"superseded": []})
    for name in list(stored.rows):
        columns = stored.rows[name].columns
        if rename.applies_to(name, columns, get_start_time(columns)):
            new_name = rename.convert_name(name) or name
            moved.rows[new_name] = _convert_row(rename, name, stored.rows.pop(name))
    entries, stored.details["superseded"] = stored.details["superseded"], []
    for entry in entries:
        if rename.applies_to(entry["benchmark"], entry, get_start_time(entry)):
            moved.details["superseded"].append(_convert_superseded(rename, entry))
        else:
            stored.details["superseded"].append(entry)
    if moved.rows.keys() & stored.rows.keys():
        merge_result_files(stored, moved)
    else:
        stored.rows |= moved.rows
        stored.details["superseded"] += moved.details["superseded"]
    return bool(moved.rows or moved.details["superseded"])


def _convert_row(rename: BenchmarkRename, name: str, row: Row) -> Row:
    columns: dict[str, Any] = row.columns | {"version": rename.convert_version(name, row.version)}
    old, new = rename.helpers.get(name, ("", ""))
    for details in filter(None, row.columns.get("details") or ()) if old else ():
        if details.get("helpers", "").startswith(old):  # a digest of the data files may follow
            details["helpers"] = new + details["helpers"].removeprefix(old)
    if rename.parameter and (cases := list(map(rename.convert_case, row.cases))) != row.cases:
        cells = dict(zip(cases, map(row.get_cells, row.cases), strict=True))
        columns["params"] = build_params(cells)
        columns |= build_case_columns(expand_params(columns["params"]), cells)
    return Row(columns)


def _convert_superseded(rename: BenchmarkRename, entry: dict[str, Any]) -> dict[str, Any]:
    name, cases = entry["benchmark"], []
    for cells in entry["cases"]:
        params = {"params": list(rename.convert_case(tuple(cells.get("params", ()))))}
        cases.append(cells | params if "params" in cells else cells)
    version = (
        {"version": rename.convert_version(name, entry["version"])} if "version" in entry else {}
    )
    return entry | {"benchmark": rename.convert_name(name), "cases": cases} | version


def rename_entries(rename: BenchmarkRename, suite: SuiteEntries) -> SuiteEntries:
    """Return `suite` with the new names. An entry that already has a new name is kept."""
    renamed = dict(suite)
    for name, entry in suite.items():
        new_name = rename.convert_name(name)
        # Beside the new name, an entry with another version is a benchmark that reuses the old.
        if new_name and (new_name not in suite or rename.applies_to(name, entry, math.inf)):
            del renamed[name]
            version = rename.convert_version(name, entry.get("version"))
            entry = entry | {"name": new_name, "version": version}
            names, params = (list(entry.get(key) or []) for key in ("param_names", "params"))
            if (added := rename.parameter) and len(names) == len(params) == added.old_count:
                names.insert(added.index, added.name)
                params.insert(added.index, [added.value])
                entry |= {"param_names": names, "params": params}
            renamed.setdefault(new_name, entry)
    return renamed
