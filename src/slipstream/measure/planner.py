"""Plans a run: which commits, which cases, and what each machine still lacks of them."""

import itertools
import logging
import math
from collections import Counter
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

from ..common.cases import Benchmark, expand_params, format_case_name, select_cases
from ..common.errors import InputError, WorkError
from ..common.files import compute_digest, remove_partial_files
from ..common.text import format_count
from ..project.attributes import override_entry
from ..project.config import Config
from ..project.git import Commit, Repository
from ..project.ranges import resolve_range, sample_evenly, sample_pending
from ..runners.asv.data_files import DataFileIndex
from ..runners.asv.discovery import DiscoveredSuite, create_no_match_error, get_suite_directory
from ..runners.asv.helpers import HelperCodeIndex
from ..store.directory import ResultsDirectory, UnfinishedCommits
from ..store.measurement import DATA_SEPARATOR
from ..store.result_file import ResultFile, is_imported
from . import plan as planning
from .machine import Machine
from .plan import GPU_CRASH_REASON, CaseKey, Job, RerunPolicy, Work, filter_work, iter_keys

logger = logging.getLogger(__name__)
_DiscoverFunction = Callable[[str], Generator[Any, Any, DiscoveredSuite]]

_DISCOVERY_ATTEMPTS = 3  # a module that imports at none of this many commits is considered broken
# These end at the latest measured commit, which is the first that a run measures.
_OPEN_RANGES = ("NEW", "PUSHED")


@dataclass(frozen=True)
class RunRequest:
    """The options of `slipstream run` that select what to measure."""

    range: str | None = None
    steps: int | None = None
    patterns: Sequence[str] = ()
    environments: Sequence[str] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    rerun_policy: RerunPolicy = RerunPolicy.NOTHING
    is_repeat: bool = False  # when rerunning everything, add to the results instead of replacing
    shard: tuple[int, int] = 1, 1  # (number from 1, count)
    rebalances: bool = False

    @property
    def fills_gaps(self) -> bool:
        """Whether `steps` samples the commits that lack results, instead of the whole range.

        Shards have different results, and would select different commits.
        """
        is_rerun = self.rerun_policy is RerunPolicy.EVERYTHING
        is_fixed = is_rerun or self.shard[1] > 1 or self.range in _OPEN_RANGES
        return self.steps is not None and not is_fixed


@dataclass
class MachinePlan:
    """What one machine lacks in one environment."""

    machine: str
    environment: str
    commits: list[Commit]
    selected: Work
    jobs: dict[int, Job] = field(default_factory=dict)  # by index in `commits`
    prior_failure_count: int = 0
    # For each commit that has a result file, the number of its outdated results by reason.
    outdated_counts: dict[Commit, Counter[str]] = field(default_factory=dict)

    def restrict_commits(self, commits: list[Commit]) -> None:
        jobs = {job.commit: job for job in self.jobs.values()}
        self.commits = commits
        self.jobs = {index: jobs[commit] for index, commit in enumerate(commits) if commit in jobs}


