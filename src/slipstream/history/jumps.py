"""Finds timings that doubled in their latest runs: too new for a change point, but worth a note."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..analysis.noise import MIN_LEVEL_LENGTH
from ..store.directory import get_min_change
from .analysis import HistoryAnalysis
from .causes import ContextChange, ContextChangeIndex
from .run_sequences import RunSequence

_MIN_FACTOR, _LOOKBACK = 2, 5


class RecentJump(NamedTuple):
    """The latest values, if all are at least twice `before`, the maximum of the preceding runs."""

    name: str
    sequence: RunSequence
    commit: int  # the timeline position of the first
    before: float
    after: float
    context_changes: Sequence[ContextChange]


def find_recent_jumps(analysis: HistoryAnalysis, index: ContextChangeIndex) -> list[RecentJump]:
    """Return the jumps that are not change points already, the largest first."""
    table, data, jumps = analysis.series_table, analysis.detector.data, []
    series_ids, series = table.fitted_series
    ages = np.arange(MIN_LEVEL_LENGTH + _LOOKBACK)
    points = np.maximum(series.ends[:, None] - 1 - ages, series.starts[:, None])
    recent = data.values[points]
    # Column k of each array describes a jump that the latest k + 1 runs show.
    minima = np.minimum.accumulate(recent[:, :MIN_LEVEL_LENGTH], axis=1)
    maxima = np.lib.stride_tricks.sliding_window_view(recent[:, 1:], _LOOKBACK, axis=1).max(2)
    factors = np.maximum(_MIN_FACTOR, 1 + data.thresholds)[:, None]
    is_jump = (minima / factors >= maxima) & (maxima > 0) & data.is_timing[:, None]
    last_steps = {point.series: point.cells[1] for point in analysis.detector.change_points}
    for i in np.flatnonzero(is_jump.any(1)).tolist():
        series_id, age = int(series_ids[i]), is_jump[i].argmax()
        cells = table.fitted_cells[points[i, [age + 1, age, 0]]]  # old, first new, and latest
        case = table.series_cases[series_id]
        sequence = table.sequences[table.series_sequences[series_id]]
        before, after = float(maxima[i, age]), float(recent[i, 0])
        is_current = table.get_position(cells[2]) == sequence.entries[-1].position
        is_new = is_current and last_steps.get(series_id, -1) <= cells[0]
        if is_new and after - before >= get_min_change(table.cases[case][0], table.suite):
            (metadata,) = table.get_metadata(cells[2:])
            if analysis.rules.get_direction(series_id, metadata.better) != "higher":
                name, commit = table.case_names[case], table.get_position(cells[1])
                (changes,) = index.get_changes(points[i, [age]])
                jumps.append(RecentJump(name, sequence, commit, before, after, changes))
    return sorted(jumps, key=lambda jump: jump.before / jump.after)
