"""The clone that holds the config, and its remote."""

import os
from collections.abc import Mapping
from pathlib import Path

from ..common.errors import InputError
from .git import GitError, is_shallow, run_git

# git runs this when the server asks. The token is in no command line and no file.
_TOKEN_HELPER = '!f() { echo username=x-access-token; echo "password=$GITHUB_TOKEN"; }; f'
_FETCH = ["fetch", "--quiet", "--no-recurse-submodules"]


def find_clone_root(directory: Path) -> Path:
    try:
        return Path(run_git(directory, "rev-parse", "--show-toplevel").removesuffix("\n"))
    except GitError as error:
        raise InputError(f"{directory}: is not in a git clone: {error}") from error


class Clone:
    """The git clone that contains `directory`, with its remote `origin`."""

    def __init__(self, directory: Path) -> None:
        self.root = find_clone_root(directory)

    def run_git(
        self, *arguments: str | Path, stdin: str = "", variables: Mapping[str, str] = {}
    ) -> str:
        """Run git. In a workflow, GITHUB_TOKEN goes to GitHub, and to no other host or helper."""
        options = []
        if os.environ.get("GITHUB_TOKEN") and (server := os.environ.get("GITHUB_SERVER_URL")):
            setting = f"credential.{server}.helper"
            options = ["-c", f"{setting}=", "-c", f"{setting}={_TOKEN_HELPER}"]
        return run_git(self.root, *options, *arguments, stdin=stdin, variables=variables)

    def get_branch_tip(self, branch: str) -> str | None:
        """Return the commit of the remote-tracking branch `origin/BRANCH`, if it exists."""
        name = f"refs/remotes/origin/{branch}"
        return self.run_git("for-each-ref", "--format=%(objectname)", name).strip() or None

    def fetch_branch(self, branch: str) -> str | None:
        """Return a branch's tip, or None if the remote has no such branch."""
        remote, local = f"refs/heads/{branch}", f"refs/remotes/origin/{branch}"
        try:
            if remote not in self.run_git("ls-remote", "origin", remote).split():
                self.run_git("update-ref", "-d", local)
                return None
            depth = ["--depth=1"] * is_shallow(self.root)
            self.run_git(*_FETCH, "--no-tags", *depth, "origin", f"+{remote}:{local}")
        except GitError as error:
            raise InputError(f"{self.root}: cannot fetch {branch} from origin: {error}") from error
        return self.get_branch_tip(branch)

    def fetch_history(self, *commits: str) -> None:
        """Unshallow the clone: fetch the history of every branch and of `commits`."""
        if not is_shallow(self.root):
            return
        branches = "+refs/heads/*:refs/remotes/origin/*"
        try:
            self.run_git(*_FETCH, "--unshallow", "--tags", "origin", branches, *commits)
        except GitError as error:
            cause = f"is shallow, and cannot be deepened: {error}"
            raise InputError(f"{self.root}: {cause}. Check it out with `fetch-depth: 0`") from error
