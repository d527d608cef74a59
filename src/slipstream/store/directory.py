"""Reads and writes the files of asv's results directory."""

import hashlib
import json
import logging
import os
import re
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import filterfalse
from pathlib import Path
from typing import Any

from ..common.cases import PARAM_SEPARATOR, Benchmark, infer_direction
from ..common.errors import InputError
from ..common.files import lock_directory, read_json, wrap_parse_errors, write_atomically
from ..common.masking import mask_document
from . import result_file
from .result_file import DETAILS_FORMAT, DETAILS_SUFFIX, ResultFile, UnsupportedFormatError
from .row import is_finite_number

logger = logging.getLogger(__name__)

SUITE_FILE, MACHINE_FILE = "benchmarks.json", "machine.json"
_BENCHMARKS_FORMAT, _MACHINE_FORMAT = 2, 1
_MAX_ENVIRONMENT_NAME_LENGTH = 127
# Some projects have a prefix before the hash.
_HASH_AND_SUFFIX = re.compile(r"([0-9a-f]{8})-([^/]*)$")
_REPEAT_SUFFIX = re.compile(r"@\d{8}T\d{6}\.\w+$")

SuiteEntries = dict[str, dict[str, Any]]  # the entries of benchmarks.json, by benchmark name


class ResultsDirectory:
    """The result files of all machines, and benchmarks.json. File names are relative to `path`."""

    def __init__(self, path: Path, *, is_repeat: bool = False) -> None:
        """With `is_repeat`, a commit that already has results gets an additional pair of files."""
        self.path = path
        self._imports_path = (path / SUITE_FILE).with_suffix(DETAILS_SUFFIX)
        self._repeat_suffix = time.strftime("@%Y%m%dT%H%M%S", time.gmtime())
        self._repeated_names = set(self.list_files()) if is_repeat else set()

    def read_result(self, machine: str, commit: str, environment: str) -> ResultFile | None:
        path = self._get_path(machine, commit, environment)
        if not path.exists():
            return None
        stored = result_file.read_rows(path)
        stored.directory_name = machine
        if stored.commit != commit:
            raise InputError(f"{path}: holds commit {stored.commit}, not {commit}")
        stored.load_details()
        return stored

    @contextmanager
    def update_result(
        self, header: dict[str, Any], machine: dict[str, Any]
    ) -> Iterator[ResultFile]:
        """Lock and yield a result file as it is on disk, then save it."""
        key = machine["machine"], header["commit_hash"], header["env_name"]
        path = self._get_path(*key)
        with lock_directory(path.parent):
            # Stock asv skips a result whose name differs from that in the machine.json beside it.
            recorded = {"machine": read_recorded_name(path.parent)}
            stored = self.read_result(*key)
            if stored is None:
                header = header | {"params": header["params"] | recorded}
                stored = ResultFile(path, header, directory_name=key[0])
                stored.load_details()  # superseded rows outlive `asv rm`
            yield stored
            write_machine_file(path.with_name(MACHINE_FILE), machine | recorded)
            stored.save()

    def iter_results(
        self, *, machine: str = "", commit: str = "", file_names: Iterable[str] | None = None
    ) -> Iterator[ResultFile]:
        """Yield the results, without repeats. Filter by `machine` and `commit` prefix, if set."""
        names = self.list_files() if file_names is None else file_names
        for name in filterfalse(_REPEAT_SUFFIX.search, names):
            stored = self.load_file(name) if commit[:8] in os.path.basename(name) else None
            if stored and stored.commit.startswith(commit) and machine in ("", stored.machine):
                yield stored

    def load_all_quietly(self) -> list[ResultFile]:
        """Return the results, without repeats, and do not warn of damaged files."""
        names = filterfalse(_REPEAT_SUFFIX.search, self.list_files())
        return [stored for stored, _ in map(self.try_load_file, names) if stored]

    def load_file(self, name: str) -> ResultFile | None:
        """Return the readable part of a result file and its details, and warn of the rest."""
        stored, errors = self.try_load_file(name)
        warn_skipped(errors)
        return stored

    def try_load_file(self, name: str) -> tuple[ResultFile | None, list[InputError]]:
        stored = None
        try:
            stored = result_file.read_rows(self.path / name)
            stored.directory_name = os.path.dirname(name) if name.count("/") == 1 else ""
            stored.load_details()
        except InputError as error:
            return stored, [error]
        return stored, []

    def list_files(self) -> list[str]:
        """Return the relative path of each result file."""
        start = len(str(self.path)) + 1
        return sorted(
            f"{parent}/{name}"[start:]
            for parent, _, names in os.walk(self.path)
            for name in names
            if name.endswith(".json") and name not in (SUITE_FILE, MACHINE_FILE)
        )

    def find_sibling_files(self, stored: ResultFile) -> dict[str, str]:
        """Return the files of the same machine and environment, by short commit hash."""
        parent, reference = stored.path.parent, _HASH_AND_SUFFIX.search(stored.path.name)
        matches = map(_HASH_AND_SUFFIX.search, sorted(os.listdir(parent)))
        siblings = (match for match in matches if match and reference and match[2] == reference[2])
        return {match[1]: os.path.relpath(parent / match.string, self.path) for match in siblings}

    def list_identical_build_files(self, stored: ResultFile) -> list[str]:
        paths = (self._get_path(stored.machine, c, stored.environment) for c in stored.same_as)
        return [os.path.relpath(path, self.path) for path in paths]

    def fill_from_identical_builds(self, stored: ResultFile) -> list[InputError]:
        """Fill in `stored` from identical builds; never save it. Log and return read errors."""
        sources, errors = [], []
        for commit in stored.same_as:
            try:
                sources.append(self.read_result(stored.machine, commit, stored.environment))
            except InputError as error:
                errors.append(error)
        stored.reuse_results(filter(None, sources))
        warn_skipped(errors)
        return errors

    def index_by_build(self, machine: str) -> dict[str, list[Path]]:
        """Return the result files of each build, by regex: parsing them would take seconds."""
        index: dict[str, list[Path]] = {}
        paths = sorted((self.path / machine).glob(f"*{DETAILS_SUFFIX}"))
        for path in (path for path in paths if not _REPEAT_SUFFIX.search(path.name)):
            for build in set(re.findall(rb'"build": ?"([0-9a-f]+)"', path.read_bytes())):
                index.setdefault(build.decode(), []).append(path.with_suffix(".json"))
        return index

    def index_by_short_hash(self) -> dict[str, list[str]]:
        """Return the file names by 8-digit commit hash, without opening any file."""
        names: dict[str, list[str]] = {}
        for match in filter(None, map(_HASH_AND_SUFFIX.search, self.list_files())):
            names.setdefault(match[1], []).append(match.string)
        return names

    def read_benchmarks(self, *, strict: bool = False) -> SuiteEntries:
        """Return the suite as of its last run, and all imports. With `strict`, damage raises."""
        suite, errors = self.try_read_benchmarks()
        if strict and errors:
            raise next(iter(errors.values()))
        warn_skipped(errors.values())
        return suite

    def try_read_benchmarks(self) -> tuple[SuiteEntries, dict[Path, InputError]]:
        """Return the readable entries, and the error of each file that has one."""
        suite, errors = SuiteEntries(), {}
        readers = {self._imports_path: _read_imports, self.path / SUITE_FILE: read_json}
        for path, read in readers.items():
            try:
                entries = read(path) if path.exists() else {}
            except InputError as error:
                errors[path], entries = error, {}
            valid = {name: entry for name, entry in entries.items() if isinstance(entry, dict)}
            if invalid := entries.keys() - valid.keys() - {"version"}:
                cause = f"expected dict, got {type(entries[min(invalid)]).__name__}"
                errors[path] = InputError(f"{path}: entry {min(invalid)!r}: {cause}")
            suite |= mask_document(valid)
        return suite, errors

    def select_entries(self, benchmark_names: Collection[str]) -> SuiteEntries:
        suite, _ = self.try_read_benchmarks()
        return {name: entry for name, entry in suite.items() if name in benchmark_names}

    def save_benchmarks(self, suite: Iterable[Benchmark], *, is_complete: bool) -> None:
        """Write benchmarks.json. Unless `is_complete`, the other stored entries are kept."""
        entries = {benchmark.name: benchmark.entry for benchmark in suite}
        with lock_directory(self.path):
            old, _ = self.try_read_benchmarks()  # a damaged file is about to be rewritten
            for name, entry in () if is_complete else old.items():
                if entries.get(name, entry).get("version") == entry.get("version"):
                    entries[name] = entry
            if _filter_imported(old) | entries != old or not (self.path / SUITE_FILE).exists():
                self.write_benchmarks(_filter_imported(old) | entries)

    def add_benchmarks(self, imported: Iterable[Benchmark]) -> None:
        with lock_directory(self.path):
            old = self.read_benchmarks(strict=True)
            if (new := old | {benchmark.name: benchmark.entry for benchmark in imported}) != old:
                self.write_benchmarks(new)

    def write_benchmarks(self, entries: dict[str, Any]) -> None:
        """Write benchmarks.json. Imported entries are kept, and copied: `asv run` drops them."""
        try:
            old = _filter_imported(_read_imports(self._imports_path))
        except UnsupportedFormatError:
            raise
        except InputError:  # absent or damaged; benchmarks.json has them too
            old = {}
        if (imported := old | _filter_imported(entries)) != old:
            copy = {"format": DETAILS_FORMAT, "imported": imported}
            write_atomically(self._imports_path, json.dumps(copy, sort_keys=True).encode())
        content = imported | entries | {"version": _BENCHMARKS_FORMAT}
        write_atomically(self.path / SUITE_FILE, _encode_indented(content))

    def _get_path(self, machine: str, commit: str, environment: str) -> Path:
        if len(environment) > _MAX_ENVIRONMENT_NAME_LENGTH:  # as asv does
            environment = f"env-{hashlib.md5(environment.encode()).hexdigest()}"
        stem = f"{machine}/{commit[:8]}-{environment}"
        suffix = self._repeat_suffix if f"{stem}.json" in self._repeated_names else ""
        return self.path / f"{stem}{suffix}.json"


