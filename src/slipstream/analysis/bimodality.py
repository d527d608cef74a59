"""Corrects bimodal series, in which each process runs at one of two levels whatever the commit.

Such a series repeatedly flips (jumps by the gap between its modes). With the minor mode shifted
onto the major one, it has normal noise and shows steps far smaller than the gap.
"""

import numpy as np

from .noise import MIN_LEVEL_LENGTH, find_obvious_steps
from .ragged import Flags, Floats, Ints, Ragged, flag_changes

_MIN_FLIPS, _MIN_FLIPS_PER_POINT = 8, 0.04
# Most large jumps must be flips, and few jumps may lie between the noise and the gap.
_MIN_FLIPS_PER_JUMP, _MAX_HALF_JUMPS_PER_FLIP = 0.6, 0.2
# Two consecutive flips in the same direction indicate a third mode, or a step.
_MAX_REPEATS_PER_FLIP = 0.12
_GAP_TOLERANCE = 1 / 3
_NOISE_QUANTILE, _LARGE_JUMP_FACTOR = 0.35, 5.5
# Dwell times are geometric. A less probable one in the minor mode is a step; the last, sooner.
_MIN_PROBABILITY, _MIN_LAST, _MAX_COUNTED_DWELL = 1e-5, 1e-3, 20


def merge_modes(values: Floats, series: Ragged) -> Floats:
    """Return `values` with the minor mode of each bimodal series shifted onto its major mode."""
    jumps = series.compute_jumps(values)
    noise = series.compute_quantiles(jumps, _NOISE_QUANTILE)
    is_large = jumps > series.expand_groups(_LARGE_JUMP_FACTOR * noise)
    # Most series have too few large jumps to need the full test.
    min_flips = np.maximum(_MIN_FLIPS_PER_POINT * series.lengths, _MIN_FLIPS)
    points, subset = series.select_groups(is_candidate := series.count_true(is_large) >= min_flips)
    gaps = _estimate_gaps(values[points], is_large[points], subset, min_flips[is_candidate])
    indices, subset = subset.select_groups(gaps > 0)
    points, merged = points[indices], values.copy()
    if len(subset):
        merged[points] -= _compute_offsets(values[points], jumps[points], subset, gaps[gaps > 0])
    return merged


def _is_near(values: Floats, targets: Floats, gaps: Floats) -> Flags:
    return np.abs(values - targets) < gaps * _GAP_TOLERANCE


def _estimate_gaps(values: Floats, is_large: Flags, series: Ragged, min_flips: Floats) -> Floats:
    """Return each series' gap (its median large jump), or 0 if it is not bimodal."""
    jumps, large_counts = series.compute_jumps(values), series.count_true(is_large)
    gaps = Ragged.from_lengths(large_counts).compute_quantiles(jumps[is_large])
    gap = series.expand_groups(gaps)
    flips = np.flatnonzero(_is_near(jumps, gap, gap))
    counts = np.bincount(series.labels[flips], minlength=len(series))
    is_reversal = flag_changes(series.labels[flips], values[flips] > values[flips - 1])
    repeats = np.bincount(series.labels[flips], ~is_reversal, len(series))
    is_bimodal = (counts >= min_flips) & (repeats <= _MAX_REPEATS_PER_FLIP * counts)
    is_bimodal &= counts >= _MIN_FLIPS_PER_JUMP * large_counts
    half_jumps = series.count_true(_is_near(jumps, gap / 2, gap / 2))
    return np.where(is_bimodal & (half_jumps < _MAX_HALF_JUMPS_PER_FLIP * counts), gaps, 0)


def _compute_offsets(values: Floats, jumps: Floats, series: Ragged, gaps: Floats) -> Floats:
    """Return each point's offset from the major mode, inferred from the flips on either side."""
    gap = series.expand_groups(gaps)
    dwells = series.split_groups(np.flatnonzero(_is_near(jumps, gap, gap)))
    series_ids = series.find_groups(dwells.starts)
    is_first = dwells.starts == series.starts[series_ids]
    sides = [values[dwells.starts - 1], values[dwells.starts]]
    is_upper, is_lower = np.zeros((2, series.size), bool)
    for flags, level in [(is_upper, np.maximum(*sides)), (is_lower, np.minimum(*sides))]:
        level[is_first] = np.nan
        for reference in (level, np.roll(level, -1)):
            flags |= _is_near(values, dwells.expand_groups(reference), gap)
    is_upper, is_lower = is_upper & ~is_lower, is_lower & ~is_upper

    groups = Ragged.from_labels(series_ids)
    upper, lower = (_compute_mean_dwell(dwells.count_true(f), groups) for f in (is_upper, is_lower))
    # If both modes are about equally common, the lower one is kept, so that its loss is detected.
    is_upper_minor = upper < 1.5 * lower
    means = np.where(is_upper_minor, upper, lower)[series_ids]
    is_minor = np.where(series.expand_groups(is_upper_minor), is_upper, is_lower)
    probabilities = np.maximum(1 - 1 / means, 0.1) ** (dwells.count_true(is_minor) - 1)
    is_level = probabilities < np.where(np.roll(is_first, -1), _MIN_LAST, _MIN_PROBABILITY)
    is_level[dwells.find_groups(find_obvious_steps(values, series))] = True
    is_minor &= dwells.expand_groups(~is_level & (means < MIN_LEVEL_LENGTH))
    return is_minor * series.expand_groups(np.where(is_upper_minor, gaps, -gaps))  # type: ignore[no-any-return]


def _compute_mean_dwell(lengths: Ints, groups: Ragged) -> Floats:
    """Return each series' mean dwell time in points, without its longest, which may be a step."""
    lengths = np.minimum(lengths, _MAX_COUNTED_DWELL)
    total = groups.sum_groups(lengths) - np.maximum.reduceat(lengths, groups.starts)
    return np.maximum(total / np.maximum(groups.count_true(lengths > 0) - 1, 1), 1)  # type: ignore[no-any-return]
