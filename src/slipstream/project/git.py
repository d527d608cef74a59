"""The project's git repository. Nothing here modifies the user's checkout."""

import io
import logging
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from ..common.errors import InputError, shorten_message
from ..common.files import compute_digest, lock_directory
from .config import Config

logger = logging.getLogger(__name__)

# Set inside git hooks, where they would point every command at the user's checkout.
_HOOK_VARIABLES = {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"}
# The author and committer of the commits that Slipstream creates.
COMMIT_IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "Slipstream"), ("EMAIL", "slipstream@localhost"))
}


class GitError(InputError):
    """A git command failed. The message is git's first error line."""


@dataclass(frozen=True)
class Commit:
    """A commit's hash, date and subject line."""

    hash: str
    date: int  # the author's, in milliseconds, as asv records it
    subject: str = ""

    @property
    def title(self) -> str:
        return f"{self.hash[:8]} {self.subject[:50]}".strip()


def get_variables_outside_git() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES}


def run_git(
    directory: Path, *args: str | Path, stdin: str | bytes = "", variables: Mapping[str, str] = {}
) -> str:
    logger.debug("running git %s in %s", " ".join(map(str, args)), directory)
    process = subprocess.run(
        ["git", "-C", directory, *args],
        input=stdin.encode(errors="replace") if isinstance(stdin, str) else stdin,
        capture_output=True,
        env=get_variables_outside_git() | {"GIT_TERMINAL_PROMPT": "0", **variables},
    )
    # TextIOWrapper also translates newlines.
    streams = map(io.BytesIO, (process.stdout, process.stderr))
    output, errors = (io.TextIOWrapper(stream, "utf-8", "replace").read() for stream in streams)
    if process.returncode:
        error_line = re.search(r"^(?:fatal:|error:| !) (.*)", errors, re.MULTILINE)
        raise GitError(shorten_message(error_line[1] if error_line else errors))
    return output


def is_shallow(directory: Path) -> bool:
    return run_git(directory, "rev-parse", "--is-shallow-repository").strip() == "true"


