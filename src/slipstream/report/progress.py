"""Shows the progress of `run`: a bar on a terminal, and plain lines in a log."""

import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from tqdm import tqdm

from ..common.errors import WorkError
from ..common.text import format_count, format_duration, format_failure
from ..measure.plan import Job
from ..measure.recorder import JobResult
from .worker_progress import WorkerProgress

_MAX_LISTED_REASONS = 10


class RemainingTimeEstimator:
    """Uses each benchmark's mean time per case so far, or the overall mean if it has none yet."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self._pending_cases = defaultdict[str, float](float)
        self._measured_cases = defaultdict[str, float](float)
        self._seconds = defaultdict[str, float](float)
        self._pending_builds, self._finished_builds, self._build_seconds = len(jobs), 0, 0.0
        for job in jobs:
            for benchmark, cases in job.work:
                self._pending_cases[benchmark.name] += len(cases)

    def record_build(self, seconds: float) -> None:
        self._pending_builds -= 1
        self._finished_builds += 1
        self._build_seconds += seconds

    def record_cases(self, benchmark: str, case_count: float, seconds: float) -> None:
        self._pending_cases[benchmark] -= case_count
        self._measured_cases[benchmark] += case_count
        self._seconds[benchmark] += seconds

    def drop_cases(self, benchmarks: Iterable[str], *, drop_build: bool) -> None:
        """Remove one pending case per item of `benchmarks`, and optionally one pending build."""
        self._pending_builds -= drop_build
        for name in benchmarks:
            self._pending_cases[name] -= 1

    def estimate_seconds(self, elapsed_seconds: float) -> float | None:
        """Assume that the devices keep the parallelism that they have had so far."""
        if not (measured := self._measured_cases):
            return None
        means = {name: self._seconds[name] / number for name, number in measured.items()}
        overall_mean = (total_seconds := sum(self._seconds.values())) / sum(measured.values())
        cases = sum(n * means.get(name, overall_mean) for name, n in self._pending_cases.items())
        builds = self._pending_builds * self._build_seconds / max(self._finished_builds, 1)
        parallelism = total_seconds / max(elapsed_seconds - self._build_seconds, 1e-3)
        return max(cases / max(parallelism, 1) + builds, 0)


@dataclass
class RunSummary:
    """What a run covered and measured."""

    machines: list[str] = field(default_factory=list)
    commit_count: int = 0
    results: list[JobResult] = field(default_factory=list)
    prior_failure_count: int = 0
    is_over_budget: bool = False
    is_partial: bool = False  # some cases belong to other shards, or failed in an earlier run


class RunProgress(WorkerProgress):
    """Prints each finished job, the remaining time and a final summary."""

    def __init__(self) -> None:
        super().__init__(sys.stdout)
        self._estimator = RemainingTimeEstimator([])
        self._jobs: list[Job] = []
        self._finished_cases = self._total_cases = 0.0
        self._last_event_times: dict[str, float] = {}
        self._builds: set[tuple[str, str]] = set()  # commit hash and environment
        self._show_environment = False
        self._plan_time = self.start_time
        self.is_complete = True

    def on_blocking_error(self, description: str, error: WorkError) -> None:
        self.is_complete = False
        self.on_activity(format_failure(f"{description}: {error.reason}", error.output))

    def on_planned(self, jobs: Sequence[Job], machine: str, device_count: int) -> None:
        if not jobs:
            return
        case_count = sum(job.case_count for job in jobs)
        cases = format_count(case_count, "case")
        commits = format_count(len({job.commit for job in jobs}), "commit")
        devices = f", with {device_count} devices" if device_count > 1 else ""
        self._print_text(f"Measuring {cases} of {commits} on {machine}{devices}")
        self._jobs += jobs
        self._total_cases += case_count
        self._estimator, self._plan_time = RemainingTimeEstimator(self._jobs), time.monotonic()
        self._show_environment = len({job.environment for job in self._jobs}) > 1

    def on_job_started(self, worker: str, job: Job) -> None:
        self._restart_timer(worker)
        self._activities[worker] = f"{job.commit.hash[:8]} building"
        self._draw_on_event()

    def on_benchmark_started(self, worker: str, job: Job, benchmark: str) -> None:
        seconds = self._restart_timer(worker)
        if (job.commit.hash, job.environment) not in self._builds:
            self._builds.add((job.commit.hash, job.environment))
            self._estimator.record_build(seconds)
        self._activities[worker] = f"{job.commit.hash[:8]} {benchmark}"
        self._draw_on_event()

    def on_progress(self, worker: str, benchmark: str, case_count: float) -> None:
        self._finished_cases += case_count
        self._estimator.record_cases(benchmark, case_count, self._restart_timer(worker))
        self._draw_on_event()

    def on_commit_finished(self, result: JobResult) -> None:
        job, text = result.job, _format_case_counts([result])
        if result.build_failure:
            text = f"{text}; " if result.measured_count else ""
            text += f"does not build: {result.build_failure.reason}"
        if result.same_as:
            note = f"its build is identical to that of {result.same_as[0][:8]}"
            all_reused = len(result.unmeasured) == job.case_count
            text = f"{note}; not measured again" if all_reused else f"{text}; for the rest, {note}"
        environment = f" in {job.environment}" if self._show_environment else ""
        self._finished_cases += len(result.unmeasured)
        unbuilt = (job.commit.hash, job.environment) not in self._builds
        self._estimator.drop_cases((name for name, _ in result.unmeasured), drop_build=unbuilt)
        # Without a bar, each line starts with the progress.
        show_progress = self._total_cases and not self._is_terminal
        prefix = f"[{self._format_headline()}] " if show_progress else ""
        heading = f"{prefix}{job.commit.title}{environment}: {text}"
        self._print_text("\n    ".join([heading, *_format_reasons(result.failures)]))

    def print_summary(self, summary: RunSummary) -> None:
        self.close()
        self._print_text(self._format_summary(summary))
        if any(result.build_failure or result.failures for result in summary.results):
            self.is_complete = False
            self._print_text("`slipstream show REV --output` prints the output of each failure.")
        if summary.prior_failure_count:
            cases = format_count(summary.prior_failure_count, "case")
            self._print_text(f"{cases} failed in an earlier run; --retry-failed tries again.")

    def _format_summary(self, summary: RunSummary) -> str:
        results, elapsed = summary.results, format_duration(time.monotonic() - self.start_time)
        counts = _format_case_counts(results)
        if reused_count := sum(bool(result.same_as) for result in results):
            counts += f"; {format_count(reused_count, 'identical build')}"
        if unbuilt_count := sum(result.build_failure is not None for result in results):
            counts += f"; {format_count(unbuilt_count, 'commit')} did not build"
        if summary.is_over_budget:
            advice = "To resume, run the same command without --force."
            advice = advice if results else "No case could finish; use a larger --budget."
            return f"The budget is spent after {elapsed}: {counts}. {advice}"
        if results:
            return f"Done in {elapsed}: {counts}."
        if not self.is_complete:
            return "Nothing was measured."
        if not summary.commit_count:
            return "Nothing to do: the range has no commits."
        machines = " and ".join(summary.machines)
        commits = format_count(summary.commit_count, "commit")
        verb = "has" if len(summary.machines) == 1 else "have"
        cases = "every assigned case" if summary.is_partial else "every case"
        return f"Nothing to do: {machines} {verb} results for {cases} of {commits}."

    def _restart_timer(self, worker: str) -> float:
        """Return the seconds since the previous event of `worker`."""
        now = time.monotonic()
        previous, self._last_event_times[worker] = self._last_event_times.get(worker, now), now
        return now - previous

    def _format_headline(self) -> str:
        if not self._total_cases:
            return ""
        seconds = self._estimator.estimate_seconds(time.monotonic() - self._plan_time)
        remaining = "estimating" if seconds is None else f"{format_duration(seconds)} left"
        fraction = min(self._finished_cases / self._total_cases, 1)
        bar = tqdm.format_meter(fraction, 1, 0, bar_format=" |{bar:20}|")
        return f"{fraction:4.0%}{bar if self._is_terminal else ','} {remaining}"


def _format_case_counts(results: Sequence[JobResult]) -> str:
    skipped, failed = sum(r.skipped_count for r in results), sum(len(r.failures) for r in results)
    text = f"{sum(r.measured_count for r in results)} measured"
    return text + f", {skipped} skipped" * bool(skipped) + f", {failed} failed" * bool(failed)


def _format_reasons(failures: dict[str, str]) -> list[str]:
    """Return a line for each distinct reason in `failures`, which maps case names to reasons."""
    cases = defaultdict(list)
    for name, reason in sorted(failures.items()):
        cases[reason].append(name)
    lines = [
        f"{first}{f' and {len(others)} more' if others else ''}: {reason}"
        for reason, (first, *others) in cases.items()
    ]
    if (hidden_count := len(lines) - _MAX_LISTED_REASONS) > 0:
        lines[_MAX_LISTED_REASONS:] = [f"and {format_count(hidden_count, 'other reason')}"]
    return lines
