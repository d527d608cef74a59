"""A worker host's directory of received bundles and commits, environments and builds."""

import contextlib
import os
import platform
import secrets
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..common.files import compute_digest, lock_directory, write_atomically
from . import packs
from .config import Config
from .git import GitError
from .suite_bundle import BundleManifest, SuiteBundle

_RETENTION_SECONDS = 14 * 24 * 3600


def get_workspace_directory() -> Path:
    """The default includes the host name, since a cluster's hosts often share a home directory."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    override = os.environ.get("SLIPSTREAM_WORKER_DIR")
    return Path(override).absolute() if override else cache / "slipstream" / platform.node()


@dataclass
class WorkspaceState:
    """The coordinator's record of the commits that a workspace holds."""

    id: str
    commits: dict[str, None]  # the most recently received first


class Workspace:
    """Locks one command's bundle and git store against eviction, until the process ends."""

    def __init__(self, manifest: BundleManifest) -> None:
        self._manifest, self._root = manifest, get_workspace_directory()
        self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._bundle = self._root / "parcels" / manifest.bundle_digest
        self._store = self._root / "commits" / manifest.repository_digest
        self._locks = contextlib.ExitStack()
        for directory in (self._bundle, self._store):
            self._locks.enter_context(lock_directory(directory, shared=True))
            directory.touch()
            _evict_unused(directory.parent)
        with lock_directory(self._store / "arriving"):
            packs.create_store(self._store, manifest.root_commit)
            if not (id_path := self._store / "id").exists():
                write_atomically(id_path, secrets.token_hex(8).encode(), durable=False)
        self.id = f"{platform.node()} {id_path.read_text()}"  # hosts may be clones of one disk

    def ensure_bundle(self, bundle: SuiteBundle | None) -> bool:
        """Extract `bundle` unless its files are present. Return whether they are present now."""
        with lock_directory(self._bundle / "lock"):
            if not (marker := self._bundle / "complete").exists() and bundle:
                for name, (mode, content) in bundle.items():
                    path = self._bundle / "files" / name
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(content)
                    path.chmod(mode | 0o600)
                marker.touch()
            return marker.exists()

    def relocate_config(self, config: Config) -> Config:
        """Return `config` with its paths in this workspace."""
        paths = {
            "repo": str(self._store),
            "env_dir": str(self._root / "environments" / compute_digest(config["project"])),
            "benchmark_dir": self._manifest.suite_path,
        }
        return Config(self._bundle / "files" / self._manifest.config_path, config.settings | paths)

    def read_state(self) -> WorkspaceState:
        return WorkspaceState(self.id, dict.fromkeys(packs.list_received_commits(self._store)))

    def store_packs(self, new_packs: Sequence[packs.Pack]) -> None:
        with lock_directory(self._store / "arriving"):
            try:
                for pack in new_packs:
                    packs.import_pack(self._store, pack)
            except GitError as error:  # the host's fault, not the commit's
                raise OSError(f"{self._store}: {error}") from error


def _evict_unused(parent: Path) -> None:
    for directory in parent.iterdir():
        with contextlib.suppress(OSError):  # it is in use, or has just been removed
            if time.time() - directory.stat().st_mtime > _RETENTION_SECONDS:
                with lock_directory(directory, wait=False):
                    shutil.rmtree(directory)
