"""Builds are recognised by their content, and an identical one is not measured again."""

import pytest

from projects import (
    OFFLINE,
    TRACK_VALUE,
    Project,
    create_project,
    create_project_with_history,
    get_verdicts,
    make_package_files,
)

# Ways to read the file `data` of the commit. No Python file of the suite names the variables.
INDIRECT_READS = {
    "script": "subprocess.check_output(['sh', os.path.dirname(__file__) + '/read.sh'])",
    "git": "subprocess.check_output(['sh', os.path.dirname(__file__) + '/show.sh'])",
    "variable": "open(os.environ['ASV_BUILD' + '_DIR'] + '/data').read()",
    "prefix": "open(getattr(sys, 'prefix') + '/project/data').read()",
    "size": "os.stat(getattr(sys, 'prefix') + '/../source/data').st_size ** 3",
}


def create_with_constant_install(directory, suite):
    """Return a project whose commits v0 and v1 differ only in a file that is not installed."""
    install = "touch {env_dir}/the-same"
    project = Project(directory, suite, build_command=[], install_command=[install])
    project.use_bare_python()
    project.write_files({"benchmarks/read.sh": 'cat "$ASV_BUILD_DIR/data"'})
    project.write_files({"benchmarks/show.sh": 'git -C "$ASV_CONF_DIR" show $ASV_COMMIT:data'})
    for tag, content in [("v0", "1"), ("v1", "8\n")]:
        project.commit({"data": content})
        project.run_git("tag", tag)
    return project


def test_identical_build_is_recorded_without_measuring(tmp_path):
    project = Project(tmp_path, TRACK_VALUE, branches=["main"])
    project.variables |= OFFLINE
    first = project.commit(make_package_files(1))
    project.run()
    docs, changed = project.commit({"README.md": "new"}), project.commit(make_package_files(2))
    output = project.run("ALL")
    assert f"{docs[:8]} Change: its build is identical to that of {first[:8]}" in output
    assert (project.read_rows(docs), project.read_details(docs)["same_as"]) == ({}, [first])
    assert [project.read_values(c)["suite.track_value"] for c in (first, docs, changed)] == [
        1,
        1,
        2,
    ]
    assert "Nothing to do" in project.run("ALL")
    project.run_slipstream("publish")
    note = f"same build as {first[:8]}"
    assert any(note in path.read_text() for path in project.path.glob("html/data/*.js"))
    project.run_asv("publish", "-o", "asv-html")

    project.write_files({"benchmarks/more.py": "def track_more(): return 7"})
    assert "1 measured" in project.run(f"{docs}^!")
    assert project.read_values(docs) == {"more.track_more": 7, "suite.track_value": 1}
    project.run(f"{docs}^!", "--force")
    assert len(project.read_rows(docs)) == 2


def test_result_with_other_attributes_or_deleted_file_is_not_reused(tmp_path):
    project = create_project(tmp_path, "def track_it(): return 1")
    project.run("-a", "rounds=1")
    second = project.commit()
    assert "identical" not in project.run()
    third = project.commit()
    assert "identical" in project.run()
    project.get_result_path(second).unlink()
    assert "1 measured" in project.run()
    assert project.read_rows(third)["suite.track_it"]["result"] == [1]


def test_reuse_requires_equivalent_result(tmp_path):
    suite = (
        "def track_good(): return 1\ndef track_bad(): raise ValueError\ndef track_odd(): return 2"
    )
    project = create_project(tmp_path, suite)
    project.run("-b", "good|bad", status=3)
    project.run("-b", "odd", "-a", "timeout=9")
    first, second = project.run_git("rev-parse", "HEAD"), project.commit()
    assert "identical" in project.run("-b", "good")
    assert project.read_values(second) == {"suite.track_good": 1}
    assert "1 measured, 1 failed" in project.run(status=3)

    project.configure(build_command=["true"])
    project.write_files({"benchmarks/more.py": "def track_more(): return 7"})
    project.run(f"{first}^!", "-b", "more")
    assert project.read_values(second)["suite.track_good"] == 1


