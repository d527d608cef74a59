"""One product, timed three ways.

On a GPU `time_launch` is tiny at every size, because the call only queues the work. The work is the
step up to `time_launch_and_sync`; the copy is the step from there to `time_launch_sync_and_copy`.
"""

import functools
import time
from types import ModuleType
from typing import Any

import slipkernels

from . import devices

# 8192 takes seconds on a CPU, and is the size at which a GPU's launch and work differ most.
_GPU_ONLY = 8192


@functools.cache
def _operands(library: ModuleType, size: int) -> tuple[Any, Any]:
    a, b = (devices.random_array(library, (size, size), seed) for seed in (0, 1))
    devices.prime(library, slipkernels.matmul, a, b)
    return a, b


class Matmul:
    params = (devices.DEVICES, [128, 512, 1024, _GPU_ONLY])
    param_names = ("device", "size")
    timer = staticmethod(devices.drained_clock)
    number = 1  # more launches in a row would fill the queue and wait for the device
    warmup_time = 0.02

    def flops(self, device: str, size: int) -> int:
        return 2 * size**3

    def setup(self, device: str, size: int) -> None:
        if device == "cpu" and size == _GPU_ONLY:
            raise NotImplementedError("too slow on a CPU")
        self.a, self.b = _operands(devices.use(device), size)
        devices.drain()

    def time_launch(self, device: str, size: int) -> None:
        slipkernels.matmul(self.a, self.b)

    time_launch.synchronize = False
    time_launch.timer = time.perf_counter

    def time_launch_and_sync(self, device: str, size: int) -> None:
        slipkernels.matmul(self.a, self.b)

    def time_launch_sync_and_copy(self, device: str, size: int) -> None:
        product = slipkernels.matmul(self.a, self.b)
        if device == "gpu":
            product.get()
