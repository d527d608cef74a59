"""Finds the functions whose time differs most between the profiles of base and head."""

import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class FunctionTime(NamedTuple):
    """One function's calls and seconds per call of the benchmark. The field names are JSON keys."""

    calls: float = 0
    own: float = 0  # self time, which excludes callees
    total: float = 0


Profile = Mapping[str, FunctionTime]


class FunctionDiff(NamedTuple):
    """One function's time on each side: the median over that side's processes."""

    function: str
    base: FunctionTime
    head: FunctionTime

    @property
    def change(self) -> float:
        return self.head.own - self.base.own


def compare_profiles(base: Sequence[Profile], head: Sequence[Profile]) -> list[FunctionDiff]:
    """Return every function, sorted by descending absolute change in self time."""
    names = sorted({name for profile in [*base, *head] for name in profile})
    diffs = [FunctionDiff(n, _compute_median(n, base), _compute_median(n, head)) for n in names]
    return sorted(diffs, key=lambda diff: abs(diff.change), reverse=True)


def _compute_median(function: str, profiles: Sequence[Profile]) -> FunctionTime:
    times = [profile.get(function, FunctionTime()) for profile in profiles]
    return FunctionTime(*map(statistics.median, zip(*times, strict=True)))
