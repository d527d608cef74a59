"""Simulates comparisons, to count false alarms and misses. docs/statistics.md has the results.

    python perf/error_rates.py [--seed N] [--scale FRACTION]

Only the samples are simulated. The estimator, the verdicts and the schedule, with its early
stopping, are those of `slipstream compare`.
"""

import argparse
import math
import random
from collections import Counter
from collections.abc import Callable, Generator, Sequence

from slipstream.analysis.readings import Reading, compute_trimmed_mean
from slipstream.analysis.verdicts import FAMILYWISE_ALPHA, Evidence, Verdict
from slipstream.common.cases import Benchmark
from slipstream.measure.metrics import ComparedMetric, RoundResult
from slipstream.measure.schedule import RoundScheduler

BENCHMARK = Benchmark("suite", {"name": "time_it", "type": "time", "rounds": 2})
ROUND_SECONDS, CASE_SECONDS, SAMPLE_COUNT = 0.2, 0.025, 4

# Returns the log samples of one case in one round, for the first side and for the second.
NoiseSampler = Callable[[random.Random], list[list[float]]]


def sample_normal(rng: random.Random) -> list[list[float]]:
    """Processes differ by 1%, and so do their samples."""
    levels = [rng.gauss(0, 0.01) for _ in range(2)]
    return [[rng.gauss(level, 0.01) for _ in range(SAMPLE_COUNT)] for level in levels]


def sample_heavy_tails(rng: random.Random) -> list[list[float]]:
    """Processes follow Cauchy's distribution, and a fifth of the samples are interrupted."""

    def sample_interrupt() -> float:
        return math.log(rng.paretovariate(2)) if rng.random() < 0.2 else 0

    levels = [0.005 * math.tan(math.pi * (rng.random() - 0.5)) for _ in range(2)]
    return [[min(level, 5) + sample_interrupt() for _ in range(SAMPLE_COUNT)] for level in levels]


def sample_drift(rng: random.Random) -> list[list[float]]:
    """The machine slows by 1% per sample, from a level that varies by 30%."""
    level, sides = rng.gauss(0, 0.3), sample_normal(rng)
    times = [[0, 3, 4, 7], [1, 2, 5, 6]]
    return [
        [level + x + 0.01 * t for x, t in zip(*pair, strict=True)]
        for pair in zip(sides, times, strict=True)
    ]


def sample_bimodal(rng: random.Random) -> list[list[float]]:
    """Each process runs at 1 or at 1.27."""
    levels = [math.log(rng.choice([1, 1.27])) for _ in range(2)]
    return [[rng.gauss(level, 0.005) for _ in range(SAMPLE_COUNT)] for level in levels]


NOISE_SAMPLERS = [sample_normal, sample_heavy_tails, sample_drift, sample_bimodal]


def simulate_comparison(
    noise: NoiseSampler, ratios: Sequence[float], threshold: float, rng: random.Random
) -> list[Verdict]:
    """Return the verdicts on cases whose true head/base ratios are `ratios`."""
    metrics = {ComparedMetric(BENCHMARK, (), Evidence(threshold)): ratio for ratio in ratios}
    now = 0.0

    def run_round(
        scheduled: Sequence[ComparedMetric],
    ) -> Generator[tuple[ComparedMetric, RoundResult], None, None]:
        nonlocal now
        now += ROUND_SECONDS
        for metric in scheduled:
            now += CASE_SECONDS
            sides = ([Reading(math.exp(x)) for x in side] for side in rng.sample(noise(rng), 2))
            base, head = map(compute_trimmed_mean, sides)
            yield metric, RoundResult([base, Reading(head.value * metrics[metric])])

    schedule = RoundScheduler(list(metrics), FAMILYWISE_ALPHA, math.inf, lambda: now)
    schedule.run_rounds(run_round, lambda *_: None)
    alpha = schedule.alpha
    return [metric.evidence.compute_judgement(alpha).verdict for metric in metrics]


def count_false_alarms(
    noise: NoiseSampler, case_count: int, trials: int, threshold: float, rng: random.Random
) -> int:
    """Count the comparisons of unchanged cases that report any change."""
    results = (simulate_comparison(noise, [1] * case_count, threshold, rng) for _ in range(trials))
    return sum(any(verdict.is_change for verdict in verdicts) for verdicts in results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1, help="multiplier of the trial counts")
    options = parser.parse_args()
    rng = random.Random(options.seed)
    for noise in NOISE_SAMPLERS:
        print(noise.__name__.removeprefix("sample_"))
        # With a threshold of 0, the sign test alone must hold the false alarm rate.
        for case_count, trials, threshold in [(10, 1000, 0.02), (10, 300, 0), (5000, 10, 0.02)]:
            trials = math.ceil(trials * options.scale)
            alarms = count_false_alarms(noise, case_count, trials, threshold, rng)
            label = f"{case_count} cases, threshold {threshold:.0%}"
            print(f"  {label}: alarms in {alarms} of {trials}", flush=True)
        ratios, counts = [1.03, 1.05, 1.1, 1.5, *[1] * 36], Counter[tuple[float, Verdict]]()
        for _ in range(trials := math.ceil(200 * options.scale)):
            counts.update(zip(ratios, simulate_comparison(noise, ratios, 0.02, rng), strict=True))
        for ratio in dict.fromkeys(ratios):
            total = trials * ratios.count(ratio)
            rates = [f"{v} {counts[ratio, v] / total:.1%}" for v in Verdict if counts[ratio, v]]
            print(f"  a change of {ratio - 1:.0%}: {', '.join(rates)}", flush=True)


if __name__ == "__main__":
    main()
