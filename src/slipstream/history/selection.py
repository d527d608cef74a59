"""Filters change points and alerts by the `-b`, `-m` and `-E` options."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..common.errors import InputError
from .alerts import Alert, sort_alerts
from .change_points import ChangePoint
from .jumps import RecentJump
from .pools import MachinePool
from .run_sequences import RunSequence
from .series_table import SeriesTable


class HistoryFilter:
    """The case `patterns`, `machine` and environment `specs` that the user selected."""

    def __init__(
        self, table: SeriesTable, patterns: Sequence[str], machine: str | None, specs: Sequence[str]
    ) -> None:
        self._machine, self._specs = machine, specs
        self._names = table.select_cases(patterns) if patterns else None
        if self._names == set():
            raise InputError(f"no result matches -b {' '.join(patterns)}")
        if not any(map(self._matches_sequence, table.sequences)):
            known = ", ".join(sorted({f"{s.machine} ({s.environment})" for s in table.sequences}))
            raise InputError(f"no result matches -m and -E; there are results of {known}")

    def is_selected(self, item: ChangePoint | RecentJump) -> bool:
        matches_name = self._names is None or item.name in self._names
        return matches_name and self._matches_sequence(item.sequence)

    def filter_pools(self, pools: Iterable[MachinePool]) -> list[MachinePool]:
        return [pool for pool in pools if self._matches_sequence(pool.sequence)]

    def filter_alerts(self, alerts: Iterable[Alert]) -> list[Alert]:
        groups = ((alert, list(filter(self.is_selected, alert.change_points))) for alert in alerts)
        filtered = [replace(alert, change_points=group) for alert, group in groups if group]
        sort_alerts(filtered)
        return filtered

    def _matches_sequence(self, sequence: RunSequence) -> bool:
        matches_machine = self._machine in (None, sequence.machine)
        return matches_machine and sequence.matches_environment(self._specs)
