"""Real builds of commits are isolated from each other, and never modify the base environment."""

import shutil
import sys
from pathlib import Path

import pytest

import needs
from projects import (
    NO_BUILD,
    OFFLINE,
    PYPROJECT,
    TRACK_VALUE,
    Project,
    create_environment,
    install_distribution,
    make_package_files,
)

WHEEL = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n"


def create_setuptools_environment(directory):
    python, site_dir = create_environment(directory, "--without-pip")
    tools = Path(pytest.importorskip("setuptools").__file__).parents[1]
    for entry in [*tools.glob("setuptools*"), *tools.glob("*distutils*")]:
        (site_dir / entry.name).symlink_to(entry)
    return python, site_dir


def get_values(project, commits):
    return [project.read_values(commit).get("suite.track_value") for commit in commits]


def test_a_broken_commit_is_reported_and_the_rest_are_measured(tmp_path):
    project = Project(tmp_path, TRACK_VALUE)
    project.variables |= OFFLINE
    commits = [
        project.commit(make_package_files(1)),
        project.commit({"setup.py": "raise RuntimeError('no compiler')"}),
        project.commit(
            {"setup.py": "import setuptools; setuptools.setup()", **make_package_files(3)}
        ),
        project.commit({"pyproject.toml": PYPROJECT + "[unclosed\n"}),
    ]
    project.write_files({"pyproject.toml": PYPROJECT, "src/subject/__init__.py": "VALUE = 99"})
    output = project.run("ALL", status=3)
    assert f"{commits[1][:8]} Change: does not build: RuntimeError: no compiler" in output
    assert f"{commits[3][:8]} Change: does not build: pyproject.toml: Expected ']'" in output
    assert len(output.splitlines()) < 12
    assert get_values(project, commits) == [1, None, 3, None]
    assert "no compiler" in project.run_slipstream("show", commits[1]).stdout
    assert "Nothing to do" in project.run("ALL")
    assert project.run_git("status", "--short", "src") == "M src/subject/__init__.py"


def test_missing_build_tool_is_reported(tmp_path):
    project = Project(tmp_path, TRACK_VALUE, build_command=["no-such-tool"])
    project.commit()
    assert "no-such-tool: command not found" in project.run(status=3)
    assert "does not build" in project.run_slipstream("show").stdout


def test_a_failed_rebuild_keeps_good_values(tmp_path):
    project = Project(tmp_path, "def track_value(): return 1", **NO_BUILD)
    old = project.commit()
    project.commit({"flag": ""})
    project.run("ALL")
    project.configure(build_command=["test -e flag"])
    project.run("ALL", "--force", status=3)
    assert get_values(project, [old]) == [1]


def test_build_without_output_times_out(tmp_path):
    project = Project(tmp_path, TRACK_VALUE, build_command=["sleep 100"], install_timeout=0.3)
    project.commit()
    assert "timed out after 0.3 s" in project.run(status=3)


@pytest.mark.parametrize(
    "commands",
    [
        {},
        {"build_command": [], "install_command": ["pip install --no-build-isolation ."]},
        {"install_command": ["in-dir={env_dir} python -m pip install --no-index {wheel_file}"]},
    ],
    ids=["default", "pip script", "wheel file"],
)
def test_offline_build_hides_editable_copy_in_base_environment(tmp_path, commands):
    """The copy has the same version, and an import hook that wins over everything on the path."""
    python, site_dir = create_setuptools_environment(tmp_path / "base")
    hook = "import sys, types; sys.modules['subject'] = types.SimpleNamespace(VALUE=99)\n"
    install_distribution(site_dir, "subject", {"subject.pth": hook, "shared/first.py": ""})
    install_distribution(site_dir, "helper", {"shared/second.py": ""})
    before = sorted(tmp_path.glob("base/**/*.*"))

    project = Project(tmp_path, f"import shared.second\n{TRACK_VALUE}", **commands)
    project.variables |= OFFLINE | {"PYTHONDONTWRITEBYTECODE": "1"}
    commits = [project.commit(make_package_files(value, ["helper"])) for value in (1, 2)]
    project.run_slipstream("run", "ALL", "-E", f"existing:{python}")
    assert get_values(project, commits) == [1, 2]
    assert sorted(p for p in tmp_path.glob("base/**/*.*") if p.suffix != ".pyc") == before
    assert any(project.path.glob("env/slipstream/pip-*/pip/__pycache__/*")), "pip is compiled once"
    (context,) = project.read_details(commits[0])["contexts"].values()
    assert context["dependencies"]["helper"] == "1.0"
    assert "subject" not in context["dependencies"]
    assert context["method"]["asv_runner"] == context["dependencies"]["asv-runner"]


def test_offline_build_falls_back_to_bundled_setuptools(tmp_path):
    python, _ = create_environment(tmp_path / "base")
    project = Project(tmp_path, TRACK_VALUE)
    project.variables |= OFFLINE
    project.commit(
        make_package_files(1) | {"pyproject.toml": PYPROJECT.replace('ols"]', 'ols>=70"]')}
    )
    project.run_slipstream("run", "-E", f"existing:{python}")
    assert project.read_values() == {"suite.track_value": 1}


