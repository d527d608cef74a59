"""Computes a digest of the suite's data files that a benchmark's code refers to."""

import fnmatch
import hashlib
import re
from collections.abc import Iterable
from functools import cache, cached_property
from pathlib import Path, PurePath

from ...common.files import compute_digest
from ...project.git import GitError, run_git

# A string literal, or one component of a path in it.
_PATH_COMPONENT = re.compile(r"""(?<=['"/])[^'"/\n]+(?=['"/])""")
_FORMAT_FIELD = re.compile(r"\{[^{}]*\}|%[sd]")


class DataFileIndex:
    """The data files that git tracks. An untracked file may be a cache that a benchmark wrote."""

    def __init__(self, suite_directory: Path, excluded: Iterable[Path]) -> None:
        self._suite_directory = suite_directory.resolve()
        self._excluded = set(excluded) - {self._suite_directory}
        self._get_file_hash = cache(self._hash_file)

    def compute_digest(self, code: Iterable[str]) -> str:
        """Return a digest of the files that `code` names, or "" if it names none."""
        if not self.paths:
            return ""
        components = {word for text in code for word in _PATH_COMPONENT.findall(text)}
        globs = {_FORMAT_FIELD.sub("*", word) for word in components}
        globs = {glob for glob in globs if "*" in glob and re.search(r"\.\w+$", glob)}
        referenced = {path for path in self.paths if {path.name, path.stem} & components}
        referenced |= {p for p in self.paths for glob in globs if fnmatch.fnmatchcase(p.name, glob)}
        # A directory name selects all of its files, unless `code` names one of them.
        directories = components - {part for path in referenced for part in path.parent.parts}
        referenced |= {path for path in self.paths if directories.intersection(path.parent.parts)}
        hashes = [(str(path), self._get_file_hash(path)) for path in sorted(referenced)]
        return compute_digest(hashes) if hashes else ""

    @cached_property
    def paths(self) -> list[PurePath]:
        try:
            names = run_git(self._suite_directory, "ls-files", "-z").split("\0")[:-1]
        except GitError:  # the suite is in no repository
            return []
        paths = (PurePath(name) for name in names if not name.endswith((".py", ".pyc")))
        root, excluded = self._suite_directory, self._excluded
        return [path for path in paths if not any(map((root / path).is_relative_to, excluded))]

    def _hash_file(self, path: PurePath) -> str:
        try:
            with (self._suite_directory / path).open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        except OSError:  # the benchmark that reads it will report the error
            return ""
