"""Formats how many series and machines moved across a commit range, as JSON and as text."""

import itertools
from collections.abc import Iterable
from typing import Any

from ..history.coverage import Coverage, Movement

_NAMES = {
    Movement.MOVED: "moved",
    Movement.UNCHANGED: "unchanged",
    Movement.INCONCLUSIVE: "inconclusive",
    Movement.LIKELY_MOVED: "inconclusive",
}


def serialize_coverage(coverage: Coverage) -> dict[str, Any]:
    series = itertools.chain.from_iterable(coverage.series_by_machine.values())
    machines = coverage.machines.values()
    return {"machines": count_movements(machines), "series": count_movements(series)}


def serialize_machines(coverage: Coverage) -> list[dict[str, Any]]:
    series = coverage.series_by_machine
    return [
        {"machine": name, "result": _NAMES[movement], "series": count_movements(series[name])}
        for name, movement in coverage.machines.items()
    ]


def count_movements(movements: Iterable[Movement]) -> dict[str, int]:
    counts = dict.fromkeys(_NAMES.values(), 0)
    for movement in movements:
        counts[_NAMES[movement]] += 1
    return counts


def format_coverage(coverage: dict[str, Any]) -> str:
    """Return one line with the counts of a serialized coverage."""
    machines = " machine" + "s" * (sum(coverage["machines"].values()) > 1)
    parts = [(coverage["machines"], f"{machines} moved"), (coverage["series"], " series moved")]
    return "; ".join(format_counts(*part) for part in parts)


def format_counts(counts: dict[str, int], suffix: str = "") -> str:
    """Return "1 of 7`suffix`, 5 did not, 1 inconclusive", without the counts that are 0."""
    text = f"{counts['moved']:,} of {sum(counts.values()):,}{suffix}"
    text += f", {counts['unchanged']:,} did not" * bool(counts["unchanged"])
    return text + f", {counts['inconclusive']:,} inconclusive" * bool(counts["inconclusive"])
