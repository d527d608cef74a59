"""The sign test against exact counts, and verdicts on simulated rounds."""

import itertools
import math
import random
import runpy

import pytest

from projects import ROOT
from slipstream.analysis import sign_test
from slipstream.analysis.readings import Reading, ReadingPair, compute_trimmed_mean
from slipstream.analysis.verdicts import (
    Evidence,
    IncompleteReason,
    Verdict,
    compute_bonferroni_alpha,
    find_changed_component,
)

SIMULATION = runpy.run_path(f"{ROOT}/perf/error_rates.py")


def create_evidence(pairs, threshold=0.02, **options) -> Evidence:
    evidence = Evidence(threshold, **options)
    for base, head in pairs:
        evidence.add_round(ReadingPair(Reading(base), Reading(head)))
    return evidence


@pytest.mark.parametrize("alpha", [0.05, 0.005])
@pytest.mark.unit
def test_optional_stopping_keeps_the_significance_level(alpha):
    def crosses_boundary(coins):
        tails = itertools.accumulate(coins)
        return any(
            count <= sign_test.get_critical_value(n, alpha) for n, count in enumerate(tails, 1)
        )

    probability = sum(map(crosses_boundary, itertools.product([0, 1], repeat=16))) / 2**16
    assert alpha / 2 < probability <= alpha


@pytest.mark.unit
def test_significance_level_holds_up_to_max_rounds():
    rng, crossing_count = random.Random(0), 0
    for _ in range(2000):
        tails = itertools.accumulate(rng.getrandbits(1) for _ in range(sign_test.MAX_ROUNDS))
        crossing_count += any(
            count <= sign_test.get_critical_value(n, 0.05) for n, count in enumerate(tails, 1)
        )
    assert 0.03 < crossing_count / 2000 < 0.06


@pytest.mark.parametrize(("suspects", "rounds"), [(1, 9), (14, 13), (5000, 21)])
@pytest.mark.unit
def test_min_rounds_grow_with_the_bonferroni_correction(suspects, rounds):
    cases = [Evidence(0.02, is_suspect=True)] * suspects + [Evidence(0.02)] * 100
    assert sign_test.get_min_rounds(compute_bonferroni_alpha(cases)) == rounds


@pytest.mark.parametrize(
    ("heads", "higher_is_better", "gap"),
    [
        ([1.0] * 4, False, IncompleteReason.UNMEASURED),
        ([2.0] * 8, False, IncompleteReason.SUSPECTED),
        ([1.0, 1.0, 1.0, 1.0, 2.0], False, IncompleteReason.SUSPECTED),
        ([1.0, 1.0, 1.0, 1.0, 1.3], False, None),
        ([0.5] * 8, False, None),
        ([0.5] * 8, True, IncompleteReason.SUSPECTED),
        ([0.5] * 8, None, IncompleteReason.SUSPECTED),
    ],
)
@pytest.mark.unit
def test_inconclusive_case_passes_only_if_large_regression_is_excluded(
    heads, higher_is_better, gap
):
    evidence = create_evidence([(1, head) for head in heads], higher_is_better=higher_is_better)
    judgement = evidence.compute_judgement(0.005)
    assert (judgement.verdict, evidence.find_incomplete_reason(judgement)) == (
        Verdict.INCONCLUSIVE,
        gap,
    )
    assert evidence.needs_more_rounds(0.005, is_expensive=True) or not gap


@pytest.mark.unit
def test_screening_rounds_do_not_count_toward_significance():
    assert create_evidence([(1, 2)] * 10).compute_judgement(0.005).verdict is Verdict.INCONCLUSIVE
    assert create_evidence([(1, 2)] * 11).compute_judgement(0.005).verdict is Verdict.REGRESSED


