"""Counts the series and machines that measured a commit range, by whether they moved there."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property


class Movement(IntEnum):
    """What a series or a machine did across a commit range. A larger value overrides a smaller."""

    UNCHANGED = 1
    INCONCLUSIVE = 2
    LIKELY_MOVED = 3  # by a similar amount, without a matching step; reported as inconclusive
    MOVED = 4


# A machine, and the first run of one of its sequences. Branches that share runs share the key.
SequenceKey = tuple[str, int]


@dataclass(frozen=True, eq=False)
class Coverage:
    """The movement of each series that has measurements on both sides of a commit range."""

    cases: Sequence[Mapping[SequenceKey, Movement]]

    @cached_property
    def series_by_machine(self) -> dict[str, list[Movement]]:
        by_machine = defaultdict(list)
        for movements in self.cases:
            for (machine, _), movement in movements.items():
                by_machine[machine].append(movement)
        return dict(sorted(by_machine.items()))

    @cached_property
    def machines(self) -> dict[str, Movement]:
        return {name: _classify_machine(series) for name, series in self.series_by_machine.items()}

    @cached_property
    def is_machine_specific(self) -> bool:
        """Whether one machine moved, and most of the machines with a result are unchanged."""
        count = list(self.machines.values()).count
        is_majority = count(Movement.UNCHANGED) > 1 + count(Movement.LIKELY_MOVED)
        return is_majority and count(Movement.MOVED) == 1


EMPTY_COVERAGE = Coverage(())


def merge_coverages(coverages: Iterable[tuple[str, Coverage]]) -> Coverage:
    """Merge pairs of a case name and a coverage of that case, counting each series once."""
    by_case: dict[str, Mapping[SequenceKey, Movement]] = {}
    for name, coverage in coverages:
        for new in coverage.cases:
            if (old := by_case.setdefault(name, new)) is not new:
                by_case[name] = {**old, **{k: max(m, old.get(k, m)) for k, m in new.items()}}
    return Coverage(list(by_case.values()))


def _classify_machine(series: list[Movement]) -> Movement:
    """A machine moved if any of its `series` did, and is unchanged if at least half of them are."""
    if len(series) == 1 or Movement.MOVED in series:
        return max(series)
    unchanged_count = series.count(Movement.UNCHANGED)
    if series.count(Movement.LIKELY_MOVED) >= max(unchanged_count, 1):
        return Movement.LIKELY_MOVED
    return Movement.UNCHANGED if 2 * unchanged_count >= len(series) else Movement.INCONCLUSIVE
