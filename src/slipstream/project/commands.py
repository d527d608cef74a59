"""Runs build and install commands, and finds the cause in their output when they fail."""

import contextlib
import logging
import os
import re
import shlex
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import asv.util

from ..common.errors import WorkError, WorkTimeoutError
from .config import Config
from .git import get_variables_outside_git

logger = logging.getLogger(__name__)

_PLACEHOLDERS = (
    "project conf_dir env_name env_dir env_type commit build_dir build_cache_dir wheel_file"
)
# GITHUB_ENV and similar variables name files that control later steps, which may hold a token.
_SECRET_NAME = re.compile(
    r"(GITHUB|GH|ACTIONS)_(\w+_)?TOKEN|GITHUB_(ENV|PATH|OUTPUT|STATE|STEP_SUMMARY)"
)
# In order of preference: a compiler error, a Python exception, any other error line.
_CAUSE_PATTERNS = [
    r"^\s*((?:\S+:\d+(?::\d+)?|\S*(?:cc|\+\+|clang)): (?:fatal )?error: .*)",
    r"^\s*(?:[\w.]+\.)?((?!CalledProcess|Installation)\w*(?:Error|Exception|NotFound): .*)",
    r"(?i)^\s*(?:error|fatal): (?!subprocess-exited|metadata-generation|failed)(.*)",
    r"^((?:[A-Z][a-z]+){2,}: .*)",  # conda's exceptions have any name
    r"^\s*(\S.*)",
]


@contextlib.contextmanager
def hide_credentials() -> Iterator[None]:
    """Remove GitHub's tokens from os.environ temporarily: asv passes on every variable."""
    hidden = {key: os.environ.pop(key) for key in list(os.environ) if _SECRET_NAME.fullmatch(key)}
    try:
        yield
    finally:
        os.environ.update(hidden)


@hide_credentials()
def get_clean_variables(configured: Mapping[str, str] = {}) -> dict[str, str]:
    """Return this process's variables and the matrix's. As in asv, PYTHONPATH is not inherited."""
    inherited = get_variables_outside_git()
    inherited.pop("PYTHONPATH", None)
    return _apply_python_path({**inherited, **configured})


def _apply_python_path(variables: dict[str, str]) -> dict[str, str]:
    if "ASV_PYTHONPATH" in variables:
        variables["PYTHONPATH"] = variables.pop("ASV_PYTHONPATH")
    return variables


def read_commands(config: Config, key: str) -> list[str] | None:
    """Return the commands of setting `key`, validated now so that a typo fails no build."""
    commands = [config[key]] if isinstance(config[key], str) else config[key]
    for command in commands or []:
        try:
            words, *_ = asv.util.interpolate_command(command, dict.fromkeys(_PLACEHOLDERS.split()))
        except (asv.util.UserError, ValueError, LookupError, AttributeError, TypeError) as error:
            cause = str(error).partition(" Available:")[0]
            raise config.create_error(f'"{key}" is not usable: {cause}') from error
        if not words:
            raise config.create_error(f'"{key}" has an empty command')
    return commands


def extract_cause(output: str) -> str:
    for pattern in _CAUSE_PATTERNS:
        if matches := re.findall(pattern, output, re.MULTILINE):
            return str(matches[-1])
    return "no output"


@dataclass(frozen=True)
class CommandRunner:
    """Runs commands in `directory`. As in asv, `timeout` limits the seconds without output."""

    directory: Path
    variables: Mapping[str, str]
    timeout: float

    def run(self, words: Sequence[str | Path], valid_codes: Collection[int] | None = (0,)) -> None:
        name, *arguments = map(str, words)
        path = str(self.directory / name) if "/" in name else name
        program = shutil.which(path, path=self.variables["PATH"])
        if program is None:
            raise WorkError(f"{name}: command not found")
        logger.debug("running %s in %s", shlex.join([name, *arguments]), self.directory)
        try:
            output, _, status = asv.util.check_output(
                [program, *arguments],
                cwd=self.directory,
                env=self.variables,
                timeout=self.timeout,
                valid_return_codes=None,
                return_stderr=True,
                redirect_stderr=True,
                dots=False,
            )
        except OSError as error:
            raise WorkError(f"{name}: {error}") from error
        transcript = f"$ {shlex.join([name, *arguments])}\n{output}"
        if status == asv.util.TIMEOUT_RETCODE:
            raise WorkTimeoutError(f"timed out after {self.timeout:g} s without output", transcript)
        if valid_codes is not None and status not in valid_codes:
            cause = extract_cause(output) if output.strip() else ""
            raise WorkError(cause or f"{name} exited with status {status}", transcript)

    def run_configured(self, command: str, wheel: Path | None) -> None:
        """Run a command in asv's syntax. Each ASV_NAME variable is its placeholder {name}."""
        values = {name: self.variables.get(f"ASV_{name.upper()}") for name in _PLACEHOLDERS.split()}
        if wheel is None and "{wheel_file}" in command:
            raise WorkError("the build made no wheel for {wheel_file}")
        words, extra, valid_codes, directory = asv.util.interpolate_command(
            command, values | {"wheel_file": wheel}
        )
        if "PATH" in extra:  # or `pip` could be another environment's
            extra["PATH"] = f"{values['env_dir']}/bin{os.pathsep}{extra['PATH']}"
        # asv itself runs in the config's directory, so a relative `in-dir` starts there.
        cwd = Path(self.variables["ASV_CONF_DIR"], directory) if directory else self.directory
        variables = _apply_python_path({**self.variables, **extra})
        CommandRunner(cwd, variables, self.timeout).run(words, valid_codes)