class Planner:
    """Selects a request's commits and cases, and subtracts the stored results."""

    def __init__(self, config: Config, request: RunRequest) -> None:
        self._config, self._request = config, request
        self._helpers = HelperCodeIndex(get_suite_directory(config))  # checked before anything slow
        excluded = [*config.output_directories, config.path.resolve()]
        self._data_files = DataFileIndex(get_suite_directory(config), excluded)
        self.repository = Repository(config)
        self.repository.update_mirror()
        results_path = config.get_directory("results_dir")
        self.results = ResultsDirectory(results_path, is_repeat=request.is_repeat)
        self._commits: dict[str, list[Commit]] = {}

    def get_commits(self, machine: str) -> list[Commit]:
        """Return the commits to plan. With `fills_gaps`, `create_plans` samples them later."""
        if machine not in self._commits:
            self._commits[machine] = self._select_commits(machine)
        return self._commits[machine]

    def discover_suite(
        self, machine: str, environment: str, discover_at: _DiscoverFunction
    ) -> Generator[Any, Any, DiscoveredSuite | None]:
        """Return the most complete suite among a few commits, or None if no commit builds.

        This is a coroutine, since `discover_at` may wait for an executor.
        """
        suites: list[DiscoveredSuite] = []
        for commit in self._list_discovery_commits(machine, environment):
            try:
                suites.append((yield from discover_at(commit)))
            except WorkError:
                continue
            if not suites[-1].broken_modules or len(suites) == _DISCOVERY_ATTEMPTS:
                break
        return max(suites, key=lambda s: (len(s.benchmarks), -len(s.broken_modules)), default=None)

    def save_benchmarks(self, suites: Sequence[DiscoveredSuite]) -> dict[str, WorkError]:
        """Store the list of benchmarks, and return the modules that cannot be imported."""
        broken = {name: error for suite in suites for name, error in suite.broken_modules.items()}
        if suites:
            benchmarks = [b for suite in reversed(suites) for b in suite.benchmarks.values()]
            labels = {k: v for k, v in self._request.attributes.items() if k != "version"}
            for suite in suites[:1] if labels else ():  # such as `-a unit`
                selected = (suite.benchmarks[b.name] for b, _ in self._select_cases(suite))
                benchmarks += [override_entry(benchmark, labels) for benchmark in selected]
            # A suite may define fewer benchmarks at an old commit.
            is_current = all(suite.commit in self._current_commits for suite in suites)
            self.results.save_benchmarks(benchmarks, is_complete=is_current and not broken)
            if not broken and not any(map(self._select_cases, suites)):
                raise create_no_match_error(self._config, self._request.patterns)
        return broken

    def create_plans(
        self, targets: Sequence[tuple[Machine, str, DiscoveredSuite | None]]
    ) -> list[MachinePlan]:
        """Return a plan for each machine and environment, given the suite discovered there."""
        plans = [self._create_plan(*target) for target in targets]
        if plans and self._request.steps and self._request.fills_gaps:
            # One sample serves all plans, so that their results stay comparable.
            pending = {job.commit for plan in plans for job in plan.jobs.values()}
            started = {commit for plan in plans for commit in plan.outdated_counts}
            commits = sample_pending(plans[0].commits, self._request.steps, pending, started)
            for plan in plans:
                plan.restrict_commits(commits)
        for plan in plans:
            counts = (plan.outdated_counts.get(commit, Counter()) for commit in plan.commits)
            for reason, result_count in sum(counts, Counter[str]()).items():
                logger.warning(f"replacing {format_count(result_count, 'stored result')}: {reason}")
        return plans

    def _create_plan(
        self, machine: Machine, environment: str, suite: DiscoveredSuite | None
    ) -> MachinePlan:
        remove_partial_files(self.results.path / machine.name)
        selected = self._select_shard(self._select_cases(suite)) if suite else []
        plan = MachinePlan(machine.name, environment, self.get_commits(machine.name), selected)
        request, packages = self._request, suite.environment_packages if suite else frozenset()
        conditions = planning.RunConditions(bool(machine.gpus), request.attributes, packages)
        missing_work, crash_keys = {}, set[CaseKey]()
        for index, commit in enumerate(plan.commits):
            stored = self._read_results(plan, commit)
            missing = planning.find_missing(selected, stored, request.rerun_policy, conditions)
            missing_work[index], failed = missing.work, missing.failed
            if stored:
                plan.outdated_counts[commit] = Counter(missing.outdated.values())
            plan.prior_failure_count += len(failed)
            crash_keys |= {key for key, reason in failed.items() if reason == GPU_CRASH_REASON}
        if crash_keys:
            others = f" and {len(crash_keys) - 1} more" if len(crash_keys) > 1 else ""
            names = format_case_name(*min(crash_keys)) + others
            logger.warning(f"leaving out {names}: {GPU_CRASH_REASON} in an earlier run")
        for index, work in missing_work.items():
            work = filter_work(work, set(iter_keys(work)) - crash_keys) if crash_keys else work
            # If no commit builds, the cases are unknown, and the job records the build failure.
            if work or not suite:
                plan.jobs[index] = Job(plan.commits[index], environment, work)
        if plan.jobs and request.range in _OPEN_RANGES:
            self._get_unfinished(machine.name).save(commit.hash for commit in plan.commits)
        return plan

    def clear_unfinished(self, machines: Sequence[str]) -> None:
        for machine in machines if self._request.range in _OPEN_RANGES else ():
            self._get_unfinished(machine).clear()

    def read_values(self, plan: MachinePlan, index: int) -> list[float]:
        """Return the value of each selected case at commit `index`, or NaN."""
        if (stored := self._read_results(plan, plan.commits[index])) is None:
            return [math.nan for _ in iter_keys(plan.selected)]
        results = (stored.get_measurement(b, case) for b, cases in plan.selected for case in cases)
        return [math.nan if m is None or m.value is None else m.value for m in results]

    def _read_results(self, plan: MachinePlan, commit: Commit) -> ResultFile | None:
        """Return a commit's results, including those reused from identical builds."""
        if stored := self.results.read_result(plan.machine, commit.hash, plan.environment):
            self.results.fill_from_identical_builds(stored)
        return stored

    def _select_commits(self, machine: str) -> list[Commit]:
        spec, repository, results = self._request.range, self.repository, self.results
        # As in asv, EXISTING selects the commits that any machine has measured.
        machine_filter = "" if spec == "EXISTING" else machine
        get_files_by_hash = cache(results.index_by_short_hash)

        def list_measured(prefix: str) -> set[str]:
            names = get_files_by_hash().get(prefix[:8], []) if prefix else None
            files = results.iter_results(machine=machine_filter, commit=prefix, file_names=names)
            native = (file for file in files if not is_imported(file.environment))
            return {f.commit for f in native if spec == "EXISTING" or self._has_shard_data(f)}

        commits = resolve_range(repository, spec, list_measured)
        if spec in ("ALL", "NEW") and (hint := repository.get_shallow_hint()):
            logger.warning(f"{spec} may lack commits{hint}")
        if not self._request.fills_gaps:
            commits = sample_evenly(commits, self._request.steps or len(commits))
        if spec in _OPEN_RANGES:
            commits += repository.load_commits(self._get_unfinished(machine).load())
        return list(dict.fromkeys(commits))

    def _get_unfinished(self, machine: str) -> UnfinishedCommits:
        request = self._request
        key = compute_digest(request.patterns, request.environments, request.shard)
        return UnfinishedCommits(self.results.path / machine, key)

    def _list_discovery_commits(self, machine: str, environment: str) -> list[str]:
        """The first commit to measure is built anyway. HEAD and the tips suit the suite best."""
        commits, request = self.get_commits(machine), self._request
        if request.steps and request.fills_gaps:  # or a broken build is tried at every commit
            commits = sample_evenly(commits, request.steps)
        first, *others = (commit.hash for commit in commits)
        stored = self.results.read_result(machine, first, environment)
        preferred = [] if stored and stored.build_failure else [first]
        return list(dict.fromkeys([*preferred, *self._current_commits, *others, first]))

    @cached_property
    def _current_commits(self) -> list[str]:
        try:
            tips = self.repository.list_branch_tips()
        except InputError:  # the range need not be on a configured branch
            tips = []
        return [commit for commit in (self.repository.find_hash("HEAD"), *tips) if commit]

    def _select_cases(self, suite: DiscoveredSuite) -> Work:
        overrides = self._request.attributes
        benchmarks = {name: override_entry(b, overrides) for name, b in suite.benchmarks.items()}
        cases = {name: expand_params(benchmark.params) for name, benchmark in benchmarks.items()}
        selected = select_cases(cases, self._request.patterns)
        work = [(benchmarks[name], selected[name]) for name in selected]
        # Keep together the benchmarks that share a `setup_cache` or an import.
        return sorted(work, key=lambda item: (item[0].cache_key, item[0].module, item[0].name))

    def _is_in_shard(self, key: CaseKey) -> bool:
        """A case belongs to one shard at every commit, so it stays on one runner."""
        number, total = self._request.shard
        return total == 1 or int(compute_digest(format_case_name(*key)), 16) % total == number - 1

    def _has_shard_data(self, stored: ResultFile) -> bool:
        """Another shard's results do not make a commit measured."""
        if self._request.shard[1] == 1:
            return True
        self.results.fill_from_identical_builds(stored)
        keys = ((name, c) for name, row in stored.rows.items() for c in row.cases if row.get(c))
        return any(map(self._is_in_shard, keys))

    def _select_shard(self, work: Work) -> Work:
        work = filter_work(work, set(filter(self._is_in_shard, iter_keys(work))))
        return [(replace(b, helpers=self._compute_helpers(b)), cases) for b, cases in work]

    def _compute_helpers(self, benchmark: Benchmark) -> str:
        texts = [*self._helpers.find_code(benchmark), *itertools.chain(*benchmark.params)]
        digests = self._helpers.compute_digest(benchmark), self._data_files.compute_digest(texts)
        return DATA_SEPARATOR.join(filter(None, digests))