def warn_skipped(errors: Iterable[InputError]) -> None:
    for error in errors:
        logger.warning(f"skipped {error}")


def read_recorded_name(directory: Path) -> str:
    """Return the name in a machine directory's machine.json, or else the directory's own."""
    try:
        name = read_json(directory / MACHINE_FILE).get("machine")
    except (InputError, OSError):
        name = None
    return name if name and isinstance(name, str) else directory.name


def get_unit(name: str, suite: SuiteEntries) -> str:
    """Return a benchmark's unit. For one that is no longer in `suite`, infer it from `name`."""
    if isinstance(unit := suite.get(name, {}).get("unit"), str):
        return unit
    function = name.rpartition(".")[2].lower()
    if function.startswith("time"):
        return "seconds"
    return "bytes" if function.startswith(("mem", "peakmem")) else "unit"


def get_direction(name: str, suite: SuiteEntries, stored: str, overrides: Mapping[str, Any]) -> str:
    """Return which values of a case are better: "lower", "higher", or "" if unknown.

    In order of precedence: the config's `overrides`, the `stored` direction, the suite, the unit.
    """
    is_higher = overrides.get("higher_is_better")
    if is_higher is None and not stored:
        is_higher = suite.get(name, {}).get("higher_is_better")
    if isinstance(is_higher, bool):
        return "higher" if is_higher else "lower"
    return stored or infer_direction(get_unit(name, suite))


