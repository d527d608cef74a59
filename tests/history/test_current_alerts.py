"""The latest values of an alert, and the series and machines that did or did not move with it."""

import pytest

from histories import History, generate_levels, switch_at_commit
from slipstream.history.coverage import Coverage, Movement
from slipstream.store.confirmations import ConfirmationResult, save_confirmation
from slipstream.store.result_file import compute_reuse_key

STEP, FLAT = generate_levels((1, 25), (1.2, 15)), generate_levels((1, 40))


@pytest.fixture
def history(tmp_path) -> History:
    return History(tmp_path, 40)


def create_counts(moved, unchanged, inconclusive):
    return {"moved": moved, "unchanged": unchanged, "inconclusive": inconclusive}


def get_machine_results(alert):
    return {row["machine"]: row["result"] for row in alert["by_machine"]}


def test_latest_values_are_measured_and_set_the_rank(history):
    history.add(
        "a.time_back", [*generate_levels((1, 10), (2, 10), (1.2, 15)), 0.9, 1.5, 0.9, 2.1, 2.2]
    )
    history.add("a.time_steady", generate_levels((1, 25), (1.4, 15)))
    history.add("a.time_recovering", [*generate_levels((1, 15), (1.6, 23)), 1.2, 1.2])
    report = history.changes()
    assert [alert["commit"] for alert in report["alerts"]] == [10, 25, 15]
    step, alert = report["steps"][0], report["alerts"][0]
    assert step["latest"] == alert["latest"]
    assert [run["commit"] for run in step["latest"]] == history.hashes[37:]
    assert [run["value"] for run in step["latest"]][1:] == [2.1, 2.2]
    assert alert["latest_change"] == pytest.approx(1.1, abs=0.02)
    assert (
        f"2.1, 2.2 s ({alert['latest_change']:+.1%}) at {history.hashes[39][:8]}" in report["text"]
    )
    assert "moved" not in report["text"]


def test_latest_values_are_raw_and_their_change_is_corrected_for_the_device(history):
    devices = [int(commit % 3 == 0) for commit in range(40)]
    values = [value * 2**device for value, device in zip(STEP, devices, strict=True)]
    history.add("a.time_it", values, context=lambda n: {"device": f"GPU-{devices[n]}"})
    (alert,) = history.changes()["alerts"]
    assert [run["value"] for run in alert["latest"]] == values[-3:]
    assert alert["latest_change"] == pytest.approx(0.2, abs=0.02)


def test_latest_value_of_a_step_fixed_by_an_earlier_build_is_the_reused_one(history):
    context = {"gpus": []}
    history.add("a.time_it", STEP[:39], context=context)
    history.add("a.time_other", [1], commits=[39], context=context)
    details = history.files[f"results/box/{history.hashes[39][:8]}-virtualenv-py3.11.slipstream"]
    details |= {"same_as": [history.hashes[24]], "circumstances": [compute_reuse_key(context)]}
    (alert,) = history.changes("--all")["alerts"]
    assert alert["fixed_in"] == 39
    assert alert["latest"] == [{"commit": history.hashes[39], "value": STEP[24]}]


def test_step_on_one_machine_is_machine_specific_until_confirmed(history):
    for env in ("py312", "py313"):
        history.add("a.time_it", STEP, env=env).add("a.time_it", FLAT, machine="two", env=env)
        history.add("a.time_faster", STEP[::-1], env=env)
    history.add("a.time_it", FLAT, machine="three")
    for machine in ("two", "three"):
        history.add("a.time_faster", FLAT, machine=machine, env="py312")
    report = history.changes("--all", "-m", "box")
    (alert,) = report["alerts"]
    assert (alert["state"], alert["cause"]) == ("open", "machine")
    expected = {"machines": create_counts(1, 2, 0), "series": create_counts(2, 3, 0)}
    assert alert["coverage"] == report["steps"][-1]["coverage"] == expected
    assert [step["cause"] for step in report["steps"]] == ["machine"] * 4
    assert report["text"].count("machine-specific") == 4
    text = history.changes()["text"]
    assert f"machine-specific: {history.hashes[25][:8]}" in text and "--confirm" in text
    assert "1 of 3 machines moved, 2 did not; 2 of 5 series moved, 3 did not." in text

    ends = history.hashes[24:26]
    for env in ("py312", "py313"):
        result = ConfirmationResult("a.time_it", *ends, ends, None)
        save_confirmation(history.path / "results", "box", env, [result])
    (confirmed,) = history.changes()["alerts"]
    assert (confirmed["cause"], confirmed["coverage"]) == ("code", expected)
    assert confirmed["impact"] == pytest.approx(2 * alert["impact"], abs=0.001)


