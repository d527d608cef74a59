"""Reports of a fixed history, and the confirmations and acceptances that they read."""

import json
import re
import shutil

import pytest
from format_support import (
    COMMIT_COUNT,
    COMMIT_INTERVAL_SECONDS,
    FIXTURES,
    START_SECONDS,
    STEP_INDEX,
    FormatProject,
    assert_json_matches,
    assert_text_matches,
    mask_values,
)

AWKWARD_REASON = 'The "old" kernel\'s sums\nwere wrong:\té → 速 😀 \\ \x7f # [[accepted]]'
USER_TEXT = "# A user's comment: é\n\n"
# For each benchmark: the index of its step, its value from there, and what else changes there.
STEPS = {
    "suite.track_size": (STEP_INDEX, 200, {}),
    "suite.track_data": (STEP_INDEX, 200, {}),
    "history.time_open": (6, 150, {}),
    "history.time_improved": (8, 50, {}),
    "history.track_unitless": (10, 150, {}),
    "history.time_fixed": (12, 150, {}),
    "history.time_stale": (14, 150, {}),
    "history.time_hardware": (16, 150, {"cpu": "B"}),
    "history.time_helpers": (24, 150, {}),
    "history.time_sampling": (26, 150, {"method": {"sampling": 2}}),
    "history.time_dependency": (28, 150, {"dependencies": {"numpy": "2"}}),
}


def get_value(name, index):
    if name == "history.time_drift":
        return 100 + index / 2 + (index * 7 % 5) / 5
    step_index, later_value, _ = STEPS[name]
    is_fixed = name == "history.time_fixed" and index >= 30
    return 100 if index < step_index or is_fixed else later_value


def write_commit_results(project, index):
    commit, date = project.commits[index], (START_SECONDS + index * COMMIT_INTERVAL_SECONDS) * 1000
    results, details = {}, {"format": 1, "contexts": {}, "rows": [], "superseded": []}
    for name in [*STEPS, "history.time_drift"]:
        if name == "history.time_stale" and index >= 22:
            continue
        step_index, _, changes = STEPS.get(name, (0, 0, {}))
        context = {
            "gpus": [],
            "cpu": "A",
            "method": {"sampling": 1},
            "dependencies": {"numpy": "1"},
        }
        details["contexts"][name] = context | (changes if index >= step_index else {})
        helpers = "b" if name == "history.time_helpers" and index >= step_index else "a"
        cases = [{"status": "ok", "context": name, "helpers": helpers, "duration": 1 + index / 8}]
        key = {"benchmark": name, "version": "1", "started_at": date}
        details["rows"].append(key | {"cases": cases})
        results[name] = [[get_value(name, index)], [], "1", date]
    result = {
        "commit_hash": commit,
        "env_name": "other",
        "date": date,
        "params": {"machine": "box"},
        "result_columns": ["result", "params", "version", "started_at"],
        "results": results,
        "version": 2,
    }
    path = project.results / f"box/{commit[:8]}-other.json"
    path.write_text(json.dumps(result))
    path.with_suffix(".slipstream").write_text(json.dumps(details))


@pytest.fixture
def project(tmp_path):
    project = FormatProject(tmp_path)
    (project.results / "box").mkdir(parents=True)
    units = {"track_size": "bytes", "track_data": "bytes", "track_unitless": "widgets"}
    suite = {
        name: {"name": name, "params": [], "unit": units.get(name.partition(".")[2], "seconds")}
        for name in [*STEPS, "history.time_drift"]
        if name != "history.time_stale"
    }
    (project.results / "benchmarks.json").write_text(json.dumps(suite | {"version": 2}))
    for index in range(COMMIT_COUNT):
        write_commit_results(project, index)
    return project


def get_changes(project, *arguments):
    return mask_values(project.get_report("changes", *arguments), {"notes"})


def test_changes_reports(project):
    assert_json_matches("changes", get_changes(project, "-b", "open|improved|fixed|unitless"))
    assert_json_matches("changes-all", get_changes(project, "--all"))


