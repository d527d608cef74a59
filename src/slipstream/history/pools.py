"""Removes the offsets between the machine types, and the devices, that share a run sequence."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..analysis.device_offsets import estimate_offsets, flag_switches
from ..analysis.machine_types import MIN_CASES, MIN_RUNS, MIN_SWITCHES, infer_types
from ..analysis.noise import find_obvious_steps
from ..analysis.ragged import Flags, Floats, Ints, Ragged
from .run_sequences import RunSequence
from .series_table import SeriesTable

# More cases would identify a type no better.
_MAX_SAMPLED_CASES = 96
# Only recent types are counted, since a commit that changes most cases starts new inferred ones.
_COUNTED_RUNS = 60


class MachinePool(NamedTuple):
    """A run sequence that alternates between machine types."""

    sequence: RunSequence
    type_count: int
    is_inferred: bool  # from the values, rather than from the recorded hardware


class HardwareCorrection:
    """Accumulates offsets. All arrays have an item for each of the table's fitted cells."""

    def __init__(self, table: SeriesTable) -> None:
        self._table, (series_ids, self._series) = table, table.fitted_series
        self._series_ids, self._sequence_ids = series_ids, table.series_sequences[series_ids]
        self._offsets: Floats | None = None
        self._pools: dict[int, MachinePool] = {}

    @property
    def factors(self) -> Floats | float:
        """The divisors that scale the values of each series to one machine type and device."""
        return 1.0 if self._offsets is None else np.exp(self._offsets)

    @property
    def pools(self) -> list[MachinePool]:
        return [pool for _, pool in sorted(self._pools.items())]

    def remove_offsets(self, devices: Ints, min_switches: int = 2) -> Flags:
        """Return the switches between `devices` that remain uncorrected. -1 means unknown."""
        if not (is_switch := flag_switches(self._series, devices)).any():
            return is_switch
        logs = self._get_logs(slice(None))
        offsets, is_switch = estimate_offsets(logs, self._series, devices, min_switches)
        if offsets.any():
            self._offsets = offsets if self._offsets is None else self._offsets + offsets
        return is_switch

    def remove_type_offsets(self, types: Ints, *, is_inferred: bool = False) -> Flags:
        """Return the switches between `types` that are corrected, and record their pools."""
        remaining = self.remove_offsets(types, MIN_SWITCHES if is_inferred else 2)
        is_corrected = flag_switches(self._series, types) & ~remaining
        points = np.flatnonzero(is_corrected)
        sequence_ids = self._sequence_ids[self._series.find_groups(points)]
        for index in np.flatnonzero(np.bincount(sequence_ids)).tolist():
            switches = points[sequence_ids == index]
            entries = self._table.cell_entries[self._table.fitted_cells[switches]]
            switches = switches[entries > entries.max() - _COUNTED_RUNS]
            count = np.count_nonzero(np.bincount(types[[switches - 1, switches]].ravel()))
            pool = MachinePool(self._table.sequences[index], int(count), is_inferred)
            self._pools.setdefault(index, pool)
        return is_corrected

    def remove_inferred_offsets(self) -> None:
        """Correct the sequences whose values alternate between types that nothing records."""
        table = self._table
        entry_types = np.full(len(table.entries), -1)
        for first, logs in self._iter_timing_matrices():
            runs = np.flatnonzero(np.isfinite(logs).sum(1) >= MIN_CASES)
            if len(runs) >= MIN_RUNS and (types := infer_types(logs[runs])) is not None:
                entry_types[first + runs] = types
        if entry_types.max() > 0:
            types = entry_types[table.cell_entries[table.fitted_cells]]
            # An obvious step is not corrected, since the type there is only inferred.
            windows = find_obvious_steps(self._get_logs(slice(None)), self._series)
            dwells = Ragged.from_labels(self._series.labels, types)
            sides = dwells.find_groups(windows[[5, 6]])
            is_kept = np.bincount(sides[:, sides[0] != sides[1]].ravel(), minlength=len(dwells)) > 0
            types[dwells.expand_groups(is_kept)] = -1
            self.remove_type_offsets(types, is_inferred=True)

    def _get_logs(self, points: Ints | slice) -> Floats:
        """Return the corrected logarithms, and NaN for a value that is not positive."""
        values = self._table["value"][self._table.fitted_cells[points]]
        logs: Floats = np.log(values, where=values > 0, out=np.full_like(values, np.nan))
        return logs if self._offsets is None else logs - self._offsets[points]

    def _iter_timing_matrices(self) -> Iterable[tuple[int, Floats]]:
        """Yield each sequence's first entry, and its logarithms by run (row) and case."""
        table, series = self._table, self._series
        is_usable = table.is_timing[table.series_cases[self._series_ids]]
        is_usable &= series.lengths >= MIN_RUNS
        counts = np.bincount(self._sequence_ids[is_usable])
        for index in np.flatnonzero(counts >= MIN_CASES).tolist():
            first, end = table.sequence_starts[index : index + 2].tolist()
            ids = np.flatnonzero(is_usable & (self._sequence_ids == index))
            # An even sample of the points, so that long series are preferred.
            totals = np.cumsum(series.lengths[ids])
            ranks = np.linspace(1, totals[-1], _MAX_SAMPLED_CASES)
            is_selected = np.zeros(len(series), bool)
            is_selected[ids[totals.searchsorted(ranks)]] = True
            points, subset = series.select_groups(is_selected)
            logs = np.full((end - first, len(subset)), np.nan, np.float32)
            runs = table.cell_entries[table.fitted_cells[points]] - first
            logs[runs, subset.labels] = self._get_logs(points)
            yield first, logs