def test_series_that_cannot_show_the_step_is_inconclusive(tmp_path):
    history = History(tmp_path, 60)
    history.add("a.time_it", generate_levels((1, 25), (1.2, 12), (1, 23)))
    siblings = {
        "flat": ([1] * 60, range(60)),
        "sparse": ([1] * 15, range(0, 60, 4)),
        "ends before": ([1] * 25, range(25)),
        "starts after": ([1] * 35, range(25, 60)),
        "two runs after": ([1] * 27, range(27)),
        "noisy": (generate_levels((1, 60), noise=0.3), range(60)),
        "gap spans the fix": ([1] * 40, [*range(20), *range(40, 60)]),
        "moved in one run": ([1] * 25 + [1.2], range(26)),
        "moved later": ([1] * 28 + [1.2] * 32, range(60)),
        "moved down": ([1] * 25 + [0.95] * 35, range(60)),
    }
    for machine, (values, commits) in siblings.items():
        history.add("a.time_it", values, machine=machine, commits=commits)
    (alert,) = history.changes("--all", "-m", "box")["alerts"]
    expected = dict.fromkeys(list(siblings)[4:], "inconclusive")
    expected |= {"box": "moved", "flat": "unchanged", "sparse": "unchanged"}
    assert get_machine_results(alert) == expected
    assert (alert["cause"], alert["coverage"]["series"]) == ("code", create_counts(1, 2, 6))


def test_cause_is_machine_specific_for_an_alert_whose_worst_case_has_no_sibling(history):
    history.add("a.time_gpu", generate_levels((1, 25), (3, 15))).add("a.time_cpu", STEP)
    for machine in ("two", "three"):
        history.add("a.time_cpu", FLAT, machine=machine)
    report = history.changes()
    assert [item["cause"] for item in report["steps"]] == ["code", "machine"]
    assert report["alerts"][0]["cause"] == "machine"


def test_second_environment_of_a_machine_is_no_evidence_for_the_code(history):
    history.add("a.time_it", STEP, env="a", facts=switch_at_commit(25, {"os": "5"}, {"os": "6"}))
    history.add("a.time_it", STEP, env="b")
    assert history.list_steps("environment", "cause") == [("a", "environment"), ("b", "code")]


def test_runs_that_branches_share_are_counted_once(history):
    release = history.extend("release", 10, parent=34)
    history.configure(branches=["main", "release"])
    history.add("a.time_it", STEP).add("a.time_it", [1.2] * 10, commits=release)
    (alert,) = history.add("a.time_it", FLAT, machine="two").changes()["alerts"]
    assert alert["branches"] == ["main", "release"]
    assert (alert["cause"], alert["coverage"]["series"]) == ("code", create_counts(1, 1, 0))


@pytest.mark.unit
@pytest.mark.parametrize(
    ("machines", "expected"),
    [
        ("M", False),
        ("MU U", False),
        ("M UU", False),
        ("MM U U", True),
        ("M U U I I I", True),
        ("M U UI", True),
        ("M U UII", False),
        ("M U UL", False),
        ("M U U L", False),
        ("M U U U L", True),
        ("M M U U U U U", False),
    ],
)
def test_machine_specific_needs_one_moved_machine_and_an_unchanged_majority(machines, expected):
    """Each word of `machines` is a machine, and each letter the initial of a series' movement."""
    by_initial = {movement.name[0]: movement for movement in Movement}
    movements = {
        (f"machine{number}", run): by_initial[initial]
        for number, word in enumerate(machines.split())
        for run, initial in enumerate(word)
    }
    assert Coverage([movements]).is_machine_specific is expected
