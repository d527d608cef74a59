"""Simulated noise, and the injection of known steps into any noise."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Floats = NDArray[np.float64]

STEP_SIZES = 0.03, 0.05, 0.1, 0.25, 1.0
GLOBAL_SLOWDOWN = 0.1
SHAPE = 100, 300  # the cases and commits of a simulated history
CASES_PER_BENCHMARK = 10
POOL_SHARES = 0.4, 0.3, 0.2, 0.1  # the probability of each machine type


class Step(NamedTuple):
    index: int  # of the first commit at the new level
    size: float  # log(after / before)


@dataclass
class History:
    """The arrays have a row for each case and a column for each commit. NaN is missing data."""

    benchmarks: list[str]  # of each case
    values: Floats
    interval_widths: Floats  # of the 99% confidence intervals, relative to `values`
    steps: list[list[Step]]  # the injected steps of each case


class StepSchedule(NamedTuple):
    """Where steps are injected. All distances are in commits."""

    end_margin: int  # the length of the last level
    gap_range: tuple[int, int]  # the inclusive bounds on the length of any other level
    case_fractions: tuple[float, ...]  # a commit moves one of these fractions, or at least one case


LONG_LEVELS = StepSchedule(6, (15, 40), (0, 0.15))
SHORT_LEVELS = StepSchedule(3, (3, 10), (0.5,))


def inject_steps(
    benchmarks: list[str], noise: Floats, widths: Floats, schedule: StepSchedule, rng: Generator
) -> History:
    """Multiply `noise` by steps of `STEP_SIZES`, up or down. One commit slows every case."""
    case_count, commit_count = noise.shape
    indices = [commit_count - schedule.end_margin]
    while (index := indices[-1] - rng.integers(*schedule.gap_range, endpoint=True)) > 0:
        indices.append(int(index))
    indices = sorted(i for i in indices if i >= schedule.gap_range[0])
    global_index = rng.choice(indices)
    history = History(benchmarks, noise.copy(), widths, [[] for _ in benchmarks])
    for index in indices:
        if index == global_index:
            cases, sizes = np.arange(case_count), np.full(case_count, np.log1p(GLOBAL_SLOWDOWN))
        else:
            count = max(round(rng.choice(schedule.case_fractions) * case_count), 1)
            cases = rng.choice(case_count, count, replace=False)
            sizes = np.log1p(rng.choice(STEP_SIZES, count)) * rng.choice([1, -1], count)
        for case, size in zip(cases, sizes.tolist(), strict=True):
            history.values[case, index:] *= np.exp(size)
            history.steps[case].append(Step(index, size))
    return history


def sample_normal(rng: Generator) -> Floats:
    return rng.normal(0, 0.01, SHAPE)


def sample_outliers(rng: Generator) -> Floats:
    return sample_normal(rng) + (rng.random(SHAPE) < 0.05) * rng.exponential(0.5, SHAPE)


def sample_slow_runs(rng: Generator) -> Floats:
    return sample_normal(rng) + (rng.random(SHAPE[1]) < 0.15) * rng.exponential(0.1, SHAPE[1])


def sample_bimodal(rng: Generator) -> Floats:
    return sample_normal(rng) + (rng.random(SHAPE) < 0.3) * np.log(1.2)


def sample_pool(rng: Generator) -> Floats:
    """Each run gets a random machine type, with an offset for all cases and one for each case."""
    type_count = len(POOL_SHARES)
    offsets = rng.normal(0, 0.15, type_count) + rng.normal(0, 0.1, (SHAPE[0], type_count))
    return sample_normal(rng) + offsets[:, rng.choice(type_count, SHAPE[1], p=POOL_SHARES)]


def sample_short(rng: Generator) -> Floats:
    return sample_normal(rng)[:, : rng.integers(10, 40, endpoint=True)]


# Each function returns the logarithms of the noise.
SCENARIOS: dict[str, tuple[Callable[[Generator], Floats], StepSchedule]] = {
    "normal": (sample_normal, LONG_LEVELS),
    "outliers": (sample_outliers, LONG_LEVELS),
    "slow-runs": (sample_slow_runs, LONG_LEVELS),
    "bimodal": (sample_bimodal, LONG_LEVELS),
    "pool": (sample_pool, LONG_LEVELS),
    "short": (sample_short, SHORT_LEVELS),
}


def simulate_history(scenario: str, rng: Generator) -> History:
    sample_logs, schedule = SCENARIOS[scenario]
    noise = np.exp(sample_logs(rng))
    benchmarks = [f"suite.time_{case // CASES_PER_BENCHMARK}" for case in range(len(noise))]
    return inject_steps(benchmarks, noise, np.full_like(noise, np.nan), schedule, rng)
