"""Histories of one machine name that covers several machine types."""

import math
import random

import pytest

from histories import History, generate_levels

COMMITS = 60


def create_pool_history(directory, record, case_count=8):
    """Case 0 slows by 5% at commit 20, and every case by 8% at 45. Types differ by about 15%."""
    history, rng = History(directory, COMMITS), random.Random(0)
    types = rng.choices(range(3), [3, 2, 1], k=COMMITS)
    settings = {
        "header": {"facts": lambda n: {"cpu": f"CPU {types[n]}"}},
        "context": {"context": lambda n: {"cpu": f"CPU {types[n]}", "device": f"host-{n}"}},
        "nothing": {},
    }[record]
    for case in range(case_count):
        factors = [math.exp(rng.gauss(0, 0.15)) for _ in range(3)]
        middle = 1.05 if case == 0 else 1
        levels = generate_levels((1, 20), (middle, 25), (middle * 1.08, 15), seed=case)
        values = [level * factors[kind] for level, kind in zip(levels, types, strict=True)]
        history.add(f"a.time_{case}", values, **settings)
    return history


@pytest.mark.parametrize(("record", "case_count"), [("header", 2), ("context", 2), ("nothing", 8)])
def test_a_pool_is_one_series_without_the_offsets_of_its_types(tmp_path, record, case_count):
    report = create_pool_history(tmp_path, record, case_count).changes("--all")
    steps = [(step["commit"], step["name"], step["cause"]) for step in report["steps"]]
    expected = [(20, "a.time_0", "code"), *((45, f"a.time_{n}", "code") for n in range(case_count))]
    assert sorted(steps) == expected
    (pool,) = report["pools"]
    assert (pool["machine"], pool["types"], pool["inferred"]) == ("box", 3, record == "nothing")
    assert "The runs of box fall into 3 machine types" in report["text"]


def test_a_type_that_the_pool_never_had_is_a_hardware_change(tmp_path):
    cpus = [n % 2 for n in range(30)] + [2] * 6
    values = [v * 1.3**cpu for v, cpu in zip(generate_levels((1, 36)), cpus, strict=True)]
    history = History(tmp_path, 36).add("a.time_it", values, facts=lambda n: {"cpu": cpus[n] + 1})
    assert history.list_steps("commit", "cause") == [(30, "hardware")]


@pytest.mark.parametrize("length", [10, 30])
def test_a_rare_slow_state_that_becomes_permanent_is_a_regression(tmp_path, length):
    is_slow = [n % 7 == 3 for n in range(50)] + [True] * length
    history = History(tmp_path, len(is_slow))
    for case in range(6):
        levels = zip(generate_levels((1, len(is_slow)), seed=case), is_slow, strict=True)
        history.add(f"a.time_{case}", [level * (1.2 + case / 5) ** slow for level, slow in levels])
    report = history.changes()
    assert [(alert["commit"], len(alert["cases"])) for alert in report["alerts"]] == [(50, 6)]
    assert len(report["pools"]) == 1


def test_an_inferred_type_never_hides_an_obvious_step(tmp_path):
    is_slow = [n % 3 == 0 for n in range(28)] + [False] * 6 + [True] * 6 + [False, True] * 10
    history = History(tmp_path, len(is_slow))
    for case, factor in enumerate([0.8, 0.9, 0.95, 1.05, 1.1, 1.2, 5]):
        levels = zip(generate_levels((1, len(is_slow)), seed=case), is_slow, strict=True)
        history.add(f"a.time_{case}", [level * factor**slow for level, slow in levels])
    assert history.list_steps("name", "commit") == [("a.time_6", 34), ("a.time_6", 40)]


@pytest.mark.parametrize(("changed_count", "commit"), [(4, 30), (3, 50)])
def test_a_commit_that_changes_many_cases_does_not_confuse_the_types(
    tmp_path, changed_count, commit
):
    history, rng = History(tmp_path, COMMITS), random.Random(1)
    types = rng.choices(range(3), k=COMMITS)
    for case in range(8):
        factors = [math.exp(rng.gauss(0, 0.15)) for _ in range(3)]
        levels = generate_levels(
            (1, commit), (1.2 if case < changed_count else 1, COMMITS - commit)
        )
        history.add(f"a.time_{case}", [x * factors[k] for x, k in zip(levels, types, strict=True)])
    steps = history.list_steps("name", "commit", "state")
    assert steps == [(f"a.time_{case}", commit, "open") for case in range(changed_count)]


def test_long_levels_that_recur_are_not_machine_types(tmp_path):
    history = History(tmp_path, 90)
    for case in range(6):
        levels = [(1, 10), (1.2 if case < 3 else 1, 10)] * 4
        history.add(f"a.time_{case}", generate_levels(*levels, (levels[1][0], 10), seed=case))
    report = history.changes("--all")
    assert not report["pools"] and len(report["steps"]) == 3 * 7


def test_one_period_on_other_hardware_does_not_hide_the_commit_of_a_regression(tmp_path):
    values = generate_levels((1, 20), (1.3, 30))
    facts = {"facts": lambda n: {"cpu": f"CPU {20 <= n < 30}"}}
    history = History(tmp_path, 50).add("a.time_it", values, **facts)
    assert history.list_steps("previous", "commit", "cause") == [(19, 30, "code")]


def test_pools_are_filtered_like_alerts(tmp_path):
    history = create_pool_history(tmp_path, "header", 1)
    history.add("a.time_0", generate_levels((1, COMMITS)), machine="dedicated")
    report = history.changes("-m", "dedicated")
    assert report["pools"] == [] and "machine types" not in report["text"]
