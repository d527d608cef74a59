"""Applies removals and renames to a results directory."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ..common.cases import format_case_name
from ..common.errors import InputError
from ..common.files import lock_directory, read_json, wrap_parse_errors
from . import confirmations, schemas
from .directory import (
    MACHINE_FILE,
    ResultsDirectory,
    read_recorded_name,
    warn_skipped,
    write_machine_file,
)
from .edits import BenchmarkRename, Edit, MachineRename, Removal, read_edits, save_edit
from .removal import matches_case_name, matches_source, remove_cases
from .renaming import rename_entries, rename_rows
from .result_file import DETAILS_SUFFIX, ResultFile, read_rows
from .row import get_start_time
from .union import merge_result_files

logger = logging.getLogger(__name__)

_Json = dict[str, Any]


def apply_missing_edits(directory: Path, other: Path) -> int:
    """Apply to `directory` the edits that only `other` has, and return their number."""
    missing = [(n, e) for n, e in read_edits(other).items() if not (directory / n).exists()]
    for file_name, edit in missing:
        logger.info(f"applying {file_name} to {directory}")
        apply_edit(directory, edit, file_name)
    return len(missing)


def apply_edit(directory: Path, edit: Edit, file_name: str = "") -> None:
    """The edit is recorded last, so an interrupted command or merge can be repeated."""
    results = ResultsDirectory(directory)
    if isinstance(edit, Removal):
        _remove_results(results, edit)
    elif isinstance(edit, MachineRename):
        for old in (edit.old, *edit.former_names):
            _rename_machine(results, directory / old, directory / edit.new)
    else:
        _rename_benchmarks(results, edit)
    save_edit(directory, edit, file_name)


def iter_intact_files(
    results: ResultsDirectory, *machines: str, strict: bool = False
) -> Iterator[ResultFile]:
    """Yield the files of `machines`, or of all, under a lock. With `strict`, damage raises."""
    for name in results.list_files():
        if not any(machines) or name.partition("/")[0] in machines:
            with lock_directory((results.path / name).parent):
                try:
                    stored = _read_intact_file(results.path / name)
                except InputError as error:
                    if strict:
                        raise InputError(f"{error}. Repair or delete that file first") from error
                    warn_skipped([error])
                else:
                    yield stored


def _read_intact_file(path: Path) -> ResultFile:
    stored = read_rows(path)
    stored.directory_name = path.parent.name
    stored.load_details()
    with wrap_parse_errors(path.with_suffix(DETAILS_SUFFIX)):
        for entry in stored.details["superseded"]:
            schemas.validate_type(entry, schemas.SUPERSEDED_ROW, "superseded[...]")
    return stored


def _remove_results(results: ResultsDirectory, removal: Removal) -> None:
    directories = set[Path]()
    for stored in iter_intact_files(results, removal.machine, *removal.former_names):
        if not matches_source(removal, stored.machine, stored.environment, stored.commit):
            continue
        details = dict(stored.details)
        removed = remove_cases(removal, stored)
        if _reuses_later_results(results, stored, details.get("same_as", []), removal.date):
            stored.details |= {key: details[key] for key in ("same_as", "circumstances")}
        if stored.rows or stored.same_as or stored.build_failure or stored.details["superseded"]:
            if removed or stored.details != details:
                stored.save(keep_stock=True)
        else:
            _delete_files(stored.path)
            directories.add(stored.path.parent)

    def filter_case(machine: str, content: _Json, case: _Json) -> _Json | None:
        commits = case["previous"], case["commit"]
        is_removed = matches_source(removal, machine, content["environment"], *commits)
        is_removed &= matches_case_name(removal, case["name"])
        return None if is_removed and content["date"] <= removal.date else case

    _edit_confirmations(results.path, filter_case)
    for directory in directories:
        _delete_if_unused(directory)


def _reuses_later_results(
    results: ResultsDirectory, stored: ResultFile, commits: list[str], date: int
) -> bool:
    """The record of an identical build has no date, but it is no older than its source."""
    for commit in commits:
        with contextlib.suppress(InputError):  # reported when that file is read
            source = results.read_result(stored.machine, commit, stored.environment)
            if source and any(get_start_time(r.columns) > date for r in source.rows.values()):
                return True
    return False


def _rename_benchmarks(results: ResultsDirectory, rename: BenchmarkRename) -> None:
    new_names = {}
    for stored in iter_intact_files(results):
        for name, row in stored.rows.items():
            for case in row.cases if (new_name := rename.convert_name(name)) else ():
                new_case = format_case_name(new_name or name, rename.convert_case(case))
                new_names[format_case_name(name, case)] = new_case
        if rename_rows(rename, stored):
            stored.save(keep_stock=True)

    def convert_case(_: str, __: _Json, case: _Json) -> _Json:
        # A partial copy may have a confirmation without the results of its case.
        name, parenthesis, values = case["name"].partition("(")
        fallback = (rename.convert_name(name) or name) + parenthesis + values
        return case | {"name": new_names.get(case["name"], fallback)}

    _edit_confirmations(results.path, convert_case)
    with lock_directory(results.path):
        suite, errors = results.try_read_benchmarks()
        if not errors and (renamed := rename_entries(rename, suite)) != suite:
            results.write_benchmarks(renamed)


def _rename_machine(results: ResultsDirectory, old: Path, new: Path) -> None:
    """Each file also gets the new name, which stock asv compares with that in machine.json."""
    if not old.is_dir() or old == new:
        return
    with lock_directory(new):
        recorded = {"machine": read_recorded_name(new)}
        if (old / MACHINE_FILE).exists():
            try:
                write_machine_file(new / MACHINE_FILE, read_json(old / MACHINE_FILE) | recorded)
            except InputError as error:
                warn_skipped([error])
        for stored in iter_intact_files(results, old.name):
            old_path, stored.path = stored.path, new / stored.path.name
            stored.header["params"] |= recorded
            try:
                if stored.path.exists():
                    source, stored = stored, _read_intact_file(stored.path)
                    if stored.commit != source.commit:
                        raise InputError(f"{old_path}: holds another commit than {stored.path}")
                    merge_result_files(stored, source)
            except InputError as error:
                warn_skipped([error])
            else:
                stored.save(keep_stock=True)
                _delete_files(old_path)
        for path in [*old.glob(f"*{confirmations.SUFFIX}"), *old.glob(".unfinished-*")]:
            path.replace(new / path.name)
    _delete_if_unused(old)


def _edit_confirmations(
    directory: Path, convert_case: Callable[[str, _Json, _Json], _Json | None]
) -> None:
    """`convert_case` gets the machine, a file's content and one of its cases. None removes it."""
    for path in directory.glob(f"*/*{confirmations.SUFFIX}"):
        try:
            confirmations.read_confirmation(path)
        except InputError as error:
            warn_skipped([error])
            continue
        content = read_json(path)
        cases = [
            c for old in content["cases"] if (c := convert_case(path.parent.name, content, old))
        ]
        if not cases:
            path.unlink()
        elif cases != content["cases"]:
            confirmations.write_confirmation(path, content | {"cases": cases})


def _delete_files(path: Path) -> None:
    """Details go last: without asv's file they are never read as results."""
    path.unlink()
    path.with_suffix(DETAILS_SUFFIX).unlink(missing_ok=True)


def _delete_if_unused(directory: Path) -> None:
    with lock_directory(directory):
        paths = list(directory.iterdir())
        if all(path.name == MACHINE_FILE or path.name.startswith(".unfinished-") for path in paths):
            for path in paths:
                path.unlink()
            directory.rmdir()
