"""Formats the breakdown of a run's duration as tables and as JSON."""

import time
from collections.abc import Sequence
from typing import Any

from ..common.text import format_count, format_duration, format_quantity, format_table
from ..history.costs import DETECTABLE_SIGMAS, CaseCost, RunCost, sum_seconds
from ..store.measurement import Status

_MAX_BENCHMARKS, _MAX_SWEEPS, _MAX_VALUES, _MAX_NOISY_CASES = 15, 5, 3, 10
_TASK_LABELS = {"build": "The build", "setup_cache": "setup_cache"}


def serialize_costs(commit: str, runs: Sequence[RunCost]) -> dict[str, Any]:
    cases = [
        {
            "name": cost.name,
            "machine": run.result_file.machine,
            "environment": run.result_file.environment,
            "value": cost.measurement.value,
            "unit": cost.unit,
            **_sum_times([cost]),
            "noise": cost.noise,
            "too_noisy": cost.is_too_noisy,
            "shrink": any(cost is other for other in run.oversized_cases),
        }
        for run in runs
        for cost in run.cases
    ]
    summaries = [
        {
            "machine": run.result_file.machine,
            "environment": run.result_file.environment,
            **_sum_times(run.cases),
            **{task: run.get_task_seconds(task) for task in _TASK_LABELS},
            "benchmarks": [
                {"name": name, **_sum_times(costs), "parameters": run.sum_by_parameter(name)}
                | {"growth": run.compute_growth(costs)}
                for name, costs in run.benchmarks.items()
            ],
            "growth": [
                {"commit": r.result_file.commit, "cases": len(r.cases), "seconds": r.seconds}
                for r in (*run.earlier, run)
            ],
        }
        for run in runs
    ]
    return {"commit": commit, "cases": cases, "runs": summaries}


def format_cost(run: RunCost) -> str:
    parts = [_format_summary(run)]
    if run.seconds:
        parts += [_format_benchmarks(run), _format_parameters(run)]
        parts += [_format_growth(run), _format_slow_cases(run)]
    return "\n\n".join(filter(None, [*parts, _format_noisy_cases(run)]))


def _sum_times(costs: Sequence[CaseCost]) -> dict[str, float | None]:
    known = {
        key: [seconds for cost in costs if (seconds := getattr(cost, key)) is not None]
        for key in ("seconds", "setup", "measuring")
    }
    return {key: round(sum(times), 9) if times else None for key, times in known.items()}


def _format_summary(run: RunCost) -> str:
    title = f"{run.result_file.machine}, {run.result_file.environment}"
    times = _sum_times(run.cases)
    timed_count = sum(cost.seconds is not None for cost in run.cases)
    if timed_count:
        title += f": {_format_time(run.seconds)} for {format_count(timed_count, 'case')}"
    if times["measuring"]:
        title += f", with {_format_time(times['setup'])} of setup"
        title += f" and {_format_time(times['measuring'])} of measurement"
        other_seconds = run.seconds - times["measuring"] - (times["setup"] or 0)
        if other_seconds > run.seconds / 100:
            title += f"; {_format_time(other_seconds)} has no breakdown"
    lines = [title]
    for task, label in _TASK_LABELS.items():
        if seconds := run.get_task_seconds(task):
            lines.append(f"{label} took another {_format_time(seconds)}.")
    if any(cost.seconds and not cost.measurement.context for cost in run.cases):
        lines.append("Stock asv times whole benchmarks, so the time of each case is an estimate.")
    if untimed_count := len(run.cases) - timed_count:
        lines.append(f"No duration is recorded for {format_count(untimed_count, 'case')}.")
    return "\n".join(lines)


def _format_benchmarks(run: RunCost) -> str:
    def format_growth(name: str) -> str:
        if ratio := run.compute_growth(run.benchmarks[name]):
            return f"{ratio:.2f}×"
        return "" if name in run.earlier[0].benchmarks else "new"

    costly = [name for name, costs in run.benchmarks.items() if sum_seconds(costs)]
    names, rest = costly[:_MAX_BENCHMARKS], costly[_MAX_BENCHMARKS:]
    groups = [run.benchmarks[name] for name in names]
    others = [[cost for name in rest for cost in run.benchmarks[name]]] if rest else []
    times = [_sum_times(costs) for costs in groups + others]
    columns = {
        "benchmark": names + [f"and {len(rest):,} more"] * len(others),
        "cases": [f"{len(costs):,}" for costs in groups + others],
        "time": [_format_time(sums["seconds"]) for sums in times],
        "share": [f"{sum_seconds(costs) / run.seconds:.0%}" for costs in groups + others],
        "setup": [_format_time(sums["setup"]) for sums in times],
        "measurement": [_format_time(sums["measuring"]) for sums in times],
    }
    if run.earlier:
        since = f"since {run.earlier[0].result_file.commit[:8]}"
        columns[since] = [*map(format_growth, names), *[""] * len(others)]
    return format_table(columns, left_aligned=["benchmark"])


