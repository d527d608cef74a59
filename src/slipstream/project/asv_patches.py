"""Workarounds for how asv creates environments and passes requirements to pip."""

import contextlib
import os
import re
from pathlib import Path
from typing import Any

import asv.util
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

_NAME_AND_VERSION = re.compile(r"^([\w.,\[\]-]+) +(?=\d)")
_RATTLER = "py-rattler, which `pip install py-rattler` adds beside Slipstream"
# By the start of asv's error message for a missing tool.
_INSTALL_HINTS = {
    "Unknown environment type 'rattler'": f"a rattler environment needs {_RATTLER}",
    "Unknown environment type 'mamba'": f"a mamba environment needs {_RATTLER}",
    "uv command not found": "a uv environment needs uv, which `pip install uv` adds",
    "Could not find 'conda'": (
        "conda is not on PATH, and CONDA_EXE does not name it; -E rattler needs no conda"
    ),
}

with contextlib.suppress(ImportError):
    from asv.plugins.rattler import Rattler

    class Mamba(Rattler):  # type: ignore[misc]
        """asv has dropped this type. Results stored under its name need it to continue."""

        tool_name = "mamba"


def add_install_hint(message: str) -> str:
    hints = (hint for prefix, hint in _INSTALL_HINTS.items() if message.startswith(prefix))
    return next(hints, message)


def create_environment(environment: Any) -> None:
    """Create an asv environment, unless it exists."""
    if environment.tool_name == "virtualenv":
        environment._setup = lambda: _set_up_virtualenv(environment)
    elif environment.tool_name in ("rattler", "mamba") and not environment._environment_file:
        environment._channels = environment._channels or ["conda-forge"]  # as for conda
    patch_requirements(environment)
    environment.create()


def _set_up_virtualenv(environment: Any) -> None:
    environment._executable = _resolve_pyenv_shim(environment._executable)
    try:
        type(environment)._setup(environment)
    except asv.util.ProcessError as error:
        if error.args[1:3] != ("-m", "virtualenv"):
            raise
        # virtualenv drops a Python at its end of life, long before asv_runner does.
        asv.util.check_call([environment._executable, "-m", "venv", "--clear", environment._path])
        environment._install_requirements()


def _resolve_pyenv_shim(python: str) -> str:
    """pyenv has a shim on PATH for each Python that it holds, but only the active ones run."""
    shim = Path(python)
    variables = {**os.environ, "PYENV_ROOT": str(shim.parent.parent)}
    for subcommand in [["which"], ["whence", "--path"]] if shim.parent.name == "shims" else []:
        with contextlib.suppress(asv.util.ProcessError, OSError):
            output: str = asv.util.check_output(["pyenv", *subcommand, shim.name], env=variables)
            return output.splitlines()[-1]
    return python


class _PipDeclaration(asv.util.ParsedPipDeclaration):  # type: ignore[misc]
    """asv's own parser cuts `ruamel.yaml` at the dot, and pins to any number, even a marker's."""

    def _parse_declaration(self, declaration: str) -> None:
        if requirement := parse_requirement(declaration):
            self.pkgname = str(requirement)
        else:
            super()._parse_declaration(declaration)


asv.util.ParsedPipDeclaration = _PipDeclaration


def patch_requirements(environment: Any) -> None:
    """Keep the build's requirements from overriding the matrix's pins in an asv environment."""
    matrix = {_get_requirement_name(key): pin for key, pin in environment.requirements.items()}
    for name in list(environment._base_requirements):
        # asv installs these last and with --upgrade, which would undo the matrix's pin.
        required = parse_requirement(name.removeprefix("pip+"))
        pin = matrix.get(_get_requirement_name(name))
        if not required or not pin:
            continue
        if pin[0].isdigit():
            if required.specifier.contains(pin.rstrip(".*")):
                del environment._base_requirements[name]
        elif pinned := parse_requirement(f"{required.name} {pin}"):
            del environment._base_requirements[name]
            if not pinned.url:  # a range, within which the build's requirement is met too
                required.specifier &= pinned.specifier
                environment._base_requirements[f"pip+{required}"] = ""
    if environment.tool_name == "conda":  # which hands pip `six 1.16.0` as it is
        for_conda, for_pip = environment._get_requirements()
        for_pip = [str(parse_requirement(text) or text) for text in for_pip]
        environment._get_requirements = lambda: (for_conda, for_pip)


def parse_requirement(declaration: str) -> Requirement | None:
    try:
        return Requirement(_NAME_AND_VERSION.sub(r"\1==", declaration.strip()))
    except InvalidRequirement:
        return None


def _get_requirement_name(key: str) -> str:
    requirement = parse_requirement(key.removeprefix("pip+"))
    return canonicalize_name(requirement.name) if requirement else key
