"""Identifies what a build depends on besides its commit, so that no cached build is stale."""

import contextlib
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ..common.credentials import is_secret_variable
from ..common.files import compute_digest
from .commands import get_clean_variables
from .config import Config
from .git import GitError, run_git

# These describe a terminal, a login, a job or a device. Any other variable may affect a build.
_VOLATILE_VARIABLE = re.compile(
    r"_|PWD|OLDPWD|SHLVL|COLUMNS|LINES|DISPLAY|WINDOWID|STY|PS\d|GPG_TTY|(NO|FORCE)_COLOR|COLORTERM"
    r"|(CUDA|NVIDIA)_VISIBLE_DEVICES|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID|CI|TERM\w*|TMUX\w*"
    r"|(SSH|XDG_SESSION|DBUS|VSCODE|GITHUB|RUNNER|ACTIONS|CI|BUILDKITE|SLURM|DASK|SLIPSTREAM|PYTEST)_\w+"
)
# Each compiler's usual name, by the variable that overrides it.
_COMPILERS = {"CC": "cc", "CXX": "c++", "FC": "gfortran", "CUDACXX": "nvcc", "RUSTC": "rustc"}


def hash_build_inputs(config: Config, commands: Sequence[str], matrix: Mapping[str, str]) -> str:
    """Hash the variables, the compilers, and the working-tree files that `commands` name."""
    variables = {
        name: value
        for name, value in get_clean_variables(matrix).items()
        if not _VOLATILE_VARIABLE.fullmatch(name) and not is_secret_variable(name, value)
    }
    programs = [w for key, name in _COMPILERS.items() for w in variables.get(key, name).split()]
    matches = [shutil.which(program, path=variables.get("PATH")) for program in programs]
    compilers = [Path(match).resolve() for match in matches if match]
    identities = [(path, path.stat().st_size, path.stat().st_mtime_ns) for path in compilers]
    files = sorted(set(_list_named_files(config, commands)))
    file_digests = [compute_digest(path.read_bytes()) for path in files]
    return compute_digest(variables, identities, file_digests)


def _list_named_files(config: Config, commands: Sequence[str]) -> Iterator[Path]:
    """Yield the files that `commands` name. In a directory, skip untracked files: build outputs."""
    conf_dir = config.path.parent
    for command in commands:
        names = re.findall(r"\{conf_dir\}/([^\s'\"]+)", command)
        if match := re.search(r"in-dir=(?:\{conf_dir\}/?|(?=[\w.]))(\S*)", command):
            names += [os.path.join(match[1], word) for word in shlex.split(command[match.end() :])]
        for path in (conf_dir / name for name in names):
            if os.path.isfile(path) and os.access(path, os.R_OK):
                yield path
            elif os.path.isdir(path) and not conf_dir.resolve().is_relative_to(path.resolve()):
                with contextlib.suppress(GitError):
                    tracked = (path / name for name in run_git(path, "ls-files", "-z").split("\0"))
                    yield from filter(Path.is_file, tracked)
