"""Reads the timings in an asv results directory, and extracts their noise."""

import math
import warnings
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator

from slipstream.common.cases import format_case_name
from slipstream.common.errors import InputError
from slipstream.store.directory import ResultsDirectory, get_unit
from slipstream.store.result_file import ResultFile

from .histories import LONG_LEVELS, Floats, History, inject_steps

MEDIAN_WINDOW, BLOCK_LENGTH = 21, 5
MIN_COMMITS, MAX_COMMITS, MAX_CASES = 30, 300, 400
MIN_COVERAGE = 0.7  # the fraction of the commits at which a case must have a value


@dataclass
class Recording:
    """The timings of one machine in one environment. The arrays are as in `History`."""

    machine: str
    environment: str
    commits: list[str]  # in date order
    benchmarks: list[str]
    case_names: list[str]  # a case has one row for each version of its benchmark
    values: Floats
    interval_widths: Floats


def read_recordings(results_directory: Path) -> list[Recording]:
    results, groups = ResultsDirectory(results_directory), defaultdict(list)
    for file in sorted(results.load_all_quietly(), key=lambda file: (file.date, file.commit)):
        groups[file.machine, file.environment].append(file)
    suite = results.read_benchmarks()
    names = {name for files in groups.values() for file in files for name in file.rows}
    timings = {name for name in names if get_unit(name, suite) == "seconds"}
    recordings = [_build_recording(files, timings) for files in groups.values()]
    if not (recordings := [recording for recording in recordings if recording.case_names]):
        raise InputError(f"{results_directory}: is not an asv results directory with timings")
    return recordings


def _build_recording(files: list[ResultFile], timings: set[str]) -> Recording:
    series = defaultdict(lambda: np.full((2, len(files)), np.nan))
    for index, file in enumerate(files):
        for name in sorted(timings & file.rows.keys()):
            row = file.rows[name]
            for case in row.case_indexes:
                cells = row.get_cells(case)
                value, low, high = map(cells.get, ("result", "stats_ci_99_a", "stats_ci_99_b"))
                if isinstance(value, int | float) and 0 < value < math.inf:
                    width = math.nan if None in (low, high) else (high - low) / value
                    finite_width = width if math.isfinite(width) else math.nan
                    series[name, case, row.version][:, index] = value, finite_width
    values, widths = np.reshape(list(series.values()), (len(series), 2, len(files))).swapaxes(0, 1)
    return Recording(
        files[0].machine,
        files[0].environment,
        [file.commit for file in files],
        [name for name, _, _ in series],
        [format_case_name(name, case) for name, case, _ in series],
        values,
        widths,
    )


def inject_into_recording(recording: Recording, is_pool: bool, rng: Generator) -> History:
    """Remove the real steps from a random sample of the cases, and inject known ones.

    Each series is divided by its rolling median, and blocks of commits are shuffled. All series
    get the same order, which preserves slow runs. In a pool, the rolling median jumps between
    machine types and would add noise, so with `is_pool` single commits are shuffled instead. A
    real step then remains as a second mode.
    """
    values, widths = (a[:, -MAX_COMMITS:] for a in (recording.values, recording.interval_widths))
    commit_count = values.shape[1]
    cases = np.flatnonzero(np.isfinite(values).mean(axis=1) >= MIN_COVERAGE)
    if commit_count < MIN_COMMITS or not len(cases):
        raise InputError(
            f"{recording.machine}: needs {MIN_COMMITS} commits, "
            f"and a case with values at {MIN_COVERAGE:.0%} of its commits"
        )
    cases = np.sort(rng.permutation(cases)[:MAX_CASES])
    noise = values[cases] if is_pool else _remove_trend(values[cases])
    blocks = np.arange(commit_count) // (1 if is_pool else BLOCK_LENGTH)
    order = np.argsort(rng.permutation(blocks[-1] + 1)[blocks], kind="stable")
    benchmarks = [recording.benchmarks[case] for case in cases]
    return inject_steps(benchmarks, noise[:, order], widths[cases][:, order], LONG_LEVELS, rng)


def _remove_trend(values: Floats) -> Floats:
    """Divide each row by its rolling median, and scale it back to its overall median."""
    margin = MEDIAN_WINDOW // 2
    padded = np.pad(values, [(0, 0), (margin, margin)], constant_values=np.nan)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # windows of only NaN
        trend = np.nanmedian(sliding_window_view(padded, MEDIAN_WINDOW, axis=1), axis=2)
    return values / trend * np.nanmedian(values, axis=1, keepdims=True)