@pytest.mark.parametrize(
    ("base", "head", "options", "verdict"),
    [
        (100, 102, {}, "regressed"),
        (100, 101.9, {}, "unchanged"),
        (100, 98, {}, "improved"),
        (100, 90, {"higher_is_better": True}, "regressed"),
        (100, 104, {"threshold": 0.05}, "unchanged"),
        (100, 100, {"threshold": 0}, "unchanged"),
        (100, 300, {"threshold": 1.5}, "regressed"),
        (100, 240, {"threshold": 1.5}, "unchanged"),
        (100, 45, {"threshold": 1.5}, "unchanged"),
        (100, 40, {"threshold": 1.5}, "improved"),
        (600, 100, {"threshold": 5, "higher_is_better": True}, "regressed"),
        (0, 0, {}, "unchanged"),
        (0, 1, {}, "regressed"),
        (1, 0, {}, "improved"),
        (-10, -5, {}, "regressed"),
    ],
)
@pytest.mark.unit
def test_verdict_follows_threshold_and_direction(base, head, options, verdict):
    assert (
        create_evidence([(base, head)] * 11, **options).compute_judgement(0.005).verdict == verdict
    )


@pytest.mark.unit
def test_only_a_repeatable_count_is_unchanged_after_three_rounds():
    def get_verdict(pairs, is_exact):
        return create_evidence(pairs, may_be_exact=is_exact).compute_judgement(0.005).verdict

    assert get_verdict([(7, 7)] * 3, True) is Verdict.UNCHANGED
    assert get_verdict([(7, 7)] * 3, False) is Verdict.INCONCLUSIVE
    assert get_verdict([(7, 7), (7, 7), (9, 9)], True) is Verdict.INCONCLUSIVE


@pytest.mark.unit
def test_verdicts_agree_with_their_intervals():
    rng = random.Random(1)
    seen = set()
    for _ in range(1500):
        change, sigma = rng.uniform(-0.06, 0.06), rng.choice([0.003, 0.02, 0.1])
        pairs = [(1, 1 + rng.gauss(change, sigma)) for _ in range(rng.randrange(1, 40))]
        judgement = create_evidence(pairs).compute_judgement(0.001)
        seen.add(judgement.verdict)
        if judgement.interval:
            (low, high), estimate = judgement.interval, judgement.estimate.change
            assert low <= estimate <= high
            assert (judgement.verdict is Verdict.UNCHANGED) == (low > -0.02 and high < 0.02)
            assert judgement.verdict.is_change == (low * high > 0 and abs(estimate) >= 0.02)
    assert len(seen) == 4


@pytest.mark.parametrize("noise", SIMULATION["NOISE_SAMPLERS"])
def test_simulated_comparisons_have_few_false_alarms_and_no_misses(noise):
    rng = random.Random(2)
    assert SIMULATION["count_false_alarms"](noise, 10, 200, 0.02, rng) <= 4
    verdicts = [
        SIMULATION["simulate_comparison"](noise, [1.5, 1, 1], 0.02, rng)[0] for _ in range(20)
    ]
    assert verdicts == [Verdict.REGRESSED] * 20


@pytest.mark.unit
def test_trimmed_mean_ignores_interrupted_samples():
    readings = [Reading(value) for value in (1.0, 9.0, 1.2, math.inf)]
    assert compute_trimmed_mean(readings).value == pytest.approx(1.1)


@pytest.mark.parametrize(
    ("base", "head", "component"),
    [
        ((22, 2, 22), (26, 2, 26), "device"),
        ((22, 2, 22), (26, 6, 26), "launch"),
        ((22, 2, 22), (26, 4, 26), "both"),
        ((22, 22, 22), (26, 26, 26), "both"),  # the call waits for the GPU itself
        ((2, 2, 22), (3, 3, 23), "launch"),  # synchronize = False
        ((22,), (26,), None),
    ],
)
@pytest.mark.unit
def test_change_is_attributed_to_launch_or_device(base, head, component):
    assert find_changed_component(ReadingPair(Reading(*base), Reading(*head))) == component
