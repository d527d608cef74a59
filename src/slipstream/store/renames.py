"""Follows renamed machine directories, by their edits or by the former name in their files."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from ..common.errors import InputError
from ..common.files import lock_directory
from .directory import MACHINE_FILE, read_recorded_name
from .edits import MachineRename, is_directory_name, read_edits
from .result_file import read_rows
from .row import get_start_time


def find_renames(results_directory: Path) -> dict[str, str]:
    """Return each renamed directory's name by its former name, unless that is in use again."""
    renames: dict[str, str] = {}
    for directory in _list_machines(results_directory):
        former = _read_former_name(directory)
        if former != directory.name:
            renames.setdefault(former, directory.name)
    for edit in read_edits(results_directory).values():
        if isinstance(edit, MachineRename):
            renames = {old: edit.new if new == edit.old else new for old, new in renames.items()}
            renames[edit.old] = edit.new
    return {old: new for old, new in renames.items() if not (results_directory / old).exists()}


def list_former_names(results_directory: Path, machine: str) -> list[str]:
    """Return the names that other clones may still have for `machine`'s directory."""
    renames = find_renames(results_directory)
    return sorted(old for old in renames if renames[old] == machine and is_directory_name(old))


def pair_directories(target: Path, source: Path) -> dict[str, str]:
    """Map directories only in `source` to those only in `target` with the same former name."""
    only_source = [d for d in _list_machines(source) if not (target / d.name).exists()]
    only_target = [d for d in _list_machines(target) if not (source / d.name).exists()]
    by_former = {_read_former_name(d): d.name for d in only_target[::-1]} if only_source else {}
    former_names = {d.name: _read_former_name(d) for d in only_source} if by_former else {}
    return {name: by_former[old] for name, old in former_names.items() if old in by_former}


def align_directories(target: Path, source: Path) -> dict[str, str]:
    """Apply the renames of `source` to `target`. Return the `target` name of other paired ones.

    Two machines may have had one name, so a rename in `source` counts only if both sides hold
    the same measurement.
    """
    destinations = {}
    for source_name, target_name in pair_directories(target, source).items():
        is_renamed = _read_former_name(source / source_name) != source_name
        if is_renamed and not _has_same_measurement(source / source_name, target / target_name):
            continue
        if _read_former_name(target / target_name) == target_name:
            with lock_directory(target / target_name):
                os.rename(target / target_name, target / source_name)
        else:
            destinations[source_name] = target_name
    return destinations


def _list_machines(results: Path) -> list[Path]:
    return sorted(path for path in results.glob("[!.]*") if path.is_dir())


def _list_result_files(directory: Path) -> Iterator[Path]:
    return (path for path in sorted(directory.glob("*.json")) if path.name != MACHINE_FILE)


def _read_former_name(directory: Path) -> str:
    """Return the name in machine.json, or in a result if that was edited to match `directory`."""
    name = read_recorded_name(directory)
    if name == directory.name and (path := next(_list_result_files(directory), None)):
        with contextlib.suppress(InputError):  # reported when the file's values are read
            return read_rows(path).machine
    return name


def _has_same_measurement(first: Path, second: Path) -> bool:
    for path in _list_result_files(first):
        with contextlib.suppress(InputError):
            first_keys, second_keys = (
                {(name, get_start_time(row.columns)) for name, row in read_rows(file).rows.items()}
                for file in (path, second / path.name)
            )
            if first_keys & second_keys:
                return True
    return False
