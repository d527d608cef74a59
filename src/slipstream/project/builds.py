"""Builds a commit and installs it in a layer of its own."""

import contextlib
import importlib.metadata
import json
import logging
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from .. import __version__
from ..common import files
from ..common.errors import WorkError
from .access_monitor import start_monitoring, was_accessed
from .build_inputs import hash_build_inputs
from .checkout import check_out
from .commands import CommandRunner, get_clean_variables, read_commands
from .config import Config
from .dependencies import SharedLayers, is_always_required, is_default_install
from .environments import Environment
from .fingerprint import compute_fingerprint, list_files
from .git import GitError, Repository
from .layers import READY_FILE, Layer, find_distributions_from, read_versions
from .pins import check_pins, restore_pins
from .resource_locks import ResourceLocks
from .wheels import PIP, build_wheel, find_wheel, get_distribution_name

logger = logging.getLogger(__name__)

_FORMAT = 6  # increment when the layout of a cached build changes


@dataclass(frozen=True)
class Build:
    """A commit that is ready to be measured."""

    python: Path
    python_version: str
    variables: dict[str, str]
    dependencies: dict[str, str]
    seconds: float
    fingerprint: str  # equal for builds that install the same code and dependencies
    root: Path
    is_self_contained: bool  # if not, the fingerprint covers the checkout too
    environment_packages: frozenset[str]  # the `dependencies` that the environment provides

    @property
    def checkout(self) -> Path:
        return self.root / "source"

    def was_checkout_used(self) -> bool:
        """Return whether a process may have read a file that the fingerprint does not cover."""
        return self.is_self_contained and was_accessed(self.root)


