"""Which commits and cases `run` measures, and how it reports invalid input."""

import json
import os
import pty
import subprocess
import sys
import termios

import pytest

from projects import NO_BUILD, QUICK, Project, create_project
from slipstream.measure.machine import parse_cpu_model

GRID = "def track_grid(n): return n\ntrack_grid.params = [1, 2]\n"


def list_measured_commits(project):
    paths = (project.path / "results").glob("*/*-*.json")
    return {json.loads(path.read_text())["commit_hash"] for path in paths}


def test_only_missing_cases_are_measured(tmp_path):
    project = create_project(tmp_path, GRID)
    assert "Measuring 1 case " in project.run("-b", "suite.track_grid(2)")
    assert "Measuring 1 case " in project.run()
    before = project.get_result_path().read_bytes()
    assert "Nothing to do" in project.run()
    assert project.get_result_path().read_bytes() == before

    project.write_files({"benchmarks/suite.py": GRID.replace("[1, 2]", "[3, 2, 1]")})
    assert "Measuring 1 case " in project.run()
    assert project.read_rows()["suite.track_grid"]["result"] == [3, 2, 1]

    project.write_files({"benchmarks/suite.py": GRID.replace("return n", "return 10 * n")})
    assert "Measuring 2 cases" in project.run()
    (old,) = project.read_details()["superseded"]
    assert [case["result"] for case in old["cases"]] == [3, 2, 1]
    assert "Measuring 2 cases" in project.run("--force")


def test_failed_cases_rerun_only_with_retry_failed(tmp_path):
    suite = GRID + "import os\ndef track_flaky(): return int(os.environ['WORKS'])\n"
    project = create_project(tmp_path, suite)
    project.run(status=3)
    project.variables["WORKS"] = "5"
    assert "1 case failed in an earlier run" in project.run()
    assert "Measuring 1 case " in project.run("--retry-failed")
    assert project.read_values()["suite.track_flaky"] == 5


def test_commit_dependent_params_are_matched_by_value(tmp_path):
    suite = """
    import os
    def track_it(n): return n
    track_it.params = eval(open(os.environ["ASV_BUILD_DIR"] + "/sizes").read())
    """
    project = Project(tmp_path, suite, **NO_BUILD)
    old = project.commit({"sizes": "[20, 30]"})
    project.commit({"sizes": "[10, 20, 30]"})
    project.run("ALL")
    assert list(project.read_values(old).values()) == [None, 20, 30]


def test_import_error_at_old_commit_fails_only_that_module(tmp_path):
    project = Project(tmp_path, GRID, **NO_BUILD)
    newer = "import os\nopen(os.environ['ASV_BUILD_DIR'] + '/feature').close()\n" + GRID
    old = project.commit({"benchmarks/newer.py": newer})
    project.commit({"feature": ""})
    project.run(f"{old}^!", status=3)
    statuses = {name: case["status"] for name, case in project.show_cases(old).items()}
    assert (statuses["newer.track_grid(1)"], statuses["suite.track_grid(1)"]) == ("failed", "ok")


def test_range_selects_expected_commits(tmp_path):
    project = Project(tmp_path, GRID, branch="trunk", **NO_BUILD)
    commits = [project.commit() for _ in range(7)]
    project.run_git("tag", "v1", commits[1])
    (tmp_path / "list").write_bytes(f"\ufeff# comment\r\n\r\n{commits[2][:9]}\r\n".encode())
    expected = set()
    for arguments, added in [
        (["TAGS"], [1]),
        ([f"HASHFILE:{tmp_path}/list"], [2]),
        (["HEAD~3..HEAD~2"], [4]),
        ([], [6]),
        (["NEW"], []),
        (["ALL", "--steps", "3"], [0, 3]),
    ]:
        project.run(*arguments)
        expected |= {commits[i] for i in added}
        assert list_measured_commits(project) == expected, arguments
    project.commit()
    assert "of 1 commit" in project.run("NEW")
    assert "of 7 commits" in project.run("EXISTING", "-m", "other")


