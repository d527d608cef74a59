"""Collects what a worker needs from the working tree: the suite, the config, and files it names."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..common.files import compute_digest
from .config import Config
from .git import Repository, run_git
from .packs import MAX_SHIPMENT_BYTES

_ASV_INPUT_FILES = ["pyproject.toml", "environment.yml"]  # asv reads them beside the config
_EXCLUDED_NAMES = {"__pycache__", ".git"}

SuiteBundle = dict[str, tuple[int, bytes]]  # each file's mode and content, by relative path


class BundleManifest(NamedTuple):
    """Identifies a bundle and its repository, so that a worker can reuse its copies."""

    bundle_digest: str
    config_path: str  # relative to the bundle
    suite_path: str  # relative to the config
    repository_digest: str
    root_commit: str


def create_bundle(
    config: Config, repository: Repository, suite: Path
) -> tuple[BundleManifest, SuiteBundle]:
    directory = config.path.parent.resolve()
    roots = [suite, *_list_referenced_paths(config, directory)]
    outputs = set(config.output_directories)
    paths = sorted({p for root in roots for p in _walk_files(root, outputs - {root.resolve()})})
    if sum(path.stat().st_size for path in paths) > MAX_SHIPMENT_BYTES:
        limit = f"the {MAX_SHIPMENT_BYTES // 2**30} GiB that can be sent to a worker"
        raise config.create_error(f"its suite and the files that it names exceed {limit}")
    top = os.path.commonpath([directory, *(path.parent for path in paths)])
    files = {os.path.relpath(p, top): (p.stat().st_mode & 0o777, p.read_bytes()) for p in paths}
    config_path = os.path.relpath(directory / config.path.name, top)
    files[config_path] = 0o644, config.path.read_bytes()
    hashes = {k: (mode, hashlib.sha256(data).hexdigest()) for k, (mode, data) in files.items()}
    commits = sorted(run_git(repository.path, "rev-list", "--max-parents=0", "--all", "--").split())
    # With the tags, since a moved or deleted tag changes the version that a build derives.
    history = compute_digest(config["project"], commits, repository.list_tags())
    digest, suite_path = compute_digest(hashes), os.path.relpath(suite, directory)
    return BundleManifest(digest, config_path, suite_path, history, "".join(commits[:1])), files


def _list_referenced_paths(config: Config, directory: Path) -> Iterator[Path]:
    for name in config["slipstream"].get("ship", []):
        if os.path.isabs(name) or not (directory / name).exists():
            cause = f"names {name}, which is not a path relative to the config"
            raise config.create_error(f'"ship" {cause}')
        yield Path(os.path.normpath(directory / name))
    commands = json.dumps([config["build_command"], config["install_command"]], ensure_ascii=False)
    names = [*_ASV_INPUT_FILES, *re.findall(r"\{conf_dir\}/([^\s'\"\\]+)", commands)]
    names += [str(config.settings.get("conda_environment_file"))]
    names += [f"{name[1:]}.py" for name in config["plugins"] if name.startswith(".")]
    yield from filter(Path.is_file, (Path(os.path.normpath(directory / name)) for name in names))


def _walk_files(path: Path, excluded: set[Path]) -> Iterator[Path]:
    """Yield the files under `path`. Symlinks are followed, since they would dangle elsewhere."""
    if path.is_file():
        yield path
    elif path.is_dir() and (resolved := path.resolve()) not in excluded:
        for entry in path.iterdir():
            if entry.name not in _EXCLUDED_NAMES:
                yield from _walk_files(entry, excluded | {resolved})
