"""Checks that a build imports the versions that the config's matrix pins."""

import contextlib
import importlib.metadata
import json
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from importlib.metadata import Distribution
from pathlib import Path
from subprocess import DEVNULL, SubprocessError, check_output

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion

from ..common.errors import WorkError
from ..common.files import lock_directory, read_json
from .asv_patches import parse_requirement
from .commands import CommandRunner, get_clean_variables
from .environments import Environment, Interpreter
from .wheels import PIP

_PRINT_SEARCH_PATH = "import json, sys; print(); print(json.dumps(sys.path[1:]))"
_TIMEOUT_SECONDS = 600
_BUILD_HINT = "change the pin, or the commit's requirements or install_command"
_BASE_HINT = "the pinned version cannot be reinstalled, so delete the environment from env_dir"


def restore_pins(environment: Environment, base: Interpreter) -> None:
    """Reinstall pinned versions that were replaced in the environment, which stock asv can do."""
    with lock_directory(environment.config.cache_dir / "creating"):
        for _, name, specifier in _list_pins(environment.requirements, base):
            installed = _find_distribution(name, base.site_dirs)
            if installed and not _satisfies(installed, specifier):
                variables = {"PATH": os.defpath} | get_clean_variables(environment.build_variables)
                timeout = environment.config["install_timeout"]
                runner = CommandRunner(base.executable.parent, variables, timeout)
                pin = f"{name}{specifier}"
                with contextlib.suppress(WorkError):  # then `check_pins` fails each build
                    runner.run([base.executable, *PIP[1:], "install", "--no-user", pin])


def check_pins(
    environment: Environment,
    base: Interpreter,
    python: Path,
    variables: Mapping[str, str],
    ignored: Collection[str],
) -> None:
    """Raise WorkError if the layer's `python` would import anything but what the matrix pins.

    `ignored` names the distributions of the measured project, which each commit replaces.
    """
    pins = [pin for pin in _list_pins(environment.requirements, base) if pin[1] not in ignored]
    search_path = _get_search_path(python, variables) if pins else []
    for declaration, name, specifier in pins:
        installed, visible = (_find_distribution(name, p) for p in (base.site_dirs, search_path))
        if not installed and not visible:  # its marker excludes it
            continue
        if mismatch := _describe_mismatch(name, specifier, installed, visible, search_path):
            hint = _BUILD_HINT if installed and _satisfies(installed, specifier) else _BASE_HINT
            raise WorkError(f"the matrix pins {declaration}, but {mismatch}; {hint}")


def _list_pins(
    requirements: Mapping[str, str], base: Interpreter
) -> Iterator[tuple[str, str, SpecifierSet | None]]:
    """Yield each pin's declaration, distribution name and specifier, which is None for a URL."""
    prefix = base.executable.parent.parent
    conda_packages = {p.name.rsplit("-", 2)[0]: p for p in prefix.glob("conda-meta/*.json")}
    for key, version in requirements.items():
        declaration = f"{key.removeprefix('pip+')} {version or ''}".strip()
        requirement = parse_requirement(declaration)
        if key in conda_packages:
            # conda has names and versions of its own: its pytorch is the distribution torch.
            for file in read_json(conda_packages[key]).get("files", []) if version else []:
                if file.endswith(".dist-info/METADATA") and "site-packages" in Path(file).parts[-3]:
                    name, _, number = Path(file).parent.stem.partition("-")
                    if pinned := parse_requirement(f"{name}=={number}"):
                        yield declaration, canonicalize_name(name), pinned.specifier
        elif requirement and (requirement.specifier or requirement.url):
            if not requirement.marker or _find_distribution(requirement.name, base.site_dirs):
                specifier = None if requirement.url else requirement.specifier
                yield declaration, canonicalize_name(requirement.name), specifier
        elif not requirement:
            for package in importlib.metadata.distributions(path=list(map(str, base.site_dirs))):
                origin = json.loads(package.read_text("direct_url.json") or "{}")
                if (url := origin.get("url")) and url.partition("://")[2] in declaration:
                    yield declaration, canonicalize_name(package.name), None


def _describe_mismatch(
    name: str,
    specifier: SpecifierSet | None,
    installed: Distribution | None,
    visible: Distribution | None,
    search_path: Sequence[str],
) -> str | None:
    if visible is None:
        return f"the build removed or reinstalled {name} in the environment itself"
    origins = {dist and dist.read_text("direct_url.json") for dist in (installed, visible)}
    if not _satisfies(visible, specifier) or (specifier is None and len(origins) > 1):
        return f"the build has {name} {visible.version}"
    module, location = name.replace("-", "_"), Path(str(visible.locate_file("")))
    for directory in map(Path, search_path):
        for file in (f"{module}.py", f"{module}/__init__.py"):
            if (directory / file).exists():
                pinned_file = location / file
                is_pinned = not pinned_file.exists() or pinned_file.samefile(directory / file)
                return None if is_pinned else f"the build has another {file}, of unknown version"
    return None


def _satisfies(distribution: Distribution, specifier: SpecifierSet | None) -> bool:
    try:
        return specifier is None or specifier.contains(distribution.version, prereleases=True)
    except InvalidVersion:
        return False


def _find_distribution(name: str, search_path: Sequence[str | Path]) -> Distribution | None:
    candidates = importlib.metadata.distributions(name=name, path=list(map(str, search_path)))
    return next((distribution for distribution in candidates if distribution.metadata), None)


def _get_search_path(python: Path, variables: Mapping[str, str]) -> list[str]:
    """Ask the interpreter, since .pth files and PYTHONPATH decide which copy is imported."""
    command: list[str | Path] = [python, "-c", _PRINT_SEARCH_PATH]
    try:
        output = check_output(
            command, env=variables, cwd=python.parent, stdin=DEVNULL, timeout=_TIMEOUT_SECONDS
        )
        return list(json.loads(output.splitlines()[-1]))
    except (SubprocessError, ValueError, IndexError) as error:
        raise WorkError(f"the matrix's pins cannot be checked: {error}") from error
