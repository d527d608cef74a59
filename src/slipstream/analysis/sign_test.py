"""A sequential sign test, valid under optional stopping, and its confidence bounds for a median.

It assumes only independent rounds, so it holds for heavy-tailed and bimodal noise. `alpha` is the
one-sided significance level: the probability of ever crossing the boundary if nothing changed.
"""

import functools
from collections.abc import Sequence

MAX_ROUNDS = 400


def compute_median_interval(values: Sequence[float], alpha: float) -> tuple[float, float] | None:
    """Return the order statistics that bound the median, or None if there are too few `values`.

    Each bound is ever wrong with probability `alpha`, however often more values are added.
    """
    rank, ordered = get_critical_value(len(values), alpha), sorted(values)
    return (ordered[rank], ordered[-1 - rank]) if rank >= 0 else None


def get_critical_value(rounds: int, alpha: float) -> int:
    """Return the largest significant count of opposite signs in `rounds`, or -1 if 0 is not."""
    return _compute_boundary(alpha)[min(rounds, MAX_ROUNDS)]


def get_min_rounds(alpha: float) -> int:
    return _compute_boundary(alpha).index(0)


@functools.cache
def _compute_boundary(alpha: float) -> list[int]:
    """Return the critical value for each round count, by exact alpha spending on fair coins."""
    boundary, spent = [-1], 0.0
    # The probability mass of each count of opposite signs, over sequences that have not crossed.
    masses = [1.0]
    for _ in range(MAX_ROUNDS):
        masses = [(a + b) / 2 for a, b in zip([*masses, 0], [0, *masses], strict=True)]
        count = boundary[-1] + 1
        # Two thirds of `alpha` are spent on a count of 0, since most cases end with that.
        if spent + masses[count] <= alpha * (count + 2) / (count + 3):
            spent, masses[count] = spent + masses[count], 0
            boundary.append(count)
        else:
            boundary.append(count - 1)
    return boundary