def test_repeated_steps_finish_partial_commits_and_fill_gaps(tmp_path):
    build = "python -c \"open('{build_dir}/builds')\""
    project = Project(tmp_path, GRID, build_command=[build], install_command=[])
    project.use_bare_python()
    commits = [project.commit(), *(project.commit({"builds": str(n)}) for n in range(6))]
    project.run("ALL", "--steps", "2", status=3)  # the oldest commit does not build
    assert list_measured_commits(project) == {commits[0], commits[6]}
    project.run(f"{commits[5]}^!", "-b", "suite.track_grid(1)")
    assert "Measuring 3 cases" in project.run("ALL", "--steps", "2")
    assert list_measured_commits(project) == {commits[i] for i in (0, 3, 5, 6)}


def test_remote_repository_and_external_config_are_supported(tmp_path):
    origin = create_project(tmp_path / "origin", GRID)
    project = Project(tmp_path / "local", GRID, repo=origin.path.as_uri(), **NO_BUILD)
    config = ["--config", str(project.path / "asv.conf.json")]
    origin.run(*config)
    newer = origin.commit()
    origin.run_slipstream(*config, "run", "-E", "existing")
    assert len(list_measured_commits(project)) == 2
    assert project.read_values(newer) == {"suite.track_grid(1)": 1, "suite.track_grid(2)": 2}


def test_concurrent_runs_keep_both_results(tmp_path):
    project = create_project(tmp_path, GRID)
    command = [sys.executable, "-m", "slipstream", "run", "-E", "existing", "-b"]
    runs = [project.start_process(*command, f"suite.track_grid({n})") for n in (1, 2)]
    assert [(run.communicate()[1], run.returncode) for run in runs] == [("", 0)] * 2
    assert project.read_rows()["suite.track_grid"]["result"] == [1, 2]


def test_machine_name_comes_from_hardware_or_machine_file(tmp_path):
    project = create_project(tmp_path, GRID)
    project.run()
    assert f"-{os.cpu_count()}cpu" in project.get_result_path().parent.name
    entry = {"machine": "lab", "cpu": "Fast", "gpu": "Faster"}
    (tmp_path / ".asv-machine.json").write_text(json.dumps({"lab": entry, "version": 1}))
    assert " on lab" in project.run()
    stored = json.loads((project.path / "results/lab/machine.json").read_text())
    assert stored == entry | {"version": 1}


@pytest.mark.unit
@pytest.mark.parametrize(
    ("reported", "model"),
    [
        ("AMD EPYC 7763 64-Core Processor", "AMD EPYC 7763 64-Core Processor"),
        ("AMD EPYC", "AMD EPYC 25 1"),
        ("Intel(R) Xeon(R) CPU @ 2.20GHz", "Intel(R) Xeon(R) CPU 25 1"),
    ],
)
def test_cpu_without_model_number_includes_generation(reported, model):
    assert parse_cpu_model(f"cpu family\t: 25\nmodel\t\t: 1\nmodel name\t: {reported}\n") == model


def test_terminal_shows_progress_bar_with_remaining_time(tmp_path):
    project = create_project(tmp_path, "def time_it(n): pass\ntime_it.params = [1, 2]")
    controller, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    command = [sys.executable, "-m", "slipstream", "run", "-E", "existing", *QUICK]
    streams = {"stdout": terminal, "stderr": terminal}
    subprocess.run(command, cwd=project.path, env=project.variables, check=True, **streams)
    output = os.read(controller, 100_000).decode()
    assert " 50% |" in output
    assert " s left, " in output


def test_config_with_bom_crlf_and_comments_is_loaded(tmp_path):
    project = create_project(tmp_path, GRID)
    text = "// comment\n\n" + json.dumps(project.config, indent=2)[:-2] + ",\n}\n"
    (project.path / "asv.conf.json").unlink()
    (project.path / "asv.conf.jsonc").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert "2 measured" in project.run()


