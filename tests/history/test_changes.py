"""`changes` on stored histories: alerts, their causes and states, and the order of commits."""

import json
import math
import shutil

import pytest

from histories import ABSENT, History, generate_levels, switch_at_commit

STEP = generate_levels((1, 25), (1.2, 15))


@pytest.fixture
def history(tmp_path) -> History:
    return History(tmp_path, 40)


def list_alerts(report, *keys):
    return [tuple(alert[key] for key in keys) for alert in report["alerts"]]


def test_one_alert_for_each_range_ranked_by_impact(history):
    history.add("a.time_small", generate_levels((1, 10), (1.05, 30)))
    history.add("a.time_large", [STEP, generate_levels((3, 25), (6, 15))], params={"n": [1, 2]})
    sparse = {"machine": "other", "commits": range(0, 40, 2)}
    history.add("a.time_large", [STEP[::2]] * 2, params={"n": [1, 2]}, **sparse)
    history.add("a.time_faster", generate_levels((2, 30), (1, 10)))
    history.add("a.time_flat", generate_levels((1, 40)))
    report = history.changes()
    assert list_alerts(report, "previous", "commit", "cases", "machines") == [
        (24, 25, ["a.time_large(2)", "a.time_large(1)"], ["box", "other"]),
        (9, 10, ["a.time_small"], ["box"]),
    ]
    step = report["steps"][0]
    assert (step["before"], step["after"]) == pytest.approx((3, 6), rel=0.01)
    assert (step["cause"], step["alert"]) == ("code", report["alerts"][0]["id"])
    assert "Commit 25" in report["text"]
    assert "2 open alerts in 40 commits" in report["text"]
    assert ("a.time_faster", 30, "improvement") in history.list_steps("name", "commit", "state")
    assert list_alerts(history.changes("-m", "other", "-b", r"\(1"), "cases") == [
        (["a.time_large(1)"],)
    ]


def test_time_that_doubled_in_the_latest_run_is_reported_without_an_alert(history):
    history.add("a.time_new", generate_levels((1, 39), (12, 1), noise=0.001))
    history.add("a.time_also", generate_levels((1, 1), (3, 1)), commits=[38, 39])
    history.add("a.time_spiky", generate_levels((1, 36), (3, 1), (1, 2), (3, 1)))
    history.add("a.time_stopped", generate_levels((1, 20), (30, 1)))
    history.add("a.time_once", [5], commits=[39])
    history.add("a.time_failed", [None], commits=[39])
    report = history.changes()
    assert not report["alerts"]
    assert f"a.time_new went from 1 s to 12 s at {history.hashes[39][:8]}" in report["text"]
    assert "and 1 other case also doubled" in report["text"]
    assert "Too new" not in history.changes("-b", "spiky")["text"]


def test_doubled_time_stays_listed_until_it_is_a_step(history):
    values = generate_levels((1, 37))
    values[5:30:4] = [3.5, 9, 2.5, 6, 4, 2.2, 7]
    report = history.add("a.time_spiky", [*values, 3, 7, 4]).changes()
    assert not report["alerts"]
    assert f"to 4 s at {history.hashes[37][:8]}" in report["text"]


@pytest.mark.parametrize(("final", "states"), [(1, ["fixed"]), (1.35, ["open"])])
def test_the_end_of_a_short_dip_is_open_only_if_it_overshoots(history, final, states):
    history.add("a.time_it", generate_levels((1, 15), (0.5, 3), (final, 22)))
    assert [alert["state"] for alert in history.changes("--all")["alerts"]] == states


def test_a_small_step_just_before_does_not_split_a_large_one_across_machines(history):
    large, small = generate_levels((1, 21), (3, 19)), generate_levels((1, 20), (1.1, 20))
    for machine, missing in [("box", [21, 22]), ("one", [19, 20]), ("two", [21, 22, 23])]:
        commits = [n for n in range(40) if n not in missing]
        values = [[case[n] for n in commits] for case in (large, small)]
        history.add("a.time_it", values, params={"n": [1, 2]}, machine=machine, commits=commits)
    worst = list_alerts(history.changes(), "previous", "commit", "machines")[0]
    assert worst == (20, 21, ["box", "one", "two"])


