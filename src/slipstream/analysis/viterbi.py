"""Penalized piecewise-constant regression with a robust loss, solved by the Viterbi algorithm.

It minimizes sum(loss(value - level)) plus a penalty per segment. The states are a few candidate
levels (nearby running medians, and the best so far), so the time is linear in the point count.
"""

from collections.abc import Iterator

import numpy as np

from .noise import NoiseModel
from .ragged import Floats, Ints, Ragged

# The loss is the negative log likelihood of Student's t, with a smaller slope above its cap.
_DEGREES_OF_FREEDOM, _SLOPE_ABOVE_CAP = 2.0, 0.34
# The penalty is linear in -log(prior), up to that of an isolated step.
_BASE_PENALTY, _PENALTY_PER_LOG_PRIOR = 0.5, 1.3
_MAX_PENALTY, _MIN_PENALTY, _PENALTY_PER_LOG_LENGTH = 14.0, 6.0, 2.1
_CHUNK_SIZE, _STRIDE, _LOOKAHEAD, _ELEMENTS_IN_CACHE = 28, 7, 11, 30_000


def fit_segments(
    values: Floats, series: Ragged, noise: NoiseModel, weights: Floats, priors: Floats
) -> Ragged:
    """Segment all series at once, in chunks of one row per time and one column per series.

    `weights` holds each series' effective observations per point, and `priors` each point's
    prior probability of starting a segment.
    """
    limits = np.clip(_PENALTY_PER_LOG_LENGTH * np.log(series.lengths), _MIN_PENALTY, _MAX_PENALTY)
    penalties = _BASE_PENALTY - _PENALTY_PER_LOG_PRIOR * np.log(priors.clip(1e-9, 1))
    np.minimum(penalties, series.expand_groups(limits.astype(np.float32)), out=penalties)
    penalties[noise.clear_steps] = -0.01  # a gain, so that every state starts a segment there
    order = np.argsort(-series.lengths, kind="stable")
    firsts, lengths = series.starts[order], series.lengths[order]
    weights = (weights[order] * (_DEGREES_OF_FREEDOM + 1) / 2).astype(np.float32)
    # A state has a level, the cost of its best fit, and the start of that fit's last segment.
    levels = noise.medians[firsts + np.minimum([[0], [2], [4]], lengths - 1)]
    costs, starts = np.zeros_like(levels), np.zeros(levels.shape, np.min_scalar_type(lengths[0]))
    backpointers = np.zeros(series.size + 1, np.int32)  # each point's start in the best state
    for offset in range(0, lengths[0], _CHUNK_SIZE):
        count = np.count_nonzero(lengths > offset)
        times = np.arange(offset, min(offset + _CHUNK_SIZE, lengths[0]))[:, None]
        firsts, lengths = firsts[:count], lengths[:count]
        points = np.where(times < lengths, firsts + times, series.size)
        new = noise.medians[firsts + np.minimum(times[::_STRIDE] + _LOOKAHEAD, lengths - 1)]
        levels = np.concatenate([levels[:, :count], new])
        costs = np.concatenate([costs[:, :count], np.full_like(new, np.inf if offset else 0)])
        starts = np.concatenate([starts[:, :count], np.zeros(new.shape, starts.dtype)])
        scaled = penalties.take(points, mode="clip") / weights[:count]
        losses = _compute_losses(points, values, noise, levels)
        backpointers[points] = _run_forward(costs, starts, losses, scaled, offset)
        # Keep the two best states, and the newest, whose level may not have started yet.
        kept = np.pad(np.argsort(costs[:-1], axis=0)[:2], [(0, 1), (0, 0)], constant_values=-1)
        costs -= costs.min(axis=0)
        levels, costs, starts = (a[kept, np.arange(count)] for a in (levels, costs, starts))

    is_start, firsts, ends = np.zeros(series.size, bool), series.starts, series.ends
    while len(ends):
        ends = firsts + backpointers[ends - 1]
        is_start[ends] = True
        firsts, ends = firsts[ends > firsts], ends[ends > firsts]
    return Ragged(np.flatnonzero(is_start), series.size)


def _compute_losses(
    points: Ints, values: Floats, noise: NoiseModel, levels: Floats
) -> Iterator[Floats]:
    """Yield each row's loss at each level, computed in batches that fit in the CPU cache."""
    batch_size = max(1, _ELEMENTS_IN_CACHE // levels.size)
    for start in range(0, len(points), batch_size):
        batch = points[start : start + batch_size, None]
        losses = values.take(batch, mode="clip") - levels
        losses *= _DEGREES_OF_FREEDOM**-0.5 / noise.scales.take(batch, mode="clip")
        losses *= losses
        losses += 1
        np.log(losses, out=losses)
        capped = losses * _SLOPE_ABOVE_CAP
        capped += noise.loss_caps.take(batch, mode="clip")
        yield from np.minimum(losses, capped, out=losses)


def _run_forward(
    costs: Floats, starts: Ints, losses: Iterator[Floats], penalties: Floats, offset: int
) -> Ints:
    """Run the forward pass on a chunk, updating `costs` and `starts`. Return its backpointers."""
    backpointers, best = np.empty(penalties.shape, starts.dtype), costs.min(axis=0)
    for row, (loss, penalty) in enumerate(zip(losses, penalties, strict=True)):
        best += penalty
        np.maximum(starts, (best < costs) * starts.dtype.type(offset + row), out=starts)
        np.minimum(costs, best, out=costs)
        costs += loss
        best = np.minimum.reduce(costs)
        np.maximum.reduce((costs == best) * starts, out=backpointers[row])
    return backpointers
