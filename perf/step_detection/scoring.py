"""Matches reported steps with expected ones, by the same rules for every tool."""

from collections import Counter

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .histories import Floats, Step

MIN_SIZE = np.log1p(0.02)
# Distances count only the commits at which the case has a value.
MAX_DISTANCE, MAX_EXCURSION_LENGTH = 2, 12
UNMISTAKABLE_POINTS, UNMISTAKABLE_GAP = 6, np.log1p(0.3)


def count_errors(values: Floats, expected: list[Step], reported: list[Step]) -> Counter[str]:
    """Count the `expected` steps of one series, the missed ones and the false ones."""
    ranks = np.cumsum(np.isfinite(values)) - np.isfinite(values)
    unmatched = sorted(Step(ranks[i], size) for i, size in reported if abs(size) >= MIN_SIZE)
    missed_count = 0
    for index, size in expected:
        nearby = [s for s in unmatched if abs(s.index - ranks[index]) <= MAX_DISTANCE]
        if candidates := [(abs(s.size - size), s) for s in nearby if s.size * size > 0]:
            unmatched.remove(min(candidates)[1])
        else:
            missed_count += 1
    return Counter(steps=len(expected), missed=missed_count, false=len(_drop_excursions(unmatched)))


def _drop_excursions(steps: list[Step]) -> list[Step]:
    """Drop each pair of steps that soon returns to within half of the first step's size.

    asv fits an outlier with two steps, but does not list a regression that has since reverted.
    """
    lasting: list[Step] = []
    for step in steps:
        is_near = lasting and step.index - lasting[-1].index <= MAX_EXCURSION_LENGTH
        if is_near and abs(lasting[-1].size + step.size) < abs(lasting[-1].size) / 2:
            lasting.pop()
        else:
            lasting.append(step)
    return lasting


def find_unmistakable_steps(values: Floats) -> list[Step]:
    """Return the steps whose sides are over 30% apart, and over twice the range of either."""
    indices, count = np.flatnonzero(np.isfinite(values)), UNMISTAKABLE_POINTS
    if len(indices) < 2 * count:
        return []
    windows = sliding_window_view(np.log(values[indices]), 2 * count)
    before, after = windows[:, :count], windows[:, count:]
    sizes = after.mean(axis=1) - before.mean(axis=1)
    ranges = np.ptp(before, axis=1), np.ptp(after, axis=1)
    gaps = np.ptp(windows, axis=1) - sum(ranges)  # negative if the sides overlap
    starts = np.flatnonzero(gaps > np.maximum(UNMISTAKABLE_GAP, 2 * np.maximum(*ranges)))
    return [Step(int(indices[start + count]), float(sizes[start])) for start in starts]