def test_step_with_overlapping_levels_ranks_below_a_clean_step(history):
    history.add("a.time_alternating", generate_levels((1, 12), *[(2, 5), (1, 1)] * 4, (2, 4)))
    history.add("a.time_clean", generate_levels((1, 25), (1.6, 15)))
    assert list_alerts(history.changes(), "commit") == [(25,), (12,)]


def test_an_alert_closes_when_it_is_fixed_and_not_when_it_is_half_fixed(history):
    history.add("a.time_fixed", generate_levels((1, 12), (1.5, 14), (1, 14)))
    history.add("a.time_half", generate_levels((1, 8), (2, 16), (1.5, 16)))
    history.add("a.time_just_fixed", generate_levels((1, 18), (1.5, 19), (1, 3)))
    report = history.changes("--all")
    assert sorted(list_alerts(report, "commit", "state", "fixed_in")) == [
        (8, "open", None),
        (12, "fixed", 26),
        (18, "fixed", 37),
    ]
    assert "1 open alert in 40 commits (2 fixed)" in history.changes()["text"]


@pytest.mark.parametrize(
    ("segments", "settings", "states"),
    [
        ([(1.5, 20), (1, 5), (1.5, 15)], {}, ["fixed", "open"]),
        ([(1, 15), (0.5, 5), (1, 20)], {}, ["fixed"]),
        ([(1, 15), (0.8, 5), (3, 20)], {}, ["open"]),
        ([(2, 20), (1.13, 20)], {}, ["open"]),
        ([(1.2, 10), (2.4, 10), (2, 20)], {}, ["fixed", "open"]),
        ([(2, 20), (1, 20)], {"version": switch_at_commit(40, "old", "new")}, ["open"]),
        (
            [(1.5, 20), (1, 20)],
            {"facts": switch_at_commit(40, {"cpu": "A"}, {"cpu": "B"})},
            ["open"],
        ),
        (
            [(1.5, 20), (0.8, 20)],
            {"facts": switch_at_commit(40, {"os": "A"}, {"os": "B"})},
            ["fixed"],
        ),
        ([(2, 20), (1, 20)], {"version": lambda commit: "ABA"[commit // 20]}, ["fixed"]),
    ],
)
def test_fixed_state_depends_on_later_levels_and_context_changes(
    tmp_path, segments, settings, states
):
    history = History(tmp_path, 60).add(
        "a.time_it", generate_levels((1, 20), *segments), **settings
    )
    assert [state for (state,) in history.list_steps("state") if state != "improvement"] == states


def test_a_rebased_commit_with_an_old_date_makes_nothing_stale(history):
    history.variables["GIT_AUTHOR_DATE"] = "2020-01-01T00:00:00Z"
    history.run_git("commit", "--allow-empty", "-m", "Old work")
    history.hashes.append(history.run_git("rev-parse", "HEAD"))
    history.add("a.time_it", [*STEP, 1.2]).add("a.time_it", generate_levels((1, 40)), machine="rig")
    assert history.list_steps("state") == [("open",)]


def test_direction_follows_unit_and_declaration(history):
    falling = generate_levels((2, 20), (1, 20))
    history.add("a.track_rate", falling, unit="GB/s")
    history.add("a.track_score", falling, unit="points", details=[{"better": "higher"}])
    history.add("a.track_by_asv", falling, unit="points", declared={"higher_is_better": True})
    history.add("a.track_cost", falling, unit="calls")
    history.add("a.track_default", falling, unit="unit")
    history.add("a.track_zero", [0] * 20 + [3] * 20, unit="leaks")
    history.add("a.track_negative", [-5] * 20 + [-3] * 20, unit="dB")
    assert dict(history.list_steps("name", "state")) == {
        "a.track_rate": "open",
        "a.track_score": "open",
        "a.track_by_asv": "open",
        "a.track_cost": "improvement",
        "a.track_default": "improvement",
        "a.track_zero": "open",
        "a.track_negative": "open",
    }


def test_step_of_unknown_direction_is_changed_until_configured(history):
    history.add("a.track_accuracy", generate_levels((90, 20), (45, 20)), unit="%")
    history.add("a.track_speedup", generate_levels((2, 10), (4, 30)), unit="x")
    report = history.changes()
    assert list_alerts(report, "state", "verdict") == [("open", "changed")] * 2
    assert {step["higher_is_better"] for step in report["steps"]} == {None}
    assert "changed" in report["text"]
    assert "regress" not in report["text"] and "improve" not in report["text"]

    setting = next(a["setting"] for a in report["alerts"] if a["commit"] == 20)
    assert setting in report["text"] and "higher_is_better" in history.changes("--all")["text"]
    history.configure(**json.loads(f"{{{setting}}}"))
    history.run_slipstream("changes", "--accept", history.hashes[10], "--reason", "Faster")
    assert history.list_steps("name", "state", "verdict") == [
        ("a.track_speedup", "accepted", "changed"),
        ("a.track_accuracy", "open", "regressed"),
    ]
    shown = {name: case["higher_is_better"] for name, case in history.show_cases().items()}
    assert shown == {"a.track_accuracy": True, "a.track_speedup": None}


def test_configured_direction_overrides_stored_direction_per_case(history):
    stored = {"params": {"n": [1, 2]}, "details": [{"better": "lower"}] * 2, "env": "imported"}
    history.add("a.time_it", [STEP, STEP], **stored)
    history.add("a.time_uptime", generate_levels((1, 39), (12, 1), noise=0.001), env="imported")
    rule = {"higher_is_better": True}
    history.configure(slipstream={"attributes": {"a.time_it(2)": rule, "uptime": rule}})
    assert history.list_steps("name", "state") == [
        ("a.time_it(1)", "open"),
        ("a.time_it(2)", "improvement"),
    ]
    assert "Too new" not in history.changes()["text"]


def test_regression_sorts_before_a_larger_change_of_unknown_direction(history):
    history.add("a.time_it", generate_levels((1, 25), (1.05, 15)))
    history.add("a.track_it", generate_levels((1, 25), (9, 15)), unit="x")
    assert list_alerts(history.changes(), "verdict", "cases") == [
        ("regressed", ["a.time_it", "a.track_it"])
    ]


def test_only_an_attribute_that_can_move_a_value_is_a_change_of_method(history):
    labels = {"higher_is_better": False, "unit": "s", "bytes": 8, "flops": 2, "timeout": 9}
    for name, attributes in [("labels", labels), ("cache", {"cold_cache": True})]:
        contexts = ({"method": {"attributes": value}} for value in ({}, attributes))
        history.add(f"time_{name}", STEP, machine=name, context=switch_at_commit(25, *contexts))
    assert sorted(history.list_steps("machine", "cause", "state", "notes")) == [
        ("cache", "method", "open", ["attribute cold_cache none → True"]),
        ("labels", "code", "open", []),
    ]


def upgrade_sampling_at(commit):
    return switch_at_commit(commit, *({"method": {"sampling": number}} for number in (3, 4)))


def test_new_sampling_method_is_listed_as_unverified_without_an_alert(history):
    history.add("a.time_it", generate_levels((1, 25), (10, 15)), context=upgrade_sampling_at(25))
    report = history.changes()
    assert report["alerts"] == []
    assert "No open alerts" in report["text"] and "1 unverified step" in report["text"]
    assert history.list_steps("commit", "cause", "state") == [(25, "method", "unverified")]
    history.run_slipstream("publish")
    assert "<entry>" not in (history.path / "html/regressions.xml").read_text()

    commits = [*range(22), *range(28, 40)]
    history.add("a.time_it", generate_levels((1, 22), (2, 12)), machine="other", commits=commits)
    assert list_alerts(history.changes(), "previous", "commit") == [(21, 28)]


def test_a_new_sampling_method_hides_no_later_regression(history):
    history.add(
        "a.time_it", generate_levels((1, 20), (10, 10), (20, 10)), context=upgrade_sampling_at(20)
    )
    history.add(
        "a.time_lost", generate_levels((2, 20), (1, 5), (2, 15)), context=upgrade_sampling_at(20)
    )
    assert sorted(list_alerts(history.changes(), "commit", "cause")) == [(25, "code"), (30, "code")]


def test_each_step_has_its_cause(history):
    def change_key(key, old, new):
        return switch_at_commit(25, {key: old}, {key: new})

    runner = change_key("method", {"asv_runner": "0.2.1"}, {"asv_runner": "0.3.2"})
    settings = {
        "code": {},
        "os earlier": {"facts": switch_at_commit(10, {"os": "Linux 5"}, {"os": "Linux 6"})},
        "os": {"facts": change_key("os", "Linux 5", "Linux 6")},
        "cpu": {"facts": change_key("cpu", "Xeon", "EPYC")},
        "matrix": {
            "facts": change_key("numpy", "1.26", "2.0"),
            "env": switch_at_commit(25, "np1", "np2"),
        },
        "dependency": {"context": change_key("dependencies", {"cupy": "13"}, {"cupy": "14"})},
        "driver": {"context": change_key("driver", {"version": "570"}, {"version": "580"})},
        "runner": {"context": runner},
        "edit": {"version": switch_at_commit(25, "old", "new")},
        "helper": {"details": switch_at_commit(25, [{"helpers": "old"}], [{"helpers": "new"}])},
        "declared number": {"number": switch_at_commit(25, 100, 1), "declared": {"number": 1}},
        "calibrated number": {"number": switch_at_commit(25, 120, 100)},
    }
    for name, setting in settings.items():
        history.add(f"time_{name}", STEP, machine=name, **setting)
    assert {name: rest for name, *rest in history.list_steps("machine", "cause", "notes")} == {
        "code": ["code", []],
        "os earlier": ["code", []],
        "os": ["environment", ["OS Linux 5 → Linux 6"]],
        "cpu": ["hardware", ["CPU Xeon → EPYC"]],
        "matrix": ["environment", ["numpy 1.26 → 2.0"]],
        "dependency": ["environment", ["cupy 13 → 14"]],
        "driver": ["environment", ["driver 570 → 580"]],
        "runner": ["method", ["asv_runner 0.2.1 → 0.3.2"]],
        "edit": ["benchmark", ["the benchmark was edited"]],
        "helper": ["benchmark", ["a helper of the benchmark was edited"]],
        "declared number": ["method", ["number 100 → 1"]],
        "calibrated number": ["code", []],
    }
    assert "likely the hardware" in history.changes("-m", "cpu")["text"]


def test_cause_is_code_if_an_unchanged_machine_has_the_same_step(history):
    history.add("a.time_it", STEP, facts=switch_at_commit(25, {"os": "5"}, {"os": "6"}))
    history.add("a.time_it", STEP, machine="steady")
    assert history.list_steps("cause") == [("code",), ("code",)]


def test_concurrent_environments_are_separate_series(history):
    for env, level in [("old", 1), ("new", 2)]:
        history.add("a.time_it", generate_levels((level, 40)), env=env)
    assert history.list_steps("name") == []


@pytest.mark.parametrize(("early", "commit"), [([8], 25), ([23, 24], 23)])
def test_a_few_early_runs_of_a_new_environment_split_no_series(history, early, commit):
    history.add("a.time_it", generate_levels((1, 25)), env="old")
    commits = [*early, *range(25, 40)]
    history.add("a.time_it", generate_levels((1.5, len(commits))), env="new", commits=commits)
    assert history.list_steps("commit", "state") == [(commit, "open")]


def test_first_commit_off_the_branch_is_ordered_by_date(history):
    (release,) = history.extend("release", 1, parent=30)
    history.add("a.time_it", STEP)
    history.configure(regressions_first_commits={"a": history.hashes[release]})
    assert history.list_steps("name") == []


def test_asv_settings_are_honoured(history):
    for name in ("loose", "strict", "late", "never", "other"):
        history.add(f"a.time_{name}", STEP)
    history.run_git("tag", "v1", history.hashes[25])
    history.configure(
        regressions_thresholds={r"a\.time_loose": 0.5, r"a\.time_strict": 0.1, "other": 0.5},
        regressions_first_commits={r"a\.time_late": "v1", r"a\.time_never": None},
    )
    assert sorted(history.list_steps("name")) == [("a.time_other",), ("a.time_strict",)]
    assert list_alerts(history.changes("--threshold", "0.3"), "cases") == [(["a.time_strict"],)]
    history.configure(regressions_thresholds={"(": 0.1})
    error = history.run_slipstream("changes", status=2).stderr
    assert "asv.conf.json" in error and "is not a valid regex" in error


def test_threshold_of_1_lists_only_what_doubled(history):
    history.add("a.time_tripled", generate_levels((1, 25), (3, 15)))
    history.add("a.time_slower", generate_levels((1, 25), (1.8, 15)))
    history.add("a.time_recent", generate_levels((1, 39), (3, 1)))
    report = history.changes("--threshold", "1")
    assert list_alerts(report, "cases") == [(["a.time_tripled"],)]
    assert "1 means 100%" in report["text"] and "Too new" in report["text"]
    history.configure(regressions_thresholds={".*(tripled|recent)": 5, ".*slower": "50%"})
    report = history.changes()
    assert list_alerts(report, "cases") == [(["a.time_slower"],)]
    assert "a factor of at least 6" in report["text"] and "Too new" not in report["text"]
    assert "5 means 500%; for 5%, use 0.05" in report["log"]


def test_accept_appends_entries_that_cover_only_the_selected_alert(history):
    history.add("a.time_it", [STEP, STEP], params={"n": [1, 2]}).save()
    history.write_files({"accepted-regressions.toml": "# User comment\n"})
    commit, reason = history.hashes[25][:6], 'It is "right" now\\\né'
    process = history.run_slipstream(
        "changes", "--accept", history.hashes[5], "--reason", "x", status=2
    )
    assert "matches no open alert" in process.stderr
    history.run_slipstream("changes", "--accept", commit, "--reason", reason, "-b", "a.time_it(1)")
    assert list_alerts(history.changes(), "cases") == [(["a.time_it(2)"],)]
    history.run_slipstream("changes", "--accept", commit, "--reason", reason)
    assert history.changes()["alerts"] == []
    assert list_alerts(history.changes("--all"), "state", "reason") == [("accepted", reason)]
    assert (history.path / "accepted-regressions.toml").read_text().startswith("# User comment\n")

    history.extend("main", 10, parent=39)
    history.add(
        "a.time_it", [generate_levels((2, 10))] * 2, params={"n": [1, 2]}, commits=range(40, 50)
    )
    assert list_alerts(history.changes(), "commit") == [(40,)]


def test_accepting_a_wide_range_hides_nothing_else_in_it(history):
    history.add(
        "a.time_it", generate_levels((1, 10), (1.5, 10)), commits=[*range(10), *range(30, 40)]
    )
    (alert,) = history.changes()["alerts"]
    history.run_slipstream("changes", "--accept", alert["id"], "--reason", "Expected")
    history.add("a.time_it", generate_levels((1, 15), (1.5, 25))).add("a.time_other", STEP)
    assert history.list_steps("name", "state") == [
        ("a.time_it", "accepted"),
        ("a.time_other", "open"),
    ]


def test_accepted_drift_reopens_when_it_exceeds_up_to(tmp_path):
    values = [value * 1.004**n for n, value in enumerate(generate_levels((1, 160)))]
    history = History(tmp_path, 160).add("a.time_it", values[:100])
    history.run_slipstream(
        "changes", "--accept", history.changes()["alerts"][0]["id"], "--reason", "x"
    )
    assert history.add("a.time_it", values[:105]).list_steps("state") == [("accepted",)]
    assert history.add("a.time_it", values).list_steps("state") == [("open",)]


@pytest.mark.parametrize(
    ("content", "error"),
    [
        ('\ufeff# Title\r\n\r\n[[accepted]]\r\ncommit = "HASH"\r\nreason = "x"\r\n', None),
        ('[[accepted]]\ncommit = "HASH"\n', "missing required field `reason`"),
        ('[[accepted]]\ncommit = "HASH"\nreason = "x"\nbench = "a"', "unknown field `bench`"),
        ('[[accepted]]\ncommit = "HASH"\nreason = "x"\nbenchmarks = ["("]', "nor a regex"),
        ('[[accepted]]\ncommit = "HASH"\nreason = "x"\nbenchmarks = "time_it"\nup_to = 1', None),
        ('[[accepted]]\ncommit = "HASH"\nreason = " "', "`reason` must not be empty"),
        ('[[accepted]]\ncommit = "HASH"\nreason = "x"\nup_to = 0', "`$.up_to`"),
        ('[[accepted]]\ncommit = "v1"\nreason = "x"', "entry 1 ('v1'): `commit` must be a hash"),
        ("[[accepted]\n", "is not valid TOML"),
    ],
)
def test_handwritten_accepted_file_is_validated(history, content, error):
    history.add("a.time_it", STEP).save()
    path = history.path / "accepted-regressions.toml"
    path.write_bytes(content.replace("HASH", history.hashes[25][:7].upper()).encode())
    process = history.run_slipstream("changes", status=2 if error else 0)
    if error:
        assert path.name in process.stderr and error in process.stderr
    else:
        assert "1 accepted" in process.stdout


def test_branches_follow_first_parents_and_share_their_early_alerts(history):
    release = history.extend("release", 15, parent=29)
    history.configure(branches=["main", "release"])
    history.add("a.time_it", STEP)
    history.add("a.time_it", generate_levels((1.2, 5), (2, 10)), commits=release)
    assert list_alerts(history.changes(), "commit", "branches") == [
        (release[5], ["release"]),
        (25, ["main", "release"]),
    ]


def test_a_pull_request_raises_no_alert_for_the_branch(history):
    history.add("a.time_it", generate_levels((1, 40)))
    history.add(
        "a.time_it", generate_levels((2, 10)), commits=history.extend("topic", 10, parent=39)
    )
    report = history.changes("--all")
    assert report["steps"] == []
    assert "50 commits" in history.changes()["text"]


def test_results_without_their_commits_or_repository_are_ordered_by_date(history):
    history.add("a.time_it", STEP)
    history.run_git("update-ref", "refs/heads/main", history.hashes[9])
    history.run_git("reflog", "expire", "--expire=now", "--all")
    history.run_git("gc", "--prune=now", "--quiet")
    assert history.list_steps("previous", "commit") == [(24, 25)]
    shutil.rmtree(history.path / ".git")
    report = history.changes()
    assert list_alerts(report, "previous", "commit", "commits") == [(24, 25, None)]
    assert "one of the commits, up to" in report["text"]


def test_gaps_and_failures_widen_the_range(history):
    history.add("a.time_it", [*STEP[:23], None, math.nan, ABSENT, *STEP[26:]])
    assert list_alerts(history.changes(), "previous", "commit", "commits") == [(22, 26, 4)]


@pytest.mark.parametrize("values", [[1.0], [None, None], [math.nan], [0, 0], [1e-320, 1e308] * 9])
def test_degenerate_histories_have_no_alerts(history, values):
    history.add("a.time_it", values)
    assert "No open alerts" in history.changes()["text"]
    assert history.run_slipstream("publish").stderr == ""


def test_history_without_rows_has_no_steps(history):
    history.add("a.time_it", [1.0]).save()
    (path,) = history.path.glob("results/box/*.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"results": {}}))
    assert history.list_steps("name") == []
    assert "0 benchmarks" in history.run_slipstream("publish").stdout
