"""Finds a Python project's name and its importable package without running its code."""

import ast
import contextlib
import re
import tomllib
from pathlib import Path

from ..common.errors import InputError
from ..common.files import read_json

_AUXILIARY_NAME = re.compile(
    r"(asv_)?bench(mark)?s?|tests?(_.*)?|docs?|examples?|scripts?|tools?|utils?|ci|build|dist"
    r"|setup|conftest|noxfile|tasks|versioneer|_.*"
)
_SOURCE_DIRECTORIES = ["src", ".", "python", "lib"]


def is_project(directory: Path) -> bool:
    return any((directory / name).is_file() for name in ("pyproject.toml", "setup.py"))


def find_project_name(directory: Path) -> str:
    pyproject = directory / "pyproject.toml"
    if not is_project(directory):
        cause = "has no pyproject.toml or setup.py, so pip could not install its commits"
        raise InputError(f"{directory}: {cause}")
    content = read_json(pyproject, tomllib.loads, language="TOML") if pyproject.is_file() else {}
    match content:
        case {"project": {"name": str(name)}} | {"tool": {"poetry": {"name": str(name)}}}:
            return name
    setup_config = _read_optional_file(directory / "setup.cfg")
    if name_match := re.search(rb"(?m)^name\s*[=:]\s*([\w.-]+)", setup_config):
        return name_match[1].decode()
    with contextlib.suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(_read_optional_file(directory / "setup.py"))):
            if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("setup"):
                for keyword in node.keywords:
                    if keyword.arg == "name" and isinstance(keyword.value, ast.Constant):
                        return str(keyword.value.value)
    return directory.name


def uses_package_discovery(directory: Path) -> bool:
    """Return whether a new top-level package could be included in the project's wheel."""
    settings = b"".join(_read_optional_file(directory / name) for name in ("setup.py", "setup.cfg"))
    return bool(re.search(rb"find_packages\((?![^)]*(src|include))|=\s*find:", settings))


def _read_optional_file(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def find_package_name(directory: Path, project: str) -> str:
    """Prefer a name that matches `project`, then packages over modules, then src/ over the root."""
    normalized = re.sub(r"[-.]+", "_", project).lower()
    patterns = ["*/__init__.py", "*.py", "*/*/__init__.py"]  # the last: namespace packages
    module_paths = (
        path.relative_to(directory / source).with_suffix("")
        for pattern in patterns
        for source in _SOURCE_DIRECTORIES
        for path in sorted((directory / source).glob(pattern))
    )
    names = [".".join(path.parts).removesuffix(".__init__") for path in module_paths]
    names = [name for name in names if all(map(str.isidentifier, name.split(".")))]
    exact_matches = [name for name in names if name.lower().replace(".", "_") == normalized]
    others = [name for name in names if not _AUXILIARY_NAME.fullmatch(name.partition(".")[0])]
    if candidates := exact_matches + others + [normalized] * normalized.isidentifier():
        return candidates[0]
    raise InputError(f"{directory}: has no package or module to import")
