"""Classifies the level shifts of a fit as steps or drifts, and finds those that were reverted."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from .ragged import Flags, Floats, Ints
from .segmentation import LevelFit, SeriesData

_WINDOW_RADIUS = 30
_OFFSETS = np.arange(-_WINDOW_RADIUS, _WINDOW_RADIUS)
# The log likelihood ratio by which a slope must beat a step, if no neighbour has a similar slope.
_MIN_ISOLATED_SLOPE_SCORE = 6.0
# A later step in the opposite direction reverts one whose size matches within this fraction.
_REVERT_TOLERANCE = 0.05


@dataclass(slots=True)
class LevelShift:
    """A change of level that reaches the threshold of its series."""

    series: int
    previous: int  # the last point at the old level
    first: int  # the first point at the new level
    before: float
    after: float
    size: float  # log(after / before), or the normalized difference if the series is not positive
    is_drift: bool
    segment: int  # the segment of the new level
    overlap: float  # the fraction of the points around a step that are nearer to its other level
    reverted_at: int | None = None  # the first point back at the old level
    ends_excursion: bool = False  # it only reverts the preceding shift, which reverted nothing


def find_shifts(data: SeriesData, fit: LevelFit, resets: Ints) -> list[LevelShift]:
    """Return all shifts. `resets` holds the points where hardware, benchmark or method changed."""
    series, segments = data.series, fit.segments
    series_ids = series.find_groups(segments.starts)
    inner = np.flatnonzero(segments.starts != series.starts[series_ids])
    # The residuals around each step, and half of its size.
    windows = fit.residuals.take(segments.starts[inner, None] + _OFFSETS, mode="clip")
    half_size = (fit.heights[inner] - fit.heights[inner - 1])[:, None] / 2
    lengths = segments.lengths[inner - 1, None], segments.lengths[inner, None]
    scores = _score_slopes(windows, half_size, np.minimum(*lengths), fit.scale[series_ids[inner]])
    overlaps = _compute_overlaps(windows, half_size, *lengths)
    is_reset = np.zeros(series.size, bool)
    is_reset[resets] = True
    classifier = _ShiftClassifier(fit, inner, scores, overlaps, is_reset[segments.starts])
    shifts: list[LevelShift] = []
    thresholds = data.thresholds.tolist()
    for series_id, group in itertools.groupby(inner.tolist(), series_ids.tolist().__getitem__):
        shifts += classifier.find_shifts(series_id, list(group), thresholds[series_id])
    return shifts


def _compute_overlaps(windows: Floats, half_size: Floats, before: Ints, after: Ints) -> Floats:
    """Return each `LevelShift.overlap`. `before` and `after` are the lengths of its segments."""
    is_inside = (-before <= _OFFSETS) & (after > _OFFSETS)
    is_past_midpoint = windows * np.where(_OFFSETS < 0, half_size, -half_size) > half_size**2
    return (is_past_midpoint & is_inside).sum(1) / is_inside.sum(1)  # type: ignore[no-any-return]


def _score_slopes(windows: Floats, half_size: Floats, radius: Ints, scale: Floats) -> Floats:
    """Return the Gaussian log likelihood ratio of a line to a step, on winsorized residuals."""
    times = np.where(np.abs(_OFFSETS + 0.5) < radius, np.float32(_OFFSETS + 0.5), np.float32(0))
    signs, limit = np.sign(times), 3 * scale[:, None]
    values = np.clip(windows, -limit, limit) + half_size * signs
    by_line, by_step = ((values * x).sum(1) ** 2 / (x * x).sum(1) for x in (times, signs))
    return (by_line - by_step) / (2 * scale**2)  # type: ignore[no-any-return]


class _ShiftClassifier:
    """Turns the segments of one series at a time into shifts. `k` is a segment index."""

    def __init__(
        self, fit: LevelFit, inner: Ints, scores: Floats, overlaps: Floats, is_reset: Flags
    ) -> None:
        self._levels: list[float] = fit.levels.tolist()
        self._heights: list[float] = fit.heights.tolist()
        self._is_reset = is_reset.tolist()
        self._starts, self._lengths = fit.segments.starts.tolist(), fit.segments.lengths.tolist()
        self._slope_scores = dict(zip(inner.tolist(), scores.tolist(), strict=True))
        self._overlaps = dict(zip(inner.tolist(), overlaps.tolist(), strict=True))

    def find_shifts(self, series: int, segments: list[int], threshold: float) -> list[LevelShift]:
        """Return the shifts of `series`, given all of its `segments` except the first."""

        def is_step(k: int) -> bool:
            return self._differs(k - 1, k, threshold) and not self._is_slope(k)

        shifts = []
        for are_steps, group in itertools.groupby(segments, is_step):
            if are_steps:
                shifts += [self._create_shift(series, k - 1, k, is_drift=False) for k in group]
            else:
                drifts = self._find_drifts(list(group), threshold)
                shifts += [self._create_shift(series, *ends, is_drift=True) for ends in drifts]
        self._record_reverts(shifts, segments[-1], threshold)
        return shifts

    def _differs(self, old: int, new: int, threshold: float) -> bool:
        a, b = self._levels[old], self._levels[new]
        return abs(b - a) >= max(threshold, 1e-6) * min(abs(a), abs(b)) and a != b

    def _is_slope(self, k: int) -> bool:
        scores, heights = self._slope_scores, self._heights
        if scores[k] <= 0 or scores[k] > _MIN_ISOLATED_SLOPE_SCORE:
            return bool(scores[k] > 0)
        neighbours = (j for j in (k - 1, k + 1) if scores.get(j, 0) > 0)
        delta = heights[k] - heights[k - 1]
        return any(delta * (heights[j] - heights[j - 1]) > 0 for j in neighbours)

    def _find_drifts(self, segments: Sequence[int], threshold: float) -> Iterator[tuple[int, int]]:
        """Yield the first and last segment of each rise or fall that adds up to `threshold`."""
        heights, direction = self._heights, 0
        low = high = segments[0] - 1
        for k in segments:
            low = k if direction <= 0 and heights[k] < heights[low] else low
            high = k if direction >= 0 and heights[k] > heights[high] else high
            if direction >= 0 and heights[k] < heights[high] and self._differs(high, k, threshold):
                if direction:
                    yield low, high
                direction, low = -1, k
            elif direction <= 0 and heights[k] > heights[low] and self._differs(low, k, threshold):
                if direction:
                    yield high, low
                direction, high = 1, k
        if direction:
            yield (low, high) if direction > 0 else (high, low)

    def _create_shift(self, series: int, old: int, new: int, *, is_drift: bool) -> LevelShift:
        previous, first = self._starts[old + 1] - 1, self._starts[new]
        if is_drift:  # it starts inside the old segment and ends inside the new one
            margin = (first - previous) // (new - old - 1) if new - old > 1 else _WINDOW_RADIUS
            previous -= min(margin, self._lengths[old] - 1)
            first += min(margin, self._lengths[new] - 1)
        size = self._heights[new] - self._heights[old]
        levels = self._levels[old], self._levels[new]
        overlap = 0 if is_drift else self._overlaps[new]
        return LevelShift(series, previous, first, *levels, size, is_drift, new, overlap)

    def _record_reverts(self, shifts: list[LevelShift], last: int, threshold: float) -> None:
        """Set `reverted_at` where the level returned, or a later shift had the opposite size."""
        heights, tolerance = self._heights, math.log1p(threshold)
        by_segment, reverting_segments = {shift.segment: shift for shift in shifts}, set[int]()
        # The unreverted shifts, each with the height that it must pass to have returned.
        active, reset_offset = list[tuple[LevelShift, float]](), 0.0
        for k in range(shifts[0].segment, last + 1) if shifts else ():
            current = by_segment.get(k)
            # A reset, such as a faster machine, moves the level but reverts only other resets.
            if is_reset := current is not None and self._is_reset[k]:
                reset_offset += heights[k] - heights[k - 1]
            height = heights[k] - reset_offset
            reverted = [s for s, limit in active if (height - limit) * s.size < 0]
            if current and not reverted:
                opposite = (s for s, _ in active if s.size * current.size < 0)
                candidates = (s for s in opposite if self._is_reset[s.segment] or not is_reset)
                reverted = [s for s in candidates if _is_inverse(s, current, tolerance)][-1:]
            for shift in reverted:
                shift.reverted_at = self._starts[k]
            if reverted:
                active = [item for item in active if item[0].reverted_at is None]
                reverting_segments.add(k)
            if current:
                size = current.size
                previous = (s for s in reverted if s.segment == k - 1)
                is_return = any(_is_inverse(s, current, tolerance) for s in previous)
                current.ends_excursion = is_return and k - 1 not in reverting_segments
                margin = math.copysign(min(tolerance, abs(size) / 2), size)
                active.append((current, height - size + margin))


def _is_inverse(earlier: LevelShift, later: LevelShift, tolerance: float) -> bool:
    size = abs(earlier.size)
    return abs(earlier.size + later.size) < min(max(tolerance, _REVERT_TOLERANCE * size), size / 2)
