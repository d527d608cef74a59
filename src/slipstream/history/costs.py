"""The time that one run spent on each case, its growth over the history, and each case's noise."""

import itertools
import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from ..common.cases import Case, format_case_name, select_cases
from ..store.directory import get_min_change, get_parameter_names, get_unit
from ..store.measurement import Measurement, Status
from ..store.result_file import ResultFile, is_imported
from ..store.row import Row, is_finite_number

# A change is detectable at about three standard deviations, so at this noise only a large one is.
_MAX_NOISE, DETECTABLE_SIGMAS = 0.1, 3
# A case is oversized if it takes this many times the median, and this fraction of the total.
_OVERSIZED_FACTOR, _OVERSIZED_FRACTION, _MAX_OVERSIZED_CASES = 3, 0.02, 10
# Assumed if a tool reports the standard deviation of its calls, but not their count.
_DEFAULT_CALL_COUNT = 10
_MIN_RUNS_FOR_NOISE = 5
# In standard deviations of normal values: the median of |x - y|, and half of a 99% interval.
_MEDIAN_DIFFERENCE, _Z_99 = 0.954, 2.576

_Suite = dict[str, dict[str, Any]]


class EarlierResults(NamedTuple):
    """Earlier results of the same machine and environment, oldest first."""

    recent: list[ResultFile]
    milestones: list[ResultFile]  # spread over the whole history


@dataclass
class CaseCost:
    """The seconds spent on one case, and its `noise` as a relative standard deviation."""

    benchmark: str
    case: Case
    unit: str
    measurement: Measurement
    seconds: float | None  # including setup
    measuring: float | None
    noise: float | None = None
    noise_source: str = ""
    is_too_noisy: bool = False

    @property
    def name(self) -> str:
        return format_case_name(self.benchmark, self.case)

    @property
    def setup(self) -> float | None:
        """The seconds spent outside the benchmark itself, such as on starting its process."""
        return None if self.measuring is None else (self.seconds or 0) - self.measuring


@dataclass
class RunCost:
    """The time spent by one run. Cases, benchmarks and parameter values are costliest first."""

    result_file: ResultFile
    cases: list[CaseCost]
    earlier: list["RunCost"]  # oldest first
    suite: _Suite

    @cached_property
    def seconds(self) -> float:
        return sum_seconds(self.cases)

    @cached_property
    def benchmarks(self) -> dict[str, list[CaseCost]]:
        groups: dict[str, list[CaseCost]] = {}
        for cost in self.cases:
            groups.setdefault(cost.benchmark, []).append(cost)
        return dict(sorted(groups.items(), key=lambda item: -sum_seconds(item[1])))

    @cached_property
    def oversized_cases(self) -> list[CaseCost]:
        durations = [cost.seconds for cost in self.cases if cost.seconds is not None]
        median = statistics.median_low(durations or [0])
        limit = max(_OVERSIZED_FACTOR * median, _OVERSIZED_FRACTION * self.seconds)
        return [c for c in self.cases[:_MAX_OVERSIZED_CASES] if c.seconds and c.seconds >= limit]

    def get_task_seconds(self, task: str) -> float | None:
        """Return the duration in asv's header for `task`, which is "build" or "setup_cache"."""
        durations = self.result_file.header.get("durations", {}).items()
        return sum(_get_positive(d) for key, d in durations if key.startswith(f"<{task}")) or None

    def sum_by_parameter(self, benchmark: str) -> dict[str, dict[str, float]]:
        """Return the seconds spent on each value of each parameter of `benchmark`."""
        costs, names = self.benchmarks[benchmark], get_parameter_names(benchmark, self.suite)
        parameter_count, by_parameter = len(costs[0].case), {}
        for index in range(parameter_count):
            totals: dict[str, float] = {}
            for cost in costs:
                totals[cost.case[index]] = totals.get(cost.case[index], 0) + (cost.seconds or 0)
            name = names[index] if len(names) == parameter_count else f"parameter {index + 1}"
            by_parameter[name] = dict(sorted(totals.items(), key=lambda item: -item[1]))
        return by_parameter

    def compute_growth(self, costs: Sequence[CaseCost]) -> float | None:
        """Return the ratio of `costs` to the oldest run, over the cases that succeeded in both."""
        pairs = [(cost, old) for cost in costs if (old := self.find_oldest_cost(cost))]
        current, oldest = (sum_seconds([pair[side] for pair in pairs]) for side in (0, 1))
        return _get_positive(current / oldest) or None if oldest else None

    def find_oldest_cost(self, cost: CaseCost) -> CaseCost | None:
        if not self.earlier or cost.measurement.status is not Status.OK:
            return None
        return self.earlier[0].successful_cases.get((cost.benchmark, cost.case))

    @cached_property
    def successful_cases(self) -> dict[tuple[str, Case], CaseCost]:
        return {(c.benchmark, c.case): c for c in self.cases if c.measurement.status is Status.OK}


