"""Alerts from real measurements, and `changes --confirm`."""

import json

import pytest

from projects import create_project_with_history

SUITE = """
import os
def time_work(): spend(code.WORK * float(os.environ.get("LOAD", 1)))
time_work.timer, time_work.rounds, time_work.repeat = timer, 1, 1
def track_size(): return code.SIZE
"""


def create_history(tmp_path, *pairs):
    versions = [f"WORK, SIZE = {work}, {size}  # {n}" for n, (work, size) in enumerate(pairs)]
    project = create_project_with_history(tmp_path, SUITE, *versions)
    return project, project.run_git("rev-list", "--reverse", "HEAD").split()


def measure_versions(project, *numbers):
    project.run(" ".join([*(f"v{number}" for number in numbers), "--no-walk"]))


def test_confirm_narrows_each_case_to_its_own_commit(tmp_path):
    project, commits = create_history(tmp_path, *[(1, 10)] * 5, (2, 10), *[(2, 15)] * 5)
    measure_versions(project, 0, 1, 2, 3, 4, 6, 7, 8, 9, 10)
    (alert,) = project.run_report("changes")["alerts"]
    assert (alert["commits"], alert["confirmed"], len(alert["cases"])) == (2, False, 2)

    report = project.run_report("changes", "--confirm")
    alerts = [(a["cases"], a["commit"], a["commits"], a["confirmed"]) for a in report["alerts"]]
    assert alerts == [
        (["suite.time_work"], commits[5], 1, True),
        (["suite.track_size"], commits[6], 1, True),
    ]
    assert [alert["paired"] for alert in report["alerts"]] == pytest.approx([1, 0.5])
    assert project.run_report("changes")["alerts"] == report["alerts"]
    second_run = project.run_slipstream("changes", "--confirm")
    assert "No open alert of" in second_run.stdout + second_run.stderr
    assert "warning" not in project.run_asv("show", commits[0]).lower()


def test_confirm_uses_the_threshold_that_raised_the_alert(tmp_path):
    project, _ = create_history(tmp_path, *[(1, 1000)] * 4, *[(1, 1015)] * 4)
    project.configure(regressions_thresholds={".*": 0.01})
    measure_versions(project, *range(8))
    assert "(+1.5% in pairs)" in project.run_slipstream("changes", "--confirm").stdout


def test_confirm_dismisses_a_step_caused_by_machine_load(tmp_path):
    project, _ = create_history(tmp_path, *[(1, 10)] * 10)
    measure_versions(project, 0, 1, 2, 3, 4)
    project.variables["LOAD"] = "1.5"
    measure_versions(project, 5, 6, 7, 8, 9)
    assert len(project.run_report("changes")["alerts"]) == 1
    assert (
        "No open alerts in 10 commits (1 dismissed)"
        in project.run_slipstream("changes", "--confirm").stdout
    )

    (path,) = project.path.glob("results/*/*.confirmation")
    assert json.loads(path.read_text())["format"] == 1
    path.write_text("{}")
    report = project.run_report("changes")
    assert path.name in report["log"]
    assert len(report["alerts"]) == 1


def test_confirm_decides_unverified_steps_and_steps_of_unknown_direction(tmp_path):
    suite = """
    import os
    def track_by_method(): return int(os.environ.get("LOAD", 1))
    def track_by_commit(): return code.SIZE
    def track_accuracy(): return 100 - code.SIZE
    track_accuracy.unit = "%"
    """
    project = create_project_with_history(
        tmp_path, suite, *(f"SIZE = {10 + n // 4 * 30}  # {n}" for n in range(8))
    )
    measure_versions(project, *range(4))
    for path in project.path.glob("results/*/*.slipstream"):
        details = json.loads(path.read_text())
        for context in details["contexts"].values():
            context["method"]["sampling"] -= 1
        path.write_text(json.dumps(details))
    project.variables["LOAD"] = "2"
    measure_versions(project, *range(4, 8))
    assert project.run_report("changes")["alerts"] == []

    steps = project.run_report("changes", "--confirm", "--all")["steps"]
    assert {s["name"]: (s["state"], s["cause"], s["verdict"]) for s in steps} == {
        "suite.track_by_method": ("dismissed", "method", "regressed"),
        "suite.track_by_commit": ("open", "code", "regressed"),
        "suite.track_accuracy": ("open", "code", "changed"),
    }
    (directory,) = (path.parent for path in project.path.glob("results/*/machine.json"))
    directory.rename(directory.with_name("renamed"))
    assert [alert["confirmed"] for alert in project.run_report("changes")["alerts"]] == [True]


def test_cause_reflects_edited_helper_and_declared_direction(tmp_path):
    suite = """
    from .shared import scale
    def track_scaled(): return scale(10)
    def track_score(): return code.SCORE
    track_score.higher_is_better = True
    """
    project = create_project_with_history(
        tmp_path, suite, *(f"SCORE = {9 - n // 4}  # {n}" for n in range(8))
    )
    for factor, commits in [(1, range(4)), (3, range(4, 8))]:
        project.write_files({"benchmarks/shared.py": f"def scale(n): return {factor} * n"})
        measure_versions(project, *commits)
    steps = project.run_report("changes")["steps"]
    assert {step["name"]: step["cause"] for step in steps} == {
        "suite.track_scaled": "benchmark",
        "suite.track_score": "code",
    }
