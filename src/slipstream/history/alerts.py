"""Groups change points, except improvements, into one alert per commit range, and ranks them."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from ..analysis.ragged import Floats, Ints
from .causes import Cause
from .change_points import AlertState, ChangePoint
from .coverage import Coverage, merge_coverages
from .timeline import Timeline

ACCEPTED_FILE_NAME = "accepted-regressions.toml"
# A range more than this many times as wide as an alert's joins it only if they share a benchmark.
_MAX_WIDTH_RATIO = 3
_MIN_RELATIVE_VOTES = 0.9
_NON_CODE_WEIGHT = 0.5

_Range = tuple[int, int]


class _WeightedRanges(NamedTuple):
    strengths: dict[_Range, float]
    items: list[_Range]
    lows: Ints  # the ends of `items`, for vectorized overlap tests
    highs: Ints


@dataclass
class Alert:
    """The change points attributed to the commits at timeline positions (`previous`, `commit`].

    The cached properties are valid only once `sort_alerts` has ordered the change points.
    """

    previous: int
    commit: int
    is_drift: bool
    change_points: list[ChangePoint]  # the worst first
    benchmarks: set[str]
    id: str = ""

    @property
    def width(self) -> int:
        return self.commit - self.previous

    @property
    def state(self) -> AlertState:
        return self.change_points[0].state

    @property
    def leading_change_points(self) -> list[ChangePoint]:
        """The change points that have the alert's state."""
        state = self.state
        return [change_point for change_point in self.change_points if change_point.state is state]

    @cached_property
    def coverage(self) -> Coverage:
        """The movement of every series of the cases of `leading_change_points`."""
        return merge_coverages((c.name, c.coverage) for c in self.leading_change_points)

    @cached_property
    def cause(self) -> Cause:
        """The cause with the largest impact, or MACHINE for CODE if `coverage` contradicts it."""
        by_cause = defaultdict(list)
        for change_point in self.leading_change_points:
            by_cause[change_point.cause].append(change_point)
        cause, *others = by_cause
        if others:
            cause = max(by_cause, key=lambda cause: _sum_impacts(by_cause[cause]))
        is_default = all(change_point.is_code_by_default for change_point in by_cause[cause])
        return Cause.MACHINE if is_default and self.coverage.is_machine_specific else cause

    @cached_property
    def impact(self) -> float:
        weight = 1 if self.cause is Cause.CODE else _NON_CODE_WEIGHT
        return _sum_impacts(self.leading_change_points) * weight


def filter_open_alerts(alerts: Iterable[Alert]) -> list[Alert]:
    return [alert for alert in alerts if alert.state is AlertState.OPEN]


def _sum_impacts(
    change_points: Iterable[ChangePoint],
    get_impact: Callable[[ChangePoint], float] = attrgetter("impact"),
) -> float:
    """Return the sum over benchmarks of the root sum of squares over their cases and machines."""
    squares: defaultdict[str, float] = defaultdict(float)
    for change_point in change_points:
        squares[change_point.benchmark] += get_impact(change_point) ** 2
    return sum(map(math.sqrt, squares.values()))


def create_alerts(change_points: Sequence[ChangePoint], timeline: Timeline) -> list[Alert]:
    # An unverified change point is no evidence about a commit, so it must narrow no other range.
    unverified = [c for c in change_points if c.state is AlertState.UNVERIFIED]
    others = [c for c in change_points if c.state is not AlertState.UNVERIFIED]
    # Branches share their early history, so alerts with equal IDs are merged.
    by_id: dict[str, Alert] = {}
    for alert in sorted(_group_ranges(others) + _group_ranges(unverified), key=lambda a: a.commit):
        ends = (timeline.commits[position].hash[:8] for position in (alert.previous, alert.commit))
        alert.id = "..".join(ends) + "~drift" * alert.is_drift
        if (first := by_id.setdefault(alert.id, alert)) is not alert:
            first.change_points += alert.change_points
    return list(by_id.values())


def sort_alerts(alerts: list[Alert]) -> None:
    """Sort `alerts`, and the change points of each, by state and then by descending impact."""
    order = {state: index for index, state in enumerate(AlertState)}
    for alert in alerts:
        # A known regression comes before any change of unknown direction.
        alert.change_points.sort(
            key=lambda c: (order[c.state], not c.direction, -c.impact, -abs(c.size))
        )
    alerts.sort(key=lambda alert: (order[alert.state], -alert.impact, alert.id))


