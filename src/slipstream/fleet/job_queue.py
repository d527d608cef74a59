"""The pending jobs of one machine and environment, split by commit and by device."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

from ..common.errors import WorkError
from ..measure.plan import CaseKey, Job, filter_work, iter_keys
from ..measure.planner import MachinePlan
from ..measure.recorder import JobRecorder, JobResult
from .placement import Placement

# A device that ran further ahead would gain nothing, and its host would keep a build for each.
MAX_ACTIVE_COMMITS = 4
# The key of a job without cases, which only records that the commit does not build.
_NO_CASE: CaseKey = ("", ())


@dataclass(eq=False)
class ActiveCommit:
    """A commit whose cases are being measured."""

    index: int  # in the plan
    sequence_number: int  # in the order of activation
    pending: set[CaseKey]
    result: JobResult
    running_count: int = 0
    is_built: bool = False  # on any device
    reuse_checked: set[CaseKey] = field(default_factory=set)  # against identical builds
    # By device. These count as running until the commit or the host is known to be at fault.
    failed_builds: list[tuple[str, JobRecorder, WorkError]] = field(default_factory=list)


def count_missing_commits(plan: MachinePlan) -> Counter[CaseKey]:
    """Return how many commits lack each case."""
    return Counter(key for job in plan.jobs.values() for key in _list_keys(job))


class JobQueue:
    """`read_values` returns the values of the commit at an index, to guide the commit order."""

    def __init__(
        self, plan: MachinePlan, placement: Placement, read_values: Callable[[int], list[float]]
    ) -> None:
        from ..measure.commit_order import CommitOrder

        self.plan, self.placement = plan, placement
        self._order = CommitOrder(len(plan.commits), plan.jobs, read_values)
        self.active: list[ActiveCommit] = []
        self._activated_count = 0
        self.excluded: set[CaseKey] = set()
        self.progress = Counter[str]()  # the sequence number of each device's latest commit

    @property
    def is_done(self) -> bool:
        return not self.active and not self._order

    def take_job(self, device: str) -> tuple[ActiveCommit, Job] | None:
        while True:
            self.placement.assign_chunk(device)
            for commit in self.active:
                if keys := commit.pending & self.placement.cases[device]:
                    commit.pending -= keys
                    commit.running_count += 1
                    self.progress[device] = commit.sequence_number
                    job = commit.result.job
                    return commit, replace(job, work=filter_work(job.work, keys))
            # A device without cases would fix the order before the values that guide it are known.
            may_activate = not self.active or self.placement.cases[device]
            if self._order and len(self.active) < MAX_ACTIVE_COMMITS and may_activate:
                self._activate_commit(self._order.pop_next())
            elif not self.placement.assign_chunk(device):
                return None

    def finish_job(self, commit: ActiveCommit, recorder: JobRecorder) -> None:
        """Count what the job measured, and queue its unfinished cases again."""
        commit.running_count -= 1
        commit.is_built |= recorder.is_built
        commit.pending |= recorder.unfinished
        commit.result.merge_result(recorder.result)
        self.placement.update_durations(recorder.durations)
        self.exclude_cases(())

    def exclude_cases(self, keys: Collection[CaseKey]) -> None:
        """Leave `keys`, and the cases that were excluded before, out of every commit."""
        self.excluded.update(keys)
        for commit in self.active:
            commit.result.unmeasured += commit.pending & self.excluded
            commit.pending -= self.excluded

    def pop_finished_commits(self) -> list[JobResult]:
        finished = [c for c in self.active if not (c.pending or c.running_count)]
        for commit in finished:
            self.active.remove(commit)
            self._order.record_measured(commit.index)
        return [commit.result for commit in finished]

    def list_partial_results(self) -> list[JobResult]:
        return [c.result for c in self.active if c.result.measured_count or c.result.failures]

    def _activate_commit(self, index: int) -> None:
        job, self._activated_count = self.plan.jobs[index], self._activated_count + 1
        keys = set(_list_keys(job))
        self.active.append(ActiveCommit(index, self._activated_count, keys, JobResult(job)))
        self.exclude_cases(())


def _list_keys(job: Job) -> list[CaseKey]:
    return list(iter_keys(job.work)) or [_NO_CASE]
