"""Slipstream and stock asv, used alternately on one project. These tests need a package index."""

import json
import shutil
import sys

import pytest

from projects import QUICK, ROOT, TRACK_VALUE, Project, make_package_files

BUILD = "python -m pip wheel --no-deps --no-build-isolation -w {build_cache_dir} {build_dir}"
SUITE = f"""{TRACK_VALUE}
import os, six
def time_it(n):
    if n == 2: raise ValueError
    if n == 3: raise __import__("asv_runner.benchmarks.mark").benchmarks.mark.SkipNotImplemented
time_it.params = [1, 2, 3]
def track_variable(): return int(os.environ["SIZE"])
"""


def test_a_virtualenv_matrix_shared_with_stock_asv(tmp_path):
    matrix = {"req": {"six": ["1.16.0"]}, "env_nobuild": {"SIZE": ["1", "2"]}}
    project = Project(tmp_path, SUITE, matrix=matrix)
    first, second = (
        project.commit(make_package_files(1, ["six"])),
        project.commit(make_package_files(2, ["six"])),
    )
    project.run_asv("machine", "--yes")
    project.run_slipstream("run", "ALL", *QUICK, status=3)
    size_1, size_2 = (
        f"virtualenv-py{sys.version_info[0]}.{sys.version_info[1]}-six1.16.0-SIZE{n}" for n in "12"
    )
    assert project.read_values(first, "-E", size_2)["suite.track_variable"] == 2
    assert project.read_values(first, "-E", size_1)["suite.track_value"] == 1

    # Stock asv requires these settings.
    project.configure(branches=["main"], environment_type="virtualenv", build_command=[BUILD])
    benchmarks_json = (project.path / "results/benchmarks.json").read_text()
    output = project.run_asv("compare", first, second) + project.run_asv(
        "publish", "-o", "asv_html"
    )
    output += project.run_asv("show", second)
    assert "suite.time_it(1)" in output
    assert "2.00" in output
    for warning_text in ("kipping", "Error", "Couldn't", "arning"):
        assert warning_text not in output
    (graph,) = project.path.glob("asv_html/graphs/**/env-SIZE-1/**/suite.track_value.json")
    assert [value for _, value in json.loads(graph.read_text())] == [1, 2]

    # asv installs `second` into the shared environment and replaces one of Slipstream's rows.
    project.run_asv("run", "-E", size_1, "-b", "time_it", *QUICK, status=2)
    assert (project.path / "results/benchmarks.json").read_text() == benchmarks_json
    assert project.show_cases(second, "-E", size_1)["suite.time_it(2)"]["reason"] is None
    assert project.show_cases(second, "-E", size_2)["suite.time_it(2)"]["reason"] == "ValueError"
    project.run_slipstream("run", f"{first}^!", "--force", "-E", size_1, "-b", "track_value")
    assert project.read_values(first, "-E", size_1)["suite.track_value"] == 1
    assert len(list(project.path.glob("env/*/asv-env-info.json"))) == 1


def test_installing_with_uv_keeps_the_matrixs_pin(tmp_path):
    settings = {"matrix": {"six": ["1.12.0"], "uv": []}}
    settings["build_command"] = ["python -m uv pip install --offline six", BUILD]
    settings["install_command"] = ["python -m uv pip install --offline {wheel_file}"]
    project = Project(tmp_path, TRACK_VALUE, **settings)
    project.commit(make_package_files("int(__import__('six').__version__[2:4])", ["six"]))
    project.run_slipstream("run")
    assert project.read_values() == {"suite.track_value": 12}


def test_an_environment_creation_failure_is_reported(tmp_path):
    project = Project(tmp_path, TRACK_VALUE, matrix={"six": ["999"]})
    project.commit(make_package_files(1))
    output = project.run_slipstream("run", status=3).stdout
    assert "cannot be created: No matching distribution found for six==999" in output


@pytest.fixture
def wheel_project(tmp_path):
    source, target = tmp_path / "source", tmp_path / "installed"
    shutil.copytree(ROOT / "src/slipstream", source / "src/slipstream")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    project = Project(tmp_path, TRACK_VALUE)
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation"]
    project.run_command(*pip, "--target", target, source)
    shutil.rmtree(source)
    project.variables["PYTHONPATH"] = str(target)
    return project


def test_the_wheel_contains_the_probe_and_the_site(wheel_project):
    project = wheel_project
    project.commit(make_package_files(1))
    project.run()
    project.run_slipstream("publish")
    published = b"".join(path.read_bytes() for path in project.path.glob("html/data/*"))
    sources = [p for p in (ROOT / "src/slipstream/site/static").iterdir() if p.suffix != ".html"]
    assert sources
    assert [path.name for path in sources if path.read_bytes() not in published] == []
