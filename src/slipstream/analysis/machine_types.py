"""Infers the machine type of each run on a pool of runners whose hardware is not recorded.

A type scales each case differently, so runs are compared by shape: their difference less its
median. The shape ignores overall speed, so a commit that slows every case is never a type.
"""

import numpy as np

from .device_offsets import estimate_offsets
from .noise import MIN_LEVEL_LENGTH
from .ragged import Floats, Ints, Ragged

# Results that are out of order around a step cross it a few times, hence MIN_SWITCHES.
MIN_CASES, MIN_RUNS, MIN_SWITCHES = 5, 12, 6
_MIN_SCALE, _MAX_SCALES, _MAX_LAG = 0.003, 5.0, 6
_MAX_TEMPLATES, _MAX_DISTANCE, _LEARNING_RATE = 24, 2.0, 0.4
# On a pool, three factors explain most jumps in shape, and removing the offsets shrinks them.
_MIN_EXPLAINED_VARIANCE, _MAX_JUMP_RATIO = 0.5, 0.7
_MIN_PROBABILITY, _MIN_SHARE, _WINDOW = 1e-4, 0.4, 40


def infer_types(logs: Floats) -> Ints | None:
    """Return the type of each run, if they differ. `logs` has a row per run, and NaN if missing."""
    jumps = np.nan_to_num(_compute_shapes(np.diff(logs, axis=0)))
    scaled = (jumps / np.maximum(np.abs(jumps).mean(0), _MIN_SCALE)).clip(-3, 3)
    variances, sizes = np.linalg.eigvalsh(scaled.T @ scaled), _compute_medians(np.abs(jumps))
    # Large jumps that are far apart are indistinguishable from steps.
    gaps = np.sort(np.diff(np.flatnonzero(sizes >= np.sort(sizes)[-MIN_SWITCHES] / 2)))
    is_low_rank = variances[-3:].sum() > _MIN_EXPLAINED_VARIANCE * variances.sum()
    if not is_low_rank or (job_length := gaps[len(gaps) // 4]) >= MIN_LEVEL_LENGTH:
        return None
    types, rest = _split_periods(_track_types(logs), job_length), logs.copy()
    cases, runs = np.nonzero(np.isfinite(logs.T))
    series = Ragged.from_labels(cases)
    rest[runs, cases] -= estimate_offsets(logs[runs, cases], series, types[runs], MIN_SWITCHES)[0]
    after = _compute_medians(np.abs(np.nan_to_num(_compute_shapes(np.diff(rest, axis=0)))))
    return types if after.clip(_MIN_SCALE).mean() < _MAX_JUMP_RATIO * sizes.mean() else None


def _track_types(logs: Floats) -> Ints:
    """Give each run the type whose moving average is nearest, or a new one (leader clustering)."""
    # The noise of each case comes from the most similar of each run's predecessors.
    lags = np.arange(_MAX_LAG, len(logs)) - np.arange(1, _MAX_LAG + 1)[:, None]
    errors = np.abs(_compute_shapes(logs[_MAX_LAG:] - logs[lags]))
    nearest = np.fmin(_compute_medians(errors), np.inf).argmin(0)
    scales = np.fmax(_compute_medians(errors[nearest, np.arange(len(nearest))].T), _MIN_SCALE)
    templates = np.full((_MAX_TEMPLATES, logs.shape[1]), np.nan, np.float32)
    first_runs, last_runs, sizes = np.full((3, _MAX_TEMPLATES), -1)
    types, parents = np.zeros(len(logs), np.intp), {}
    for run, row in enumerate(logs):
        errors = np.abs(_compute_shapes(row - templates)) / scales
        counts = np.isfinite(errors).sum(1)
        distances = np.nansum(errors.clip(0, _MAX_SCALES), 1) / counts.clip(1)
        distances[counts < MIN_CASES] = np.inf
        if distances[best := distances.argmin()] > _MAX_DISTANCE:
            totals = np.nansum(np.log1p(np.abs(row - templates) / scales), 1) / counts.clip(1)
            parents[run] = first_runs[np.where(sizes > 2, totals, np.inf).argmin()]
            best = last_runs.argmin()
            templates[best], first_runs[best], sizes[best] = row, run, 0
        # The template takes on the run's speed, so that a case that it lacks can be added.
        old = templates[best] + _compute_medians(row - templates[best])
        blended = old + _LEARNING_RATE * (row - old)
        templates[best] = np.where(np.isnan(blended), np.fmax(old, row), blended)
        types[run], last_runs[best], sizes[best] = first_runs[best], run, sizes[best] + 1
    # A step in many cases starts new types. Each continues the nearest old one, if that ended.
    for run, parent in parents.items():
        if 0 <= parent < run and types[parent] not in types[run:]:
            types[types == run] = types[parent]
    return types


def _split_periods(types: Ints, job_length: int) -> Ints:
    """Renumber the types where the main one vanishes: a regression can resemble a rare type."""
    periods = np.zeros(len(types), np.intp)
    for kind in set(types.tolist()):
        end = np.flatnonzero(types == kind)[-1] + 1
        share = np.count_nonzero(types[:end][-_WINDOW:] == kind) / (min(end, _WINDOW) + 2)
        probability = (1 - share) ** ((len(types) - end) / job_length)
        periods[end:] += share > _MIN_SHARE and probability < _MIN_PROBABILITY
    return np.unique(periods * len(types) + types, return_inverse=True)[1]


def _compute_medians(values: Floats) -> Floats:
    """As `np.nanmedian` on the last axis, but much faster, and without a warning."""
    ordered, counts = np.sort(values), np.isfinite(values).sum(-1, keepdims=True)
    low, high = (np.take_along_axis(ordered, (counts - k) // 2, -1) for k in (1, 0))
    return (low + high)[..., 0] / 2


def _compute_shapes(differences: Floats) -> Floats:
    return differences - _compute_medians(differences)[..., None]
