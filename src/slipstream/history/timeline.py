"""Orders commits along each branch's first parents, and by date where git gives no order."""

import bisect
import heapq
import itertools
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from ..common.errors import InputError
from ..project.git import Commit, Repository

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class Branch:
    """The part of a timeline that belongs to one configured branch."""

    name: str
    start: int  # the position of its first commit
    positions: dict[str, int]
    first_parents: set[str]  # the other commits are ordered by date
    excluded_commits: set[str]  # displayed but not fitted, such as those of pull requests

    def find_position(self, prefix: str) -> int | None:
        """Return the position of the commit whose hash starts with `prefix`, if it is unique."""
        start = bisect.bisect_left(self._hashes, prefix)
        matches = [h for h in self._hashes[start : start + 2] if h.startswith(prefix)]
        return self.positions[matches[0]] if len(matches) == 1 else None

    @cached_property
    def _hashes(self) -> list[str]:
        return sorted(self.positions)


@dataclass
class Timeline:
    """The commits of all branches, concatenated. A position is an index into `commits`."""

    commits: list[Commit] = field(default_factory=list)
    branches: list[Branch] = field(default_factory=list)
    # The running maximum of the dates on each branch, since a rebased commit keeps its old date.
    dates: list[int] = field(default_factory=list)

    def add_branch(
        self, name: str, log: list[Commit], others: list[Commit], excluded: set[str]
    ) -> None:
        start = len(self.commits)
        self.commits += heapq.merge(log, others, key=lambda commit: commit.date)
        self.dates += itertools.accumulate((c.date for c in self.commits[start:]), max)
        positions = {c.hash: position for position, c in enumerate(self.commits[start:], start)}
        self.branches.append(Branch(name, start, positions, {c.hash for c in log}, excluded))

    def get_branch(self, position: int) -> Branch:
        return next(branch for branch in reversed(self.branches) if branch.start <= position)

    def find_by_date(self, branch: Branch, date: int) -> int:
        """Return the position of the last commit of `branch` up to `date`."""
        end = branch.start + len(branch.positions)
        return bisect.bisect_right(self.dates, date, branch.start, end) - 1

    def list_commits(self, previous: int, commit: int) -> list[Commit]:
        """Return the commits at the positions (`previous`, `commit`] that are not excluded."""
        excluded = self.get_branch(commit).excluded_commits
        return [c for c in self.commits[previous + 1 : commit + 1] if c.hash not in excluded]

    def count_commits(self, previous: int, commit: int) -> int | None:
        """Count `list_commits`, or return None if git cannot list the unmeasured commits."""
        first_parents = self.get_branch(commit).first_parents
        is_known = all(self.commits[end].hash in first_parents for end in (previous, commit))
        return len(self.list_commits(previous, commit)) if is_known or previous == commit else None


def build_timeline(repository: Repository | None, dates: Mapping[str, int]) -> Timeline:
    """`dates` maps each measured commit to its date. Those on no branch join the first branch."""
    logs = _read_first_parent_logs(repository) if repository else {}
    (name, log), *other_branches = logs.items() or [("", [])]
    off_branch = dates.keys() - {commit.hash for log in logs.values() for commit in log}
    known = {c.hash: c for c in repository.load_commits(off_branch)} if repository else {}
    if repository and len(known) < len(off_branch) and (hint := repository.get_shallow_hint()):
        logger.warning(f"some commits are ordered by date{hint}")
    others = [known.get(commit) or Commit(commit, dates[commit]) for commit in off_branch]
    others.sort(key=lambda commit: (commit.date, commit.hash))
    # Commits older than every measured commit of the branch are its history before a rewrite.
    since = next((commit.date for commit in log if commit.hash in dates), float("inf"))
    timeline = Timeline()
    timeline.add_branch(name, log, others, {c.hash for c in known.values() if c.date >= since})
    for name, log in other_branches:
        earlier = [branch.positions for branch in timeline.branches]
        if any(c.hash in dates and not any(c.hash in seen for seen in earlier) for c in log):
            timeline.add_branch(name, log, [], set())
    return timeline


def _read_first_parent_logs(repository: Repository) -> dict[str, list[Commit]]:
    logs = {}
    for name in repository.list_branches():
        try:
            tip = repository.get_branch_tip(name)
        except InputError as error:
            logger.warning(f"skipping a configured branch: {error}")
            continue
        # Commits that were fetched and not yet merged belong to the branch too.
        remote = repository.find_hash(f"refs/remotes/origin/{name}") or tip
        if remote != tip and not repository.list_commits("--max-count=1", f"{remote}..{tip}"):
            tip = remote
        logs[name] = repository.list_commits("--first-parent", "--reverse", tip)
    return logs
