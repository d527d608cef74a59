"""Commit ranges, in the syntax of `asv run`."""

import shlex
import sys
from collections.abc import Callable, Collection
from itertools import pairwise, takewhile
from pathlib import Path
from typing import TypeVar

from ..common.errors import InputError
from .git import Commit, GitError, Repository

Item = TypeVar("Item")


def resolve_range(
    repository: Repository, spec: str | None, find_measured: Callable[[str], set[str]]
) -> list[Commit]:
    """Return the commits of a range, newest first.

    `find_measured(prefix)` returns the hashes that start with `prefix` and have results.
    """
    if spec is None:
        return repository.load_commits(repository.list_branch_tips())
    if spec == "ALL":
        return repository.list_commits("--first-parent", *repository.list_branch_tips())
    if spec in ("NEW", "PUSHED"):
        return _list_unmeasured_commits(repository, find_measured, backfill=spec == "NEW")
    if spec == "EXISTING":
        return sorted(repository.load_commits(find_measured("")), key=lambda commit: -commit.date)
    if spec.startswith("HASHFILE:"):
        return _read_hash_file(repository, spec.removeprefix("HASHFILE:"))
    special = {"HEAD": "--no-walk HEAD", "TAGS": "--no-walk --tags"}
    try:
        return repository.list_commits("--first-parent", *shlex.split(special.get(spec, spec)))
    except (GitError, ValueError) as error:
        cause = f"{error}{repository.get_shallow_hint()}"
        raise InputError(f"{spec}: is not a range of {repository.path}: {cause}") from error


def list_commits_between(repository: Repository, older: str, newer: str) -> list[Commit]:
    """Return `older`, followed by the first-parent commits after it up to `newer`."""
    start, end = repository.get_commit(older), repository.get_commit(newer)
    if start == end:
        raise InputError(f"{older} and {newer} are the same commit")
    if repository.list_commits("--max-count=1", f"{end.hash}..{start.hash}"):
        raise InputError(f"{older}: is not an ancestor of {newer}{repository.get_shallow_hint()}")
    newest_first = repository.list_commits("--first-parent", f"{start.hash}..{end.hash}")
    return [start, *reversed(newest_first)]


def sample_evenly(commits: list[Item], count: int) -> list[Item]:
    """Return at most `count` commits, evenly spaced, with both ends among them."""
    if len(commits) <= count:
        return commits
    return [commits[i * (len(commits) - 1) // max(count - 1, 1)] for i in range(count)]


def sample_pending(
    commits: list[Item], count: int, pending: Collection[Item], started: Collection[Item]
) -> list[Item]:
    """Return at most `count` commits for a run. `pending` lack results, and `started` have some.

    The first run gets the even sample. A later one gets the pending commits that are started,
    and then commits in the gaps between those with results.
    """
    sample = sample_evenly(commits, count)
    # A finished run leaves `count` commits complete, including the oldest one of its sample.
    if not pending or sample[-1] in pending or len(commits) - len(pending) < count:
        return sample
    partial = sample_evenly([c for c in commits if c in pending and c in started], count)
    measured = [i for i, commit in enumerate(commits) if commit not in pending or commit in started]
    indices = _sample_gaps(len(commits), measured, count - len(partial))
    selected = {*partial, *(commits[index] for index in indices)}
    return [commit for commit in commits if commit in selected]


def _sample_gaps(size: int, measured: list[int], count: int) -> list[int]:
    """Return at most `count` other indices below `size`: the ends, then within the widest gaps."""
    ends = sorted({0, size - 1}.difference(measured))[:count]
    gaps = list(pairwise(sorted([*ends, *measured])))
    part_counts = {(low, high): 1 for low, high in gaps if high - low > 1}
    remaining_count = min(count, size - len(measured)) - len(ends)
    while remaining_count:
        widths = {(low, high): (high - low) / parts for (low, high), parts in part_counts.items()}
        max_width = max(widths.values())
        for gap in sample_evenly([g for g in widths if widths[g] == max_width], remaining_count):
            part_counts[gap] += 1
            remaining_count -= 1
    return ends + [
        low + part * (high - low) // parts
        for (low, high), parts in part_counts.items()
        for part in range(1, parts)
    ]


def _list_unmeasured_commits(
    repository: Repository, find_measured: Callable[[str], set[str]], *, backfill: bool
) -> list[Commit]:
    """Without `backfill`, include each branch's tip, and only that if no commit has results."""
    commits: list[Commit] = []
    for tip in repository.list_branch_tips():
        history = repository.list_commits("--first-parent", tip)
        unmeasured = list(takewhile(lambda commit: not find_measured(commit.hash), history))
        commits += unmeasured if backfill or 0 < len(unmeasured) < len(history) else history[:1]
    return list(dict.fromkeys(commits))


def _read_hash_file(repository: Repository, name: str) -> list[Commit]:
    content = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
    hashes = []
    for number, line in enumerate(content.decode("utf-8-sig", "replace").splitlines(), 1):
        revision = line.strip()
        if not revision or revision.startswith("#"):
            continue
        commit = repository.find_hash(revision) if revision.isprintable() else None
        if commit is None:
            raise InputError(f"{name}: line {number} is not a commit: {revision[:60]!r}")
        hashes.append(commit)
    return repository.load_commits(hashes)
