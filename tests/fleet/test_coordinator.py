"""The coordinator's event loop, with a fake backend whose events the test supplies."""

import time
from operator import methodcaller
from types import SimpleNamespace
from unittest import mock

import pytest

from slipstream.fleet.backends import Backend, Endpoint
from slipstream.fleet.coordinator import Coordinator
from slipstream.fleet.executor import JobSettings

pytestmark = pytest.mark.unit
WORKER_TIMEOUT = 0.05


class FakeBackend(Backend):
    """Has one executor, whose requests all return its environments at once."""

    def __init__(self):
        slot = mock.Mock(device="GPU-0", label="host")
        slot.machine.name, slot.copy_as_placed.return_value = "box", slot
        self.endpoints = [Endpoint("worker", slot)]

    def list_endpoints(self):
        return self.endpoints

    def connect(self, endpoint, sink, observer):
        self.sink = sink
        return self

    def submit(self, request):
        self.sink(methodcaller("on_request_finished", ({"env": {}}, None)))

    def close(self):
        pass


@pytest.fixture
def coordinator():
    settings = JobSettings(SimpleNamespace(worker_timeout=WORKER_TIMEOUT), [], {})
    coordinator = Coordinator(FakeBackend(), settings, None, mock.Mock())
    coordinator.wait_for_executors()
    coordinator.executors["GPU-0"].job_client = mock.Mock()
    return coordinator


def queue_cases(coordinator, case_count):
    for index in range(case_count):
        coordinator.backend.sink(methodcaller("save_batch", {"b": (None, {index: 1.0})}))


def interrupt_loop(coordinator):
    with pytest.raises(KeyboardInterrupt):
        coordinator.run_tasks(mock.Mock(**{"update_state.side_effect": KeyboardInterrupt}))


def test_queued_cases_are_saved_in_one_write_even_after_an_interrupt(coordinator):
    queue_cases(coordinator, 50)
    interrupt_loop(coordinator)
    save_batch = coordinator.executors["GPU-0"].job_client.save_batch
    save_batch.assert_called_once_with({"b": (None, dict.fromkeys(range(50), 1.0))})


def test_results_of_a_disconnected_executor_are_ignored(coordinator):
    coordinator.backend.endpoints = []
    coordinator.disconnect(executor := coordinator.executors["GPU-0"])
    queue_cases(coordinator, 1)
    interrupt_loop(coordinator)
    executor.job_client.save_batch.assert_not_called()


def test_cancelled_executor_that_never_reconnects_becomes_unavailable(coordinator):
    (executor,) = coordinator.list_available_executors("box", "env")
    coordinator.backend.endpoints = []
    coordinator.disconnect(executor)
    time.sleep(2 * WORKER_TIMEOUT)
    assert coordinator.list_available_executors("box", "env") == []
