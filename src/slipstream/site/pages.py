"""The data of each benchmark's page: every cell, with its context changes and failure reasons."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..analysis.cliffs import CaseTiming, find_cliffs, is_shape
from ..analysis.ragged import Flags, Floats, Ints
from ..history.analysis import StoredHistory
from ..history.series_table import SeriesTable
from ..store.directory import get_parameter_names
from ..store.table import CellState
from .writer import compact_floats, compact_integers

# Confidence bounds are offsets from the value in units of 0.01%, clipped to this.
_MAX_BOUND_OFFSET = 30_000


class SeriesStatus(NamedTuple):
    """The current state of each series. Off-branch runs, as of pull requests, are ignored."""

    last: Ints  # its last cell
    latest: Ints  # its last cell with a value, or -1
    is_current: Flags  # the benchmark's last run in the sequence has the case, and it did not fail


def _compute_status(series_table: SeriesTable, first_series: Ints) -> SeriesStatus:
    """`first_series` holds the index of each benchmark's first series, then the series count."""
    series, states = series_table.series, series_table["state"]
    cells = np.arange(series.size, dtype=np.int32)
    is_on_branch = series.count_true(~series_table.is_excluded) > 0
    cells[series_table.is_excluded & series.expand_groups(is_on_branch)] = -1
    last = np.maximum.reduceat(cells, series.starts)
    cells[states > CellState.REUSED] = -1
    latest = np.maximum.reduceat(cells, series.starts)

    benchmarks = np.repeat(np.arange(len(first_series) - 1), np.diff(first_series))
    entries = np.where(is_on_branch, series_table.cell_entries[last], -1)
    newest = np.full((len(first_series), len(series_table.sequences)), -1)
    np.maximum.at(newest, (benchmarks, series_table.series_sequences), entries)
    is_current = (entries == newest[benchmarks, series_table.series_sequences]) & (latest >= 0)
    return SeriesStatus(last, latest, is_current & (states[last] != CellState.FAILED))