def test_cost_report_with_history(project):
    assert_json_matches("cost-history", project.get_report("show", "--cost", "-b", "open|drift"))


def test_cliff_in_show_report(project):
    commit = project.commits[-1]
    path = project.results / f"box/{commit[:8]}-other.json"
    sizes = ["1000", "1001", "1002", "1003", "1004"]
    result = json.loads(path.read_text())
    result["results"] = {"sizes.time_sum": [[1, 1, 10, 1, 1], [sizes], "1", 1]}
    path.write_text(json.dumps(result))
    cases = [{"status": "ok", "bytes": int(size), "processes": [1]} for size in sizes]
    row = {"benchmark": "sizes.time_sum", "version": "1", "started_at": 1, "cases": cases}
    details = {"format": 1, "contexts": {}, "rows": [row], "superseded": []}
    path.with_suffix(".slipstream").write_text(json.dumps(details))
    report = project.get_report("show", "-b", "1002")
    assert report["cases"][0]["cliff"]
    assert_json_matches("show-cliff", report)


def test_changes_reads_confirmations(project):
    for path in FIXTURES.glob("stored/current/box/*.confirmation"):
        shutil.copy(path, project.results / "box")
    report = get_changes(project, "--all", "-b", "^suite")
    states = {step["name"]: (step["state"], step["paired"]) for step in report["steps"]}
    assert states == {"suite.track_size": ("open", 1), "suite.track_data": ("dismissed", None)}
    assert_json_matches("changes-confirmed", report)


def test_oldest_confirmations_are_read(project):
    """Their cases have no `change` key."""
    for path in FIXTURES.glob("stored/oldest-confirmations/*.confirmation"):
        shutil.copy(path, project.results / "box")
    assert ".confirmation" not in project.run_command("changes").stderr
    states = {step["state"] for step in project.get_report("changes", "--all")["steps"]}
    assert "dismissed" in states


def test_accept_writes_the_same_bytes(project):
    path = project.path / "accepted-regressions.toml"
    path.write_text(USER_TEXT, encoding="utf-8")
    alerts = project.get_report("changes")["alerts"]
    (drift_id,) = (alert["id"] for alert in alerts if alert["kind"] == "drift")
    project.run_command("changes", "--accept", project.commits[6][:8], "--reason", AWKWARD_REASON)
    project.run_command("changes", "--accept", drift_id, "--reason", "Drift")
    assert path.read_text(encoding="utf-8").startswith(USER_TEXT)
    assert_text_matches("accepted-regressions.toml", path.read_bytes().decode())


def test_changes_reads_acceptances(project):
    paths = [
        FIXTURES / "expected/accepted-regressions.toml",
        FIXTURES / "stored/accepted-oldest.toml",
    ]
    text = "\n".join(path.read_text(encoding="utf-8") for path in paths)
    accepted_path = project.path / "accepted-regressions.toml"
    accepted_path.write_text(text, encoding="utf-8")
    report = get_changes(project, "--all", "-b", "open|drift|^suite")
    assert AWKWARD_REASON in [alert["reason"] for alert in report["alerts"]]
    assert_json_matches("changes-accepted", report)

    accepted_path.write_text(re.sub(r"up_to = .*", "up_to = 0.001", text), encoding="utf-8")
    assert [alert["state"] for alert in get_changes(project, "-b", "drift")["alerts"]] == ["open"]


def test_site_identifiers(project):
    """Feed readers store entry ids, and `publish` recognises its own files by the signatures."""
    project.run_command("publish")
    site = project.path / "html"
    feed = (site / "regressions.xml").read_text(encoding="utf-8")
    assert_json_matches("feed-ids", re.findall(r"<id>(.*?)</id>", feed))
    assert "<generator>Slipstream</generator>" in feed
    assert b'<meta name="generator" content="Slipstream">' in (site / "index.html").read_bytes()
    signatures = b"slipstreamData(", b"/* Written by slipstream publish. */\n"
    assert all(path.read_bytes().startswith(signatures) for path in site.glob("data/*"))
