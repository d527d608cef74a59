"""Merges one results directory into another."""

import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePath
from typing import Any

from ..common import files
from ..common.errors import InputError
from ..common.files import compute_digest, read_json, write_atomically
from ..common.masking import mask_document
from . import confirmations, edits
from .directory import MACHINE_FILE, SUITE_FILE, ResultsDirectory
from .editing import apply_missing_edits
from .quarantine import find_damaged_files, quarantine_file
from .renames import align_directories
from .result_file import DETAILS_SUFFIX, ResultFile, read_rows
from .row import get_start_time
from .union import get_latest_start_time, merge_result_files

logger = logging.getLogger(__name__)

_SUFFIXES = (".json", DETAILS_SUFFIX, confirmations.SUFFIX, edits.SUFFIX)


@dataclass
class MergeCounts:
    """The numbers of files that a merge changed, and skipped as unreadable."""

    changed: int = 0
    skipped: int = 0


def is_stored(name: str) -> bool:
    """Return whether the relative path `name` is a file that belongs in a results directory."""
    is_hidden = any(part.startswith(".") for part in PurePath(name).parts)
    return name.endswith(_SUFFIXES) and name.isprintable() and not is_hidden


def list_stored_files(directory: Path) -> list[str]:
    names = (
        os.path.relpath(os.path.join(parent, name), directory)
        for parent, _, file_names in os.walk(directory)
        for name in file_names
    )
    return sorted(filter(is_stored, names))


def list_metadata_files(names: Iterable[str]) -> set[str]:
    """Return the files that a partial copy needs, for a merge to apply renames and removals."""
    return {name for name in names if name.endswith((f"/{MACHINE_FILE}", edits.SUFFIX))}


def add_paired_names(names: Iterable[str]) -> set[str]:
    """Return `names` with both asv's file and the details file of each result."""
    unique = set(names)
    stems = {stem for stem, suffix in map(os.path.splitext, unique) if suffix in _SUFFIXES[:2]}
    return unique | {stem + suffix for stem in stems for suffix in _SUFFIXES[:2]}


def merge_directories(
    target: Path, sources: Iterable[Path], rewrite_warning: Callable[[str], str] = str
) -> MergeCounts:
    """Merge `sources` into `target`. Skip damaged sources; quarantine damaged targets.

    First each side gets the removals and renames that only the other has; a source, in a copy.
    """
    counts = MergeCounts()
    for source in sources:
        logger.info(f"merging {source} into {target}")
        counts.changed += apply_missing_edits(target, source)
        if all((source / name).exists() for name in edits.read_edits(target)):
            _merge_directory(target, source, counts, rewrite_warning)
            continue
        with tempfile.TemporaryDirectory(prefix="results-") as temporary:
            for name in list_stored_files(source):
                Path(temporary, name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source / name, Path(temporary, name))
            apply_missing_edits(Path(temporary), target)
            restore_path = partial(_restore_path, temporary, source, rewrite_warning)
            _merge_directory(target, Path(temporary), counts, restore_path)
    return counts


def _restore_path(copy: str, source: Path, rewrite: Callable[[str], str], warning: str) -> str:
    return rewrite(warning.replace(copy, str(source)))


def _merge_directory(
    target: Path, source: Path, counts: MergeCounts, rewrite_warning: Callable[[str], str]
) -> None:
    names = [n for n in list_stored_files(source) if not n.endswith((DETAILS_SUFFIX, edits.SUFFIX))]
    destinations = align_directories(target, source)
    # Results go first, since they resolve conflicts in benchmarks.json and machine.json.
    for name in sorted(names, key=lambda name: name.endswith((SUITE_FILE, MACHINE_FILE))):
        machine, *rest = PurePath(name).parts
        path = target.joinpath(destinations.get(machine, machine), *rest)
        try:
            with files.lock_directory(path.parent):
                counts.changed += _merge_or_replace(path, source / name, name, rewrite_warning)
        except InputError as error:
            logger.warning(rewrite_warning(f"skipped {error}"))
            counts.skipped += 1


