"""Comparisons in which the working tree's suite does not run on the base commit."""

import pytest

from projects import create_project_with_history, get_verdicts

OLD_SUITE = """
from .current import code
from .helper import scale
work = code.work
class Work:
    params = [1, 2]
    def track_it(self, n): return scale(work())
"""
IMPORTS_NEW = OLD_SUITE + "new = code.new\ndef track_new(): return new()\n"
SKIPS_WITHOUT_NEW = "def setup(*_):\n    if 'new' not in vars(code): raise NotImplementedError"
FILES = {"benchmarks/helper.py": "def scale(x): return x", "benchmarks/input.csv": "1"}


def create_change(directory, files, work=100):
    """Return a project whose last commit adds the function `new`, and writes these files."""
    project = create_project_with_history(directory, "", "def work(): return 100")
    project.commit(FILES | {"benchmarks/work.py": OLD_SUITE})
    project.commit(files | {"code.py": f"def work(): return {work}\ndef new(): return 1"})
    return project


@pytest.mark.parametrize(
    ("work", "verdict", "status"), [(100, "unchanged", 0), (200, "regressed", 1)]
)
def test_existing_cases_are_compared_using_base_suite(tmp_path, work, verdict, status):
    suite = IMPORTS_NEW.replace("[1, 2]", "[1, 2, 3]  # one more")
    project = create_change(tmp_path, {"benchmarks/work.py": suite}, work)
    assert get_verdicts(project.run_report("compare", "HEAD~1", status=status)) == {
        "work.Work.track_it(1)": verdict,
        "work.Work.track_it(2)": verdict,
        "work.Work.track_it(3)": "added",
        "work.track_new": "added",
    }


@pytest.mark.parametrize(
    "files",
    [
        {"benchmarks/work.py": IMPORTS_NEW.replace("scale(work())", "scale(work()) / 2")},
        {"benchmarks/work.py": IMPORTS_NEW, "benchmarks/helper.py": "def scale(x): return x / 2"},
        {"benchmarks/work.py": IMPORTS_NEW, "benchmarks/input.csv": "2"},
        {"benchmarks/work.py": IMPORTS_NEW.replace("[1, 2]", "[3, 4]")},
        {"benchmarks/work.py": "", "benchmarks/moved.py": IMPORTS_NEW},
        {"benchmarks/work.py": OLD_SUITE + SKIPS_WITHOUT_NEW},
        {"benchmarks/work.py": IMPORTS_NEW.replace("track_it", "track_it_again")},
    ],
    ids=["benchmark", "helper", "data", "parameters", "module", "skip", "name"],
)
def test_edited_case_that_base_cannot_run_is_incomparable(tmp_path, files):
    report = create_change(tmp_path, files, work=200).run_report("compare", "HEAD~1", status=3)
    gaps = [case["gap"] for name, case in report["cases"].items() if "track_it" in name]
    assert gaps == ["incomparable"] * 2
    assert "it was edited, and does not run on the base" in report["text"]


def test_deleted_data_file_counts_as_edit(tmp_path):
    project = create_change(tmp_path, {"benchmarks/work.py": IMPORTS_NEW})
    (project.path / "benchmarks/input.csv").unlink()
    assert "it was edited" in project.run_report("compare", "HEAD~1", status=3)["text"]


@pytest.mark.parametrize(("name", "is_edit"), [("extra.csv", True), ("new/input.csv", False)])
def test_added_data_file_counts_as_edit_only_if_code_names_it(tmp_path, name, is_edit):
    project = create_project_with_history(tmp_path, "", "def work(): return 100")
    helper = {"benchmarks/helper.py": "def scale(x, file='extra.csv'): return x"}
    project.commit(FILES | helper | {"benchmarks/work.py": OLD_SUITE})
    files = {"benchmarks/work.py": IMPORTS_NEW, f"benchmarks/{name}": "2"}
    project.commit(files | {"code.py": "def work(): return 100\ndef new(): return 1"})
    report = project.run_report("compare", "HEAD~1", status=3 if is_edit else 0)
    assert ("it was edited" in report["text"]) == is_edit


@pytest.mark.parametrize("head_code", ["", "# another build"])
def test_edit_that_skips_existing_case_is_incomparable(tmp_path, head_code):
    suite = "def track_other(): return 1\nclass Old:\n    def track_it(self): return 1\n"
    project = create_project_with_history(tmp_path, "", "")
    project.commit({"benchmarks/suite.py": suite})
    skip = "    def setup(self): raise NotImplementedError"
    project.write_files({"benchmarks/suite.py": suite + skip, "code.py": head_code})
    project.run_git("commit", "--allow-empty", "-m", "Change", "code.py")
    report = project.run_report("compare", "HEAD~1", status=3)
    assert [case["gap"] for case in report["cases"].values()] == ["incomparable", None]


def test_suite_outside_repository_has_no_base_version(tmp_path):
    project = create_change(tmp_path, {"benchmarks/work.py": IMPORTS_NEW})
    (project.path / "benchmarks").rename(tmp_path / "benchmarks")
    project.configure(benchmark_dir="../benchmarks")
    report = project.run_report("compare", "HEAD~1", status=3)
    assert {case["gap"] for case in report["cases"].values()} == {"incomparable"}
