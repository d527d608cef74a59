"""The lock and retry policy that `run`, `compare` and `profile` share."""

import contextlib
from types import SimpleNamespace as Fake

import pytest

from slipstream.measure.case_runner import CaseRunner
from slipstream.project.resource_locks import ResourceLocks

pytestmark = pytest.mark.unit


class ContendedLocks(ResourceLocks):
    """Grants exclusive cores only to a workload that is known to need them."""

    @contextlib.contextmanager
    def lock_for_measurement(self, workload):
        yield Fake(is_exclusive=self.needs_cores(workload))


def create_runner(monitor=None):
    slot = Fake(is_confined=False, machine=Fake(gpus=["GPU-0"]))
    locks = ContendedLocks(["GPU-0"], [0], [0], lambda: None)
    return CaseRunner(Fake(slot=slot, locks=locks), monitor)


@pytest.mark.parametrize(("gpus", "expected_count"), [({"GPU-0"}, 1), (set(), 2)])
def test_workload_restarts_if_cpu_case_ran_on_shared_cores(gpus, expected_count):
    runner, attempts = create_runner(), []

    def measure():
        attempts.append(runner.check_results(Fake(name="time_it"), (), [1.0], gpus))
        runner.require_cores()
        return len(attempts)

    assert runner.run_with_locks("workload", measure) == expected_count


@pytest.mark.parametrize(
    ("retry_count", "clears", "expected"), [(2, True, True), (3, True, False), (0, False, False)]
)
def test_disturbance_is_retried_three_times_if_it_clears(retry_count, clears, expected):
    runner = create_runner(Fake(wait_until_undisturbed=lambda gpus: clears))
    assert runner.wait_for_retry(retry_count, {"GPU-0"}) == expected
