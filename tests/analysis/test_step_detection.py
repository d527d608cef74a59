"""Seeded properties of step detection and of cliffs."""

import numpy as np
import pytest

from slipstream.analysis.cliffs import CaseTiming, find_cliffs
from slipstream.analysis.ragged import Ragged
from slipstream.analysis.segmentation import SeriesData, fit_levels
from slipstream.analysis.shifts import find_shifts

pytestmark = pytest.mark.unit

CASES, RUNS = 60, 150
NO_RESETS = np.zeros(0, int)


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def sample_noise(rng, scale=0.01):
    return scale * rng.standard_t(3, (CASES, RUNS))


def detect_shifts(logs, width=np.nan, *, is_one_machine=True, is_timing=True):
    """Return each case's shifts as (run, size, is_drift). A NaN in `logs` is a missing value."""
    cases, runs = np.nonzero(np.isfinite(logs))
    count = len(logs)
    sequences = np.arange(count) * (not is_one_machine)
    per_series = np.arange(count), sequences, np.full(count, 0.02), np.full(count, is_timing)
    run_ids = runs + sequences[cases] * logs.shape[1]
    per_point = np.full(len(runs), width), run_ids, runs, np.zeros(len(runs), bool)
    data = SeriesData(np.exp(logs[cases, runs]), Ragged.from_labels(cases), *per_point, *per_series)
    shifts = [[] for _ in logs]
    for shift in find_shifts(data, fit_levels(data), NO_RESETS):
        assert shift.previous < shift.first
        shifts[shift.series].append((runs[shift.first], shift.size, shift.is_drift))
    return shifts


def compute_recall(shifts, run):
    """Return the fraction of cases whose only shift is within one run of `run`."""
    return np.mean([len(steps) == 1 and abs(steps[0][0] - run) <= 1 for steps in shifts])


def test_quantiles_agree_with_numpy(rng):
    groups = Ragged.from_labels(np.sort(rng.integers(0, 40, 500)))
    values = (rng.normal(size=500) * 10.0 ** rng.integers(-9, 9, 500)).astype(np.float32)
    for q in (0, 0.5, 0.8, 1):
        expected = [np.quantile(part, q) for part in np.split(values, groups.starts[1:])]
        assert groups.compute_quantiles(values, q) == pytest.approx(expected, rel=1e-4)


def test_outliers_missing_values_and_slow_runs_are_not_steps(rng):
    logs = sample_noise(rng) + (rng.random((CASES, RUNS)) < 0.03) * rng.uniform(
        0.2, 3, (CASES, RUNS)
    )
    for run in (30, 31, 70, 71, 72, 110, RUNS - 1):
        logs[:, run] += 0.3
    logs[rng.random(logs.shape) < 0.15] = np.nan
    assert sum(map(len, detect_shifts(logs))) <= 1


@pytest.mark.parametrize("upper_fraction", [0.15, 0.3, 0.5, 0.7])
def test_bimodal_series_have_few_false_steps_and_show_a_small_step(rng, upper_fraction):
    logs = sample_noise(rng, 0.005) + 0.2 * (rng.random((CASES, RUNS)) < upper_fraction)
    assert sum(map(bool, detect_shifts(logs))) <= 1
    logs[:, 80:] += 0.04
    assert compute_recall(detect_shifts(logs), 80) > 0.9