class Builder:
    """Builds commits for one environment, and caches the most recently used builds."""

    def __init__(
        self,
        config: Config,
        repository: Repository,
        environment: Environment,
        locks: ResourceLocks,
        gpu_models: Sequence[str],
    ) -> None:
        self._locks, self._created_at = locks, time.time()
        self._config, self._repository, self.environment = config, repository, environment
        self._build_commands = read_commands(config, "build_command")
        self._install_commands = read_commands(config, "install_command")
        if is_default_install(self._install_commands or []):
            self._install_commands = None
        self._base = base = environment.ensure_created()
        restore_pins(environment, base)
        environment_digest = files.compute_digest(base.executable, environment.build_variables)
        self._directory = config.cache_dir / environment_digest
        self._base_versions = read_versions(base.site_dirs)
        # The key includes paths, since layers hold absolute links, also to the tracker's packages.
        key_parts = self._base_versions, self._directory, __file__, __version__, _FORMAT
        self._key = files.compute_digest(*key_parts)
        self._shared_layers = SharedLayers(self._directory / "dependencies", base, self._key)
        keys = ("project", "repo_subdir", "build_command", "install_command")
        self._build_inputs = [config[key] for key in keys]
        self._build_inputs += gpu_models  # a build may compile for the GPU that it sees
        commands = (self._build_commands or []) + (self._install_commands or [])
        self._build_inputs.append(hash_build_inputs(config, commands, environment.build_variables))
        self._kept_roots: set[Path] = set()

    @contextlib.contextmanager
    def build_commit(self, commit: str, *, keep: bool = False) -> Iterator[Build]:
        """Build `commit`, or raise WorkError. With `keep`, this builder never evicts the build."""
        root = self._get_root(commit)
        while True:  # another run may prune it between the two locks
            if failure := self._find_recent_failure(root):
                raise failure
            with files.lock_directory(root, shared=True):
                if (root / READY_FILE).exists():
                    root.touch()
                    if keep:
                        self._kept_roots.add(root)
                    self._prune_cache()
                    yield self._load_build(commit, root)
                    return
            self._build_under_lock(commit, root)

    def _build_under_lock(self, commit: str, root: Path) -> None:
        def is_finished() -> bool:
            return (root / READY_FILE).exists() or self._find_recent_failure(root) is not None

        with self._locks.lock_for_build(is_finished), contextlib.ExitStack() as stack:
            if is_finished():
                return
            try:
                stack.enter_context(files.lock_directory(root, wait=False))
            except BlockingIOError:  # its holder may be waiting for the cores
                return
            try:
                if not is_finished():
                    self._build_and_install(commit, root)
            except WorkError as failure:
                for directory in (root, Path(tempfile.gettempdir())):
                    files.check_disk_space(directory, failure)
                now = max(time.time(), self._created_at)  # the clock may have been set back
                record = {"reason": failure.reason, "output": failure.output, "time": now}
                files.write_atomically(self._get_failure_path(root), json.dumps(record).encode())
                shutil.rmtree(root, ignore_errors=True)

    def _find_recent_failure(self, root: Path) -> WorkError | None:
        """Return a failure from this command's lifetime, so that each GPU does not retry it."""
        path = self._get_failure_path(root)
        record: dict[str, Any] = files.read_json(path) if path.exists() else {"time": 0}
        is_recent = self._created_at <= record["time"] <= max(time.time(), self._created_at)
        return WorkError(record["reason"], record["output"]) if is_recent else None

    def _get_failure_path(self, root: Path) -> Path:
        return self._directory / "failures" / root.name

    def is_ready(self, commit: str) -> bool:
        return (self._get_root(commit) / READY_FILE).exists()

    def _get_root(self, commit: str) -> Path:
        """Commits with the same tree share a build, unless a command reads the commit hash."""
        tree = self._repository.get_tree_hash(commit)
        commands = str([self._build_commands, self._install_commands])
        source = commit if "{commit}" in commands or "ASV_COMMIT" in commands else tree
        digest = files.compute_digest(source, self._build_inputs, self._key)
        return self._directory / "builds" / digest

    def _load_build(self, commit: str, root: Path) -> Build:
        manifest = files.read_json(root / READY_FILE)
        installed, versions, scripts = (manifest[k] for k in ("installed", "versions", "scripts"))
        # "required" is hashed too, since two URLs can give one version.
        inputs = self._base.version, versions, manifest["required"], self.environment.name
        return Build(
            python=Layer(root, self._base).python,
            python_version=self._base.version,
            variables=self._get_variables(commit, root, self.environment.variables, scripts),
            dependencies=versions,
            seconds=manifest["seconds"],
            fingerprint=files.compute_digest(installed or root.name, *inputs),
            root=root,
            is_self_contained=bool(installed),
            environment_packages=frozenset(self._base_versions.keys() & versions.keys()),
        )

    def _build_and_install(self, commit: str, root: Path) -> None:
        logger.info("building %s for %s", commit[:8], self.environment.name)
        start_time, layer = time.monotonic(), Layer(root, self._base)
        layer.clear()
        try:
            check_out(self._repository.path, commit, root / "source")
        except GitError as error:
            raise WorkError(f"cannot be checked out: {error}") from error
        variables = self._get_variables(commit, root, self.environment.build_variables)
        # Many container images set this, and a seeded pip would then be compiled at each call.
        variables.pop("PYTHONDONTWRITEBYTECODE", None)
        subdir, timeout = self._config["repo_subdir"], self._config["install_timeout"]
        runner = CommandRunner(Path(variables["ASV_BUILD_DIR"]), variables, timeout)
        if not runner.directory.is_dir():
            raise WorkError(f"the commit has no directory {subdir}")
        (wheels := root / "wheels").mkdir()
        layer.create_venv(runner)
        (layer.prefix / "project").symlink_to(root / "source")  # where asv checks a commit out
        # The project's distribution names, whose copies in lower layers must not be visible.
        hidden = {str(canonicalize_name(self._config["project"]))}
        hidden |= find_distributions_from(self._repository.path / subdir, self._base)
        lower, commands = self._shared_layers.add_tools(runner, self._build_commands or [], hidden)
        layer.stack_layers(hidden, lower)
        layer.link_conda_files(hidden)

        def run_configured(command: str) -> None:
            uses_uv = "uv" in command.split()
            with layer.declare_lower_packages() if uses_uv else contextlib.nullcontext():
                runner.run_configured(command, find_wheel(wheels, self._config["project"]))

        initial_files = list_files(layer.prefix) - layer.list_inherited_files()
        if self._build_commands is None:
            build_wheel(self._base.version, runner, wheels)
        for command in commands:
            run_configured(command)
        wheel = find_wheel(wheels, self._config["project"])
        if wheel and get_distribution_name(wheel) not in hidden:
            hidden.add(get_distribution_name(wheel))
            layer.stack_layers(hidden, lower)

        if self._install_commands is None and (required := _install_wheel(runner, wheel, layer)):
            # A shared layer is unusable if the build itself installed some requirement.
            if read_versions([layer.site_dir]).keys() <= hidden and (
                shared := self._shared_layers.add_requirements(runner, required, lower, hidden)
            ):
                lower = [shared, *lower]
                layer.stack_layers(hidden, lower)
            else:
                runner.run([*PIP, "install", *required])
        for command in self._install_commands or []:
            run_configured(command)
        check_pins(self.environment, self._base, layer.python, variables, hidden)
        new_files = list_files(layer.prefix) - initial_files - layer.list_inherited_files()
        installed = compute_fingerprint(new_files, layer.prefix)
        layer.link_lower_packages()

        versions = layer.read_visible_versions()
        manifest = {
            "installed": installed,
            "required": [files.read_json(shared.root / READY_FILE) for shared in lower],
            "versions": {k: v for k, v in versions.items() if k not in hidden},
            "scripts": [str(shared.python.parent) for shared in lower],
            "seconds": time.monotonic() - start_time,
        }
        start_monitoring(root)
        files.write_atomically(root / READY_FILE, json.dumps(manifest).encode())

    def _get_variables(
        self, commit: str, root: Path, configured: Mapping[str, str], scripts: Sequence[str] = ()
    ) -> dict[str, str]:
        layer, inherited = Layer(root, self._base), get_clean_variables(configured)
        path = [str(layer.python.parent), *scripts, str(self._base.executable.parent)]
        return inherited | {
            "PATH": os.pathsep.join([*path, inherited.get("PATH", os.defpath)]),
            "VIRTUAL_ENV": str(layer.prefix),
            "PIP_USER": "false",
            "ASV": "true",
            "ASV_PROJECT": self._config["project"],
            "ASV_CONF_DIR": str(self._config.path.parent),
            "ASV_ENV_NAME": self.environment.name,
            "ASV_ENV_TYPE": self.environment.kind,
            "ASV_ENV_DIR": str(layer.prefix),
            "ASV_COMMIT": commit,
            "ASV_BUILD_DIR": os.path.normpath(f"{root}/source/{self._config['repo_subdir']}"),
            "ASV_BUILD_CACHE_DIR": str(root / "wheels"),
        }

    def _prune_cache(self) -> None:
        # Another run may be using or removing the same directories.
        with contextlib.suppress(FileNotFoundError):
            builds = set((self._directory / "builds").iterdir()) - self._kept_roots
            newest_first = sorted(builds, key=lambda root: root.stat().st_mtime, reverse=True)
            for root in newest_first[self._config["build_cache_size"] :]:
                with contextlib.suppress(BlockingIOError), files.lock_directory(root, wait=False):
                    (root / READY_FILE).unlink(missing_ok=True)
                    shutil.rmtree(root, ignore_errors=True)


def _install_wheel(runner: CommandRunner, wheel: Path | None, layer: Layer) -> list[str]:
    """Install `wheel` without dependencies, and return its requirements."""
    if wheel is None:
        raise WorkError("the build made no wheel to install")
    runner.run([*PIP, "install", "--no-deps", "--no-index", "--force-reinstall", wheel])
    name, path = get_distribution_name(wheel), [str(layer.site_dir)]
    installed = next(iter(importlib.metadata.distributions(name=name, path=path)), None)
    if installed is None:
        raise WorkError("pip installed the wheel elsewhere; check its target or prefix setting")
    return sorted(filter(is_always_required, installed.requires or []))
