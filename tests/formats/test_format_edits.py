"""The records of `rm` and `rename`. fixtures/stored/edits has one of each type, in format 1."""

import json
import shutil

from format_support import FIXTURES, STEP_INDEX, FormatProject

EDITS = FIXTURES / "stored/edits"


def list_cases(project):
    report = project.get_report("show", project.commits[STEP_INDEX])
    return {(case["machine"], case["name"]): case["value"] for case in report["cases"]}


def test_stored_edits_apply_and_are_written_with_the_same_keys(tmp_path):
    project = FormatProject(tmp_path)
    project.install_results("current")
    before = list_cases(project)
    project.run_command("rm", "-b", "suite.time_pass('forward')", "--yes")
    project.run_command("rename", "benchmark", "suite.track_size", "a.track_b", "--param", "n=8")
    project.run_command("rename", "machine", "box", "lab")
    written, after = sorted(project.results.glob("*.edit")), list_cases(project)
    assert len(after) == len(before) - 1
    assert after["lab", "a.track_b(8)"] == before["box", "suite.track_size"]
    for path, fixture in zip(written, sorted(EDITS.iterdir()), strict=True):
        actual, expected = (json.loads(file.read_text()) | {"date": 0} for file in (path, fixture))
        assert actual == expected

    shutil.rmtree(project.results)
    project.install_results("current")
    other = shutil.copytree(EDITS, tmp_path / "other")
    (other / "benchmarks.json").write_text('{"version": 2}')
    project.run_command("merge", other)
    assert list_cases(project) == after
