"""Reading, merging and importing files that earlier code wrote.

fixtures/stored/current is the output of commit 20586fa. fixtures/stored/oldest has the output of
the first writer of each format: a275c0b (results and details), b14d2e1 (imports), and, beside it,
5000d88 (oldest-confirmations and accepted-oldest.toml).
"""

import hashlib
import json
import re
import shutil

import pytest
from format_support import (
    FIXTURES,
    STEP_INDEX,
    FormatProject,
    assert_json_matches,
    assert_text_matches,
    mask_values,
    read_directory,
)

STORED = FIXTURES / "stored"
CASE_KEYS = {"status", "processes", "launch", "device", "launch_only", "is_commit_specific"}
CASE_KEYS |= {"gpus", "gpu_memory", "bytes", "flops", "summary", "reason", "output", "started_at"}
CASE_KEYS |= {"duration", "measuring", "context", "helpers", "better"}


@pytest.fixture
def project(tmp_path):
    return FormatProject(tmp_path)


def test_fixtures_contain_every_case_key():
    paths = (STORED / "current/box").glob("*.slipstream")
    rows = [row for path in paths for row in json.loads(path.read_text())["rows"]]
    assert {key for row in rows for case in row["cases"] for key in case or {}} == CASE_KEYS


@pytest.mark.parametrize("fixture_name", ["current", "oldest"])
def test_show_reads_stored_values(project, fixture_name):
    project.install_results(fixture_name)
    commit = project.commits[STEP_INDEX]
    assert_json_matches(f"show-{fixture_name}", project.get_report("show", commit))
    assert "output of the case" in project.run_command("show", commit, "--output").stdout


def test_show_cost_reads_stored_durations(project):
    project.install_results("current")
    assert_json_matches("cost", project.get_report("show", project.commits[STEP_INDEX], "--cost"))


def test_show_reads_identical_build(project):
    """`same_as` and `circumstances` select the cases, and `is_commit_specific` excludes one."""
    project.install_results("current")
    commit = project.commits[STEP_INDEX + 1]
    (path,) = project.results.glob(f"box/{commit[:8]}-*.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"results": {}}))
    report = project.get_report("show", commit, "-b", "track_(size|commit)")
    assert [case["name"] for case in report["cases"]] == ["suite.track_size"]
    assert_json_matches("show-identical-build", report)


def test_show_reads_build_failure(project):
    project.install_results("current")
    commit = project.unbuildable_commit
    assert_json_matches("show-build-failure", project.get_report("show", commit))
    (path,) = project.results.glob(f"box/{commit[:8]}-*.slipstream")
    reason = json.loads(path.read_text())["build_failure"]["reason"]
    # A second occurrence means that the stored "does not build" prefix was not recognised.
    assert project.run_command("show", commit).stdout.count(reason) == 1


def test_imported_entries_are_read_without_benchmarks_json(project):
    for fixture_name in ("current", "oldest"):
        shutil.rmtree(project.results, ignore_errors=True)
        project.install_results(fixture_name)
        (project.results / "benchmarks.json").unlink()
        report = project.get_report("show", project.commits[STEP_INDEX], "-E", "imported")
        assert {case["unit"] for case in report["cases"]} == {"seconds"}


@pytest.mark.parametrize("fixture_name", ["current", "oldest"])
def test_merge_keeps_every_key(project, fixture_name):
    """The target has a file of the same commit with one other row, so both are rewritten."""
    source = STORED / fixture_name
    (project.results / "box").mkdir(parents=True)
    for path in source.glob("box/*-*.json"):
        content = json.loads(path.read_text()) | {"results": {"other.track_value": [[1]]}}
        (project.results / "box" / path.name).write_text(json.dumps(content))
        # A merge drops `build_failure` unless both sides have it.
        details_path = path.with_suffix(".slipstream")
        if "build_failure" in (details := json.loads(details_path.read_text())):
            target_path = project.results / "box" / details_path.name
            target_path.write_text(json.dumps(details | {"rows": []}))
    project.run_command("merge", source)

    merged_files = read_directory(project.results)
    for name, content in read_directory(source).items():
        expected, actual = json.loads(content), json.loads(merged_files[name])
        if "results" in actual:
            assert actual["results"].pop("other.track_value")[0] == [1]
        for details in (expected, actual) if "rows" in actual else ():
            details["rows"].sort(key=lambda row: row["benchmark"])
            for entry in details["superseded"]:
                entry.pop("duration", None)  # a merge keeps only that of each case
        assert json.dumps(actual, sort_keys=True) == json.dumps(expected, sort_keys=True), name
    checksums = {name: hashlib.sha256(data).hexdigest()[:16] for name, data in merged_files.items()}
    assert_json_matches(f"merge-checksums-{fixture_name}", checksums)


def test_merge_renames_damaged_file(project):
    project.install_results("current")
    (path,) = project.results.glob("box/*-imported.json")
    path.write_text("{")
    project.run_command("merge", STORED / "current")
    assert path.with_name(f"{path.name}.021fb596.damaged").read_text() == "{"


def test_merge_follows_renamed_machine_directory(project):
    """The only record of a rename is the former name in machine.json and in the results."""
    project.install_results("current")
    (project.results / "box").rename(project.results / "renamed")
    project.run_command("merge", STORED / "current")
    assert [path.name for path in project.results.glob("*/")] == ["renamed"]


def test_import_writes_stored_files_and_counts(project, tmp_path):
    def import_files(*paths):
        arguments = ["--commit", project.commits[STEP_INDEX], "-m", "box"]
        output = project.run_command("import", *paths, *arguments).stdout
        return re.findall(r"\d+ (?:added|replaced|unchanged)\b", output)

    counts = [import_files(*sorted((FIXTURES / "imports").iterdir()))]
    name = "benchmarks.slipstream"
    assert (project.results / name).read_bytes() == (STORED / "current" / name).read_bytes()
    for expected_path in STORED.glob("current/box/*-imported.*"):
        paths = expected_path, project.results / "box" / expected_path.name
        expected, actual = (re.sub(r"\b\d{13}\b", "TIME", path.read_text()) for path in paths)
        assert actual == expected
    assert_text_matches("machine-imported.json", (project.results / "box/machine.json").read_text())

    changed = tmp_path / "junit.xml"
    changed.write_text((FIXTURES / "imports/junit.xml").read_text("utf-8").replace("1.5", "2.5"))
    counts.append(import_files(changed))
    assert_json_matches("import-counts", counts)
    details = project.read_json(next(project.results.glob("box/*.slipstream")))
    assert_json_matches("import-superseded", mask_values(details["superseded"], {"started_at"}))


def test_results_branch_layout(project, tmp_path):
    origin = tmp_path / "origin.git"
    project.run_git("clone", "--bare", ".", origin)
    project.run_git("remote", "add", "origin", origin)
    shutil.copytree(STORED / "oldest", tmp_path / "packed/runner")
    project.run_command("ci", "store", "../packed", variables={"SLIPSTREAM_RUNNERS": '["gpu"]'})
    names = project.run_git("-C", origin, "ls-tree", "-r", "--name-only", "slipstream-results")
    assert set(names.split()) == {*read_directory(STORED / "oldest"), "runners.txt"}
    assert project.run_git("-C", origin, "show", "slipstream-results:runners.txt") == '["gpu"]\n'
