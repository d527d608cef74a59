"""Monitors GPU sharing, throttling and memory from outside the measured process, through NVML."""

import contextlib
import math
import os
import threading
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from ..common.cases import Benchmark
from ..runners.asv.workers import Worker
from .gpus import DRIVER_LOCK, read_default_clocks

# All waits together may take the base timeout plus this fraction of the elapsed time.
_BASE_TIMEOUT_SECONDS, _TIMEOUT_FRACTION = 5.0, 0.1
_POLL_SECONDS, _MEMORY_POLL_SECONDS = 0.05, 0.001
# A busy GPU usually sits at its power cap. As in nvbench, only a clock below this fraction
# of the default SM clock counts. The maximum clock can be far above the default.
_MIN_CLOCK_RATIO = 0.75
# Newest first. Drivers have the first of these from release 510 and 535.
_PROCESS_QUERIES = [f"nvmlDeviceGetComputeRunningProcesses_v{version}" for version in (3, 2)]
_MPS_QUERIES = tuple(name.replace("Compute", "MPSCompute") for name in _PROCESS_QUERIES)
_MPS_SERVER_NAME = "nvidia-cuda-mps"  # the kernel keeps 15 characters of nvidia-cuda-mps-server
# The driver starts this thread in a process that creates a context. A fork does not inherit it.
_CONTEXT_THREAD_NAME = "cuda-EvtHandlr"
_REASON_QUERIES = [f"nvmlDeviceGetCurrentClocks{kind}Reasons" for kind in ("Event", "Throttle")]


