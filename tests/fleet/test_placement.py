"""Which device gets a case, and what the history makes of a case that has moved."""

import heapq
import random
from types import SimpleNamespace

import pytest

from histories import History, generate_levels
from slipstream.common.cases import Benchmark
from slipstream.fleet.job_queue import JobQueue, count_missing_commits
from slipstream.fleet.placement import Placement, PreviousPlacement
from slipstream.measure.plan import Job, iter_keys
from slipstream.measure.planner import MachinePlan
from slipstream.measure.recorder import JobResult
from slipstream.project.git import Commit

pytestmark = pytest.mark.unit

DEVICES = list("abcdefgh")


def generate_suite(rng):
    sizes = [rng.choice([1, 4, 12, 30]) for _ in range(rng.randrange(8, 20))]
    return {
        (f"b{b}", (str(n),)): rng.uniform(0.2, 2)
        for b, size in enumerate(sizes)
        for n in range(size)
    }


def compute_speedup(placement, seconds):
    device_cases = [placement.cases[device] for device in DEVICES]
    assert sum(map(len, device_cases)) == len(set().union(*device_cases)) == len(seconds)
    return sum(seconds.values()) / max(sum(seconds[key] for key in keys) for keys in device_cases)


@pytest.mark.parametrize("seed", range(20))
def test_cases_are_balanced_even_if_one_host_is_slow_to_start(seed):
    seconds = generate_suite(random.Random(seed))
    placement = Placement(dict.fromkeys(seconds, 10), {})
    placement.update_devices(DEVICES, lambda _: False)
    events = [(1000.0 * (device == "a"), device, set()) for device in DEVICES]
    heapq.heapify(events)
    while placement.unassigned_chunks:
        now, device, finished = heapq.heappop(events)
        placement.update_durations({key: seconds[key] for key in finished})
        before = set(placement.cases[device])
        placement.assign_chunk(device)
        new = placement.cases[device] - before
        heapq.heappush(events, (now + (sum(seconds[key] for key in new) or 5), device, new))
    assert compute_speedup(placement, seconds) > 6.3


@pytest.mark.parametrize("seed", range(20))
def test_rebalancing_equalizes_known_costs_and_is_idempotent(seed):
    seconds = generate_suite(random.Random(seed))
    placement = Placement(
        dict.fromkeys(seconds, 1), {k: PreviousPlacement("a", s) for k, s in seconds.items()}
    )
    placement.update_devices(DEVICES, lambda _: False)
    assert compute_speedup(placement, seconds) == pytest.approx(1)
    assert placement.rebalance_cases()
    assert compute_speedup(placement, seconds) > 7
    assert placement.rebalance_cases() == 0

    unmoved = {device: set(placement.cases[device]) for device in DEVICES[1:]}
    assert placement.update_devices(DEVICES[1:], lambda _: True) == {}
    assert list(placement.update_devices(DEVICES[1:], lambda _: False)) == ["a"]
    assert all(keys <= placement.cases[device] for device, keys in unmoved.items())
    assert compute_speedup(placement, seconds) > 5.5


@pytest.mark.parametrize("seed", range(40))
def test_a_sparse_plan_is_dispatched_exactly_once(seed):
    rng, benchmark = random.Random(seed), Benchmark("m", {"name": "b"})
    plan = MachinePlan("m", "e", [Commit(str(n), 0) for n in range(12)], [])
    for index, commit in enumerate(plan.commits):
        cases = [(str(n),) for n in rng.sample(range(20), rng.choice([1, 2, 20]))]
        plan.jobs[index] = Job(commit, "e", [(benchmark, cases)])
    queue = JobQueue(plan, Placement(count_missing_commits(plan), {}), lambda _: [1.0])
    devices, running, dispatched = DEVICES[:3], {}, []
    queue.placement.update_devices(devices, lambda _: False)
    while not queue.is_done:
        while taken := {d: job for d in devices if d not in running and (job := queue.take_job(d))}:
            running |= taken
        active_commit, job = running.pop(device := rng.choice(sorted(running)))
        dispatched += [(job.commit, key, device) for key in iter_keys(job.work)]
        durations = {key: rng.random() for key in iter_keys(job.work)}
        recorder = SimpleNamespace(
            is_built=True, unfinished=set(), result=JobResult(job), durations=durations
        )
        queue.finish_job(active_commit, recorder)
        queue.pop_finished_commits()
    assert (
        len(dispatched)
        == len({item[:2] for item in dispatched})
        == sum(j.case_count for j in plan.jobs.values())
    )
    assert len({item[1:] for item in dispatched}) == len({item[1] for item in dispatched})


def create_device_history(directory, devices, step, placed=True):
    """Each device is 3% slower than the one before."""
    history = History(directory, len(devices))
    true_values = generate_levels((1, step), (1.05, len(devices) - step), noise=0.004)
    values = [value * 1.03**device for value, device in zip(true_values, devices, strict=True)]
    return history.add(
        "suite.time_it", values, context=lambda n: {"device": f"GPU-{devices[n]}", "placed": placed}
    )


@pytest.mark.parametrize("step", [25, 40])
@pytest.mark.parametrize("block_length", [1, 4])
def test_alternating_devices_neither_create_nor_hide_a_step(tmp_path, step, block_length):
    rng = random.Random(step)
    devices = [rng.randrange(4) if block_length == 1 else n // block_length % 2 for n in range(40)]
    steps = create_device_history(tmp_path, devices, step).list_steps("commit", "cause")
    assert steps == [(25, "code")] * (step == 25)


def test_a_single_move_is_a_hardware_change(tmp_path):
    (step,) = create_device_history(tmp_path, [0] * 15 + [1] * 15, 30).changes()["steps"]
    assert (step["commit"], step["cause"]) == (15, "hardware")
    assert "device GPU-0 → GPU-1" in str(step.values())


def test_new_container_and_core_share_of_gpu_case_are_not_causes(tmp_path):
    history = create_device_history(tmp_path, [0] * 15 + [1] * 15, 15, placed=False)
    for name, details in [("on_cpu", {}), ("on_gpu", {"launch": [0.1]})]:
        history.add(
            f"suite.time_{name}",
            generate_levels((1, 15), (2, 15)),
            context=lambda n: {"cores": 8, "own_cores": 4 if n < 15 else 2},
            details=[details],
        )
    causes = {name[11:]: cause for name, cause in history.list_steps("name", "cause")}
    assert causes == {"it": "code", "on_cpu": "hardware", "on_gpu": "code"}