def _format_parameters(run: RunCost) -> str:
    sweeps = [name for name, costs in run.benchmarks.items() if costs[1:] and sum_seconds(costs)]
    rows = []
    for name in sweeps[:_MAX_SWEEPS]:
        seconds = sum_seconds(run.benchmarks[name])
        for parameter, values in run.sum_by_parameter(name).items():
            shares = [f"{value}: {part / seconds:.0%}" for value, part in values.items()]
            more = [f"{len(shares) - _MAX_VALUES:,} more"] * (len(shares) > _MAX_VALUES)
            if len(shares) > 1:
                rows.append((name, parameter, "; ".join(shares[:_MAX_VALUES] + more)))
    names = ["benchmark", "parameter", "share of its time"]
    return _format_block("By parameter", names, rows, left=names)


def _format_growth(run: RunCost) -> str:
    if not run.earlier:
        return ""
    rows = [
        (r.result_file.commit[:8], _format_date(r), f"{len(r.cases):,}", _format_time(r.seconds))
        for r in (*run.earlier, run)
    ]
    ratio = run.compute_growth(run.cases)
    added = [c for c in run.cases if not run.find_oldest_cost(c)]
    parts = [f"{ratio:.2f}× for the cases that succeeded in both runs"] if ratio else []
    if added:
        parts += [f"{_format_time(sum_seconds(added))} in {format_count(len(added), 'other case')}"]
    title = f"Growth since {run.earlier[0].result_file.commit[:8]}: {', and '.join(parts)}"
    return _format_block(title, ["commit", "date", "cases", "time"], rows, left=["commit", "date"])


def _format_slow_cases(run: RunCost) -> str:
    if not run.oversized_cases:
        return "No case stands out as worth shrinking."
    rows = [
        (c.name, _format_time(c.seconds), f"{sum_seconds([c]) / run.seconds:.0%}", _explain_cost(c))
        for c in run.oversized_cases
    ]
    share = sum_seconds(run.oversized_cases) / run.seconds
    title = f"To shrink: {share:.0%} of the time is in {format_count(len(rows), 'case')}"
    return _format_block(title, ["case", "time", "share", "why"], rows, left=["case", "why"])


def _explain_cost(cost: CaseCost) -> str:
    measurement = cost.measurement
    if measurement.status is not Status.OK:
        return f"time spent before it {'fails' if measurement.status is Status.FAILED else 'skips'}"
    if cost.setup and cost.measuring and cost.setup > 2 * cost.measuring:
        return f"{_format_time(cost.setup)} is setup: try less input, or setup_cache"
    if cost.unit != "seconds" or not measurement.value or measurement.value == cost.seconds:
        return ""
    return f"a call takes {_format_time(measurement.value)}"


def _format_noisy_cases(run: RunCost) -> str:
    noisy = sorted((c for c in run.cases if c.is_too_noisy), key=lambda c: -(c.noise or 0))
    rows = []
    for cost in noisy[:_MAX_NOISY_CASES]:
        if noise := cost.noise:
            min_change, duration = f"{DETECTABLE_SIGMAS * noise:.0%}", _format_time(cost.seconds)
            rows.append((cost.name, f"{noise:.0%}", cost.noise_source, min_change, duration))
    title = f"Too noisy: {format_count(len(noisy), 'case')}"
    title += f", the worst {_MAX_NOISY_CASES} shown" * (len(noisy) > _MAX_NOISY_CASES)
    names = ["case", "noise", "across", "hides a change of", "time"]
    return _format_block(title, names, rows, left=["case", "across"])


def _format_block(title: str, names: list[str], rows: Sequence[Any], left: list[str]) -> str:
    columns = dict(zip(names, zip(*rows, strict=True), strict=False))
    return f"{title}\n{format_table(columns, left)}" if rows else ""


def _format_time(seconds: float | None) -> str:
    if not seconds:
        return "" if seconds is None else "0 s"
    return format_quantity(seconds, "seconds") if seconds < 600 else format_duration(seconds)


def _format_date(run: RunCost) -> str:
    try:
        return time.strftime("%Y-%m-%d", time.gmtime(run.result_file.date / 1000))
    except (OverflowError, OSError, ValueError):
        return ""
