"""Builds and finds a commit's wheel, and provides virtualenv's offline pip and setuptools."""

import shutil
import tomllib
import zipfile
from pathlib import Path

from packaging.utils import canonicalize_name

from ..common.errors import WorkError, WorkTimeoutError
from .commands import CommandRunner

PIP = ["python", "-m", "pip", "--disable-pip-version-check", "--no-input"]


def build_wheel(python_version: str, runner: CommandRunner, wheels: Path) -> None:
    """Build with the environment's own tools if they suffice: it is faster, and offline."""
    _check_pyproject(runner.directory / "pyproject.toml")
    command: list[str | Path] = [*PIP, "wheel", "--no-deps", "-w", wheels, runner.directory]
    try:
        runner.run([*command, "--no-build-isolation", "--check-build-dependencies"])
    except WorkTimeoutError:
        raise
    except WorkError as direct_error:
        runner.run(["git", "clean", "-fdxq"])
        if setuptools := find_bundled_wheel("setuptools", python_version):
            command.append(f"--find-links={setuptools}")
        variables = {"PIP_RETRIES": "2", **runner.variables}  # give up soon without a network
        try:
            CommandRunner(runner.directory, variables, runner.timeout).run(command)
        except WorkError as isolated_error:
            # If the tools could not be fetched, the first attempt says more about the commit.
            is_fetch_error = "install build dependencies" in isolated_error.output
            raise (direct_error if is_fetch_error else isolated_error) from None


def find_wheel(directory: Path, project: str) -> Path | None:
    wheels = sorted(directory.glob("*.whl"))
    if len(wheels) > 1:  # `pip wheel` without --no-deps also collects the dependencies
        wheels = [w for w in wheels if get_distribution_name(w) == canonicalize_name(project)]
    return wheels[0] if len(wheels) == 1 else None


def _check_pyproject(path: Path) -> None:
    """Raise WorkError for invalid TOML, which pip reports as a crash without the file's name."""
    try:
        tomllib.loads(path.read_text(encoding="utf-8-sig") if path.is_file() else "")
    except ValueError as error:
        raise WorkError(f"{path.name}: {error}") from error


def get_distribution_name(wheel: Path) -> str:
    return canonicalize_name(wheel.name.partition("-")[0])


def find_bundled_wheel(name: str, python_version: str) -> Path | None:
    from virtualenv.seed.wheels.embed import get_embed_wheel

    wheel = get_embed_wheel(name, get_minor_version(python_version))
    return Path(wheel.path) if wheel else None


def unpack_pip(python_version: str, cache: Path) -> Path | None:
    """Extract the bundled pip into `cache`. From its wheel, each call would recompile it."""
    if (wheel := find_bundled_wheel("pip", python_version)) is None:
        return None
    directory, partial = cache / wheel.stem, cache / f"{wheel.stem}.partial"
    if not directory.exists():
        shutil.rmtree(partial, ignore_errors=True)
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(partial)
        partial.rename(directory)
    return directory


def get_minor_version(python_version: str) -> str:
    return ".".join(python_version.split(".")[:2])