class GpuMonitor:
    """Detects disturbances of the GPUs. Whatever NVML cannot read counts as undisturbed."""

    def __init__(self, gpus: Collection[str], deadline: float = math.inf) -> None:
        self.reset_timeout(deadline)
        self._devices: dict[str, Any] = {}
        self._mps_server_pids: dict[str, int] = {}
        self.has_gpus = bool(gpus)
        if gpus:
            import pynvml

            self._nvml = pynvml
            self._try_call(pynvml.nvmlInit)
            for uuid in gpus:
                if (handle := self._try_call(pynvml.nvmlDeviceGetHandleByUUID, uuid)) is not None:
                    self._devices[uuid] = handle

    def reset_timeout(self, deadline: float) -> None:
        self._deadline, self._start_time, self._waited_seconds = deadline, time.monotonic(), 0.0

    def find_disturbance(self, workers: Collection[Worker]) -> str:
        """Describe what disturbs a GPU that `workers` use, or return an empty string."""
        used = sorted({uuid for worker in workers for uuid in worker.gpus})
        return next(filter(None, (self._check_gpu(uuid, workers) for uuid in used)), "")

    def wait_until_undisturbed(self, gpus: Collection[str]) -> bool:
        """Return False on timeout. No worker may still be using `gpus`."""
        start_time = time.monotonic()
        timeout = _BASE_TIMEOUT_SECONDS + _TIMEOUT_FRACTION * (start_time - self._start_time)
        deadline = min(start_time + timeout - self._waited_seconds, self._deadline)
        while is_disturbed := any(self._check_gpu(uuid, []) for uuid in gpus):
            if time.monotonic() >= deadline:
                break
            time.sleep(_POLL_SECONDS)
        self._waited_seconds += time.monotonic() - start_time
        return not is_disturbed

    @contextlib.contextmanager
    def track_memory(self, benchmark: Benchmark) -> Iterator[Callable[[set[str]], int | None]]:
        """Yield a function that returns the peak increase in the given GPUs' memory use, in bytes.

        It returns None except for a `peakmem_` benchmark, since polling would disturb a timing.
        """
        before = self._read_used_memory() if benchmark.is_peak_memory else {}
        if not before:
            yield lambda gpus: None
            return
        peaks, done = dict(before), threading.Event()

        def poll_memory() -> None:
            while not done.wait(_MEMORY_POLL_SECONDS):
                update_peaks()

        def update_peaks() -> None:
            for uuid, used in self._read_used_memory().items():
                peaks[uuid] = max(used, peaks.get(uuid, 0))

        def read_peak(gpus: Collection[str]) -> int | None:
            done.set()
            poller.join()
            update_peaks()
            is_known = all(uuid in before for uuid in gpus)
            return sum(peaks[uuid] - before[uuid] for uuid in gpus) if is_known else None

        poller = threading.Thread(target=poll_memory, daemon=True)
        poller.start()
        try:
            yield read_peak
        finally:
            done.set()

    def _read_used_memory(self) -> dict[str, int]:
        return {
            uuid: memory.used
            for uuid, device in self._devices.items()
            if (memory := self._try_call(self._nvml.nvmlDeviceGetMemoryInfo, device)) is not None
        }

    def _check_gpu(self, uuid: str, workers: Collection[Worker]) -> str:
        if uuid not in self._devices:
            return ""
        if self._is_shared(uuid, workers):
            return "another process was using the GPU"
        return "the GPU was throttled" if self._is_throttled(uuid) else ""

    def _is_shared(self, uuid: str, workers: Collection[Worker]) -> bool:
        pids = self._list_client_pids(uuid)
        sessions = {worker.probe.session_id for worker in workers}
        recognised_count = sum(_get_session_id(pid) in sessions for pid in pids)
        # In a container the PIDs are the host's, and early 535 drivers garble all but the first.
        if len(pids) <= max(recognised_count, sum(uuid in worker.gpus for worker in workers)):
            return False
        return len(pids) > _count_context_owners(sessions)

    def _list_client_pids(self, uuid: str) -> list[int]:
        """Return the processes that compute on a GPU, directly or as clients of an MPS server."""
        direct_pids, mps_pids = (
            [process.pid for process in self._try_calls(names, self._devices[uuid]) or []]
            for names in (_PROCESS_QUERIES, _MPS_QUERIES)
        )
        direct_pids = [pid for pid in direct_pids if pid not in mps_pids]
        # MPS clients imply a server, which identifies it where its name cannot be read.
        if mps_pids and len(direct_pids) == 1:
            self._mps_server_pids[uuid] = direct_pids[0]
        pids = [pid for pid in direct_pids if pid != self._mps_server_pids.get(uuid)]
        return mps_pids + [p for p in pids if _read_name(Path(f"/proc/{p}")) != _MPS_SERVER_NAME]

    def _is_throttled(self, uuid: str) -> bool:
        nvml, device = self._nvml, self._devices[uuid]
        reasons = self._try_calls(_REASON_QUERIES, device) or 0
        slowdown_mask = (
            nvml.nvmlClocksEventReasonHwSlowdown
            | nvml.nvmlClocksEventReasonSwThermalSlowdown
            | nvml.nvmlClocksEventReasonHwThermalSlowdown
            | nvml.nvmlClocksEventReasonHwPowerBrakeSlowdown
        )
        if reasons & slowdown_mask or not reasons & nvml.nvmlClocksEventReasonSwPowerCap:
            return bool(reasons & slowdown_mask)
        clock = self._try_call(nvml.nvmlDeviceGetClockInfo, device, nvml.NVML_CLOCK_SM)
        is_idle = reasons & nvml.nvmlClocksEventReasonGpuIdle
        default_clock = read_default_clocks().get(uuid, 0)
        return bool(clock and not is_idle and clock < _MIN_CLOCK_RATIO * default_clock)

    def _try_calls(self, names: Collection[str], device: Any) -> Any:
        """Use the first function that both the driver and this release of the bindings have."""
        functions = (getattr(self._nvml, name) for name in names if hasattr(self._nvml, name))
        readings = (self._try_call(function, device) for function in functions)
        return next((reading for reading in readings if reading is not None), None)

    def _try_call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            with DRIVER_LOCK:
                return function(*arguments)
        except self._nvml.NVMLError:
            return None


def _count_context_owners(sessions: Collection[int]) -> int:
    """Count the processes of these sessions that have a CUDA context, without asking NVML."""
    owner_count = 0
    for process in Path("/proc").glob("[0-9]*") if sessions else ():
        if _get_session_id(int(process.name)) in sessions:
            with contextlib.suppress(OSError):
                owner_count += _CONTEXT_THREAD_NAME in map(_read_name, process.glob("task/*"))
    return owner_count


def _read_name(proc_directory: Path) -> str:
    """Return the name of a process or a thread, or an empty string if it has exited."""
    try:
        return (proc_directory / "comm").read_text(errors="replace").strip()
    except OSError:
        return ""


def _get_session_id(pid: int) -> int | None:
    try:
        return os.getsid(pid) if pid else None
    except OSError:
        return None
