"""Checks out a commit, with submodules and Git LFS files, from objects already on this host."""

import contextlib
import re
import shutil
from pathlib import Path

from .git import GitError, run_git

_MAX_POINTER_SIZE = 1024
_POINTER = re.compile(r"version \S+/spec/v1\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\nsize \d+\n")


def check_out(source: Path, commit: str, directory: Path) -> None:
    """Create a full repository with tags, for builds that take their version from git."""
    # Not `git clone --shared`: it loses commits of a shallow source, and files of a partial one.
    git_dir = get_git_directory(source)
    fetch_missing_blobs(source, git_dir, commit)
    object_format = ["--object-format=sha256"] if len(commit) == 64 else []
    run_git(source, "init", "--quiet", *object_format, directory)
    run_git(directory, "remote", "add", "origin", source)
    (directory / ".git/objects/info/alternates").write_bytes(bytes(git_dir / "objects") + b"\n")
    if (git_dir / "lfs").is_dir():
        (directory / ".git/lfs").symlink_to(git_dir / "lfs")
    if (git_dir / "shallow").exists():
        shutil.copy(git_dir / "shallow", directory / ".git")
    tags = run_git(source, "for-each-ref", "--format=create %(refname) %(objectname)", "refs/tags")
    run_git(directory, "update-ref", "--stdin", stdin=tags)
    run_git(directory, "checkout", "--quiet", "--detach", commit)
    if missing := run_git(directory, "ls-files", "--deleted").splitlines():
        raise GitError(f"the repository lacks the content of {missing[0]}")
    _replace_lfs_pointers(source, git_dir, commit, directory)
    _check_out_submodules(source, directory)


def get_git_directory(source: Path) -> Path:
    return (source / run_git(source, "rev-parse", "--git-common-dir").strip()).resolve()


def fetch_missing_blobs(source: Path, git_dir: Path, commit: str) -> None:
    """In a partial clone, fetch all missing blobs of `commit` in one request."""
    if any((git_dir / "objects" / "pack").glob("*.promisor")):
        empty_tree = run_git(source, "hash-object", "-t", "tree", "--stdin").strip()
        run_git(source, "diff", "--shortstat", empty_tree, commit)


def list_submodules(directory: Path) -> list[tuple[str, str, str]]:
    """Return the name, the path and the commit of each submodule of a checkout."""
    if not (directory / ".gitmodules").exists():
        return []
    settings = run_git(directory, "config", "--file", ".gitmodules", "--list", "-z")
    entries = re.findall(r"submodule\.([^\0]*)\.path\n([^\0]*)", settings)
    names = {path: name for name, path in entries}
    index = run_git(directory, "ls-files", "--stage", "-z")
    links = re.findall(r"(?:^|\0)160000 (\w+) 0\t([^\0]*)", index)
    # As git does, refuse a name that would lead out of the directory for submodules.
    safe_paths = {path for path, name in names.items() if not {"", ".."} & set(name.split("/"))}
    return [(names[path], path, commit) for commit, path in links if path in safe_paths]


def _check_out_submodules(source: Path, directory: Path) -> None:
    """Use the source's copy of each submodule if it has the commit, which needs no network."""
    for name, path, commit in list_submodules(directory):
        if _has_commit(local := get_git_directory(source) / "modules" / name, commit):
            check_out(local, commit, directory / path)
        else:
            _clone_submodule(source, directory, path)


def _clone_submodule(source: Path, directory: Path, path: str) -> None:
    """Resolve a relative URL against `source`, as asv does, or else against its origin."""
    update = ["-c", "protocol.file.allow=always", "submodule", "update", "--init", "--recursive"]
    try:
        run_git(directory, *update, "--", path)
    except GitError:
        if not (origin := run_git(source, "config", "--default=", "remote.origin.url").strip()):
            raise
        run_git(directory, "-c", f"remote.origin.url={origin}", "submodule", "sync", "--", path)
        run_git(directory, *update, "--", path)


def _has_commit(git_dir: Path, commit: str) -> bool:
    with contextlib.suppress(GitError):
        is_repository = (git_dir / "HEAD").exists()
        return is_repository and run_git(git_dir, "cat-file", "-t", commit) == "commit\n"
    return False


def get_lfs_object_path(git_dir: Path, object_id: str) -> Path:
    return git_dir / "lfs" / "objects" / object_id[:2] / object_id[2:4] / object_id


def find_lfs_objects(repository: Path, git_dir: Path, commit: str) -> dict[str, str]:
    """Return the object id of each of the commit's LFS files that is present in `git_dir`."""
    if not (git_dir / "lfs" / "objects").is_dir():
        return {}
    listing = run_git(repository, "ls-tree", "-rlz", "--full-tree", commit)
    entries = re.findall(r"(?:^|\0)100\d+ blob (\w+) +(\d+)\t([^\0]*)", listing)
    blobs = {path: blob for blob, size, path in entries if int(size) < _MAX_POINTER_SIZE}
    blob_ids = "".join(f"{blob}\n" for blob in blobs.values())
    contents = run_git(repository, "cat-file", "--batch", stdin=blob_ids)
    object_ids = dict(re.findall(rf"(?m)^(\w+) blob \d+\n{_POINTER.pattern}", contents))
    pointers = {path: object_ids[blob] for path, blob in blobs.items() if blob in object_ids}
    present = {oid for oid in pointers.values() if get_lfs_object_path(git_dir, oid).is_file()}
    return {path: oid for path, oid in pointers.items() if oid in present}


def _replace_lfs_pointers(repository: Path, git_dir: Path, commit: str, checkout: Path) -> None:
    """Replace LFS pointer files by their content, without the git-lfs program."""
    for name, object_id in find_lfs_objects(repository, git_dir, commit).items():
        path = checkout / name
        if path.is_file() and path.stat().st_size < _MAX_POINTER_SIZE:
            shutil.copyfile(get_lfs_object_path(git_dir, object_id), path)
