"""Selects the results that may be pushed to the results branch."""

import contextlib
import logging
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..common.errors import InputError
from ..common.masking import MASK_PREFIX
from ..project.config import Config
from ..project.git import Repository
from .branch import ResultsBranch
from .directory import ResultsDirectory
from .merging import add_paired_names, list_metadata_files, list_stored_files, merge_results
from .result_file import read_rows

logger = logging.getLogger(__name__)

# asv replaces a long name by "env-" and a hash.
_ENVIRONMENT_IN_NAME = re.compile(
    r"/[0-9a-f]{8}-(?!env-[0-9a-f]{32})([^/]+?)(?:@\d{8}T\d{6})?\.(?:json|slipstream)$"
)


@contextlib.contextmanager
def stage_shareable_results(config: Config, branch: ResultsBranch) -> Iterator[Path]:
    """Yield a copy of the unshared files, without those of commits on no configured branch.

    A clone that lacks such a commit would assume that it is on the branch, and raise an alert.
    """
    results, repository = ResultsDirectory(config.get_directory("results_dir")), Repository(config)
    names = branch.list_unshared_files(results.path)
    commits, rows = {}, {}
    for name in names.intersection(results.list_files()):
        if stored := results.load_file(name):
            commits[name], rows[name] = stored.commit, list(stored.rows)
    remote_refs = [f"refs/remotes/origin/{name}" for name in repository.list_branches()]
    tips = [*repository.list_branch_tips(), *filter(None, map(repository.find_hash, remote_refs))]
    off_branch = {commit.hash for commit in repository.load_commits(set(commits.values()))}
    off_branch -= {commit.hash for commit in repository.list_ancestors(tips)}
    if off_branch:
        logger.warning(f"skipped commits on no configured branch, such as {min(off_branch)[:8]}")
    excluded = add_paired_names(name for name, commit in commits.items() if commit in off_branch)
    with tempfile.TemporaryDirectory(prefix="results-") as temporary:
        copy_files(results.path, names - excluded, Path(temporary))
        # The other entries may be of benchmarks that were since removed from the suite.
        entries = results.select_entries({b for name in set(rows) - excluded for b in rows[name]})
        if branch.is_suite_damaged():
            entries = results.read_benchmarks()
        ResultsDirectory(Path(temporary)).write_benchmarks(entries)
        yield Path(temporary)


def copy_files(results: Path, names: Iterable[str], output_directory: Path) -> None:
    """Copy `names`. A file whose name holds a secret of the matrix is merged into its masked name.

    Every machine.json is copied too, so that no absent directory appears to have been renamed.
    """
    masked_names: dict[str, str] = {}  # of environments, so that few files are parsed
    renamed: dict[str, str] = {}
    for name in {*names, *list_metadata_files(list_stored_files(results))}:
        if match := _ENVIRONMENT_IN_NAME.search(name):
            if match[1] not in masked_names:
                with contextlib.suppress(InputError):  # the merge reports it
                    environment = read_rows((results / name).with_suffix(".json")).environment
                    masked_names[match[1]] = environment if MASK_PREFIX in environment else match[1]
            if (masked_name := masked_names.get(match[1], match[1])) != match[1]:
                renamed[name] = name[: match.start(1)] + masked_name + name[match.end(1) :]
                continue
        (output_directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(results / name, output_directory / name)
    for name, new_name in renamed.items():
        if name.endswith(".json"):
            with contextlib.suppress(InputError):  # a damaged file cannot be masked
                merge_results(output_directory / new_name, results / name)
