"""Chooses a base and a head. The head may be a snapshot of the uncommitted working tree."""

import logging
import shutil
import tempfile
from pathlib import Path

from ..common.errors import InputError
from .config import Config
from .git import COMMIT_IDENTITY, Commit, GitError, Repository, run_git

logger = logging.getLogger(__name__)


def resolve_base_and_head(
    config: Config, repository: Repository, base: str | None, head: str | None, working_tree: bool
) -> tuple[Commit, Commit]:
    """Return the base and the head commit. The base defaults to the head's merge base."""
    if head and working_tree:
        raise InputError(f"--working-tree is the head, so HEAD ({head}) must be omitted")
    head_commit = repository.get_commit(head or "HEAD")
    base_commit = (
        repository.get_commit(base) if base else repository.find_merge_base(head_commit.hash)
    )
    if working_tree:
        head_commit = repository.get_commit(_commit_working_tree(config, repository))
    elif not head and repository.has_uncommitted_changes():
        logger.warning("uncommitted changes are left out; --working-tree measures them")
    if not base and base_commit == head_commit:
        if repository.get_shallow_hint():  # the true merge base may not have been fetched
            raise InputError("this clone is shallow and shows no branch but HEAD's; name a BASE")
        hint = "name a BASE, such as HEAD~1"
        logger.warning(f"HEAD is on the main branch, so it is its own merge base; {hint}")
    return base_commit, head_commit


def _commit_working_tree(config: Config, repository: Repository) -> str:
    """Commit what `git add -A` would, except asv's outputs. No branch or index changes."""
    root = repository.path
    if not repository.has_working_tree:
        raise config.create_error('"repo" has no working tree to measure')
    for line in run_git(root, "status", "--porcelain=v2", "--untracked-files=no").splitlines():
        fields = line.split(" ", 8)
        if fields[0] == "1" and fields[2].startswith("S") and fields[2][2] == "M":
            raise InputError(f"{root / fields[8]}: commit the changes in this submodule first")
    outputs = [path.relative_to(root) for path in config.output_directories if root in path.parents]
    paths = [".", *(f":(exclude,literal){path}" for path in outputs)]
    with tempfile.TemporaryDirectory() as directory:
        variables = {"GIT_INDEX_FILE": f"{directory}/index", **COMMIT_IDENTITY}
        user_index = root / run_git(root, "rev-parse", "--git-path", "index").strip()
        if user_index.exists():  # it lists the files that were added despite .gitignore
            shutil.copy2(user_index, Path(directory, "index"))
        try:
            list_untracked = ["ls-files", "-z", "--others", "--exclude-standard", "--"]
            untracked = run_git(root, *list_untracked, *paths)
            run_git(root, "add", "--update", variables=variables)
            add_paths = ["update-index", "--add", "-z", "--stdin"]
            run_git(root, *add_paths, stdin=untracked, variables=variables)
            tree = run_git(root, "write-tree", variables=variables).strip()
            commit = ["commit-tree", "--no-gpg-sign", "-p", "HEAD", "-m", "the working tree", tree]
            return run_git(root, *commit, variables=variables).strip()
        except GitError as error:
            raise InputError(f"{root}: the working tree cannot be recorded: {error}") from error
