"""`bisect` on real commits, and its search on fake comparisons."""

from types import SimpleNamespace as Fake

import pytest

from projects import create_project_with_history
from slipstream.common.errors import WorkError
from slipstream.measure import bisection
from slipstream.measure.comparison import ComparisonOptions
from slipstream.project.thresholds import DEFAULT_THRESHOLD

SUITE = "def track_it(): return code.N\ndef track_other(): return 1"
BUILD = {"build_command": ["python code.py"]}


def create_history(tmp_path, *values):
    """Return a project with one commit for each value, and the hashes. None fails to build."""
    versions = [f"N = {value} + 0  # {number}" for number, value in enumerate(values)]
    project = create_project_with_history(tmp_path, SUITE, *versions, **BUILD)
    return project, project.run_git("rev-list", "--reverse", "HEAD").split()


# Each has the commits' values, the indices of the candidates, and the exit status.
SEARCH_SCENARIOS = [
    ([100, 100, None, 100, 110, 110], [4], 0),
    ([100, 90, 90, 90], [1], 0),
    ([100, 103, 103, 120, 120], [3], 0),
    ([100, 100, None, None, 110, 110], [2, 3, 4], 3),
    ([100, 100, 100, 100, 150, 150, 100, 100, 130], [8], 0),
    ([100, 101, 102, 103], [1, 2], 0),  # no single commit exceeds the threshold
]


@pytest.mark.parametrize(
    ("values", "candidates", "status"),
    [
        *SEARCH_SCENARIOS,
        ([100, None, 100, 110], [3], 0),
        ([100, None, None, 110], [1, 2, 3], 3),
        ([0, 1, 5], [2], 0),
        ([0, 1, 5, 5], [2], 0),
        ([100, None, 100], [], 0),
    ],
)
def test_bisect_reports_candidate_commits(tmp_path, values, candidates, status):
    project, commits = create_history(tmp_path, *values)
    report = project.run_report("bisect", "v0", "HEAD", "-b", "track", status=status)
    assert report["candidates"] == [commits[index] for index in candidates]
    assert report["commit"] == (commits[candidates[0]] if len(candidates) == 1 else None)
    assert all(commits[index][:8] in report["text"] for index in candidates)
    assert ("No commit found" in report["text"]) == (not candidates)


@pytest.mark.unit
@pytest.mark.parametrize(("values", "candidates"), [case[:2] for case in SEARCH_SCENARIOS])
def test_search_finds_candidates_from_fake_comparisons(monkeypatch, values, candidates):
    def run_fake_step(context, base, head, options, name):
        if values[head] is None:
            return bisection.BisectionStep(base, head, error=WorkError("does not build"))
        change = values[head] / values[base] - 1
        is_change = abs(change) >= (options.threshold or DEFAULT_THRESHOLD)
        judgement = Fake(estimate=Fake(change=change), verdict=Fake(is_change=is_change))
        return bisection.BisectionStep(
            base, head, Fake(judgement=judgement, metric=Fake(name="it"))
        )

    monkeypatch.setattr(bisection, "_run_step", run_fake_step)
    search = bisection.bisect_commits(
        None, range(len(values)), ComparisonOptions([], None), lambda step: None
    )
    assert search.candidates == candidates


def test_invalid_endpoints_are_rejected(tmp_path):
    project, _ = create_history(tmp_path, 1, None)
    for good, bad, status, message in [
        ("v0", "v1", 3, "does not build"),
        ("v1", "v0", 2, "v1: is not an ancestor of v0"),
        ("v0", "v0", 2, "the same commit"),
    ]:
        process = project.run_slipstream(
            "bisect", good, bad, "-b", "it", "-E", "existing", status=status
        )
        assert message in process.stderr