@pytest.mark.parametrize(
    ("config", "arguments", "message"),
    [
        ({"repo": None}, [], 'asv.conf.json: "repo" is missing'),
        ({"repo": "benchmarks"}, [], "not the top of a git repository"),
        ({"branches": "main"}, [], '"branches" must be a list'),
        ({"branches": ["gone"]}, [], '"branches" names gone'),
        ({"benchmark_dir": "none"}, [], "with an __init__.py"),
        ({"matrix": {"req": {}, "numpy": []}}, [], "Unknown keys"),
        ({"matrix": {"req": 3}}, [], "asv.conf.json: its matrix"),
        ({"build_command": ["make {target}"]}, [], "{target} not available"),
        ({"install_command": ["echo 'open"]}, [], "No closing quotation"),
        ({}, ["nowhere..main"], "nowhere..main: is not a range"),
        ({}, ["HASHFILE:none"], "none: No such file"),
        ({}, ["HASHFILE:asv.conf.json"], "line 1 is not a commit"),
        ({}, ["-b", "absent"], "no benchmark matches -b absent"),
        ({}, ["-b", "("], "neither a name nor a regex"),
        ({}, ["-m", "../up"], "cannot be a machine's name"),
        ({}, ["-E", "magic"], "Unknown environment type 'magic'"),
        ({}, ["-E", "existing:/no/python"], "no such Python"),
        ({}, ["-a", "repeat=often"], "not an integer"),
        ({}, ["-a", "timeout=nan"], "not a number"),
        ({}, ["--config", "none.json"], "none.json: No such file"),
        ({}, ["--config", ".gitignore"], ".gitignore: is not valid JSON"),
    ],
)
def test_invalid_input_is_reported(tmp_path, config, arguments, message):
    project = create_project(tmp_path, GRID)
    project.configure(**config)
    assert message in project.run_slipstream("run", "-E", "existing", *arguments, status=2).stderr
    assert not list_measured_commits(project)


@pytest.mark.parametrize("suffix", [".json", ".slipstream"])
def test_corrupt_file_is_reported_and_not_modified(tmp_path, suffix):
    project = create_project(tmp_path, GRID)
    project.run()
    path = project.get_result_path().with_suffix(suffix)
    damaged = path.read_bytes()[:50]
    path.write_bytes(damaged)
    errors = project.run_slipstream("run", "-E", "existing", "--force", status=2).stderr
    assert f"{path.name}: is not valid JSON" in errors
    assert path.read_bytes() == damaged


def test_show_finds_nearest_measured_commit_and_filters(tmp_path):
    project = create_project(tmp_path, GRID)
    assert "has no results" in project.run_slipstream("show", status=2).stderr
    project.run("-m", "one")
    project.run("-m", "two")
    measured = project.run_git("rev-parse", "HEAD")
    project.commit()
    text = project.run_slipstream("show", "-m", "two", "-b", "suite.track_grid(2)").stdout
    assert text.startswith(measured[:8])
    assert text.splitlines()[-1].split() == ["suite.track_grid(2)", "2"]
    assert "one, " not in text
    assert "no results for HEAD" in project.run_slipstream("show", "HEAD", status=2).stderr
    assert "is not a commit" in project.run_slipstream("show", "nothing", status=2).stderr
    project.configure(repo="gone")
    assert project.read_values(measured[:10], "-E", "existing")["suite.track_grid(1)"] == 1


def test_old_commit_removes_nothing_from_benchmark_list(tmp_path):
    suite = f"import os\n{GRID}if os.path.exists(os.environ['ASV_BUILD_DIR'] + '/feature'):\n"
    project = Project(tmp_path, suite + "    def track_new(): return 1", **NO_BUILD)
    old = project.commit()
    project.commit({"feature": ""})
    project.run()
    listed = (project.path / "results/benchmarks.json").read_text()
    project.run(f"{old}^!")
    assert (project.path / "results/benchmarks.json").read_text() == listed
    assert "1 skipped" in project.run("ALL")
