"""Layers: nearly empty virtual environments that import the packages of lower environments.

An install changes only its layer, so commits stay isolated and the base is never modified. Lower
packages are visible through a directory of symlinks (a view) that omits any copy of the measured
project: that copy would make pip skip the install, and an editable one could shadow it.
"""

import contextlib
import importlib.metadata
import os
import re
import shlex
import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path, PurePath

from packaging.utils import canonicalize_name

from ..common.files import read_json
from .commands import CommandRunner
from .environments import Interpreter
from .wheels import get_minor_version

# Written last, so a directory without it is an interrupted install.
READY_FILE = "ready.json"
_PTH_FILE = "slipstream-layer.pth"
# asv puts these in the environments that it creates. An existing one uses the tracker's.
_TRACKER_PACKAGES = ["asv_runner", "pympler"]
_STUB_MARKER = "slipstream-stub"
# Files of conda packages that a layer already has, or sees through a view.
_PYTHON_FILE = re.compile(r"(bin|lib)/(python|pypy)|.*site-packages/")


class Layer:
    """A virtual environment in `root`, on top of the `base` interpreter's packages."""

    def __init__(self, root: Path, base: Interpreter) -> None:
        self.root, self._views_directory = root, root / "below"
        self._base = base
        self.prefix = root / "env"
        self.python = self.prefix / "bin" / "python"
        self._inherited_mtimes: dict[Path, int] = {}  # of links and scripts that lead below

    @property
    def site_dir(self) -> Path:
        return next(self.prefix.glob("lib/*/site-packages"))

    def clear(self) -> None:
        for entry in self.root.iterdir():
            shutil.rmtree(entry) if entry.is_dir() and not entry.is_symlink() else entry.unlink()

    def create_venv(self, runner: CommandRunner) -> None:
        runner.run([self._base.executable, "-I", "-m", "venv", "--without-pip", self.prefix])

    def stack_layers(self, hidden: Collection[str], lower_layers: Sequence["Layer"] = ()) -> None:
        """Make `lower_layers` and then the base importable, without the `hidden` distributions."""
        shutil.rmtree(self._views_directory, ignore_errors=True)
        sources = [*(layer.site_dir for layer in lower_layers), *self._base.site_dirs]
        prefixes = [self._views_directory / str(depth) for depth in range(len(sources) + 1)]
        relative_site_dir = self.site_dir.relative_to(self.prefix)
        *views, tracker_view = (prefix / relative_site_dir for prefix in prefixes)
        for source, view in zip(sources, views, strict=True):
            excluded = {PurePath(_PTH_FILE), *_list_distribution_files(hidden, source)}
            if source not in self._base.site_dirs:  # skip the links of `link_lower_packages`
                excluded |= {PurePath(e.name) for e in source.iterdir() if e.is_symlink()}
            _link_all(source, view, excluded)
        _link_tracker_packages(tracker_view)
        lower_pythons = [layer.python for layer in reversed(lower_layers)]
        self._wrap_programs([self._base.executable, *lower_pythons], views)

        directories = [str(directory) for directory in [*views, tracker_view]]
        if self._base.fallback_pip and not any((view / "pip").exists() for view in views):
            directories.append(str(self._base.fallback_pip))
        # CuPy and others look for NVIDIA's libraries in site.getsitepackages(), hence PREFIXES.
        (self.site_dir / _PTH_FILE).write_text(
            f"import site; list(map(site.addsitedir, {directories!a})); "
            f"site.PREFIXES.extend({list(map(str, prefixes))!a})\n"
        )

    def link_conda_files(self, hidden: Collection[str]) -> None:
        """Link conda's headers, libraries and data, which programs expect under `sys.prefix`.

        Each file is linked separately, so that files installed beside them stay in the layer.
        """
        prefix = self._base.executable.parent.parent
        for package in map(read_json, prefix.glob("conda-meta/*.json")):
            is_hidden = canonicalize_name(package.get("name", "")) in hidden
            for name in [] if is_hidden else package.get("files", []):
                link = self.prefix / name
                if not _PYTHON_FILE.match(name) and (prefix / name).exists() and not link.exists():
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.symlink_to(prefix / name)
                    self._inherited_mtimes[link] = _get_mtime(link)

    def list_inherited_files(self) -> set[Path]:
        """Return the scripts and links to lower environments that no install has replaced."""
        return set(filter(self._is_inherited, self._inherited_mtimes))

    def read_visible_versions(self) -> dict[str, str]:
        """Return the version of every distribution that can be imported in this layer."""
        return read_versions([self.site_dir, *self._list_views()])

    @contextlib.contextmanager
    def declare_lower_packages(self) -> Iterator[None]:
        """Tell uv what is installed below: it reads no .pth, and would replace pinned versions.

        The copied records list no files but their own, so uninstalling one harms nothing below.
        """
        for record in (r for view in self._list_views() for r in view.glob("*.dist-info")):
            if not any(self.site_dir.glob(f"{record.name.partition('-')[0]}-*.dist-info")):
                stub = shutil.copytree(record, self.site_dir / record.name)
                (stub / _STUB_MARKER).touch()
                files = [p.relative_to(self.site_dir) for p in stub.rglob("*") if p.is_file()]
                (stub / "RECORD").write_text("".join(f"{file},,\n" for file in files))
        yield
        for marker in list(self.site_dir.glob(f"*.dist-info/{_STUB_MARKER}")):
            shutil.rmtree(marker.parent)

    def link_lower_packages(self) -> None:
        """Link lower packages into site-packages, where `$ORIGIN/../torch/lib` expects them.

        Install nothing afterwards: an installer could follow the links.
        """
        for view in self._list_views():
            _link_missing(view, self.site_dir)

    def _list_views(self) -> list[Path]:
        return sorted(self._views_directory.glob("*/lib/*/site-packages"))

    def _is_inherited(self, path: Path) -> bool:
        return self._inherited_mtimes.get(path) == _get_mtime(path)

    def _wrap_programs(self, pythons: Sequence[Path], views: Sequence[Path]) -> None:
        """Wrap the scripts beside `pythons` to run with this layer's Python. The last one wins.

        With their original interpreter, they would not see the commit, and would install below.
        """
        for python, program in ((p, entry) for p in pythons for entry in p.parent.iterdir()):
            # Packages such as uv and ninja look for their program beside the running Python.
            is_wrapped = any((view / program.name).is_dir() for view in views)
            if _is_script_of(python, program):
                self._add_script(program.name, str(self.python), str(program))
            elif is_wrapped and not self.python.with_name(program.name).exists():
                self._add_script(program.name, str(program))
        for name in ["pip", "pip3", f"pip{get_minor_version(self._base.version)}"]:
            self._add_script(name, str(self.python), "-m", "pip")

    def _add_script(self, name: str, *command: str) -> None:
        script = self.python.with_name(name)
        if not script.exists() or self._is_inherited(script):
            script.unlink(missing_ok=True)  # it may be a link
            script.write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n'))
            script.chmod(0o755)
            self._inherited_mtimes[script] = _get_mtime(script)