def _group_ranges(change_points: Iterable[ChangePoint]) -> list[Alert]:
    """Create one candidate alert per distinct range, and greedily merge the overlapping ones."""
    by_range = defaultdict(list)
    for change_point in change_points:
        if change_point.state is not AlertState.IMPROVEMENT:
            by_range[*change_point.suspect_range, change_point.is_drift].append(change_point)
    candidates = [Alert(*key, cs, {c.benchmark for c in cs}) for key, cs in by_range.items()]
    # `impact` varies with the noise of the latest runs, which must not change the ID of an alert.
    candidates.sort(key=lambda a: -_sum_impacts(a.change_points, attrgetter("strength")))
    # The narrowest ranges locate the commit best, so they come first.
    candidates.sort(key=lambda a: 0 if a.is_drift else a.width)
    ranges = _index_ranges(candidates)
    alerts: list[Alert] = []
    # The initial range of each alert. Merging only narrows it, so these bounds miss no overlap.
    # Drifts and steps never merge, so each kind has its own.
    bounds = {is_drift: np.zeros((2, len(candidates)), int) for is_drift in (False, True)}
    for candidate in candidates:
        low, high, (lows, highs) = candidate.previous, candidate.commit, bounds[candidate.is_drift]
        nearby = [alerts[i] for i in np.flatnonzero((lows < high) & (low < highs)).tolist()]
        targets = [a for a in _filter_overlapping(nearby, low, high) if _can_merge(candidate, a)]
        if targets and not candidate.is_drift and candidate.width > 1:
            targets = _filter_overlapping(targets, *_find_likeliest_range(candidate, ranges))
        if not targets:
            lows[len(alerts)], highs[len(alerts)] = low, high
            alerts.append(candidate)
            continue
        target = max(targets, key=lambda alert: len(alert.benchmarks & candidate.benchmarks))
        target.change_points += candidate.change_points
        target.benchmarks |= candidate.benchmarks
        if not target.is_drift:
            target.previous = max(target.previous, candidate.previous)
            target.commit = min(target.commit, candidate.commit)
    return alerts


def _filter_overlapping(alerts: list[Alert], low: int, high: int) -> list[Alert]:
    return [alert for alert in alerts if alert.previous < high and low < alert.commit]


def _index_ranges(candidates: list[Alert]) -> dict[str, _WeightedRanges]:
    """Return the ranges of each benchmark's steps, with the total `strength` in each."""
    totals: dict[str, dict[_Range, float]] = defaultdict(lambda: defaultdict(float))
    for alert in candidates:
        for change_point in alert.change_points if alert.width and not alert.is_drift else ():
            totals[change_point.benchmark][alert.previous, alert.commit] += change_point.strength
    return {
        name: _WeightedRanges(strengths, list(strengths), *np.array(list(strengths)).T)
        for name, strengths in totals.items()
    }


def _find_likeliest_range(alert: Alert, ranges: dict[str, _WeightedRanges]) -> _Range:
    """Narrow the range of `alert` by a vote of its benchmarks' change points on all machines."""
    low, high = alert.previous, alert.commit
    votes = sum(_count_votes(ranges[name], low, high) for name in sorted(alert.benchmarks))
    best = np.flatnonzero(votes >= _MIN_RELATIVE_VOTES * np.max(votes)) + low
    return int(best[0]), int(best[-1]) + 1


def _count_votes(ranges: _WeightedRanges, low: int, high: int) -> Floats:
    """Return one benchmark's votes per commit, scaled to at most the strength of (low, high)."""
    votes = np.zeros(high - low)
    for index in np.flatnonzero((ranges.lows < high) & (low < ranges.highs)).tolist():
        first, last = ranges.items[index]
        votes[max(first - low, 0) : last - low] += ranges.strengths[first, last] / (last - first)
    return votes * (ranges.strengths[low, high] / (votes.max() or 1))


def _can_merge(candidate: Alert, alert: Alert) -> bool:
    if not candidate.width:
        return False
    if candidate.is_drift:
        overlap = min(candidate.commit, alert.commit) - max(candidate.previous, alert.previous)
        return 2 * overlap > max(candidate.width, alert.width)
    is_related = not candidate.benchmarks.isdisjoint(alert.benchmarks)
    return alert.width > 0 and (is_related or candidate.width <= _MAX_WIDTH_RATIO * alert.width)
