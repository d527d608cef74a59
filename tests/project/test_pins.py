"""A build must import the versions that the matrix pins, and a base commit uses its own pins."""

import json
import sys
from types import SimpleNamespace

import pytest

from projects import (
    NO_BUILD,
    OFFLINE_PLUGIN,
    Project,
    create_environment,
    create_project,
    install_distribution,
)
from slipstream.common.errors import WorkError
from slipstream.project.asv_patches import patch_requirements
from slipstream.project.base_environment import attach_base_settings, find_base_environment
from slipstream.project.config import load_config
from slipstream.project.environments import Interpreter, load_environments
from slipstream.project.pins import check_pins


def test_a_commit_that_replaces_a_pin_does_not_build(tmp_path):
    suite = "import helper\ndef track_version(): return helper.VERSION"
    project = Project(tmp_path, suite, **NO_BUILD, plugins=[".offline"], environment_type="offline")
    command = """sh -c 'cp -r vendor/. "$ASV_ENV_DIR"/lib/*/site-packages'"""
    project.configure(matrix={"req": {"helper": ["1.0"]}}, install_command=[command])
    good = project.commit({"offline.py": OFFLINE_PLUGIN, "vendor/other.py": ""})
    project.commit({"vendor/helper.py": "VERSION = 2"})
    project.commit({"vendor/helper-2.0.dist-info/METADATA": "Name: helper\nVersion: 2.0\n"})
    output = project.run_slipstream("run", "ALL", status=3).stdout
    assert "pins helper 1.0, but the build has another helper.py" in output
    assert "pins helper 1.0, but the build has helper 2.0; change the pin" in output
    assert project.read_values(good) == {"suite.track_version": 1}
    assert (
        project.read_values("HEAD")
        == project.read_values("HEAD~1")
        == {"suite.track_version": None}
    )


@pytest.mark.unit
def test_a_build_requirement_does_not_upgrade_past_a_range_in_the_matrix():
    environment = SimpleNamespace(requirements={"setuptools": "<70"}, tool_name="virtualenv")
    environment._base_requirements = {"pip+setuptools>=61": "", "pip+wheel": ""}
    patch_requirements(environment)
    assert environment._base_requirements == {"pip+wheel": "", "pip+setuptools<70,>=61": ""}


def test_a_python_that_is_not_installed_makes_a_comparison_incomplete(tmp_path):
    pythons = ["{}.{}".format(*sys.version_info), "3.99"]
    settings = {"plugins": [".offline"], "environment_type": "offline", "pythons": pythons}
    project = create_project(tmp_path, "def track_it(): return 1", **settings)
    project.commit({"offline.py": OFFLINE_PLUGIN})
    output = project.run_slipstream("compare", "HEAD~1", status=3).stdout
    assert "Python 3.99 was not compared" in output


@pytest.mark.parametrize(
    ("requirements", "is_violated"),
    [
        ({"my_helper": "1.0"}, True),
        ({"pip+My.Helper[extra]": "1.*"}, True),
        ({"my-helper": "<2"}, True),
        ({"my-helper==1.0": ""}, True),
        ({"my-helper": "@ git+https://example.org/helper.git"}, True),
        ({"pip+git+https://example.org/helper.git@v1": ""}, True),
        ({"conda-name": "1"}, True),
        ({"my-helper": ">=1", "absent": "3"}, False),
        ({"my-helper": "", "conda-name": ""}, False),
    ],
)
def test_every_form_of_pin_is_checked(tmp_path, requirements, is_violated):
    python, site_dir = create_environment(tmp_path / "base", "--without-pip")
    origin = json.dumps({"url": "https://example.org/helper.git"})
    install_distribution(site_dir, "my_helper", {"my_helper-1.0.dist-info/direct_url.json": origin})
    (conda_meta := tmp_path / "base/conda-meta").mkdir()
    files = ["lib/python3/site-packages/my_helper-1.0.dist-info/METADATA"]
    (conda_meta / "conda-name-1.0-0.json").write_text(json.dumps({"files": files}))
    (upgrade := tmp_path / "layer/my_helper-2.0.dist-info").mkdir(parents=True)
    (upgrade / "METADATA").write_text("Name: my-helper\nVersion: 2.0\n")
    base = Interpreter(python, "3", (site_dir,), None)
    arguments = SimpleNamespace(requirements=requirements), base, python
    check_pins(*arguments, {}, [])
    variables = {"PYTHONPATH": str(upgrade.parent)}
    check_pins(*arguments, variables, ["my-helper"] * is_violated)
    if is_violated:
        with pytest.raises(WorkError, match=r"but the build has my-helper 2\.0"):
            check_pins(*arguments, variables, [])


@pytest.mark.parametrize(
    ("head_versions", "expected"),
    [(["2"], {"2": "1"}), (["1", "2"], {"1": "1", "2": None}), (["1"], {"1": None})],
)
@pytest.mark.usefixtures("forbid_warnings")
def test_a_changed_pin_is_paired_with_the_one_that_it_replaced(tmp_path, head_versions, expected):
    def get_matrix(versions):
        return {"req": {"helper": versions}, "env": {"MODE": ["a", "b"]}}

    base = load_config(
        create_project(tmp_path, "", matrix=get_matrix(["1"])).path / "asv.conf.json"
    )
    config = attach_base_settings(base.override_settings(matrix=get_matrix(head_versions)), base)
    heads = {head.name: head for head in load_environments(config, [])}
    for name, head in heads.items():
        counterpart = find_base_environment(heads, name, [])
        version = counterpart and counterpart.requirements["helper"]
        assert version == expected[head.requirements["helper"]]
        assert not counterpart or counterpart.variables == head.variables
