"""Describes the GPUs that benchmarks on this host can see, and checks that they work."""

import contextlib
import functools
import subprocess
import sys
import threading
from collections.abc import Callable, Collection
from ctypes import c_int
from operator import itemgetter
from typing import Any

from ..probe import cuda

# Held during calls to the driver, which have no timeout and never return from some faults.
DRIVER_LOCK = threading.RLock()


def describe_gpus() -> dict[str, Any]:
    """Return "gpus" and "driver", and "gpu_error" if there is a GPU that does not work.

    GPUs are in bus order, so all processes agree on it regardless of their CUDA variables.
    """
    driver = cuda.load_driver()
    try:
        # CUDA honours CUDA_VISIBLE_DEVICES and NVML does not, so CUDA lists and NVML describes.
        devices = driver.list_devices() if driver else []
    except cuda.CudaError as error:
        is_absent = error.status in (cuda.NO_DEVICE, cuda.STUB_LIBRARY)
        return {"gpus": [], "driver": None} | ({} if is_absent else {"gpu_error": str(error)})
    if driver is None or not devices:
        return {"gpus": [], "driver": None}
    version = driver.get_value(c_int, "cuDriverGetVersion")
    description: dict[str, Any] = {
        "gpus": [{"name": name, "uuid": uuid} for name, uuid in sorted(devices, key=itemgetter(1))],
        "driver": {"cuda": f"{version // 1000}.{version % 1000 // 10}"},
    }
    _add_nvml_properties(description)
    return description


@functools.cache
def read_default_clocks() -> dict[str, float]:
    """Return each GPU's default SM clock in MHz by its UUID. NVML has no reading of it."""
    driver = cuda.load_driver()
    with DRIVER_LOCK, contextlib.suppress(cuda.CudaError):
        return driver.read_default_clocks() if driver else {}
    return {}


def _add_nvml_properties(description: dict[str, Any]) -> None:
    """Add the properties that NVML reports. Embedded and partitioned devices lack some or all."""
    import pynvml

    queries: dict[str, Callable[[Any], float]] = {
        "memory_bytes": lambda device: pynvml.nvmlDeviceGetMemoryInfo(device).total,
        "max_sm_mhz": lambda device: pynvml.nvmlDeviceGetMaxClockInfo(device, pynvml.NVML_CLOCK_SM),
        "max_memory_mhz": lambda d: pynvml.nvmlDeviceGetMaxClockInfo(d, pynvml.NVML_CLOCK_MEM),
        "power_limit_watts": lambda device: pynvml.nvmlDeviceGetEnforcedPowerLimit(device) / 1000,
    }
    with contextlib.suppress(pynvml.NVMLError), contextlib.ExitStack() as stack:
        pynvml.nvmlInit()
        stack.callback(pynvml.nvmlShutdown)
        description["driver"]["version"] = pynvml.nvmlSystemGetDriverVersion()
        bus_indices = {}
        for gpu in description["gpus"]:
            with contextlib.suppress(pynvml.NVMLError):
                handle = pynvml.nvmlDeviceGetHandleByUUID(gpu["uuid"])
                for name, read in queries.items():
                    with contextlib.suppress(pynvml.NVMLError):
                        gpu[name] = read(handle)
                bus_indices[gpu["uuid"]] = pynvml.nvmlDeviceGetIndex(handle)
        description["gpus"].sort(key=lambda gpu: bus_indices.get(gpu["uuid"], 0))


# A fresh process, since one that has used the driver caches its device list.
_CHECK_SCRIPT = """
import ctypes, runpy, sys
cuda = runpy.run_path(sys.argv[1])
driver = cuda["load_driver"]()
try:
    uuids = [uuid for _, uuid in driver.list_devices()]
    for uuid in sys.argv[2:]:
        device = driver.get_value(ctypes.c_int, "cuDeviceGet", uuids.index(uuid))
        context = driver.get_value(ctypes.c_void_p, "cuDevicePrimaryCtxRetain", device)
        driver.drain_contexts([context])
except cuda["CudaError"] as error:
    sys.exit(error.status not in cuda["DEVICE_IS_BUSY"])
"""
_CHECK_TIMEOUT_SECONDS = 60


def are_gpus_healthy(gpus: Collection[str]) -> bool:
    command = [sys.executable, "-I", "-S", "-c", _CHECK_SCRIPT, cuda.__file__, *gpus]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        return process.wait(_CHECK_TIMEOUT_SECONDS) == 0
    except subprocess.TimeoutExpired:
        return False
    finally:
        process.kill()  # without waiting: a process that is stuck in the driver never ends
