"""Detects whether any process has accessed a build's checkout or wheels since the build ended.

Both directories are moved to random names, and symbolic links take their paths. Linux updates a
link's access time whenever a path is resolved through it, by any process and any system call.
"""

import os
import secrets
import tempfile
from pathlib import Path

_MONITORED_NAMES = "source", "wheels"
# Older than the modification time, so that a `relatime` mount updates it too. A copy of the build
# cache does not reproduce it by accident.
_UNTOUCHED_ATIME_NS = 1_234_567 * 10**9


def start_monitoring(build_root: Path) -> None:
    for name in _MONITORED_NAMES:
        link = build_root / name
        if link.is_dir():
            # A sibling, so that relative paths out of the directory keep their meaning.
            target = link.rename(build_root / f"{name}-{secrets.token_hex(8)}")
            link.symlink_to(target.name)
            _reset_atime(target)  # a recursive search finds it without the link
            _reset_atime(link)


def was_accessed(build_root: Path) -> bool:
    """Return True after any access, and on a file system that does not record accesses.

    The state is never reset, so concurrent commands cannot erase each other's evidence.
    """
    paths = [path for name in _MONITORED_NAMES for path in build_root.glob(f"{name}*")]
    return not all(map(_is_untouched, paths)) or not _records_accesses(build_root)


def _records_accesses(directory: Path) -> bool:
    with tempfile.TemporaryDirectory(dir=directory) as temporary_directory:
        (link := Path(temporary_directory, "link")).symlink_to(".")
        _reset_atime(link)
        link.stat()
        return not _is_untouched(link)


def _reset_atime(path: Path) -> None:
    os.utime(path, ns=(_UNTOUCHED_ATIME_NS, path.lstat().st_mtime_ns), follow_symlinks=False)


def _is_untouched(path: Path) -> bool:
    return path.lstat().st_atime_ns == _UNTOUCHED_ATIME_NS