def get_min_change(name: str, suite: SuiteEntries) -> float:
    """Return the smallest change that is reported, in the benchmark's unit."""
    min_change = suite.get(name, {}).get("least_change")
    return float(min_change) if min_change and is_finite_number(min_change) else 0


def get_parameter_names(name: str, suite: SuiteEntries) -> list[str]:
    names = suite.get(name, {}).get("param_names")
    items = names if isinstance(names, list) else []
    return [part for item in items for part in str(item).split(PARAM_SEPARATOR)]


def _filter_imported(entries: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in entries.items() if isinstance(v, dict) and "imported" in v}


def _read_imports(path: Path) -> dict[str, Any]:
    details = result_file.read_details(path)
    from .schemas import validate_type  # only if the file exists

    with wrap_parse_errors(path):
        return dict(validate_type(details["imported"], dict, "imported"))


def write_machine_file(path: Path, machine: dict[str, Any]) -> None:
    """Create machine.json, or replace one that an import wrote with only the name."""
    name_only = _encode_indented({"machine": machine["machine"], "version": _MACHINE_FORMAT})
    if not path.exists() or (len(machine) > 1 and path.read_bytes() == name_only):
        write_atomically(path, _encode_indented(machine | {"version": _MACHINE_FORMAT}))


def _encode_indented(content: dict[str, Any]) -> bytes:
    return json.dumps(content, indent=4, sort_keys=True).encode()


class UnfinishedCommits:
    """An interrupted run's commits, which its range would not select again, one per line."""

    def __init__(self, directory: Path, command: str) -> None:
        self._path = directory / f".unfinished-{command}"

    def load(self) -> list[str]:
        return self._path.read_text("utf-8-sig", "replace").split() if self._path.exists() else []

    def save(self, commits: Iterable[str]) -> None:
        with lock_directory(self._path.parent):
            write_atomically(self._path, "".join(f"{commit}\n" for commit in commits).encode())

    def clear(self) -> None:
        self._path.unlink(missing_ok=True)
