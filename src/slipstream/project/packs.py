"""Packs a commit's files and, for `git describe`, its history for a worker without the repo."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..common.errors import WorkError
from ..common.files import write_atomically
from . import checkout
from .git import GitError, Repository, run_git

MAX_SHIPMENT_BYTES = 2**30
_REFS_DIR = "refs/shipped/"
# Smaller packs become loose objects, since git slows down with thousands of packs.
_MAX_UNPACKED_BYTES = 2**18


@dataclass
class Pack:
    """The git objects, tags, shallow boundary, LFS objects and submodules of one commit."""

    commit: str
    objects: bytes
    tags: str  # as commands for `git update-ref`
    shallow: bytes
    lfs_objects: dict[str, bytes]  # by object id
    submodules: dict[str, "Pack"] = field(default_factory=dict)


def create_pack(repository: Repository, commit: str, bases: Sequence[str]) -> Pack:
    """Pack `commit` without the objects of `bases`. Raise WorkError if objects are missing."""
    source = repository.path
    try:
        pack = _pack_commit(source, commit, [base.hash for base in repository.load_commits(bases)])
        if run_git(source, "ls-tree", "--full-tree", commit, ".gitmodules"):
            with tempfile.TemporaryDirectory() as directory:
                checkout.check_out(source, commit, Path(directory))
                _add_submodules(pack, Path(directory))
    except GitError as error:
        raise WorkError(f"cannot be checked out: {error}") from error
    return pack


def list_received_commits(store: Path) -> list[str]:
    """Return the complete commits in `store`, the latest to arrive first."""
    paths = sorted((store / _REFS_DIR).glob("*[0-9a-f]"), key=lambda path: -path.stat().st_mtime)
    return [path.name for path in paths]


def create_store(store: Path, commit: str) -> None:
    object_format = "sha256" if len(commit) == 64 else "sha1"
    store.mkdir(parents=True, exist_ok=True)
    # With refs in files, whatever the user's default, since they are read and written as files.
    variables = {"GIT_DEFAULT_HASH": object_format, "GIT_DEFAULT_REF_FORMAT": "files"}
    run_git(store, "init", "--quiet", "--bare", "--template=", variables=variables)


def import_pack(store: Path, pack: Pack) -> None:
    """Add `pack` to the bare repository `store`, whose lock the caller holds."""
    if not (store / "objects").is_dir():
        create_store(store, pack.commit)
    for name, submodule in pack.submodules.items():
        import_pack(store / "modules" / name, submodule)
    for object_id, content in pack.lfs_objects.items():
        write_atomically(checkout.get_lfs_object_path(store, object_id), content, durable=False)
    if pack.shallow:
        known = (store / "shallow").read_bytes() if (store / "shallow").exists() else b""
        lines = sorted({*known.splitlines(True), *pack.shallow.splitlines(True)})
        write_atomically(store / "shallow", b"".join(lines), durable=False)
    is_small = len(pack.objects) < _MAX_UNPACKED_BYTES
    command = ["unpack-objects", "-q"] if is_small else ["index-pack", "--stdin"]
    run_git(store, "--git-dir=.", *command, stdin=pack.objects)
    run_git(store, "--git-dir=.", "update-ref", "--stdin", stdin=pack.tags)
    # Written last, since it marks the commit as complete.
    write_atomically(store / _REFS_DIR / pack.commit, f"{pack.commit}\n".encode(), durable=False)


def _pack_commit(source: Path, commit: str, bases: Sequence[str]) -> Pack:
    def list_objects(*commits: str) -> set[str]:
        command = ["rev-list", "--objects", "--no-walk", "--no-object-names", "--missing=allow-any"]
        return set(run_git(source, *command, *commits, "--").split()) if commits else set()

    git_dir = checkout.get_git_directory(source)
    checkout.fetch_missing_blobs(source, git_dir, commit)
    history = run_git(source, "rev-list", commit, "--not", *bases, "--").split()
    fields = "--format=%(refname) %(objectname)"
    tags = run_git(source, "for-each-ref", fields, f"--merged={commit}", "refs/tags").splitlines()
    tag_ids = {tag.split()[1] for tag in tags}
    ids = {*history, *list_objects(commit), *tag_ids} - list_objects(*bases)
    lfs_ids = set(checkout.find_lfs_objects(source, git_dir, commit).values())
    for base in bases:
        lfs_ids -= set(checkout.find_lfs_objects(source, git_dir, base).values())
    lfs_paths = {oid: checkout.get_lfs_object_path(git_dir, oid) for oid in lfs_ids}
    with tempfile.TemporaryDirectory() as directory:
        id_lines = "".join(f"{object_id}\n" for object_id in ids)
        run_git(source, "pack-objects", "-q", f"{directory}/part", stdin=id_lines)
        (path,) = Path(directory).glob("*.pack")
        if sum(part.stat().st_size for part in [path, *lfs_paths.values()]) > MAX_SHIPMENT_BYTES:
            limit = f"{MAX_SHIPMENT_BYTES // 2**30} GiB"
            raise GitError(f"it is larger than the {limit} shipping limit")
        objects = path.read_bytes()
    shallow = git_dir / "shallow"
    updates = "".join(f"update {tag}\n" for tag in tags)
    boundary = shallow.read_bytes() if shallow.exists() else b""
    lfs_objects = {oid: lfs_path.read_bytes() for oid, lfs_path in lfs_paths.items()}
    return Pack(commit, objects, updates, boundary, lfs_objects)


def _add_submodules(pack: Pack, directory: Path) -> None:
    for name, path, commit in checkout.list_submodules(directory):
        pack.submodules[name] = _pack_commit(directory / path, commit, ())
        _add_submodules(pack.submodules[name], directory / path)
