"""Estimates the noise of each point from its neighbours and its samples, never from a fit.

A running median of nine points reproduces every ramp, and every level of five or more points. The
distances from it therefore contain no steps, however many a series has.
"""

from typing import NamedTuple

import numpy as np

from .ragged import Flags, Floats, Ints, Ragged

MIN_LEVEL_LENGTH = 5
# The scale is the smaller of two multiples of quantiles, so that it tolerates 45% of outliers.
_LOW_FACTOR, _HIGH_FACTOR, _QUANTILES = 1.6, 0.56, np.array([[0.55], [0.85]])
# The samples count as this many points, and give a scale of a quarter of their 99% interval.
# The ratio is bounded, since they miss the noise between processes, and may include a warm-up.
_SAMPLE_WEIGHT, _MIN_SAMPLE_RATIO, _MAX_SAMPLE_RATIO = 2.0, 0.7, 2.0
# The distances understate the noise of a short series, and of an autocorrelated one.
_INFLATION, _INFLATION_PER_CORRELATION = 4.0, 1.5
_OUTLIER_SCALES, _MAX_SCALES_FROM_MEDIAN = 3.0, 5.0
_PRIOR_OUTLIERS, _PRIOR_POINTS, _CAP_PER_LOG_RATE, _RECENT_CAP_FACTOR = 0.2, 5.0, 0.35, 2.6
_CLEAR_SCALES, _CLEAR_DISTANCES, _MAX_SCALES_IN_GAP = 3.5, 1.35, 10
_LARGE_GAP, _LARGE_GAP_FACTOR = 0.25, 2


class NoiseModel(NamedTuple):
    """The noise of all series, in the unit of their normalized values."""

    series_scales: Floats
    clear_steps: Ints  # the first point of each level that noise cannot explain
    # Per point:
    scales: Floats
    loss_caps: Floats  # the loss of an outlier, which is higher where outliers are rarer
    medians: Floats


def estimate_noise(
    values: Floats, series: Ragged, min_tail: int, floors: Floats, widths: Floats, is_exact: Flags
) -> NoiseModel:
    """A level at either end of a series counts as noise if it has fewer than `min_tail` points.

    The last three are per series: the least scale, and the mean interval width (0 if unknown).
    """
    medians = _compute_running_medians(values, series, 2 * min_tail - 1)
    distances = np.abs(deviations := values - medians)
    low, high = series.compute_quantiles(distances, _QUANTILES)
    scales = np.minimum(low * _LOW_FACTOR, high * _HIGH_FACTOR)
    sampled = np.clip(widths / 4, scales * _MIN_SAMPLE_RATIO, scales * _MAX_SAMPLE_RATIO)
    weights = (widths > 0) * _SAMPLE_WEIGHT / (series.lengths + _SAMPLE_WEIGHT)
    scales = (scales + (sampled - scales) * weights) * (1 + _INFLATION / series.lengths)
    min_gaps = _CLEAR_DISTANCES * np.maximum.reduceat(distances, series.starts)
    min_gaps = np.maximum(min_gaps, _CLEAR_SCALES * np.maximum(scales, floors))
    signs = np.sign(deviations)  # their lag-1 autocorrelation is about -0.1 for white noise
    correlations = series.sum_groups(signs * np.roll(signs, 1)) / (series.lengths + _PRIOR_POINTS)
    scales *= 1 + _INFLATION_PER_CORRELATION * np.maximum(correlations + 0.1, 0)
    scales = np.maximum(scales, floors).astype(np.float32)

    point_scales = series.expand_groups(scales)
    outlier_counts = series.count_true(distances > _OUTLIER_SCALES * point_scales)
    rates = (outlier_counts + _PRIOR_OUTLIERS) / (series.lengths + _PRIOR_POINTS)
    caps = series.expand_groups(-_CAP_PER_LOG_RATE * np.log(rates, dtype=np.float32))
    # A recent level has had no time to grow long, and an early alert is worth some risk.
    caps[np.maximum(series.ends - np.arange(1, 4)[:, None], series.starts)] *= _RECENT_CAP_FACTOR
    windows, local_scales = _find_clear_steps(values, series, MIN_LEVEL_LENGTH, min_gaps)

    # A point that disagrees with its neighbours is weak evidence for any level, unless it is exact.
    exact, _ = series.select_groups(is_exact)
    medians[exact], distances[exact] = values[exact], 0
    np.maximum(point_scales, distances / _MAX_SCALES_FROM_MEDIAN, out=point_scales)
    point_scales[windows] = np.minimum(point_scales[windows], local_scales)
    caps[windows] = np.inf
    # A shorter level is clear if its jump is large, or one of three in a row, as on a ramp.
    jumps = series.compute_jumps(medians)
    points = np.flatnonzero(jumps > series.expand_groups(min_gaps.astype(np.float32) / 2))
    limits = min_gaps[series.find_groups(points)]
    is_large = jumps[points] > np.maximum(_LARGE_GAP_FACTOR * limits, _LARGE_GAP)
    is_ramp = jumps.take([points - 1, points + 1], mode="wrap").min(0) > limits / 2
    brief = find_obvious_steps(values / 2.5, series, 3)[3]  # three points that nearly doubled
    steps = np.concatenate([windows[MIN_LEVEL_LENGTH], points[is_large | is_ramp], brief])
    return NoiseModel(scales, steps, point_scales, caps, medians)


