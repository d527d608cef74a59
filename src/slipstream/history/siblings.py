"""Tests whether the siblings of a change point, the other series of its case, moved with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from ..analysis.ragged import Floats, Ints, Ragged
from ..analysis.segmentation import LevelFit, SeriesData
from .alerts import Alert
from .causes import Cause
from .change_points import ChangePoint
from .coverage import Coverage, Movement
from .series_table import SeriesTable

# On each side of the range, the points that a sibling needs, and the most that enter its median.
_MIN_POINTS, _MAX_WINDOW = 3, 5
# A change of at least this fraction of a step's size is similar to the step.
_SIMILAR_FRACTION = 0.5
_MARGIN_SIGMAS = 2
_MEDIAN_ERROR_FACTOR = 1.25  # sqrt(pi / 2): the standard error of a median over that of a mean
_NOT_MEASURED = 0
_MOVEMENTS = {movement.value: movement for movement in Movement}  # faster than `Movement(value)`


@dataclass(slots=True)
class _StepGroup:
    """The change points of one case, direction and alert whose ranges share a commit."""

    previous: int  # the intersection of their ranges
    commit: int
    alert: Alert | None
    smallest: ChangePoint
    change_points: list[ChangePoint]

    @property
    def alert_range(self) -> tuple[int, int]:
        """The part of the range that the alert reports. On another branch, that is all of it."""
        alert = self.alert or self
        low, high = max(self.previous, alert.previous), min(self.commit, alert.commit)
        return (low, high) if low < high else (self.previous, self.commit)


def compare_with_siblings(
    table: SeriesTable,
    data: SeriesData,
    fit: LevelFit,
    change_points: Sequence[ChangePoint],
    alerts: Sequence[Alert],
) -> None:
    """Set the `coverage` of `change_points`, and the cause MACHINE where it replaces CODE."""
    if not (groups := _group_change_points(change_points, alerts)):
        return
    movements = _SiblingClassifier(table, data, fit).classify_siblings(groups)
    keys = [(sequence.machine, sequence.entries[0].run) for sequence in table.sequences]

    @cache  # many groups have the same row
    def create_coverage(row: bytes) -> Coverage:
        return Coverage([{key: _MOVEMENTS[m] for key, m in zip(keys, row, strict=True) if m}])

    for group, row in zip(groups, movements, strict=True):
        coverage = create_coverage(row.tobytes())
        for point in group.change_points:
            point.coverage = coverage
            if coverage.is_machine_specific and point.is_code_by_default:
                point.cause = Cause.MACHINE


def _group_change_points(
    change_points: Sequence[ChangePoint], alerts: Sequence[Alert]
) -> list[_StepGroup]:
    alerts_by_point = {id(point): alert for alert in alerts for point in alert.change_points}
    groups, latest_groups = [], dict[tuple[Any, ...], _StepGroup]()
    for point in sorted(change_points, key=lambda point: point.suspect_range[1]):
        alert, (previous, commit) = alerts_by_point.get(id(point)), point.suspect_range
        key = id(alert), point.name, point.size > 0, point.is_drift
        if (group := latest_groups.get(key)) and previous < group.commit:
            group.previous = max(group.previous, previous)
            group.change_points.append(point)
            if abs(point.size) < abs(group.smallest.size):
                group.smallest = point
        else:
            latest_groups[key] = _StepGroup(previous, commit, alert, point, [point])
            groups.append(latest_groups[key])
    return groups


class _SiblingClassifier:
    """Classifies all pairs of a group and a series of its case at once, in normalized values."""

    def __init__(self, table: SeriesTable, data: SeriesData, fit: LevelFit) -> None:
        self._table, self._data, self._fit = table, data, fit
        self._stride = len(table.timeline.commits) + 1

    def classify_siblings(self, groups: list[_StepGroup]) -> Ints:
        """Return a `Movement` or `_NOT_MEASURED` for each group (row) and sequence (column)."""
        table, series, positions = self._table, self._data.series, self._data.positions
        sequence_ids = table.series_sequences
        movements = np.full((len(groups), len(table.sequences)), _NOT_MEASURED, np.uint8)
        members = [(i, p.series) for i, group in enumerate(groups) for p in group.change_points]
        rows, member_series = np.array(members).T
        movements[rows, sequence_ids[member_series]] = Movement.MOVED

        # Series are sorted by case, so the siblings of a group are consecutive.
        cases = table.series_cases[[group.smallest.series for group in groups]]
        firsts, ends = (self._data.cases.searchsorted(cases, side) for side in ("left", "right"))
        pairs = Ragged.from_lengths(ends - firsts)
        siblings = np.arange(pairs.size) + pairs.expand_groups(firsts - pairs.starts)
        rows, columns = pairs.labels, sequence_ids[table.fitted_series[0][siblings]]
        lows, highs = np.array([group.alert_range for group in groups]).T
        # The positions of different branches do not overlap, so this excludes other branches too.
        is_untested = positions[series.starts[siblings]] <= lows[rows]
        is_untested &= positions[series.ends[siblings] - 1] >= highs[rows]
        is_untested &= movements[rows, columns] == _NOT_MEASURED
        if is_untested.any():
            rows, columns, siblings = (x[is_untested] for x in (rows, columns, siblings))
            movements[rows, columns] = self._test_pairs(groups, rows, siblings)
        return movements

    def _test_pairs(self, groups: list[_StepGroup], rows: Ints, siblings: Ints) -> Ints:
        """Return the movement of the series `siblings[i]` across the range of `groups[rows[i]]`."""
        data, fit = self._data, self._fit
        ranges = np.array([(g.previous, g.commit, *g.smallest.cells) for g in groups])
        sizes = np.array([group.smallest.size for group in groups])
        limits = _SIMILAR_FRACTION * np.abs(sizes)
        old_points = self._table.fitted_cells.searchsorted(ranges[:, 2], "right") - 1
        new_points = self._table.fitted_cells.searchsorted(ranges[:, 3])
        # Beyond another step of the series that moved, a sibling's value says nothing of this one.
        since = self._find_level_bounds(old_points, limits, -1)
        until = self._find_level_bounds(new_points, limits, 1)
        bounds = np.array([since, ranges[:, 0] + 1, ranges[:, 1], until + 1])[:, rows]

        offsets = np.arange(len(data.series)) * self._stride
        keys = data.series.expand_groups(offsets) + data.positions  # ascending
        old_starts, old_ends, new_starts, new_ends = keys.searchsorted(offsets[siblings] + bounds)
        new_starts = np.maximum(new_starts, old_ends)  # the ends of a range may be one commit
        old_counts = np.clip(old_ends - old_starts, 0, _MAX_WINDOW)
        new_counts = np.clip(new_ends - new_starts, 0, _MAX_WINDOW)
        old_starts, has_windows = old_ends - old_counts, (old_counts > 0) & (new_counts > 0)
        has_enough_points = old_ends - data.series.starts[siblings] >= _MIN_POINTS
        has_enough_points &= data.series.ends[siblings] - new_starts >= _MIN_POINTS

        levels = fit.segments.expand_groups(fit.heights)
        values = levels + fit.residuals
        changes = _compute_medians(values, new_starts, new_counts)
        changes -= _compute_medians(values, old_starts, old_counts)
        # The fit also shows a step that lies a few points outside the range.
        level_changes = levels[new_starts + new_counts - 1] - levels.take(old_starts, mode="clip")
        variances = 1 / np.maximum(old_counts, 1) + 1 / np.maximum(new_counts, 1)
        margins = _MARGIN_SIGMAS * _MEDIAN_ERROR_FACTOR * fit.scale[siblings] * np.sqrt(variances)
        signs, limits = np.sign(sizes)[rows], limits[rows]
        is_similar = np.maximum(signs * changes, signs * level_changes) >= limits
        is_unchanged = has_enough_points & (np.abs(changes) + margins < limits)
        is_unchanged &= np.abs(changes) < np.maximum(data.thresholds[siblings], margins)
        conditions = [~has_windows, is_similar, is_unchanged]
        choices = [Movement.INCONCLUSIVE, Movement.LIKELY_MOVED, Movement.UNCHANGED]
        return np.select(conditions, choices, Movement.INCONCLUSIVE)

    def _find_level_bounds(self, points: Ints, limits: Floats, direction: int) -> Ints:
        """Return the farthest position in `direction` with a level within `limits` of `points`'."""
        series, segments, heights = self._data.series, self._fit.segments, self._fit.heights
        edges = segments.starts if direction < 0 else segments.ends - 1
        series_ids = np.append(series.find_groups(segments.starts), -1)  # -1 is past either end
        origins = segments.find_groups(points)
        bounds = np.full(len(points), 0 if direction < 0 else self._stride - 2)
        pending, current = np.arange(len(points)), origins
        while len(pending):
            has_next = series_ids[current + direction] == series_ids[current]
            pending, current = pending[has_next], current[has_next]
            distances = np.abs(heights[current + direction] - heights[origins[pending]])
            is_last = distances >= limits[pending]
            bounds[pending[is_last]] = self._data.positions[edges[current[is_last]]]
            pending, current = pending[~is_last], current[~is_last] + direction
        return bounds


def _compute_medians(values: Floats, starts: Ints, counts: Ints) -> Floats:
    """Return the median of `counts[i]` values from `starts[i]`, or 0 if that count is 0."""
    offsets, rows = np.arange(_MAX_WINDOW), np.arange(len(starts))
    windows = values.take(starts[:, None] + offsets, mode="clip")
    windows[offsets >= counts[:, None]] = np.inf
    windows.sort(axis=1)
    medians = (windows[rows, (counts - 1) // 2] + windows[rows, counts // 2]) / 2
    return np.where(counts > 0, medians, 0)
