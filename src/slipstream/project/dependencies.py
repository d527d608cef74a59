"""Layers that commits share: their wheels' requirements, and their build tools."""

import json
import re
import shlex
from collections.abc import Collection, Sequence
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from ..common.errors import WorkError, WorkTimeoutError
from ..common.files import compute_digest, lock_directory, write_atomically
from .commands import CommandRunner
from .environments import Interpreter
from .layers import READY_FILE, Layer, read_versions
from .wheels import PIP

_PIP_INSTALL = re.compile(r"\s*(?:in-dir=\S+ +)?(?:python3? +-m *)?pip3? +install +(.+)")
_VERBOSITY = re.compile(r"-q+|-v+|--quiet|--verbose")
_UPGRADE = {"-U", "--upgrade"}


class SharedLayers:
    """Caches one layer for each set of requirements, so commits also share their versions."""

    def __init__(self, directory: Path, base: Interpreter, base_digest: str) -> None:
        self._directory, self._base, self._base_digest = directory, base, base_digest

    def add_tools(
        self, runner: CommandRunner, commands: Sequence[str], hidden: Collection[str]
    ) -> tuple[list[Layer], Sequence[str]]:
        """Run leading commands such as `pip install poetry` in a shared layer; return the rest.

        Under asv they cost nothing after the first commit, as its environment keeps the packages.
        """
        installs = []
        for arguments in map(_parse_pip_arguments, commands):
            if not arguments or not all(w in _UPGRADE or _is_from_index(w) for w in arguments):
                break
            installs.append(arguments)
        if installs:
            layer = self._get_layer(runner, installs, hidden=hidden)
            # A tool that needs the project could not import it there, where it will be hidden.
            if not _contains_any(layer, hidden):
                return [layer], commands[len(installs) :]
        return [], commands

    def add_requirements(
        self, runner: CommandRunner, required: Sequence[str], lower: list[Layer], hidden: set[str]
    ) -> Layer | None:
        """Return None if they may need the project, which only the commit's layer contains."""
        try:
            layer = self._get_layer(runner, [required], lower)
        except WorkTimeoutError:
            raise
        except WorkError:
            return None
        return None if _contains_any(layer, hidden) else layer

    def _get_layer(
        self,
        runner: CommandRunner,
        installs: Sequence[Sequence[str]],
        lower: Sequence[Layer] = (),
        hidden: Collection[str] = (),
    ) -> Layer:
        """Return a layer in which `pip install` has run with each of these lists of arguments."""
        lower_roots = [layer.root for layer in lower]
        key = compute_digest(installs, lower_roots, sorted(hidden), self._base_digest)
        layer = Layer(self._directory / key, self._base)
        with lock_directory(layer.root):
            if not (layer.root / READY_FILE).exists():
                layer.clear()
                layer.create_venv(runner)
                layer.stack_layers(hidden, lower)
                for arguments in installs:
                    runner.run([layer.python, *PIP[1:], "install", *arguments])
                layer.link_lower_packages()
                manifest = {"required": [word for arguments in installs for word in arguments]}
                write_atomically(layer.root / READY_FILE, json.dumps(manifest).encode())
        return layer


def is_default_install(commands: Sequence[str]) -> bool:
    """Return whether `commands` equal asv's default `install_command`, as in many configs."""
    arguments = _parse_pip_arguments(commands[0]) if len(commands) == 1 else []
    return set(arguments) - {"--force-reinstall"} == {"{wheel_file}"}


def is_always_required(requirement: str) -> bool:
    """Return False for an extra. pip evaluates other markers, on the measured Python."""
    marker = Requirement(requirement).marker
    return marker is None or "extra" not in str(marker) or marker.evaluate({"extra": ""})


def _contains_any(layer: Layer, names: Collection[str]) -> bool:
    return any(name in names for name in read_versions([layer.site_dir]))


def _parse_pip_arguments(command: str) -> list[str]:
    """Return what follows `pip install`, or nothing for any other command."""
    match = _PIP_INSTALL.fullmatch(command)
    return [w for w in shlex.split(match[1]) if not _VERBOSITY.fullmatch(w)] if match else []


def _is_from_index(word: str) -> bool:
    """Return whether pip would get `word` from an index, and so equally for every commit."""
    try:
        return not Requirement(word).url and not re.search(r"\{|\.(whl|zip|tar|tgz)\b", word)
    except InvalidRequirement:
        return False