def _merge_or_replace(target: Path, source: Path, name: str, rewrite: Callable[[str], str]) -> bool:
    try:
        return _merge_file(target, source, name)
    except InputError:
        damaged = find_damaged_files(target)
        if not damaged or find_damaged_files(source):
            raise
    for path, error in damaged.items():
        logger.warning(rewrite(f"replacing {error}. It is kept as {quarantine_file(path).name}"))
    _merge_file(target, source, name)
    return True


def _merge_file(target: Path, source: Path, name: str) -> bool:
    if name == SUITE_FILE:
        return _merge_suites(ResultsDirectory(target.parent), source)
    if target.name == MACHINE_FILE:
        return _merge_machines(target, source)
    if target.suffix == confirmations.SUFFIX:
        return _merge_confirmations(target, source)
    return merge_results(target, source)


def merge_results(target: Path, source: Path) -> bool:
    """Merge one result file and its details, and return whether the target changed."""
    before, incoming = _read_pair(target), _read_pair(source)
    if before == incoming:
        return False
    source_file = read_rows(source)
    source_file.load_details()
    if before.items() <= incoming.items():
        if source_file.was_masked:
            replace(source_file, path=target).save()
        else:
            for suffix, content in incoming.items():
                write_atomically(target.with_suffix(suffix), content, durable=False)
        return True
    target_file = read_rows(target) if target.exists() else ResultFile(target, source_file.header)
    if target_file.commit != source_file.commit:
        raise InputError(f"{source}: holds commit {source_file.commit}, unlike {target}")
    target_file.load_details()
    with files.wrap_parse_errors(source.with_suffix(DETAILS_SUFFIX)):
        merge_result_files(target_file, source_file)
    target_file.save()
    return _read_pair(target) != before


def _merge_confirmations(target: Path, source: Path) -> bool:
    is_new = not target.exists()  # they are written once
    confirmations.read_confirmation(source if is_new else target)
    if is_new:
        confirmations.write_confirmation(target, mask_document(read_json(source)))
    return is_new


def _read_pair(path: Path) -> dict[str, bytes]:
    """Return the bytes of both files by suffix. The details come first, as they must be written."""
    paths = (path.with_suffix(DETAILS_SUFFIX), path)
    return {file.suffix: file.read_bytes() for file in paths if file.is_file()}


def _merge_machines(target: Path, source: Path) -> bool:
    """Keep the machine.json that matches the latest result. One with only a name ranks last."""
    if target.exists() and target.read_bytes() == source.read_bytes():
        return False
    candidates = {p: read_json(p) for p in (source, target) if p == source or p.exists()}
    results = ResultsDirectory(target.parent).load_all_quietly() if target in candidates else []

    def get_rank(path: Path) -> tuple[bool, float, bytes]:
        fields = [field for field in candidates[path].items() if field[0] != "version"]
        matching = (r for r in results if all(r.header["params"].get(k) == v for k, v in fields))
        latest = max(map(get_latest_start_time, matching), default=-1)
        return len(fields) > 1, latest, path.read_bytes()

    if max(candidates, key=get_rank) == target:
        return False
    write_atomically(target, source.read_bytes(), durable=False)
    return True


def _merge_suites(results: ResultsDirectory, source: Path) -> bool:
    """Merge benchmarks.json. Of two conflicting entries, the one that was measured last wins."""
    old = results.read_benchmarks(strict=True)
    incoming = ResultsDirectory(source.parent).read_benchmarks(strict=True)
    conflicts = {name for name, entry in incoming.items() if old.get(name, entry) != entry}
    times: dict[str, float] = {}
    for stored in results.load_all_quietly() if conflicts else []:
        for name in conflicts & stored.rows.keys():
            key = _digest_definition(name, stored.rows[name].columns)
            times[key] = max(times.get(key, 0), get_start_time(stored.rows[name].columns))
    merged = incoming | old
    for name in conflicts:
        entries = old[name], incoming[name]
        ranks = [(times.get(_digest_definition(name, e), 0), compute_digest(e)) for e in entries]
        merged[name] = entries[ranks.index(max(ranks))]
    if merged != old:
        results.write_benchmarks(merged)
    return merged != old


def _digest_definition(name: str, entry: dict[str, Any]) -> str:
    return compute_digest(name, entry.get("version"), entry.get("params") or [])
