"""The git branch on which runners share results. The user's index and work tree are untouched."""

import logging
import random
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ..common.errors import InputError
from ..common.files import lock_directory
from ..project.git import COMMIT_IDENTITY, GitError
from ..project.origin import Clone
from . import edits, merging
from .directory import SUITE_FILE, ResultsDirectory
from .editing import apply_missing_edits
from .merging import MergeCounts, add_paired_names, list_metadata_files, list_stored_files
from .quarantine import DAMAGED_SUFFIX, find_damaged_files
from .renames import pair_directories

logger = logging.getLogger(__name__)

BRANCH_NAME = "slipstream-results"
# A push that loses a race means another succeeded, so `_MAX_ATTEMPTS` writers can push at once.
_MAX_ATTEMPTS, _MAX_REJECTIONS = 30, 3
_MAX_BACKOFF_SECONDS = 1.0

_Blobs = dict[str, str]  # blob IDs by path


class ResultsBranch:
    """Pulls from and pushes to the results branch of the clone's origin."""

    def __init__(self, clone: Clone) -> None:
        self._clone = clone

    def pull(self, results_directory: Path) -> MergeCounts:
        """Merge the branch into `results_directory`, and adopt the branch's benchmarks.json."""
        remote = self._list_blobs(self._clone.fetch_branch(BRANCH_NAME))
        changed = _list_changed_files(remote, self._hash_directory(results_directory))
        with tempfile.TemporaryDirectory(prefix=f"{BRANCH_NAME}-") as temporary:
            checkout = Path(temporary)
            self._extract_files(remote, changed | list_metadata_files(remote), checkout)
            apply_missing_edits(checkout, results_directory)
            suite, _ = ResultsDirectory(checkout).try_read_benchmarks()
            counts = _merge_checkout(results_directory, [checkout], checkout)
        if suite:
            with lock_directory(results_directory):
                results = ResultsDirectory(results_directory)
                unshared = self.list_unshared_files(results_directory) & set(results.list_files())
                files = (stored for stored, _ in map(results.try_load_file, unshared) if stored)
                measured = {name for stored in files for name in stored.rows}
                results.write_benchmarks(suite | results.select_entries(measured))
        return counts

    def list_unshared_files(self, results_directory: Path) -> set[str]:
        """Return the files that differ from those on the branch, as last fetched."""
        return _list_changed_files(self._hash_directory(results_directory), self._list_tip_blobs())

    def is_suite_damaged(self) -> bool:
        """Return whether the branch's benchmarks.json, as last fetched, cannot be read."""
        with tempfile.TemporaryDirectory(prefix=f"{BRANCH_NAME}-") as root:
            self._extract_files(self._list_tip_blobs(), add_paired_names([SUITE_FILE]), Path(root))
            return bool(find_damaged_files(Path(root, SUITE_FILE)))

    def extract_machine_files(self, output_directory: Path) -> None:
        """Write each machine.json and edit of the branch, as last fetched, at its own path."""
        blobs = self._list_tip_blobs()
        self._extract_files(blobs, list_metadata_files(blobs), output_directory)

    def read_note(self, name: str) -> str:
        """Return the text of one of the `notes` of `push`, as last fetched, or ""."""
        blob = self._list_tip_blobs().get(name)
        return self._clone.run_git("cat-file", "blob", blob) if blob else ""

    def push(
        self, sources: Sequence[Path], notes: Mapping[str, str] = {}, *, replace_suite: bool = False
    ) -> MergeCounts:
        """Merge `sources` into the branch as last fetched, and retry after a concurrent push.

        `notes` are text files by name. `replace_suite` drops benchmarks that no source lists.
        """
        tip, rejections = self._clone.get_branch_tip(BRANCH_NAME), 0
        for _ in range(_MAX_ATTEMPTS):
            commit, counts = self._create_commit(tip, sources, notes, replace_suite)
            try:
                if commit:
                    refspec = f"{commit}:refs/heads/{BRANCH_NAME}"
                    self._clone.run_git("push", "--quiet", "origin", refspec)
                return counts
            except GitError as error:
                cause = str(error)
            time.sleep(random.uniform(0, _MAX_BACKOFF_SECONDS))
            logger.info(f"retrying the push of {BRANCH_NAME}: {cause}")
            previous, tip = tip, self._clone.fetch_branch(BRANCH_NAME)
            if (rejections := rejections + (tip == previous)) == _MAX_REJECTIONS:
                cause += ". It needs the permission `contents: write`, and no rule may block it"
                break
        raise InputError(f"{self._clone.root}: cannot push {BRANCH_NAME} to origin: {cause}")

    def _create_commit(
        self, tip: str | None, sources: Sequence[Path], notes: Mapping[str, str], drop_suite: bool
    ) -> tuple[str | None, MergeCounts]:
        """Return the merged commit, or None if nothing changed. Extracts only the files needed."""
        git, old = self._clone.run_git, self._list_blobs(tip)
        names = add_paired_names(name for source in sources for name in list_stored_files(source))
        has_edits = bool(_filter_edits(names) - old.keys())
        # An edit that either side lacks can change or move any file.
        if any(
            _filter_edits(list_stored_files(source)) != _filter_edits(old) for source in sources
        ):
            names.update(filter(merging.is_stored, old))
        if drop_suite:
            names.discard(SUITE_FILE)
        with tempfile.TemporaryDirectory(prefix=f"{BRANCH_NAME}-") as temporary:
            checkout, index = Path(temporary, "files"), {"GIT_INDEX_FILE": f"{temporary}/index"}
            self._extract_files(old, names | list_metadata_files(old), checkout)
            # Either side may have renamed a machine, so all of its directory is needed.
            paired = {d for source in sources for d in pair_directories(checkout, source).values()}
            self._extract_files(old, [n for n in old if n.partition("/")[0] in paired], checkout)
            extracted = set(list_stored_files(checkout))
            counts = _merge_checkout(checkout, sources, checkout)
            damaged = [str(p.relative_to(checkout)) for p in checkout.rglob(f"*{DAMAGED_SUFFIX}")]
            new = self._hash_files(checkout, [*list_stored_files(checkout), *damaged], "-w")
            for name, text in notes.items():
                new[name] = git("hash-object", "-w", "--stdin", stdin=text).strip()
            if new.items() <= old.items():
                return None, MergeCounts(skipped=counts.skipped)
            git("read-tree", tip or "--empty", variables=index)
            removals = "".join(f"0 {'0' * len(old[n])}\t{n}\0" for n in extracted - new.keys())
            entries = removals + _format_index_info(new)
            git("update-index", "-z", "--index-info", stdin=entries, variables=index)
            tree = git("write-tree", variables=index).strip()
        changed = [name for name, _ in new.items() - old.items() if "/" in name]
        machines = sorted({name.partition("/")[0] for name in changed})
        message = f"Add results of {', '.join(machines)}" if machines else "Update the settings"
        message = "Remove or rename results" if has_edits else message
        parent = ["-p", tip] if tip else []
        commit = git("commit-tree", *parent, tree, stdin=message, variables=COMMIT_IDENTITY)
        return commit.strip(), counts

    def _list_tip_blobs(self) -> _Blobs:
        return self._list_blobs(self._clone.get_branch_tip(BRANCH_NAME))

    def _list_blobs(self, commit: str | None) -> _Blobs:
        lines = self._clone.run_git("ls-tree", "-rz", commit).split("\0")[:-1] if commit else []
        entries = (line.partition("\t") for line in lines)
        return {name: info.split()[2] for info, _, name in entries if info.startswith("100")}

    def _hash_directory(self, root: Path) -> _Blobs:
        return self._hash_files(root, list_stored_files(root))

    def _hash_files(self, root: Path, names: Sequence[str], *options: str) -> _Blobs:
        paths = "".join(f"{root.absolute() / name}\n" for name in names)
        command = "hash-object", *options, "--no-filters", "--stdin-paths"
        return dict(zip(names, self._clone.run_git(*command, stdin=paths).split(), strict=True))

    def _extract_files(self, blobs: _Blobs, names: Iterable[str], checkout: Path) -> None:
        entries = _format_index_info({name: blobs[name] for name in names if name in blobs})
        checkout.mkdir(exist_ok=True)
        # In a separate work tree, the project's attributes and filters do not apply.
        options = ["--work-tree", str(checkout), "-c", "core.autocrlf=false"]
        index = {"GIT_INDEX_FILE": f"{checkout}/.index"}
        self._clone.run_git("update-index", "-z", "--index-info", stdin=entries, variables=index)
        self._clone.run_git(*options, "checkout-index", "--all", "--force", variables=index)


def _merge_checkout(target: Path, sources: Sequence[Path], checkout: Path) -> MergeCounts:
    """Merge, and name the branch in warnings instead of its temporary `checkout`."""
    prefix, label = f"{checkout}/", f"{BRANCH_NAME}:"
    return merging.merge_directories(target, sources, lambda text: text.replace(prefix, label))


def _filter_edits(names: Iterable[str]) -> set[str]:
    return {name for name in names if name.endswith(edits.SUFFIX)}


def _list_changed_files(blobs: _Blobs, base: _Blobs) -> set[str]:
    names = (name for name in filter(merging.is_stored, blobs) if base.get(name) != blobs[name])
    return add_paired_names(names) & blobs.keys()


def _format_index_info(blobs: _Blobs) -> str:
    return "".join(f"100644 {blob}\t{name}\0" for name, blob in blobs.items())
