"""The record of each `rm` and `rename`. Each has its own file, so clones never conflict.

A results directory that holds the file has had the edit applied. Field names are stored keys.
"""

import json
import logging
import re
import time
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct, to_builtins

from ..common.cases import Case
from ..common.errors import InputError
from ..common.files import compute_digest, read_json, wrap_parse_errors, write_atomically
from .schemas import validate_type

logger = logging.getLogger(__name__)

FORMAT = 1
SUFFIX = ".edit"  # asv reads every *.json as a result, and ignores other files

_DIRECTORY_PATTERN = r"^[^./\\\x00-\x1f][^/\\\x00-\x1f]*\Z"
_Directory = Annotated[str, Meta(pattern=_DIRECTORY_PATTERN)]
_Name = Annotated[str, Meta(min_length=1)]


class _EditBase(Struct, tag_field="type", kw_only=True, forbid_unknown_fields=True):
    date: int  # milliseconds since 1970
    format: int = FORMAT


class Removal(_EditBase, tag="removal"):
    """Removes the measurements up to `date` that match every filter that is not empty."""

    commits: list[str]
    machine: str
    environments: list[str]
    cases: dict[str, list[Case] | None]  # by benchmark; None is all of its cases
    former_names: list[_Directory] = []  # of a `machine` whose directory was renamed by hand

    def __post_init__(self) -> None:
        if not (self.commits or self.machine or self.environments or self.cases):
            raise ValueError("a removal needs a filter")


class MachineRename(_EditBase, tag="machine"):
    old: _Directory
    new: _Directory
    former_names: list[_Directory] = []  # as for a removal


class AddedParameter(Struct, forbid_unknown_fields=True):
    name: str
    value: str  # the repr that the old results stand for
    index: Annotated[int, Meta(ge=0)]
    old_count: int  # the number of parameters before


class BenchmarkRename(_EditBase, tag="benchmark"):
    """Renames a benchmark, or all of a class or module, and may add a parameter to it."""

    old: _Name
    new: _Name
    # By old name: the versions, and the digests of the helper code, before and after.
    versions: dict[str, tuple[str, str]] = {}
    helpers: dict[str, tuple[str, str]] = {}
    parameter: AddedParameter | None = None

    def convert_name(self, name: str) -> str | None:
        """Return the new name, or None if this edit does not apply to `name`."""
        is_match = name == self.old or name.startswith(f"{self.old}.")
        return self.new + name.removeprefix(self.old) if is_match else None

    def applies_to(self, name: str, entry: dict[str, Any], time: float) -> bool:
        """Whether `entry` is of the old benchmark, and not of a later one that reuses its name."""
        old_version, _ = self.versions.get(name, (entry.get("version"), ""))
        is_old = time <= self.date or entry.get("version") in (None, old_version)
        return is_old and self.convert_name(name) is not None

    def convert_case(self, case: Case) -> Case:
        if not (added := self.parameter) or len(case) != added.old_count:
            return case
        return *case[: added.index], added.value, *case[added.index :]

    def convert_version(self, name: str, version: str | None) -> str | None:
        old, new = self.versions.get(name, (None, None))
        return new if version == old else version

    def find_former_case(self, name: str, case: Case) -> tuple[str, Case]:
        """Return what `case` of the benchmark `name` was called before this edit."""
        if name != self.new and not name.startswith(f"{self.new}."):
            return name, case
        if (added := self.parameter) and case[added.index : added.index + 1] == (added.value,):
            case = *case[: added.index], *case[added.index + 1 :]
        return self.old + name.removeprefix(self.new), case


Edit = Removal | MachineRename | BenchmarkRename


def is_directory_name(name: str) -> bool:
    return bool(re.match(_DIRECTORY_PATTERN, name))


def create_date(results_directory: Path) -> int:
    """Return the current time, or just after the latest edit if its clock was ahead."""
    dates = (edit.date + 1 for edit in read_edits(results_directory).values())
    return max([int(time.time() * 1000), *dates])


def save_edit(results_directory: Path, edit: Edit, file_name: str = "") -> None:
    content = to_builtins(edit)
    path = results_directory / (file_name or f"{edit.date}-{compute_digest(content)}{SUFFIX}")
    write_atomically(path, json.dumps(content, indent=1, sort_keys=True).encode() + b"\n")


def read_edits(results_directory: Path) -> dict[str, Edit]:
    """Return the readable edits by file name, oldest first."""
    edits = {}
    for path in sorted(results_directory.glob(f"[!.]*{SUFFIX}")):
        try:
            edits[path.name] = _read_edit(path)
        except InputError as error:
            logger.warning(f"skipped {error}")
    return dict(sorted(edits.items(), key=lambda item: item[1].date))


def _read_edit(path: Path) -> Edit:
    content = read_json(path)
    if content.get("format") != FORMAT:
        raise InputError(f"{path}: has format {content.get('format')}; upgrade Slipstream")
    with wrap_parse_errors(path):
        edit: Edit = validate_type(content, Edit)
    return edit
