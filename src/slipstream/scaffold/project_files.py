"""Determines which files a project lacks, and writes them without overwriting any."""

import contextlib
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

from ..common.errors import InputError
from ..common.files import wrap_write_errors
from ..project.config import CONFIG_NAMES, Config, find_config, load_config
from ..project.git import GitError, Repository, run_git
from ..project.origin import find_clone_root
from .package import find_package_name, find_project_name, is_project, uses_package_discovery
from .workflows import REQUIREMENTS_PATH, create_release_files, render_template, render_workflows

_GITHUB_URL = re.compile(r"github\.com[:/]([\w.-]+/[\w.-]+?)(?:\.git)?/?$")
# The group detects helpers such as time_it(function), which take arguments but have no `params`.
_BENCHMARK_DEFINITION = re.compile(rb"def (?:time|timeraw|track|mem|peakmem)_\w*\((?:self)?(.?)")


class ProjectScaffold:
    """The files that `init` would write, as a mapping `files` from path to content."""

    def __init__(self, path: Path | None) -> None:
        """Validate everything before any write. `path` is the config file, if one was specified."""
        start_directory = path.parent if path and path.parent.is_dir() else Path.cwd()
        self._root = root = find_clone_root(start_directory)
        path = path or _locate_config()
        self.config_path = path = path.parent.resolve() / path.name
        self.repository = _parse_github_repository(self._query_git("remote", "get-url", "origin"))
        self.files: dict[Path, bytes] = {}
        config = load_config(path) if os.path.lexists(path) else self._create_config()
        current_python = "{}.{}".format(*sys.version_info)
        pythons = [v for v in config["pythons"] or [] if re.fullmatch(r"3(\.\d+)+", v)]
        is_same_remote = self.repository == _parse_github_repository(config["repo"]) != ""
        is_source = config.get_directory("repo") == root or is_same_remote
        branches = [name for name in config["branches"] if is_source and name != "HEAD"]
        self.branch = (branches or [self._find_main_branch()])[0].removeprefix("origin/")
        self.suite_directory = config.get_directory("benchmark_dir")
        self.has_commits = bool(self._query_git("rev-parse", "--verify", "HEAD"))
        pythons = [*(version for version in pythons if version != current_python), current_python]
        config_name = os.path.relpath(path, root)
        # A benchmark-only repository has no code to compare.
        texts = render_workflows(config_name, self.branch, pythons, has_pull_requests=is_source)
        self.files |= {root / name: text.encode() for name, text in texts.items()}
        if not (root / REQUIREMENTS_PATH).exists():
            self.files |= {root / name: content for name, content in create_release_files().items()}
        for directory in {directory for path in self.files for directory in path.parents}:
            if os.path.lexists(directory) and not directory.is_dir():
                raise InputError(f"{directory}: exists, but is not a directory")

    def write_file(self, path: Path) -> bool:
        """Create `path` and return True, or return False if it already exists."""
        with wrap_write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError), path.open("xb") as file:
                file.write(self.files[path])
                return True
        return False

    def is_ignored(self, path: Path) -> bool:
        return bool(self._query_git("check-ignore", "--", str(path)))

    def _create_config(self) -> Config:
        config_directory = self.config_path.parent
        source = config_directory if is_project(config_directory) else Path.cwd().resolve()
        name, suite = find_project_name(source), _choose_suite_directory(config_directory)
        settings: dict[str, Any] = {
            "version": 1,
            "project": name,
            "repo": os.path.relpath(self._root, config_directory),
            "repo_subdir": "" if source == self._root else os.path.relpath(source, self._root),
            "branches": [self._find_main_branch()],
            "show_commit_url": self.repository and f"https://github.com/{self.repository}/commit/",
            "environment_type": "virtualenv",
            "matrix": {"req": {}},
            "benchmark_dir": os.path.relpath(suite, config_directory),
            # A new top-level directory would break the package discovery of setuptools.
            **{f"{kind}_dir": f".asv/{kind}" for kind in ("env", "results", "html")},
        }
        non_empty = {key: value for key, value in settings.items() if value}
        self.files[self.config_path] = f"{json.dumps(non_empty, indent=4)}\n".encode()
        if not _is_suite(suite):
            text = render_template("suite.txt", {"PACKAGE": find_package_name(source, name)})
            self.files |= {suite / "__init__.py": b"", suite / "first.py": text.encode()}
        if not self.is_ignored(config_directory / ".asv/env"):
            self.files[config_directory / ".asv/.gitignore"] = b"*\n!/.gitignore\n"
        return Config(self.config_path, settings | {"pythons": None})

    def _find_main_branch(self) -> str:
        config = Config(self._root / "any", {"repo": ".", "branches": []})
        (name,) = Repository(config).list_branches()
        return name if name != "HEAD" else self._query_git("branch", "--show-current") or "main"

    def _query_git(self, *arguments: str) -> str:
        """Return the output of a git command, or "" if it fails."""
        try:
            return run_git(self._root, *arguments).strip()
        except GitError:
            return ""


def _locate_config() -> Path:
    """Return the path of the existing config, possibly in a subdirectory, or of a new one."""
    if any(map(os.path.exists, CONFIG_NAMES)):
        return find_config()
    output = run_git(Path.cwd(), "ls-files", "-z", *(f"*/{name}" for name in CONFIG_NAMES))
    paths = output.split("\0")[:-1]
    if len(paths) > 1:
        raise InputError(f"{' and '.join(paths[:2])} both exist; choose with --config")
    return Path((paths or CONFIG_NAMES)[0])


def _parse_github_repository(url: str) -> str:
    """Return OWNER/NAME, without any credentials in `url`, or "" if it is not on GitHub."""
    match = _GITHUB_URL.search(url)
    return match[1] if match else ""


def _choose_suite_directory(config_directory: Path) -> Path:
    """Avoid a directory with ordinary scripts, which discovery would run by importing them."""
    directory = config_directory / "benchmarks"
    if not _is_suite(directory) and uses_package_discovery(config_directory):
        directory /= "tracked"  # find_packages skips directories without __init__.py
    while not _is_suite(directory) and any(p.stat().st_size for p in directory.rglob("*.py")):
        directory /= "tracked"
    return directory


def _is_suite(directory: Path) -> bool:
    sources = (path.read_bytes() for path in directory.glob("*.py") if path.is_file())
    return (directory / "__init__.py").is_file() and any(
        next_character == b")" or re.search(rb"params\s*=|parameterize|setup_cache", source)
        for source in sources
        for next_character in _BENCHMARK_DEFINITION.findall(source)
    )
