"""Splits each series into constant levels, using the other series of the same runs as a prior.

The model is log(value) = level + mode offset + run effect + noise. See docs/statistics.md.
"""

from typing import NamedTuple

import numpy as np

from .bimodality import merge_modes
from .noise import estimate_noise
from .ragged import Flags, Floats, Ints, Ragged, compute_label_quantiles, flag_changes
from .viterbi import fit_segments

# Real noise is autocorrelated, so a point weighs less than one observation; an exact one, more.
_WEIGHT, _EXACT_WEIGHT, _MIN_REPEATS = 0.53, 2.5, 0.8
_SCALE_FLOOR, _FLOOR_PER_THRESHOLD, _MIN_SCALE_FLOOR = 0.005, 0.25, 1e-6
# The prior probability of a step at a context change, and where the case steps in another sequence.
_CONTEXT_PRIOR, _SIBLING_PRIOR = 0.02, 0.1
# Only a lasting step raises other priors, since a temporarily slow machine moves many cases too.
_MIN_LASTING_LENGTH, _MIN_LASTING_SIZE = 6, 0.015
_PRIOR_CASE_COUNT = 30  # cases without a step, so that one step in a small suite says little
_MIN_CASES_PER_RUN, _RUNS_PER_BLOCK = 5, 30
_COMMON_PRIOR, _COMMON_WEIGHT, _MIN_COMMON_SIZE = 0.1, 1.1, 0.03
# Two slow runs of a whole machine are common, so a step of all cases needs a third.
_MIN_COMMON_LENGTH = 3


class SeriesData(NamedTuple):
    """Points, sorted by series and then by commit. A series is one case in one run sequence."""

    values: Floats
    series: Ragged
    widths: Floats  # of the 99% confidence interval from the samples, relative to the value, or NaN
    runs: Ints  # the index of each point's run
    positions: Ints  # the position of its commit in the timeline
    has_context_change: Flags  # something other than the code changed since the previous point
    # Per series:
    cases: Ints
    sequences: Ints
    thresholds: Floats
    is_timing: Flags


class LevelFit(NamedTuple):
    """A piecewise-constant fit of all series."""

    segments: Ragged
    levels: Floats  # per segment, in the benchmark's unit
    # Normalized: logarithms, or multiples of the mean magnitude if the series is not positive.
    heights: Floats  # per segment
    residuals: Floats  # per point
    scale: Floats  # the noise scale per series


def fit_levels(data: SeriesData) -> LevelFit:
    series = data.series
    if not series.size:
        return LevelFit(series, *np.zeros((4, 0)))
    is_positive = np.minimum.reduceat(data.values, series.starts) > 0
    units = data.values[series.starts]
    points, signed = series.select_groups(~is_positive)
    means = signed.sum_groups(np.abs(data.values[points]) / signed.expand_groups(signed.lengths))
    units[~is_positive] = np.where(means > 0, means, 1)
    with np.errstate(over="ignore"):
        normalized = (data.values / series.expand_groups(units)).astype(np.float32)
    np.log(normalized.clip(1e-30, 1e30), out=normalized)
    normalized[points] = data.values[points] / signed.expand_groups(units[~is_positive])
    segments, heights, scales = _fit_normalized(data, merge_modes(normalized, series))
    residuals = normalized - segments.expand_groups(heights)
    ids = series.find_groups(segments.starts)
    factors = np.where(is_positive[ids], np.exp(np.minimum(heights, 80.0, dtype=float)), heights)
    return LevelFit(segments, _round_levels(factors * units[ids]), heights, residuals, scales)


def _fit_normalized(data: SeriesData, values: Floats) -> tuple[Ragged, Floats, Floats]:
    """Fit once for the run effects, then twice without them, with priors from the last fit."""
    series = data.series
    moves = series.compute_jumps(values) > 0
    repeats, spikes = series.count_true(~moves), series.count_true(moves & np.roll(moves, 1))
    is_exact = ~data.is_timing & (repeats >= (_MIN_REPEATS * series.lengths).clip(3)) & (spikes < 2)
    floors = np.clip(data.thresholds * _FLOOR_PER_THRESHOLD, _MIN_SCALE_FLOOR, _SCALE_FLOOR)
    widths = series.sum_groups(np.fmax(data.widths, 0).clip(0, 1)) / series.lengths
    known = floors / (1 + is_exact), widths, is_exact
    weights = np.where(is_exact, _EXACT_WEIGHT, _WEIGHT)

    noise = estimate_noise(values, series, _MIN_COMMON_LENGTH, *known)
    is_common = _flag_common_steps(data, values, noise.medians)[data.runs]
    priors = data.has_context_change * np.float32(_CONTEXT_PRIOR)
    segments = fit_segments(values, series, noise, weights, priors + is_common)
    heights = segments.compute_quantiles(values)
    scales, residuals = noise.series_scales, values - segments.expand_groups(heights)
    corrected = values - _estimate_run_effects(data, residuals, scales)
    del noise, residuals

    noise = estimate_noise(corrected, series, 2, *known)
    priors[is_common] += _COMMON_PRIOR
    for _ in range(2):
        all_priors = priors + _compute_priors(data, segments, heights)
        segments = fit_segments(corrected, series, noise, weights, all_priors)
        heights = segments.compute_quantiles(values)
    return segments, heights, noise.series_scales


