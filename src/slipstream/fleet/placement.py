"""Assigns each case to one device for all commits, since like GPUs differ by a few percent."""

import json
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from ..measure.plan import CaseKey
from ..measure.planner import MachinePlan
from ..store.directory import ResultsDirectory
from ..store.result_file import get_device_id

if TYPE_CHECKING:
    from ..store.table import ResultTable

# Smaller chunks balance better, but each device with part of a benchmark pays for its imports.
_CHUNKS_PER_DEVICE = 4
_MAX_LOAD_EXCESS = 0.15  # over an even share
_UNASSIGNED = ""
# Fewer runs than this on a single device, such as manual ones, do not override a placement.
_LOOKBACK_RUN_COUNT = 7


class PreviousPlacement(NamedTuple):
    """Where a case was last measured, and how long that took."""

    device: str
    seconds: float | None


def read_previous_placements(
    plan: MachinePlan, keys: Collection[CaseKey], results: ResultsDirectory, table: "ResultTable"
) -> dict[CaseKey, PreviousPlacement]:
    """Return which device measured each of `keys` in the stored results, and how long it took."""
    import numpy as np

    from ..store.table import CellState

    @cache
    def get_placed_device(metadata_index: int) -> str:
        text_index = table.metadata.items[metadata_index].context
        context = {} if text_index is None else json.loads(table.json_texts.items[text_index])
        return get_device_id(context) if context.get("placed") else ""

    runs = sorted(
        zip(table.runs, table.run_ends, strict=True), key=lambda pair: -pair[0].started_at
    )
    remaining = np.array([_LOOKBACK_RUN_COUNT * (key in keys) for key in table.cases.items], int)
    devices: dict[CaseKey, str] = {}
    latest_keys = defaultdict[str, list[CaseKey]](list)  # by the file with their latest result
    for run, end in runs:
        if (run.machine, run.environment) != (plan.machine, plan.environment):
            continue
        rows = slice(end - run.cell_count, end)
        cases, metadata, states = (table.columns[k][rows] for k in ("case", "setting", "state"))
        mask = (states == CellState.MEASURED) & (remaining[cases] > 0)
        remaining[cases[mask]] -= 1
        for case, index in zip(cases[mask].tolist(), metadata[mask].tolist(), strict=True):
            if (key := table.cases.items[case]) not in devices:
                latest_keys[run.name].append(key)
            devices[key] = devices.get(key) or get_placed_device(index)

    placements = {}
    for name, file_keys in latest_keys.items():
        stored = results.load_file(name)
        for key in file_keys:
            if stored and (row := stored.rows.get(key[0])) and (measurement := row.get(key[1])):
                device = stored.get_context(measurement).get("device") or ",".join(measurement.gpus)
                duration = measurement.duration or None
                placements[key] = PreviousPlacement(devices[key] or str(device), duration)
    return placements