def find_distributions_from(directory: Path, base: Interpreter) -> set[str]:
    """Return the names of the distributions in `base` that were installed from `directory`."""
    url = directory.resolve().as_uri()
    records = (r for site in base.site_dirs for r in site.glob("*.dist-info/direct_url.json"))
    matches = (record for record in records if f'"{url}"'.encode() in record.read_bytes())
    return {canonicalize_name(record.parent.name.partition("-")[0]) for record in matches}


def read_versions(directories: Iterable[Path]) -> dict[str, str]:
    versions: dict[str, str] = {}
    for distribution in importlib.metadata.distributions(path=list(map(str, directories))):
        metadata = distribution.metadata
        if metadata and "Name" in metadata and "Version" in metadata:
            versions.setdefault(canonicalize_name(metadata["Name"]), metadata["Version"])
    return dict(sorted(versions.items()))


def _get_mtime(path: Path) -> int:
    return path.stat().st_mtime_ns if path.exists() else -1


def _is_script_of(python: Path, program: Path) -> bool:
    """Where a path has spaces, pip names the interpreter on a script's second line."""
    directory = re.escape(os.fsencode(python.parent))
    shebang = rb"#!(?:/bin/sh\n'''exec' )?['\"]?(" + directory + rb"/[\w.]+)"
    with contextlib.suppress(OSError), program.open("rb") as file:
        match = re.match(shebang, file.read(4096))
        return match is not None and os.path.samefile(match[1], python)
    return False


def _list_distribution_files(names: Collection[str], site_dir: Path) -> set[PurePath]:
    files: set[PurePath] = set()
    for name in names:
        for distribution in importlib.metadata.distributions(name=name, path=[str(site_dir)]):
            files.update(map(PurePath, distribution.files or []))
    return {file for file in files if file.parts[0] != ".."}


def _link_all(source: Path, view: Path, hidden: set[PurePath]) -> None:
    """Link a directory's entries into `view`, descending only where something must be left out."""
    hidden_by_entry: dict[str, set[PurePath]] = {}
    for file in hidden:
        hidden_by_entry.setdefault(file.parts[0], set()).add(PurePath(*file.parts[1:]))
    for entry in source.iterdir():
        if entry.name == "__pycache__":
            continue
        if entry.name not in hidden_by_entry:
            view.mkdir(parents=True, exist_ok=True)
            (view / entry.name).symlink_to(entry)
        elif entry.is_dir() and not entry.name.endswith("-info"):
            # Other distributions may share a namespace package with the hidden one.
            _link_all(entry, view / entry.name, hidden_by_entry[entry.name] - {PurePath()})


def _link_missing(source: Path, target: Path) -> None:
    for entry in source.iterdir():
        link = target / entry.name
        if not entry.is_dir() or entry.name.endswith("-info") or link.is_symlink():
            continue
        if not link.exists() and not link.with_name(f"{entry.name}.py").exists():
            link.symlink_to(entry)
        elif link.is_dir() and not any((path / "__init__.py").exists() for path in (link, entry)):
            _link_missing(entry, link)  # a namespace package, such as nvidia


def _link_tracker_packages(view: Path) -> None:
    view.mkdir(parents=True)
    for name in _TRACKER_PACKAGES:
        distribution = importlib.metadata.distribution(name)
        for entry in {file.parts[0] for file in distribution.files or []} - {".."}:
            (view / entry).symlink_to(Path(str(distribution.locate_file(entry))).absolute())