def _round_levels(levels: Floats) -> Floats:
    """Round to the six significant digits of single precision, so 1000 is not 1000.0001."""
    decimals = 5 - np.floor(np.log10(np.maximum(np.abs(levels), 1e-300)))
    up, down = (10.0 ** np.maximum(sign * decimals, 0) for sign in (1, -1))
    return np.rint(levels * up / down) / up * down  # type: ignore[no-any-return]


def _flag_common_steps(data: SeriesData, values: Floats, medians: Floats) -> Flags:
    """Flag the runs at which most cases step, so that the step is not taken for a run effect."""
    series, counts = data.series, np.bincount(data.runs)
    is_step, sequences = np.zeros(len(counts), bool), np.zeros(len(counts), np.intp)
    if not len(runs := np.flatnonzero(counts >= _MIN_CASES_PER_RUN)):
        return is_step
    # A chain index: the median change since the start of a block, plus that of earlier blocks.
    blocks = Ragged.from_labels(series.labels, block_ids := data.runs // _RUNS_PER_BLOCK)
    bases, block_ids = medians[blocks.starts], block_ids[blocks.starts]
    links = (bases - np.roll(bases, 1)) * ~flag_changes(series.labels[blocks.starts])
    offsets = np.cumsum(compute_label_quantiles(links, block_ids, np.bincount(block_ids)))
    changes = compute_label_quantiles(values - blocks.expand_groups(bases), data.runs, counts)
    index = changes[runs] + offsets[runs // _RUNS_PER_BLOCK]

    sequences[data.runs] = series.expand_groups(data.sequences)
    spans = Ragged.from_labels(sequences[runs])
    zeros = np.zeros(len(spans))
    noise = estimate_noise(index, spans, _MIN_COMMON_LENGTH, zeros + _SCALE_FLOOR, zeros, zeros > 0)
    # The machine's own noise is strongly autocorrelated, which a short history cannot reveal.
    noise.loss_caps[:], weights = np.inf, _COMMON_WEIGHT * np.sqrt(spans.lengths / 300).clip(0, 1)
    for _ in range(2):  # with the fitted levels as candidates, the steps are located exactly
        levels = fit_segments(index, spans, noise, weights, np.zeros_like(index))
        noise.medians[:] = levels.expand_groups(heights := levels.compute_quantiles(index))
    is_large = np.abs(np.diff(heights)) > _MIN_COMMON_SIZE
    is_step[runs[levels.starts[1:]]] = is_large & (levels.lengths[1:] >= _MIN_COMMON_LENGTH)
    return is_step


def _estimate_run_effects(data: SeriesData, residuals: Floats, scales: Floats) -> Floats:
    """Return each point's common-mode noise: its run's median residual times its sensitivity."""
    series, counts = data.series, np.bincount(data.runs)
    medians = compute_label_quantiles(residuals, data.runs, counts)
    effects = (medians * (counts >= _MIN_CASES_PER_RUN))[data.runs]
    squared_errors = np.minimum(residuals**2, (residuals - effects) ** 2)
    weighted = effects / (series.expand_groups(scales**2) + squared_errors / 3)
    # Each series' sensitivity is a weighted least-squares slope, shrunk toward 1.
    numerator, denominator = (series.sum_groups(weighted * x) + 4 for x in (residuals, effects))
    effects *= series.expand_groups(np.clip(numerator / denominator, -3, 3))
    return effects


def _compute_priors(data: SeriesData, segments: Ragged, heights: Floats) -> Floats:
    """Return each point's prior probability of a step, from the steps of the other series."""
    series, starts = data.series, segments.starts[1:]
    is_inner = starts != series.starts[series.find_groups(starts)]
    is_lasting = np.minimum(segments.lengths[1:], segments.lengths[:-1]) >= _MIN_LASTING_LENGTH
    steps = starts[is_inner & is_lasting & (np.abs(np.diff(heights)) > _MIN_LASTING_SIZE)]
    counts = np.bincount(data.runs) + _PRIOR_CASE_COUNT
    priors = (np.bincount(data.runs[steps], minlength=len(counts)) / counts).astype("f4")[data.runs]
    priors[steps] -= 1 / counts[data.runs[steps]]
    if len(steps) and np.bincount(data.cases).max() > 1:
        # Spread each step evenly over its commits, and integrate over those of each point.
        keys = series.expand_groups(data.cases * (int(data.positions.max()) + 1)) + data.positions
        steps = steps[keys[steps - 1] < keys[steps]]
        knots, indices = np.unique(np.append(keys[[steps - 1, steps]], 0), return_inverse=True)
        densities = 1 / (keys[steps] - keys[steps - 1])
        slopes = np.cumsum(np.bincount(indices[:-1], np.append(densities, -densities), len(knots)))
        integrals = np.cumsum(np.append(0, slopes[:-1] * np.diff(knots)))
        sibling_counts = np.diff(np.interp(keys, knots, integrals), prepend=0)
        sibling_counts[steps] -= 1
        priors += _SIBLING_PRIOR * sibling_counts
    return priors