class Placement:
    """Greedy longest-first scheduling. `commit_counts` has how many commits lack each case."""

    def __init__(
        self, commit_counts: Mapping[CaseKey, int], previous: Mapping[CaseKey, PreviousPlacement]
    ) -> None:
        self._commit_counts = commit_counts
        self._seconds = {key: seconds for key, (_, seconds) in previous.items() if seconds}
        self._mean_seconds: float | None = None
        self._loads: dict[str, float] = {}  # a cache
        self._devices: Sequence[str] = ()
        self.cases = defaultdict[str, set[CaseKey]](set)  # by device
        for key in commit_counts:
            self.cases[previous[key].device if key in previous else _UNASSIGNED].add(key)
        self.unassigned_chunks: list[list[CaseKey]] = []

    def update_devices(
        self, devices: Sequence[str], may_connect: Callable[[str], bool]
    ) -> dict[str, int]:
        """Move the cases of devices that are gone, and return how many each one had."""
        present = set(devices)
        gone = [d for d in self.cases if d and d not in present and not may_connect(d)]
        moved = {device: len(self.cases[device]) for device in gone if self.cases[device]}
        for device in gone:
            self.cases[_UNASSIGNED] |= self.cases.pop(device)
        if moved or present != set(self._devices):
            self._devices, self._loads = devices, {}
            self._assign_timed_cases()
        return moved

    def rebalance_cases(self) -> int:
        """Move cases off overloaded devices, and return how many moved."""
        share = self._estimate_cost(self._commit_counts) / len(self._devices)
        before = {device: set(self.cases[device]) for device in self._devices}
        for device, keys in before.items():
            excess = self._estimate_cost(keys) - share
            for chunk in self._split_cases(keys) if excess > _MAX_LOAD_EXCESS * share else ():
                cost = self._estimate_cost(chunk)
                if cost < 2 * excess and len(chunk) < len(self.cases[device]):
                    self._move_cases(chunk, device, _UNASSIGNED)
                    excess -= cost
        self._assign_timed_cases()
        return sum(len(keys - self.cases[device]) for device, keys in before.items())

    def estimate_rebalance_speedup(self) -> float:
        longest = max(self._estimate_cost([key]) for key in self._commit_counts)
        balanced = max(self._estimate_cost(self._commit_counts) / len(self._devices), longest)
        return max(map(self._get_load, self._devices)) / (balanced or 1)

    def assign_chunk(self, device: str) -> bool:
        """Give `device` a chunk of untimed cases if its load is low, however early it started."""
        if not self.unassigned_chunks or device not in self._devices:
            return False
        min_load = min(map(self._get_load, self._devices))
        if self._get_load(device) > min_load + self._estimate_cost(self.unassigned_chunks[0]) / 2:
            return False
        self._move_cases(self.unassigned_chunks.pop(0), _UNASSIGNED, device)
        return True

    def update_durations(self, seconds: Mapping[CaseKey, float]) -> None:
        self._seconds |= seconds
        if self.unassigned_chunks:
            self._mean_seconds, self._loads = None, {}

    def _assign_timed_cases(self) -> None:
        unassigned = self.cases[_UNASSIGNED]
        timed = set(unassigned) if len(self._devices) == 1 else unassigned & self._seconds.keys()
        for chunk in self._split_cases(timed):
            self._move_cases(chunk, _UNASSIGNED, min(self._devices, key=self._get_load))
        self.unassigned_chunks = self._split_cases(unassigned)

    def _split_cases(self, keys: Collection[CaseKey]) -> list[list[CaseKey]]:
        """Return chunks of one benchmark's cases each, the most expensive first."""
        benchmarks = defaultdict(list)
        # In reverse, since suites tend to list their largest sizes last.
        for key in (key for key in reversed(list(self._commit_counts)) if key in keys):
            benchmarks[key[0]].append(key)
        chunk_cost = self._estimate_cost(keys) / (_CHUNKS_PER_DEVICE * len(self._devices)) or 1
        chunks = []
        for cases in benchmarks.values():
            cases.sort(key=lambda key: -self._estimate_cost([key]))
            ideal_count = math.ceil(self._estimate_cost(cases) / chunk_cost - 1e-6)
            count = min(max(ideal_count, 1), len(cases))
            chunks += [cases[start::count] for start in range(count)]
        return sorted(chunks, key=lambda chunk: -self._estimate_cost(chunk))

    def _move_cases(self, keys: Collection[CaseKey], source: str, target: str) -> None:
        self.cases[source].difference_update(keys)
        self.cases[target].update(keys)
        for device in (source, target):
            self._loads.pop(device, None)

    def _get_load(self, device: str) -> float:
        if device not in self._loads:
            self._loads[device] = self._estimate_cost(self.cases[device])
        return self._loads[device]

    def _estimate_cost(self, keys: Collection[CaseKey]) -> float:
        """Return the seconds that `keys` take over all commits. Untimed cases count as the mean."""
        if self._mean_seconds is None:
            self._mean_seconds = statistics.fmean(self._seconds.values() or [1.0])
        return sum(self._commit_counts[k] * self._seconds.get(k, self._mean_seconds) for k in keys)