def find_obvious_steps(values: Floats, series: Ragged, length: int = 6) -> Ints:
    """Return `length` points on each side of each large, clear step."""
    return _find_clear_steps(values, series, length, np.full(len(series), np.inf))[0]


def _find_clear_steps(
    values: Floats, series: Ragged, length: int, min_gaps: Floats
) -> tuple[Ints, Floats]:
    """Find where a gap separates `length` points from the next `length`, and exceeds both ranges.

    The gap must also exceed the series' `min_gaps`, unless it is large and twice the ranges.
    Return one column of 2 * `length` points for each step, and their noise scale.
    """
    limits = series.expand_groups(np.minimum(min_gaps, _LARGE_GAP, dtype=np.float32))
    points = np.flatnonzero(series.compute_jumps(values) > limits)
    ids = series.find_groups(points)
    is_inside = (points - length >= series.starts[ids]) & (points + length <= series.ends[ids])
    windows = points[is_inside] + np.arange(-length, length)[:, None]
    sides = values[windows].reshape(2, length, -1)
    low, high = sides.min(axis=1), sides.max(axis=1)
    gaps, ranges = (low - high[::-1]).max(axis=0), (high - low).max(axis=0)
    is_clear = gaps > np.maximum(min_gaps[ids[is_inside]], ranges)
    is_clear |= gaps > np.maximum(_LARGE_GAP, _LARGE_GAP_FACTOR * ranges)
    return windows[:, is_clear], np.maximum(ranges / 2, gaps / _MAX_SCALES_IN_GAP)[is_clear]


def _compute_running_medians(values: Floats, series: Ragged, edge_width: int) -> Floats:
    """Each series is padded on both sides with the median of its outermost `edge_width` points."""
    radius, offsets = 5, np.minimum(np.arange(edge_width)[:, None], series.lengths - 1)
    edges = np.sort(values[[series.starts + offsets, series.ends - 1 - offsets]], axis=1)
    counts = np.pad(series.lengths[:, None], [(0, 0), (1, 1)], constant_values=radius)
    is_value = np.repeat(np.tile([False, True, False], len(series)), counts.ravel())
    padded = np.empty(len(is_value), values.dtype)
    padded[is_value], padded[~is_value] = values, np.repeat(edges[:, edge_width // 2].T, radius)
    # A median of nine alone would reproduce values that strictly alternate.
    smooth = _select_median(padded[:-2], padded[1:-1], padded[2:])
    # The median of three triples is that of their largest minimum, their median of medians, and
    # their smallest maximum. This is much faster than sorting.
    a, b, c = smooth[:-2], smooth[1:-1], smooth[2:]
    low, high = np.minimum(np.minimum(a, b), c), np.maximum(np.maximum(a, b), c)
    low = np.maximum(np.maximum(low[:-6], low[3:-3]), low[6:])
    high = np.minimum(np.minimum(high[:-6], high[3:-3]), high[6:])
    middle = _select_median(a, b, c)
    middle = _select_median(middle[:-6], middle[3:-3], middle[6:])
    return np.compress(is_value[radius:-radius], _select_median(low, middle, high))


def _select_median(a: Floats, b: Floats, c: Floats) -> Floats:
    medians: Floats = np.maximum(a, b)
    return np.maximum(np.minimum(medians, c, out=medians), np.minimum(a, b), out=medians)
