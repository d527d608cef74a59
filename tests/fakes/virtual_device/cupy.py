"""A CuPy whose product takes 5 ms to launch and 168 ms to run, and whose copy takes 10 ms."""

import contextlib
from types import SimpleNamespace

import device as gpu
import numpy

cuda = SimpleNamespace(runtime=SimpleNamespace(deviceSynchronize=gpu.driver.cuCtxSynchronize))


class ndarray:
    device = contextlib.nullcontext()

    def get(self):
        cuda.runtime.deviceSynchronize()
        gpu.work_on_host(0.010)
        return numpy.zeros(1)


def asarray(values):
    gpu.create_context()
    return ndarray()


def matmul(a, b):
    gpu.work_on_host(0.005)
    gpu.launch_kernel(0.168)
    return ndarray()
