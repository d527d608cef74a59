"""Which processes and clocks count as a disturbance, on the fake NVML."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import needs
from projects import ROOT

SHARED, THROTTLED = "another process was using the GPU", "the GPU was throttled"
THERMAL, POWER_CAP = 0x20, 0x4
# Checks the GPU while the workers in argv use it, and again after they have released it.
MONITOR_SCRIPT = """
import json, os, pathlib, sys
from types import SimpleNamespace as Fake
from slipstream.measure.gpus import describe_gpus
from slipstream.measure.gpu_monitor import GpuMonitor
(gpu,) = describe_gpus()["gpus"]
monitor = GpuMonitor([gpu["uuid"]], deadline=0)
workers = [Fake(gpus={gpu["uuid"]}, probe=Fake(session_id=int(pid))) for pid in sys.argv[1:]]
disturbance = monitor.find_disturbance(workers)
for pid in sys.argv[1:]:
    pathlib.Path(os.environ["FAKE_GPU_STATE"], pid).unlink()
print(json.dumps([disturbance, monitor.wait_until_undisturbed([gpu["uuid"]]), gpu]))
"""


@pytest.fixture
def start_process():
    processes = []

    def start(*command):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        processes.append(subprocess.Popen(command, start_new_session=True, **pipes))
        return processes[-1]

    yield start
    for process in processes:
        process.communicate()


@pytest.fixture
def run_monitor(tmp_path, fake_gpu):
    """Return a function that runs MONITOR_SCRIPT. The first `worker_count` PIDs are workers."""

    def run(pids, worker_count=1, **conditions):
        for name, value in (dict.fromkeys(map(str, pids), 0) | conditions).items():
            (tmp_path / name).write_text(str(value))
        variables = os.environ | fake_gpu(with_nvml=True) | {"FAKE_GPU_STATE": str(tmp_path)}
        variables["FAKE_GPU_DEVICES"] = "1m" if "partition" in conditions else "1"
        command = [sys.executable, "-c", MONITOR_SCRIPT, *map(str, pids[:worker_count])]
        return tuple(json.loads(subprocess.check_output(command, cwd=ROOT / "src", env=variables)))

    return run


@pytest.mark.parametrize("conditions", [{}, {"container": ""}], ids=["host", "container"])
@pytest.mark.parametrize(("other_count", "expected"), [(0, ("", True)), (1, (SHARED, False))])
def test_only_foreign_mps_clients_share_gpu(
    run_monitor, start_process, conditions, other_count, expected
):
    pids = [start_process("cat").pid for _ in range(2 + other_count)]
    assert run_monitor(pids, mps=pids[1], **conditions)[:2] == expected


def test_mps_server_without_clients_is_identified_by_name(run_monitor, start_process, tmp_path):
    server = shutil.copy(shutil.which("sh"), tmp_path / "nvidia-cuda-mps-server")
    assert run_monitor([start_process("cat").pid, start_process(server).pid])[:2] == ("", True)


@pytest.mark.parametrize(("other_count", "expected"), [(0, ""), (1, SHARED)])
def test_worker_child_is_not_foreign_in_container(
    run_monitor, start_process, other_count, expected
):
    script = "printf cuda-EvtHandlr > /proc/$$/comm; echo $$; "
    worker = start_process("sh", "-c", script + f"sh -c '{script} read line'; true")
    pids = [int(worker.stdout.readline()) for _ in range(2)]
    pids += [start_process("cat").pid for _ in range(other_count)]
    assert run_monitor(pids, container="")[0] == expected


@pytest.mark.gpu
def test_real_cuda_context_is_detected_without_nvml(start_process):
    needs.require_gpu()
    from slipstream.measure.gpu_monitor import _count_context_owners

    script = "import cupy, sys; cupy.cuda.runtime.{}; print(flush=True); sys.stdin.read()"
    for call, expected in [("getDeviceCount()", 0), ("free(0)", 1)]:
        process = start_process(sys.executable, "-c", script.format(call))
        process.stdout.readline()
        assert _count_context_owners({process.pid}) == expected


# The fake GPU's default clock is 1,600 MHz, and its maximum 2,000 MHz.
@pytest.mark.parametrize(("mhz", "expected"), [(1190, THROTTLED), (1210, "")])
def test_throttling_is_relative_to_default_clock(run_monitor, start_process, mhz, expected):
    assert run_monitor([start_process("cat").pid], reasons=POWER_CAP, mhz=mhz)[0] == expected


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        ({"reasons": POWER_CAP, "mhz": 1000}, THROTTLED),
        ({"reasons": POWER_CAP, "mhz": 1800}, ""),
        ({"reasons": THERMAL, "old": ""}, THROTTLED),
    ],
)
def test_throttling_depends_on_reason_and_clock(run_monitor, start_process, conditions, expected):
    pids = [start_process("cat").pid for _ in range(2)]
    assert run_monitor(pids, worker_count=2, **conditions)[0] == expected


@pytest.mark.parametrize("host", ["container", "old", "wide", "partition"])
@pytest.mark.parametrize(("other_count", "expected"), [(0, ""), (1, SHARED)])
def test_only_foreign_process_shares_gpu(run_monitor, start_process, host, other_count, expected):
    pids = [start_process("cat").pid for _ in range(2 + other_count)]
    disturbance, _, gpu = run_monitor(pids, worker_count=2, **{host: ""})
    assert (gpu["memory_bytes"], disturbance) == (1 << 30, expected)