def test_each_commit_gets_the_dependencies_that_it_declares(tmp_path):
    project = Project(tmp_path, "import helper\ndef track_value(): return helper.VERSION")
    project.variables |= OFFLINE | {"PIP_FIND_LINKS": str(tmp_path / "wheels")}
    for version in (1, 2):
        source = tmp_path / f"helper{version}"
        source.mkdir()
        (source / "helper.py").write_text(f"VERSION = {version}")
        pyproject = PYPROJECT.replace("subject", "helper").replace("1.0", str(version))
        (source / "pyproject.toml").write_text(pyproject)
        pip = [sys.executable, "-m", "pip", "wheel", "--no-build-isolation"]
        project.run_command(*pip, "-w", tmp_path / "wheels", source)
    commits = [
        project.commit(make_package_files(i, [f"helper=={v}"])) for i, v in enumerate([1, 2, 1])
    ]
    project.run("ALL")
    assert get_values(project, commits) == [1, 2, 1]
    assert len(list(project.path.glob("env/slipstream/*/dependencies/*"))) == 2


def test_dependency_may_require_the_project(tmp_path):
    source = tmp_path / "plugin"
    install_distribution(source, "plugin", {"plugin-1.0.dist-info/WHEEL": WHEEL})
    with (source / "plugin-1.0.dist-info/METADATA").open("a") as metadata:
        metadata.write("Requires-Dist: subject\n")
    shutil.move(shutil.make_archive(source, "zip", source), f"{source}-1.0-py3-none-any.whl")
    project = Project(tmp_path, TRACK_VALUE)
    project.variables |= OFFLINE | {"PIP_FIND_LINKS": str(tmp_path)}
    project.commit(make_package_files(1, ["plugin"]))
    project.run()
    (context,) = project.read_details()["contexts"].values()
    assert project.read_values() == {"suite.track_value": 1}
    assert context["dependencies"]["plugin"] == "1.0"


def test_nvidia_wheels_of_base_environment_are_visible_in_layer(tmp_path):
    needs.find_cuda_headers()
    suite = """
    from cuda.pathfinder import find_nvidia_header_directory
    def track_value(): return "site-packages" in find_nvidia_header_directory("cudart")
    """
    project = Project(tmp_path, suite, **NO_BUILD)
    project.commit()
    project.run()
    assert project.read_values() == {
        "suite.track_value": "site-packages" in needs.find_cuda_headers()
    }


def test_changed_build_input_invalidates_cached_build(tmp_path):
    project = Project(tmp_path, "def track_it(): return 1", **NO_BUILD)
    project.use_bare_python()
    project.configure(build_command=["sh {conf_dir}/build.sh {conf_dir}/tools"])
    project.commit({"build.sh": 'echo >> "$ASV_CONF_DIR/../builds.log"', "tools/flags": "-O2"})
    (compiler := tmp_path / "compiler").touch(0o755)
    project.variables["CC"] = str(compiler)

    def count_builds(**variables):
        project.variables |= variables
        project.run("--force")
        return len((tmp_path / "builds.log").read_text())

    assert count_builds() == count_builds(SSH_TTY="/dev/pts/9", HF_TOKEN="rotated-1") == 1
    assert count_builds(USE_FAST_MATH="1") == 2
    compiler.write_text("upgraded")
    assert count_builds() == 3
    project.write_files({"tools/flags": "-O0"})
    assert count_builds() == 4


def test_old_builds_are_removed(tmp_path):
    project = Project(tmp_path, "def track_it(): return 1", build_cache_size=1, **NO_BUILD)
    for number in range(4):
        project.commit({"file": str(number)})
    project.run("ALL")
    assert len(list(project.path.glob("env/slipstream/*/builds/*"))) == 2  # and discovery's


def test_dependency_files_are_linked_beside_the_package(tmp_path):
    """This is how the libraries of GPU wheels find each other, through $ORIGIN."""
    # With neither pip nor setuptools, it also needs the bundled copies of both.
    python, site_dir = create_environment(tmp_path / "base", "--without-pip")
    install_distribution(site_dir, "helper", {"nvidia/lib/value": "5"})
    value = "int(open(__path__[0] + '/../nvidia/lib/value').read())"
    project = Project(tmp_path, TRACK_VALUE)
    project.variables |= OFFLINE
    project.commit(make_package_files(value, ["helper"]) | {"src/nvidia/first/__init__.py": ""})
    project.run_slipstream("run", "-E", f"existing:{python}")
    assert project.read_values() == {"suite.track_value": 5}


def test_editable_working_tree_is_hidden_from_builds(tmp_path):
    python, site_dir = create_environment(tmp_path / "base", "--without-pip")
    project = Project(tmp_path, TRACK_VALUE, project="Another name", **NO_BUILD)
    project.commit(make_package_files(1))
    origin = {"subject-1.0.dist-info/direct_url.json": f'{{"url": "{project.path.as_uri()}"}}'}
    install_distribution(site_dir, "subject", {"subject.pth": f"{project.path}/src\n", **origin})
    output = project.run_slipstream("run", "-E", f"existing:{python}", status=3).stdout
    assert "No module named 'subject'" in output
