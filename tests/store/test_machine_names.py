"""A machine keeps one history when asv's machine file appears, or its directory is renamed."""

import json
import platform
import shutil

import pytest

from histories import History, read_tree
from projects import create_project
from slipstream.store.merging import merge_directories

SUITE = "import os\ndef track_it(): return len(os.environ['ASV_COMMIT'])\n"


def list_machines(results):
    return sorted(path.name for path in results.iterdir() if path.is_dir())


def test_history_continues_after_asv_machine(tmp_path):
    project = create_project(tmp_path, SUITE)
    project.run()
    (name,) = list_machines(project.path / "results")
    project.run_asv("machine", "--yes")
    project.commit()
    assert f" on {name}" in project.run()
    headers = [json.loads(p.read_text()) for p in project.path.glob("results/*/*-*.json")]
    assert headers[0]["params"] == headers[1]["params"]
    assert f" on {platform.node()}" in project.run("-m", platform.node())


def test_every_command_follows_a_renamed_directory(tmp_path):
    project = create_project(tmp_path, SUITE, branches=["main"], environment_type="existing")
    results, origin = project.path / "results", tmp_path / "origin.git"
    project.run_git("clone", "--bare", ".", origin)
    project.run_git("remote", "add", "origin", origin)
    project.run()
    project.run_slipstream("results", "push")
    (former,) = list_machines(results)
    shutil.copytree(results, tmp_path / "copy")

    (results / former).rename(results / "lab")
    assert "Nothing to do: lab has" in project.run()
    project.commit()
    project.run("-m", "lab")
    assert project.show_cases("HEAD~", "-m", "lab")["suite.track_it"]["machine"] == "lab"
    assert "in 2 commits" in project.run_slipstream("changes", "-m", "lab").stdout
    project.run_slipstream("publish")
    assert former.encode() not in b"".join(read_tree(project.path / "html/data").values())
    assert "doesn't match" not in project.run_asv("show")

    project.run_slipstream("merge", tmp_path / "copy")
    project.run_slipstream("results", "pull")
    assert list_machines(results) == ["lab"]
    project.run_slipstream("results", "push")
    pushed = project.run_git("-C", origin, "ls-tree", "-r", "--name-only", "slipstream-results")
    assert pushed.split() == sorted(read_tree(results))

    shutil.rmtree(results)
    (tmp_path / "copy").rename(results)
    project.run_slipstream("results", "pull")
    assert pushed.split() == sorted(read_tree(results))


@pytest.mark.usefixtures("forbid_warnings")
@pytest.mark.unit
def test_other_machine_with_the_same_former_name_is_not_merged(tmp_path):
    history = History(tmp_path, 2).add("a.time_it", [1.0]).save()
    target = (history.path / "results").rename(tmp_path / "target")
    source = history.add("a.time_it", [2.0], commits=[1]).save().path / "results"
    (source / "box").rename(source / "second")
    merge_directories(target, [source])
    assert list_machines(target) == ["box", "second"]