class Repository:
    """A local repository, or a mirror of a remote one."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.path = config.get_directory("repo")
        self._is_mirror = not self.path.is_dir() and ":" in config["repo"]
        if self._is_mirror:
            self.path = config.cache_dir / "mirrors" / compute_digest(config["repo"])
            self._clone_mirror()
        elif not (self.has_working_tree or (self.path / "objects").is_dir()):
            raise config.create_error(f'"repo" is not the top of a git repository: {self.path}')

    def _clone_mirror(self) -> None:
        with lock_directory(self.path.parent):
            if self.path.exists():
                return
            partial = self.path.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            try:
                run_git(self.path.parent, "clone", "--mirror", "--", self._config["repo"], partial)
            except GitError as error:
                raise self._config.create_error(f'"repo" cannot be cloned: {error}') from error
            partial.rename(self.path)

    def update_mirror(self) -> None:
        """Bring a mirror up to date, if its origin can be reached."""
        try:
            if self._is_mirror:
                run_git(self.path, "fetch", "--prune", "origin")
        except GitError as error:
            logger.warning(f"using the commits fetched earlier: {error}")

    def find_hash(self, revision: str) -> str | None:
        """Return the full hash of a revision, if there is one."""
        try:
            name = f"{revision}^{{commit}}"
            return run_git(self.path, "rev-parse", "--verify", "--end-of-options", name).strip()
        except GitError:
            return None

    def _find_local_or_remote_hash(self, revision: str) -> str | None:
        """Fall back to `origin/REVISION`, since a CI checkout has no local branches."""
        return self.find_hash(revision) or self.find_hash(f"origin/{revision}")

    def get_commit(self, revision: str) -> Commit:
        if not (commit_hash := self._find_local_or_remote_hash(revision)):
            raise InputError(f"{revision}: is not a commit of {self.path}{self.get_shallow_hint()}")
        return self.load_commits([commit_hash])[0]

    def get_shallow_hint(self) -> str:
        """Return a suffix for an error message if the clone is shallow, or else ""."""
        hint = "try `git fetch --unshallow`, or `fetch-depth: 0` in a workflow"
        return f"; this clone is shallow, so {hint}" * is_shallow(self.path)

    def get_tree_hash(self, commit: str) -> str:
        return run_git(self.path, "rev-parse", f"{commit}^{{tree}}").strip()

    @property
    def has_working_tree(self) -> bool:
        return (self.path / ".git").exists()

    def has_uncommitted_changes(self) -> bool:
        """Check `repo_subdir` only, without the suite, which always comes from the working tree."""
        suite = self._config.get_directory("benchmark_dir")
        paths = [f":(literal){subdir}" if (subdir := self._config["repo_subdir"]) else "."]
        if suite.is_relative_to(self.path):
            paths.append(f":(exclude,literal){suite.relative_to(self.path)}")
        status = ["--no-optional-locks", "status", "--porcelain", "--untracked-files=no", "--"]
        return self.has_working_tree and bool(run_git(self.path, *status, *paths))

    def find_merge_base(self, commit: str) -> Commit:
        """Return the merge base of `commit` and the configured branches, local or on origin."""
        names = self._config["branches"] or ["HEAD", "main", "master"]
        remote = [tip for name in names if (tip := self.find_hash(f"refs/remotes/origin/{name}"))]
        if self._config["branches"]:
            tips = self.list_branch_tips() + remote
        else:
            main = self._find_main_branch()
            tips = [tip for tip in (main and self.find_hash(main), *remote[:1]) if tip]
        if not tips:
            hint = 'name BASE, or set "branches"'
            raise self._config.create_error(f"no main branch to compare with; {hint}")
        try:
            return self.get_commit(run_git(self.path, "merge-base", commit, *tips).strip())
        except GitError:
            cause = f"shares no history with the main branch{self.get_shallow_hint()}"
            raise InputError(f"{commit[:8]}: {cause}") from None

    def list_branch_tips(self) -> list[str]:
        return [self.get_branch_tip(branch) for branch in self.list_branches()]

    def list_branches(self) -> list[str]:
        """Return the configured branches, or the main one if none is configured."""
        return list(self._config["branches"] or [self._find_main_branch() or "HEAD"])

    def get_branch_tip(self, branch: str) -> str:
        if tip := self._find_local_or_remote_hash(branch):
            return tip
        if branch in self._config["branches"]:
            raise self._config.create_error(f'"branches" names {branch}, which {self.path} lacks')
        raise InputError(f"{self.path}: has no commits")

    def _find_main_branch(self) -> str | None:
        if self._is_mirror:
            return "HEAD"
        prefix = "refs/remotes/origin/"
        upstream = run_git(self.path, "for-each-ref", "--format=%(symref)", f"{prefix}HEAD")
        names = [upstream.strip().removeprefix(prefix), "main", "master"]
        refs = ((n, f"refs/{kind}/{n}") for n in names if n for kind in ("heads", "remotes/origin"))
        return next((name for name, ref in refs if self.find_hash(ref)), None)

    def list_tags(self) -> dict[str, str]:
        """Return the commit of each tag."""
        fields = "%(refname:strip=2) %(objectname) %(*objectname)"
        text = run_git(self.path, "for-each-ref", f"--format={fields}", "refs/tags")
        return {words[0]: words[-1] for words in map(str.split, text.splitlines())}

    def list_commits(self, *arguments: str, stdin: str = "") -> list[Commit]:
        """Return the commits that `git rev-list` lists for these arguments."""
        end = [] if "--" in arguments else ["--"]
        command = ["rev-list", "--format=%x00%H %at %s", *arguments, *end]
        text = run_git(self.path, *command, stdin=stdin)
        rows = re.findall(r"^\0(\w+) (\d*) (.*)$", text, re.MULTILINE)
        return [Commit(commit, int(date or 0) * 1000, subject) for commit, date, subject in rows]

    def load_commits(self, hashes: Iterable[str]) -> list[Commit]:
        """Return the commits of those `hashes` that exist in the repository, in the same order."""
        return self._list_known_commits(hashes, "--no-walk=unsorted")

    def list_ancestors(self, hashes: Iterable[str]) -> list[Commit]:
        """Return these commits and their ancestors, each before its parents."""
        return self._list_known_commits(hashes, "--date-order")

    def _list_known_commits(self, hashes: Iterable[str], order: str) -> list[Commit]:
        stdin = "".join(f"{h}\n" for h in hashes if re.fullmatch(r"[0-9a-f]{40,64}", h))
        return self.list_commits(order, "--ignore-missing", "--stdin", stdin=stdin) if stdin else []


def try_open_repository(config: Config) -> Repository | None:
    """Warn and return None on failure: results can still be shown, ordered by date."""
    try:
        return Repository(config)
    except InputError as error:
        logger.warning(f"continuing without the repository: {error}")
        return None
