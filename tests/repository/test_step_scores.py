"""The scoring rules of perf/steps.py, and the script itself without Otava, which needs an index."""

import importlib
import re
import sys

import numpy as np
import pytest

from histories import History, generate_levels, read_tree
from projects import ROOT


@pytest.fixture
def scoring(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(ROOT / "perf")])
    return importlib.import_module("step_detection.scoring")


@pytest.mark.unit
@pytest.mark.parametrize(
    ("reported", "missed_count", "false_count"),
    [
        ([(22, 0.1)], 0, 0),
        ([(23, 0.1)], 1, 1),
        ([(20, -0.1)], 1, 1),
        ([(20, 0.1), (21, 0.1)], 0, 1),
        ([(20, 0.1), (40, 0.01)], 0, 0),
        ([(18, 0.5), (19, -0.5), (20, 0.1)], 0, 0),
        ([(30, 0.5), (43, -0.5)], 1, 2),
    ],
)
def test_reported_steps_are_matched(scoring, reported, missed_count, false_count):
    counts = scoring.count_errors(np.ones(50), [(20, 0.1)], reported)
    assert (counts["missed"], counts["false"]) == (missed_count, false_count)


@pytest.mark.unit
def test_unmistakable_step_needs_a_wide_gap_and_stable_sides(scoring):
    def find_indices(*values):
        return [step.index for step in scoring.find_unmistakable_steps(np.array(values))]

    assert find_indices(*[1.4] * 6, np.nan, *[1] * 6) == [7]
    assert find_indices(*[1] * 6, *[1.25] * 6) == []
    assert find_indices(*[1] * 6, *[1.4, 1.7] * 3) == []
    assert find_indices(*[1] * 6, *[2] * 5) == []


def test_script_scores_a_results_directory(tmp_path):
    project = History(tmp_path, 40).add("s.time_a", generate_levels((1, 20), (2, 20))).save()
    results = read_tree(project.path / "results")
    command = sys.executable, ROOT / "perf/steps.py", "--tools", "slipstream", "asv", "--results"
    output = project.run_command(*command, "results", "--histories", "1").stdout
    for tool in ("slipstream", "asv"):
        assert re.search(rf"unmistakable +{tool} +1 +0\n", output), output
        assert re.search(rf"injected +{tool} +[12] +0 +0 +0 ", output), output
    assert read_tree(project.path / "results") == results
    error = project.run_command(*command, "benchmarks", status=2).stderr
    assert "benchmarks: is not an asv results directory" in error