class BenchmarkPages:
    """Iterates over the page data of all benchmarks, in order."""

    def __init__(self, history: StoredHistory) -> None:
        self._series_table = series_table = history.series_table
        series, table = series_table.series, series_table.table
        self.first_cases = np.cumsum([0, *map(len, series_table.benchmarks.values())])
        self.first_series = np.searchsorted(series_table.series_cases, self.first_cases)
        self.first_cells = np.append(series.starts, series.size)[self.first_series]

        sequence_starts = series_table.sequence_starts[series_table.entry_sequences]
        run_indexes = compact_integers(np.arange(len(sequence_starts)) - sequence_starts)
        self._runs, values = run_indexes[series_table.cell_entries], series_table["value"]
        self._bounds = {key: _encode_bounds(series_table[key], values) for key in ("low", "high")}
        self._context_changes, self._scaled_values = history.context_changes, history.scaled_values
        self._changed_cells = series_table.fitted_cells[history.context_changes.points]
        self._has_gpu_times = not np.isnan(table.columns["launch"]).all()
        self._has_reason = np.array([bool(item.reason) for item in table.metadata.items], bool)

        self.status = status = _compute_status(series_table, self.first_series)
        self._latest_metadata = series_table.get_metadata(status.latest)
        self._latest_offsets = np.where(status.latest < 0, -1, status.latest - series.starts)
        self._last_offsets = status.last - series.starts

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for index, name in enumerate(self._series_table.benchmarks):
            series = slice(*self.first_series[index : index + 2].tolist())
            cells = slice(*self.first_cells[index : index + 2].tolist())
            yield self._build_page(name, index, series, cells)

    def _build_page(self, name: str, index: int, series: slice, cells: slice) -> dict[str, Any]:
        series_table, entry = self._series_table, self._series_table.suite.get(name, {})
        is_timing = series_table.units[name] == "seconds"
        page = {
            "name": name,  # or two benchmarks with the same results would share a file
            "parameters": get_parameter_names(name, series_table.suite),
            "declared": [list(map(str, v)) for v in _get_list(entry.get("params")) if _get_list(v)],
            "title": str(entry.get("pretty_name") or ""),
            "code": str(entry.get("code") or ""),
            "series": {
                "case": (series_table.series_cases[series] - self.first_cases[index]).tolist(),
                "track": series_table.series_sequences[series].tolist(),
                "length": series_table.series.lengths[series].tolist(),
                "last": self._last_offsets[series].tolist(),
                "latest": self._latest_offsets[series].tolist(),
                "isCurrent": self.status.is_current[series].tolist(),
            },
            "cells": {
                "run": self._runs[cells],
                "value": compact_floats(series_table["value"][cells]),
                "state": series_table["state"][cells],
                **{key: bounds[cells] for key, bounds in self._bounds.items()},
            },
            **self._list_context_changes(cells),
            **self._list_reasons(cells),
        }
        if self._scaled_values is not series_table["value"]:
            page["cells"]["scaled"] = compact_floats(self._scaled_values[cells])
        if self._has_gpu_times and not np.isnan(series_table["launch"][cells]).all():
            page["cells"] |= {key: series_table[key][cells] for key in ("launch", "device")}
        return page | self._describe_work(name, series, page["parameters"]) if is_timing else page

    def _list_context_changes(self, cells: slice) -> dict[str, Any]:
        """Return each distinct list of context changes once, and the cells that it precedes."""
        changes = self._context_changes
        span = slice(*np.searchsorted(self._changed_cells, [cells.start, cells.stop]).tolist())
        if span.start == span.stop:
            return {}
        distinct, choices = np.unique(changes.list_indices[span], return_inverse=True)
        lists = [[(c.cause, c.text) for c in changes.change_lists[n]] for n in distinct.tolist()]
        offsets = compact_integers(self._changed_cells[span] - cells.start)
        return {"marks": {"cell": offsets, "choice": compact_integers(choices), "items": lists}}

    def _list_reasons(self, cells: slice) -> dict[str, Any]:
        """Return why cells failed or were skipped, and the notes on other cells."""
        if not self._has_reason.any():
            return {}
        metadata_indexes = self._series_table["setting"][cells]
        offsets = compact_integers(np.flatnonzero(self._has_reason[metadata_indexes]))
        metadata = self._series_table.table.metadata.items
        reasons = [metadata[index].reason for index in metadata_indexes[offsets].tolist()]
        texts = {text: index for index, text in enumerate(dict.fromkeys(reasons))}
        choices = compact_integers(np.array([texts[reason] for reason in reasons], int))
        return {"reasons": {"cell": offsets, "choice": choices, "items": list(texts)}}

    def _describe_work(self, name: str, series: slice, parameters: list[str]) -> dict[str, Any]:
        """Return each series' declared work, and the cliffs among each sequence's latest values."""
        series_table, status = self._series_table, self.status
        metadata = self._latest_metadata[series]
        has_work = any(item.bytes or item.flops for item in metadata)
        if not has_work and not any(map(is_shape, set().union(*series_table.benchmarks[name]))):
            return {}
        work, timings = [], dict[int, dict[int, CaseTiming]]()
        for index, item in enumerate(metadata, series.start):
            is_complete = status.latest[index] >= 0 and not item.launch_only
            work.append([item.bytes, item.flops] if is_complete else [None, None])
            if is_complete and status.is_current[index]:
                case = series_table.cases[series_table.series_cases[index]][1]
                seconds = float(series_table["value"][status.latest[index]])
                timing = CaseTiming(case, seconds, item.bytes, item.flops)
                timings.setdefault(series_table.series_sequences[index], {})[index] = timing
        cliffs = []
        for by_series in timings.values():
            offsets = {timing.case: index - series.start for index, timing in by_series.items()}
            for case, peer, factor in find_cliffs(by_series.values(), parameters):
                cliffs.append([offsets[case], offsets[peer], round(factor, 2)])
        return {"work": work, "cliffs": cliffs}


def _get_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _encode_bounds(bounds: Floats, values: Floats) -> Ints:
    with np.errstate(all="ignore"):
        offsets = (bounds / values.astype(np.float32) - 1) * 10_000
    offsets[~np.isfinite(offsets)] = 0
    return np.rint(np.clip(offsets, -_MAX_BOUND_OFFSET, _MAX_BOUND_OFFSET)).astype(np.int16)
