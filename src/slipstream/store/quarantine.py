"""Distinguishes a damaged file from one in a newer format, and renames damaged files."""

import hashlib
from pathlib import Path

from ..common.errors import InputError
from ..common.files import MAX_JSON_BYTES, read_json
from . import confirmations
from .directory import MACHINE_FILE, SUITE_FILE, ResultsDirectory
from .result_file import ASV_FORMAT, DETAILS_FORMAT, DETAILS_SUFFIX, ResultFile, read_rows
from .row import COLUMNS

# Neither asv nor Slipstream reads such a file.
DAMAGED_SUFFIX = ".damaged"


def find_damaged_files(path: Path) -> dict[Path, InputError]:
    """Return which of `path` and its details file are damaged, each with the cause.

    Returns nothing if either may be valid for a newer release, or cannot be opened.
    """
    damaged = {}
    for candidate in filter(Path.is_file, [path, path.with_suffix(DETAILS_SUFFIX)]):
        try:
            _validate_file(candidate)
        except InputError as error:
            if isinstance(error.__cause__, OSError) or _may_be_newer_format(candidate):
                return {}
            damaged[candidate] = error
    return damaged


def quarantine_file(path: Path) -> Path:
    """Rename `path` with its checksum, so that it overwrites no other file. Return the new path."""
    checksum = hashlib.sha256(path.read_bytes()).hexdigest()[:8]
    return path.rename(path.with_name(f"{path.name}.{checksum}{DAMAGED_SUFFIX}"))


def _validate_file(path: Path) -> None:
    if path.suffix == confirmations.SUFFIX:
        confirmations.read_confirmation(path)
    elif path.name == MACHINE_FILE:
        read_json(path)
    elif path.with_suffix(".json").name == SUITE_FILE:
        _, errors = ResultsDirectory(path.parent).try_read_benchmarks()
        if path in errors:
            raise errors[path]
    elif path.suffix == DETAILS_SUFFIX:
        ResultFile(path.with_suffix(".json"), {}).load_details()
    else:
        read_rows(path)


def _may_be_newer_format(path: Path) -> bool:
    try:
        content = read_json(path)
    except InputError:
        return path.stat().st_size > MAX_JSON_BYTES
    key, latest = ("version", ASV_FORMAT) if path.suffix == ".json" else ("format", DETAILS_FORMAT)
    if path.suffix == confirmations.SUFFIX:
        latest = confirmations.FORMAT
    columns = content.get("result_columns")
    has_new_column = isinstance(columns, list) and any(name not in COLUMNS for name in columns)
    return has_new_column or (isinstance(content.get(key), int | float) and content[key] > latest)
