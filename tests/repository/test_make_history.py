"""`make history` in a fresh clone whose results/ already contains results of this machine."""

import shutil
import sys
from pathlib import Path

import pytest

from histories import read_tree
from projects import ROOT, create_project


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_shallow_detached_clone_adds_results_and_keeps_existing_ones(tmp_path):
    project = create_project(tmp_path, "def track_it(): return 1", branches=["main"])
    project.commit({"src/slipkernels/a.py": "", ".gitignore": "env/\n__pycache__/\n"})
    project.run_slipstream("run", "-E", f"existing:{project.python}")
    project.commit({"Makefile": (ROOT / "Makefile").read_text(), "src/slipkernels/b.py": ""})
    project.run_git("clone", "--depth=2", project.path.as_uri(), tmp_path / "clone")
    project.path = tmp_path / "clone"
    project.run_git("checkout", "--detach")
    project.run_git("branch", "--delete", "main")
    before = read_tree(project.path / "results")

    (project.path / ".venv").mkdir()  # BIN below uses this interpreter instead of a new one
    options = f"BIN={Path(sys.executable).parent}", f"RUN_OPTIONS=-E existing:{project.python}"
    command = "make", "--assume-old=.venv/installed", "history", *options
    assert "Measuring 2 cases of 2 commits" in project.run_command(*command).stdout
    after = read_tree(project.path / "results")
    assert before.items() <= after.items()
    added = [name for name in after.keys() - before.keys() if name.endswith(".json")]
    assert sorted("@" in name for name in added) == [False, True]
    assert (project.path / "html/index.html").exists()
    assert "Nothing to do" in project.run_command(*command).stdout
