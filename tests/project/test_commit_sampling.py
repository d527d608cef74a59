"""Which commits `--steps` selects, given those that have results."""

import itertools

import pytest

from slipstream.measure.plan import RerunPolicy
from slipstream.measure.planner import RunRequest
from slipstream.project.ranges import sample_evenly, sample_pending

pytestmark = pytest.mark.unit


def select_commits(size, count, complete, partial=()):
    commits = list(range(size))
    return sample_pending(commits, count, set(commits) - set(complete), {*complete, *partial})


@pytest.mark.parametrize(
    ("complete", "partial", "expected"),
    [
        ([], [], [0, 6, 12]),
        ([0, 12], [6], [0, 6, 12]),  # an interrupted first run
        ([0, 1, 2, 3], [], [0, 6, 12]),  # only the latest commits have results
        ([0, 1, 12], [], [3, 6, 9]),
        ([0, 6, 12], [1], [1, 3, 9]),
        ([0, 6, 12], [1, 2, 3, 4, 5], [1, 3, 5]),
        ([2, 7, 12], [], [0, 4, 9]),  # two new commits
        ([0, 2, 4, 6, 8, 10, 12], [], [1, 5, 11]),  # more equal gaps than steps
    ],
)
def test_selection_depends_on_stored_results(complete, partial, expected):
    assert select_commits(13, 3, complete, partial) == expected


def test_repeated_runs_measure_each_commit_once():
    for size, count in itertools.product(range(1, 30), range(1, 8)):
        complete = select_commits(size, count, [])
        assert complete == sample_evenly(list(range(size)), count)
        while remaining_count := size - len(complete):
            selected = select_commits(size, count, complete)
            assert (
                len(set(selected) - set(complete)) == len(selected) == min(count, remaining_count)
            )
            complete += selected


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"range": "ALL"}, True),
        ({"range": "ALL", "rerun_policy": RerunPolicy.FAILED}, True),
        ({"range": "ALL", "rerun_policy": RerunPolicy.EVERYTHING}, False),
        ({"range": "ALL", "shard": (1, 2)}, False),
        ({"range": "NEW"}, False),
        ({"range": "PUSHED"}, False),
    ],
)
def test_shards_reruns_and_open_ranges_use_a_fixed_sample(options, expected):
    assert RunRequest(steps=2, **options).fills_gaps is expected