def test_edited_build_script_triggers_rebuild(tmp_path):
    suite = "def track_it(): return int(open(code.__dict__['__file__'] + '.out').read())"
    project = create_project_with_history(
        tmp_path, suite, "", build_command=["sh {conf_dir}/build.sh"]
    )
    for value in (1, 2):
        project.write_files({"build.sh": f"echo {value} > code.py.out"})
        project.run("--force")
        assert project.read_values() == {"suite.track_it": value}


def test_commits_with_same_files_share_build(tmp_path):
    log = tmp_path / "log"
    project = Project(
        tmp_path,
        "def track_it(): return 1",
        build_command=[f"sh -c 'echo >> {log}'"],
        install_command=[],
    )
    project.commit(), project.commit()
    project.run("ALL")
    assert log.read_text() == "\n"


def test_suite_reading_commit_hash_is_measured_per_commit(tmp_path):
    project = create_project(
        tmp_path, "import os\ndef track_it(): return int(os.environ['ASV_COMMIT'][:6], 16)"
    )
    commits = [project.commit(), project.commit()]
    project.run("ALL")
    assert [project.read_values(c)["suite.track_it"] for c in commits] == [
        int(c[:6], 16) for c in commits
    ]


@pytest.mark.parametrize("expression", INDIRECT_READS.values(), ids=INDIRECT_READS)
def test_suite_reading_checkout_is_measured_per_commit(tmp_path, expression):
    suite = f"import os, subprocess, sys\ndef track_it(): return int({expression})"
    project = create_with_constant_install(tmp_path, suite)
    assert project.run_report("compare", "v0", status=1)["cases"]["track_it"]["ratio"] == 8
    project.run("ALL")
    assert [project.read_values(tag)["suite.track_it"] for tag in ("v0", "v1")] == [1, 8]


def test_only_commit_dependent_cases_are_measured(tmp_path):
    suite = f"""
    import os, subprocess
    def track_constant(): return 1
    class Cached:
        def setup_cache(self): return int({INDIRECT_READS["git"]})
        def track_it(self, value): return value
    """
    project = create_with_constant_install(tmp_path, suite)
    report = project.run_report("compare", "v0", status=1)
    assert get_verdicts(report) == {"Cached.track_it": "regressed", "track_constant": "unchanged"}
    assert report["cases"]["track_constant"]["rounds"] == 0
    project.run("ALL")
    assert list(project.read_rows(project.run_git("rev-parse", "v0"))) == ["suite.Cached.track_it"]


def test_identical_builds_pass_only_if_suite_runs(tmp_path):
    project = Project(tmp_path, TRACK_VALUE)
    project.variables |= OFFLINE
    files = make_package_files(1)
    files["pyproject.toml"] += 'readme = "README.md"\n[project.scripts]\ntool = "subject:main"\n'
    project.commit(files | {"README.md": "one"})
    project.commit({"README.md": "two"})
    report = project.run_report("compare", "HEAD~1")
    assert (report["cases"], len(report["identical"])) == ({}, 1)
    assert "identical" in report["text"]
    forced = project.run_report("compare", "HEAD~1", "--force")
    assert (forced["cases"]["track_value"]["rounds"], forced["identical"]) == (3, [])
    project.run_slipstream("compare", "HEAD~1", "-E", "existing", "-b", "no_such_name", status=2)

    project.write_files({"benchmarks/new.py": "def time_new(): raise ValueError"})
    report = project.run_report("compare", "HEAD~1", status=3)
    assert get_verdicts(report) == {"new.time_new": "failed", "track_value": "unchanged"}
    project.write_files({"benchmarks/new.py": "def time_new(: oops"})
    assert "SyntaxError" in project.run_report("compare", "HEAD~1", status=3)["text"]
