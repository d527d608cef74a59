"""A checkout has all files of its commit, for every kind of clone."""

import hashlib
import json
import shutil

import pytest

from projects import NO_BUILD, Project
from slipstream.project import packs
from slipstream.project.checkout import check_out, get_lfs_object_path
from slipstream.project.config import load_config
from slipstream.project.git import Repository

ALLOW_FILE_URLS = "-c", "protocol.file.allow=always"
SUITE = """
import os, subprocess
def track_value():
    directory = os.environ["ASV_BUILD_DIR"]
    subprocess.run(["git", "-C", directory, "log"], check=True)
    return int(open(f"{directory}/inner/value").read())
"""


def clone_project(origin, directory, *options):
    clone = Project(directory)
    shutil.rmtree(clone.path)
    origin.run_git("config", "uploadpack.allowFilter", "true")
    origin.run_git(*ALLOW_FILE_URLS, "clone", *options, origin.path.as_uri(), clone.path)
    return clone


@pytest.fixture
def origin(tmp_path):
    return Project(tmp_path / "origin", SUITE, branches=["main"], **NO_BUILD)


def test_partial_clone_fetches_missing_blobs(origin, tmp_path):
    commits = [origin.commit({"inner/value": str(value)}) for value in (1, 2, 3)]
    clone = clone_project(origin, tmp_path / "clone", "--filter=blob:none")
    clone.run("HEAD~2..HEAD")
    assert [clone.read_values(commit)["suite.track_value"] for commit in commits[1:]] == [2, 3]
    shutil.rmtree(origin.path)
    assert "cannot be checked out" in clone.run("ALL", status=3)


def test_shallow_clone_of_another_branch_measures_main(origin, tmp_path):
    origin.commit({"inner/value": "1"})
    tip = origin.commit({"inner/value": "2"})
    origin.run_git("switch", "-c", "feature")
    origin.commit({"inner/value": "3"})
    clone = clone_project(origin, tmp_path / "clone", "--depth=1", "--no-single-branch")
    clone.run()
    assert clone.read_values(tip) == {"suite.track_value": 2}


@pytest.mark.parametrize("is_offline", [True, False])
def test_submodule_is_checked_out(origin, tmp_path, is_offline):
    inner = Project(tmp_path / "inner")
    inner.commit({"value": "7"})
    origin.run_git(*ALLOW_FILE_URLS, "submodule", "add", inner.path, "inner")
    origin.commit()
    clone = clone_project(origin, tmp_path / "clone", *["--recurse-submodules"] * is_offline)
    if is_offline:
        shutil.rmtree(inner.path)
    clone.run()
    assert clone.read_values() == {"suite.track_value": 7}


def test_git_lfs_files_are_checked_out_and_sent_to_workers(origin, tmp_path):
    source, store, bases = origin.path, tmp_path / "store", []
    for content in (b"7", b"8"):
        object_id = hashlib.sha256(content).hexdigest()
        path = get_lfs_object_path(source / ".git", object_id)
        path.parent.mkdir(parents=True)
        path.write_bytes(content)
        pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{object_id}\nsize 1\n"
        commit = origin.commit({"inner/value": pointer, f"data/{content[0]}": pointer})
        pack = packs.create_pack(Repository(load_config(source / "asv.conf.json")), commit, bases)
        assert list(pack.lfs_objects) == [object_id]
        packs.import_pack(store, pack)
        check_out(store, commit, tmp_path / commit)
        assert (tmp_path / commit / "inner/value").read_bytes() == content
        assert (tmp_path / commit / "data/55").read_bytes() == b"7"
        bases.append(commit)


def test_a_build_can_take_its_version_from_tags(origin):
    origin.configure(build_command=["git describe --exact-match"])
    origin.commit({"inner/value": "1"})
    origin.run_git("tag", "-a", "-m", "One", "v1")
    assert "1 measured" in origin.run()
    assert json.loads(origin.get_result_path().read_text())["durations"]["<build>"] > 0