def compute_run_cost(
    file: ResultFile, earlier: EarlierResults, suite: _Suite, patterns: Sequence[str]
) -> RunCost:
    runs = [RunCost(f, _list_costs(f, suite, patterns), [], suite) for f in earlier.milestones]
    costs = _list_costs(file, suite, patterns)
    for cost in costs:
        min_delta = get_min_change(cost.benchmark, suite)
        _set_noise(cost, file.rows[cost.benchmark], earlier.recent, min_delta)
    return RunCost(file, costs, [run for run in runs if run.seconds], suite)


def sum_seconds(costs: Sequence[CaseCost]) -> float:
    return sum(cost.seconds or 0 for cost in costs)


def _list_costs(file: ResultFile, suite: _Suite, patterns: Sequence[str]) -> list[CaseCost]:
    cases, costs = {name: row.cases for name, row in sorted(file.rows.items())}, []
    for name, matches in select_cases(cases, patterns).items():
        row_costs, selected = _compute_row_costs(file, name, get_unit(name, suite)), set(matches)
        costs += [cost for cost in row_costs if cost.case in selected]
    return sorted(costs, key=lambda cost: -(cost.seconds or 0))


def _compute_row_costs(file: ResultFile, name: str, unit: str) -> Iterator[CaseCost]:
    """Stock asv times only a whole row, so the time outside its samples is divided equally."""
    row, is_native = file.rows[name], not is_imported(file.environment)
    measurements = {case: m for case in row.case_indexes if (m := row.get(case))}
    is_timing = is_native and unit == "seconds"
    sampled = {c: _sum_samples(row, c, m) if is_timing else 0 for c, m in measurements.items()}
    asv_cases = [case for case, m in measurements.items() if is_native and not m.context]
    row_seconds = _get_positive(row.columns.get("duration"))
    remaining = row_seconds - sum(m.duration for m in measurements.values())
    overhead = max(remaining - sum(sampled[case] for case in asv_cases), 0) / max(len(asv_cases), 1)
    for case, measurement in measurements.items():
        seconds: float | None = _get_positive(measurement.duration)
        if is_native and not measurement.context:
            seconds = sampled[case] + overhead or None
        elif not (is_native or seconds or measurement.value == 0):
            seconds = None  # the imported format has no duration
        measuring = min(_get_positive(measurement.measuring) or sampled[case], seconds or 0)
        if seconds or measurement.status is Status.OK:
            yield CaseCost(name, case, unit, measurement, seconds, measuring * is_native or None)


def _sum_samples(row: Row, case: Case, measurement: Measurement) -> float:
    count = _get_positive(row.get_cell("stats_repeat", case))
    seconds = sum(measurement.samples) or _get_positive(measurement.value) * count
    return _get_positive(seconds * _get_positive(measurement.number))


def _get_positive(value: Any) -> float:
    """Return `value` if it is a plausible duration or count, else 0, so that sums stay finite."""
    return float(value) if is_finite_number(value) and 0 < value < 1e30 else 0


def _set_noise(cost: CaseCost, row: Row, recent: list[ResultFile], min_delta: float) -> None:
    """Set the noise of `cost` from the first available source: commits, processes or samples."""
    measurement = cost.measurement
    if not (value := measurement.value):
        return
    # A value reused from an identical build is not an independent measurement.
    rows = (old.rows.get(cost.benchmark) for old in recent if not old.same_as)
    cells = (r.get_cell("result", cost.case) for r in rows if r and r.version == row.version)
    low, high = (_get_positive(row.get_cell(f"stats_ci_99_{end}", cost.case)) for end in "ab")
    interval_noise = (math.log(high) - math.log(low)) / 2 / _Z_99 if 0 < low <= high else None
    stdev, count = (_get_positive(measurement.summary.get(key)) for key in ("stdev", "count"))
    standard_error = stdev / math.sqrt(count or _DEFAULT_CALL_COUNT)
    estimates = {
        "commits": _estimate_run_noise([*filter(is_finite_number, cells), value]),
        "processes": _estimate_process_noise(measurement.samples, measurement.processes),
        "samples": interval_noise or standard_error / abs(value) or None,
    }
    for source, noise in estimates.items():
        if noise is not None and is_finite_number(noise):
            cost.noise, cost.noise_source = noise, source
            is_relevant = DETECTABLE_SIGMAS * noise * abs(value) > min_delta
            cost.is_too_noisy = noise >= _MAX_NOISE and is_relevant
            return


def _estimate_run_noise(values: Sequence[float]) -> float | None:
    """Use the median absolute successive difference of the logarithms, which is robust to steps."""
    if len(values) < _MIN_RUNS_FOR_NOISE or min(values) <= 0:
        return None
    logs = map(math.log, values)
    return statistics.median(abs(b - a) for a, b in itertools.pairwise(logs)) / _MEDIAN_DIFFERENCE


def _estimate_process_noise(samples: Sequence[float], counts: Sequence[int]) -> float | None:
    """Use the standard deviation of the log medians, with `counts[i]` samples from process i."""
    edges = itertools.accumulate(map(int, counts), initial=0)
    groups = (samples[start:end] for start, end in itertools.pairwise(edges))
    medians = [statistics.median(group) for group in groups if group]
    if len(medians) < 2 or min(medians) <= 0:
        return None
    return statistics.stdev(map(math.log, medians))
