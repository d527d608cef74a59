"""Measured values, their pairing across base and head, and robust estimators of location."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple


class Reading(NamedTuple):
    """A sample, or a summary of samples. `launch` and `device` are GPU seconds, and JSON keys."""

    value: float
    launch: float | None = None
    device: float | None = None
    mean: float | None = None  # of all samples, if `value` is the mean of the faster half


class ReadingPair(NamedTuple):
    """The readings of both sides in one round, taken at nearly the same time."""

    base: Reading
    head: Reading

    @property
    def change(self) -> float:
        """(head - base) / |base|. Any change from a base of 0 is infinite."""
        delta = self.head.value - self.base.value
        if self.base.value == 0:
            return math.copysign(math.inf, delta) if delta else 0.0
        return round(delta / abs(self.base.value), 12)  # so that 100 to 102 is not just under 2%


def compute_median_pair(pairs: Sequence[ReadingPair]) -> ReadingPair:
    """Return the pair with the median change. Pairing cancels noise that affects both sides."""
    ordered = sorted(pairs, key=lambda pair: pair.change)
    middle = ordered[(len(pairs) - 1) // 2 : len(pairs) // 2 + 1]
    return ReadingPair(*map(_compute_median_reading, zip(*middle, strict=True)))


def compute_trimmed_mean(samples: Sequence[Reading]) -> Reading:
    """Return the mean of the faster half. Trimming is one-sided, since interrupts only add time."""
    faster = sorted(samples, key=lambda sample: sample.value)[: (len(samples) + 1) // 2]
    value = statistics.fmean(sample.value for sample in faster)
    mean = statistics.fmean(sample.value for sample in samples)
    return _compute_median_reading(faster)._replace(value=value, mean=mean)


def _compute_median_reading(readings: Sequence[Reading]) -> Reading:
    values, launch, device, _ = zip(*readings, strict=True)
    return Reading(statistics.median(values), *map(compute_optional_median, (launch, device)))


def compute_optional_median(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.median(known) if known else None
