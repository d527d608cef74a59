"""The progress display and its estimate of the remaining time."""

import contextlib
import sys

import pytest

from slipstream.common.cases import Benchmark
from slipstream.measure.plan import Job
from slipstream.project.git import Commit
from slipstream.report.progress import RemainingTimeEstimator
from slipstream.report.worker_progress import ComparisonProgress

pytestmark = pytest.mark.unit


def test_remaining_time_covers_each_benchmark_and_the_builds():
    work = [(Benchmark("m", {"name": name}), [("1",), ("2",)]) for name in ("slow", "quick")]
    estimator = RemainingTimeEstimator([Job(Commit(name, 0), "env", work) for name in "abc"])
    assert estimator.estimate_seconds(0) is None
    estimator.record_build(5)
    estimator.record_cases("slow", 2, 20)
    estimator.record_cases("quick", 2, 2)
    assert estimator.estimate_seconds(27) == 2 * 27
    assert estimator.estimate_seconds(5 + 11) == 2 * (5 + 11)  # two devices in parallel
    estimator.drop_cases(["slow", "quick"] * 2, drop_build=True)
    assert estimator.estimate_seconds(27) == 27


def test_terminal_redraws_are_rate_limited(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with contextlib.closing(ComparisonProgress()) as progress:
        for round_number in range(1, 101):
            progress.on_round(round_number, 3)
    output = capsys.readouterr().err
    assert "Round 1 after" in output and "3 cases to go" in output
    assert output.count("Round") < 50