def test_every_clear_level_of_five_points_is_found(rng):
    """Neighbouring levels differ by at least 12 standard deviations, and may recur."""
    logs, expected = np.full((500, 300), np.nan), []
    for row in logs:
        length = round(np.exp(rng.uniform(np.log(10), np.log(300))))
        count = rng.integers(2, min(6, length // 5) + 1)
        lengths = 5 + rng.multinomial(length - 5 * count, rng.dirichlet(np.full(count, 0.3)))
        scale = rng.choice([0, 0.002, 0.01, 0.03, 0.1])
        sizes = 12 * max(scale, 0.005) * rng.choice([1, 1, 1.5, 5], count)
        heights = np.cumsum(sizes * rng.choice([-1, 1], count))
        row[:length] = np.repeat(heights, lengths) + rng.normal(0, scale, length)
        expected.append(set(np.cumsum(lengths)[:-1]))
    found = [{run for run, _, _ in shifts} for shifts in detect_shifts(logs, is_one_machine=False)]
    assert [row for row, runs in enumerate(expected) if not runs <= found[row]] == []
    assert sum(map(len, found)) - sum(map(len, expected)) <= 5


@pytest.mark.parametrize("kind", ["noisy", "outliers", "bimodal"])
def test_a_large_step_between_stable_points_is_found_in_any_series(rng, kind):
    logs = {
        "noisy": rng.normal(0, 0.15, (CASES, RUNS)),
        "outliers": (rng.random((CASES, RUNS)) < 0.3) * rng.normal(0, 1, (CASES, RUNS)),
        "bimodal": (rng.random((CASES, RUNS)) < 0.4) * 0.4,
    }[kind]
    logs[:, 70:82] = np.repeat([0, 0.4], 6)
    shifts = detect_shifts(logs + rng.normal(0, 0.01, logs.shape), is_one_machine=False)
    assert all(any(run == 76 and size > 0 for run, size, _ in steps) for steps in shifts)


@pytest.mark.parametrize("lengths", [(6, 7, 6), (5, 5, 5), (6, 15, 6), (40, 3, 40)])
def test_a_large_excursion_has_both_steps(rng, lengths):
    logs = np.repeat([np.log(213), 0, np.log(213)], lengths) + rng.normal(0, 0.02, sum(lengths))
    assert [run for run, _, _ in detect_shifts(logs[None])[0]] == list(np.cumsum(lengths)[:2])


@pytest.mark.parametrize(("length", "rate"), [(10, 0.1), (20, 0.03), (100, 0.004)])
def test_a_ramp_that_spans_the_whole_series_is_reported(rng, length, rate):
    logs = rate * np.arange(length) + rng.normal(0, rng.choice([0, 0.003]), length)
    assert sum(size for _, size, _ in detect_shifts(logs[None])[0]) > rate * length * 0.4


@pytest.mark.parametrize("period", [2, 3])
def test_values_that_alternate_regularly_have_no_steps(rng, period):
    logs = 0.5 * (np.arange(60) % period == 0) + rng.normal(0, 0.005, 60)
    assert detect_shifts(logs[None]) == [[]]


def test_wide_sample_intervals_make_a_short_series_need_a_larger_step(rng):
    logs = rng.normal(0, 0.01, (300, 8))
    logs[:, 4:] += 0.04
    narrow, wide = (detect_shifts(logs, width, is_one_machine=False) for width in (0.01, 0.3))
    assert compute_recall(narrow, 4) > compute_recall(wide, 4) + 0.02


def test_two_slow_runs_of_a_whole_machine_are_not_a_step(rng):
    logs = sample_noise(rng)
    logs[:, -2:] += 0.3
    assert sum(map(len, detect_shifts(logs))) <= 1


def test_late_step_in_all_cases_is_found_although_many_runs_are_fast(rng):
    logs = rng.normal(0, 0.02, (CASES, RUNS))
    logs[:, :-10] -= 0.25 * (rng.random(RUNS - 10) < 0.2) * rng.uniform(0.5, 2, RUNS - 10)
    logs[:, -9:] += 0.1
    assert compute_recall(detect_shifts(logs), RUNS - 9) > 0.9


@pytest.mark.parametrize("size", [0.2, 0.7])
@pytest.mark.parametrize(("low", "high"), [(12, 3), (8, 8)])
def test_a_level_that_recurs_and_then_stays_is_a_step(rng, size, low, high):
    logs = size * np.repeat([0, 1] * 5, [low, high] * 4 + [low, 25])
    run, last_size, _ = detect_shifts((logs + rng.normal(0, 0.005, len(logs)))[None])[0][-1]
    assert run == len(logs) - 25 and last_size > 0


def test_a_repeated_spike_in_the_last_run_of_a_count_is_not_a_step():
    logs = 0.1 * np.isin(np.arange(60), [15, 37, 59])
    assert detect_shifts(logs[None], is_timing=False) == [[]]
    assert [run for run, _, _ in detect_shifts(logs[None, 40:], is_timing=False)[0]] == [19]


def test_a_step_in_all_cases_is_located_at_any_run_of_a_noisy_machine(rng):
    machine = rng.normal(0, 0.02, 300) - 0.25 * (rng.random(300) < 0.2)
    for run in range(78, 86):
        machine[run - 2 : run + 2] = 0
        logs = rng.normal(0, 0.01, (10, 300)) + machine + 0.1 * (np.arange(300) >= run)
        assert compute_recall(detect_shifts(logs), run) >= 0.9


def test_loss_of_the_faster_mode_is_a_step(rng):
    is_slow = rng.random((CASES, RUNS)) < 0.3
    is_slow[:, 99], is_slow[:, 100:] = False, True
    assert compute_recall(detect_shifts(sample_noise(rng, 0.005) + 0.2 * is_slow), 100) > 0.9


@pytest.mark.parametrize("run", [75, RUNS - 4])
def test_step_in_all_cases_is_detected(rng, run):
    logs = sample_noise(rng)
    logs[:, run:] += 0.1
    assert compute_recall(detect_shifts(logs), run) > 0.9


def test_step_in_the_last_three_runs_of_one_case_is_detected(rng):
    logs = sample_noise(rng, 0.005)
    logs[0, -3:] += 0.25
    shifts = detect_shifts(logs)
    assert [run for run, _, _ in shifts[0]] == [RUNS - 3]
    assert not any(shifts[1:])


@pytest.mark.parametrize("length", [2, 3, 6, 8])
def test_two_nearby_steps_are_both_detected(rng, length):
    for first in range(40, 50):
        logs = rng.normal(0, 0.005, (1, RUNS))
        logs[0, first:] += 0.4
        logs[0, first + length :] += 0.4
        assert [run for run, _, _ in detect_shifts(logs)[0]] == [first, first + length]


@pytest.mark.parametrize("offset", [-2, -1, 1, 2])
def test_priors_from_other_cases_do_not_move_a_large_step(rng, offset):
    logs = rng.normal(0, 0.005, (CASES, RUNS))
    logs[1:10, 70:] += 0.2
    logs[0, 70 + offset :] += 0.7
    assert [run for run, _, _ in detect_shifts(logs)[0]] == [70 + offset]


@pytest.mark.parametrize("stable_count", [3, 5, 8, 19])
def test_large_step_in_a_short_series_is_detected_after_two_runs(rng, stable_count):
    logs = sample_noise(rng, 0.02)[:, : stable_count + 2]
    logs[:10, stable_count:] += np.log(72 / 17)
    logs[10:20, -1] += np.log(72 / 17)
    shifts = detect_shifts(logs)
    assert compute_recall(shifts[:10], stable_count) >= 0.9
    assert not any(size > 0.5 for steps in shifts[10:] for _, size, _ in steps)


def test_consecutive_recent_steps_are_all_detected(rng):
    logs = rng.normal(0, 0.005, (1, RUNS))
    for run in (RUNS - 6, RUNS - 4, RUNS - 2):
        logs[0, run:] += 0.5
    assert [run for run, _, _ in detect_shifts(logs)[0]] == [RUNS - 6, RUNS - 4, RUNS - 2]


def test_simultaneous_steps_have_higher_recall_than_isolated_ones(rng):
    logs = rng.normal(0, 0.03, (CASES, RUNS))
    logs[:20, -12:] += 0.07
    joint_recall = compute_recall(detect_shifts(logs)[:20], RUNS - 12)
    single_recall = compute_recall([detect_shifts(case[None])[0] for case in logs[:20]], RUNS - 12)
    assert joint_recall > single_recall + 0.2


def test_drift_is_reported_once_it_reaches_the_threshold(rng):
    logs = rng.normal(0, 0.004, (CASES, RUNS))
    logs[0] += np.linspace(0, 0.12, RUNS)
    logs[1] += np.linspace(0, 0.01, RUNS)
    shifts = detect_shifts(logs)
    ((_, size, is_drift),) = shifts[0]
    assert is_drift and size == pytest.approx(0.11, abs=0.02)
    assert not any(shifts[1:])


def test_shifts_of_a_random_walk_are_ordered(rng):
    logs = np.cumsum(rng.normal(0, 0.006, (300, RUNS)), axis=1) + rng.normal(0, 0.003, (300, RUNS))
    shifts = detect_shifts(logs)
    assert sum(is_drift for steps in shifts for _, _, is_drift in steps) > 100


@pytest.mark.filterwarnings("error")
def test_any_mix_of_short_exact_and_bimodal_series_is_fitted(rng):
    for _ in range(150):
        lengths = rng.choice([1, 2, 3, 7, 12, 31, 70], rng.integers(1, 8))
        series, runs = Ragged.from_lengths(lengths), np.concatenate(list(map(np.arange, lengths)))
        dwell_ids = np.cumsum(rng.random(series.size) < rng.choice([0.03, 0.2, 0.9]))
        values = rng.choice(rng.choice([-3, 0, 1, 1.3, 2, 1e9], 3), series.size + 1)[dwell_ids]
        values *= 1 + rng.normal(0, rng.choice([0, 0.01]), series.size)
        count = len(lengths)
        cases, sequences = rng.integers(0, 3, count), np.zeros(count, int)
        per_series = cases, sequences, np.full(count, 0.02), rng.random(count) < 0.5
        widths = rng.choice([np.nan, np.inf, 0, 0.02, 5], series.size)
        has_change = rng.random(series.size) < 0.05
        data = SeriesData(values, series, widths, runs, runs, has_change, *per_series)
        fit = fit_levels(data)
        assert set(series.starts) <= set(fit.segments.starts)
        assert np.isfinite(fit.levels).all()
        for shift in find_shifts(data, fit, NO_RESETS):
            first, end = series.starts[shift.series], series.ends[shift.series]
            assert first <= shift.previous < shift.first < end


def test_detection_is_scale_invariant(rng):
    logs = sample_noise(rng)
    logs[::3, 60:] += 0.1
    runs = [
        [[run for run, _, _ in steps] for steps in detect_shifts(logs + k)] for k in (0, -25, 40)
    ]
    assert runs[0] == runs[1] == runs[2]


def test_cliffs_compare_peers_with_similar_work():
    def list_cliffs(parameters, *timings):
        cases = [CaseTiming(tuple(c.split("|")), s, b, None) for c, s, b in timings]
        cliffs = find_cliffs(cases, parameters)
        return [("|".join(case), "|".join(peer), round(factor)) for case, peer, factor in cliffs]

    shapes = [("(4, 64)|0", 1, None), ("(64, 4)|1", 9, None), ("(64, 64)|0", 16, None)]
    assert list_cliffs(["shape", "axis"], *shapes) == [("(64, 4)|1", "(4, 64)|0", 9)]
    sizes = [("'gpu'|1024", 1, 1024), ("'gpu'|1025", 5, 1025), ("'cpu'|1024", 50, 1024)]
    assert list_cliffs(["device", "n"], *sizes, ("'gpu'|8", 1, 8)) == [
        ("'gpu'|1025", "'gpu'|1024", 5)
    ]
    assert list_cliffs(["n"], ("1", 1, None), ("2", 100, None)) == []
