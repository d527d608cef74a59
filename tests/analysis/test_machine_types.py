"""Seeded properties of the inference of machine types, and of the offsets between them."""

import numpy as np
import pytest

from slipstream.analysis.device_offsets import estimate_offsets
from slipstream.analysis.machine_types import infer_types
from slipstream.analysis.ragged import Ragged

pytestmark = [pytest.mark.unit, pytest.mark.filterwarnings("error")]

CASES, RUNS = 30, 120


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def sample_noise(rng):
    return rng.normal(0, 0.01, (CASES, RUNS)).astype(np.float32)


@pytest.mark.parametrize("shares", [[1, 1], [9, 1], [4, 3, 2, 1], [1] * 8])
def test_types_are_recovered_despite_steps_and_missing_values(rng, shares):
    expected = rng.choice(len(shares), RUNS, p=np.divide(shares, sum(shares)))
    logs = sample_noise(rng) + rng.normal(0, 0.1, (CASES, len(shares)))[:, expected]
    logs[:, 70:] += 0.1
    logs[:5, 40:] += 0.7
    logs[rng.random(logs.shape) < 0.05] = np.nan
    types = infer_types(logs.T)
    # No inferred type mixes two real ones, though a step may split a real one.
    assert len(set(zip(types, expected, strict=True))) == len(set(types)) <= 2 * len(shares) + 1


@pytest.mark.parametrize("kind", ["steps", "reverts", "slow runs", "bimodal", "one family", "flat"])
def test_one_machine_has_one_type(rng, kind):
    logs = sample_noise(rng)
    if kind == "steps":
        for run in range(10, RUNS, 12):
            logs[:, run:] += rng.normal(0, 0.2, (CASES, 1))
    elif kind == "reverts":
        logs += rng.normal(0, 0.2, (CASES, 1)) * (np.arange(RUNS) % 50 > 42)
    elif kind == "slow runs":
        logs += (rng.random(RUNS) < 0.3) * rng.exponential(0.2, RUNS)
    elif kind == "bimodal":
        logs += 0.3 * (rng.random(logs.shape) < 0.3)
    elif kind == "one family":
        logs[:4] += rng.random(RUNS) < 0.5
    else:
        logs *= 0
    assert infer_types(logs.T) is None


def test_offsets_are_exact_and_keep_the_steps(rng):
    devices = rng.choice([-1, 0, 1, 2, 3], CASES * RUNS, p=[0.02, 0.5, 0.28, 0.1, 0.1])
    series = Ragged.from_lengths(np.full(CASES, RUNS))
    expected = rng.normal(0, 0.3, (CASES, 5))[series.labels, devices]
    levels = np.tile(np.arange(RUNS) >= 50, CASES)
    offsets, is_switch = estimate_offsets(levels + expected, series, devices)
    errors = np.where(devices < 0, np.nan, offsets - expected).reshape(CASES, RUNS)
    assert np.nanstd(errors, axis=1).max() < 1e-5
    assert not is_switch.any() and not offsets[devices < 0].any()


@pytest.mark.parametrize(
    ("devices", "uncorrected"),
    [("aaabbb", [3]), ("aabbaa", []), ("aabbcc", [2, 4]), ("ababcaa", []), ("abababc", [6])],
)
def test_a_switch_is_corrected_only_if_another_one_confirms_its_offset(devices, uncorrected):
    ids = np.array([ord(device) - ord("a") for device in devices])
    _, is_switch = estimate_offsets(ids * 0.25, Ragged.from_lengths(np.array([len(ids)])), ids)
    assert np.flatnonzero(is_switch).tolist() == uncorrected
