"""Chooses the array library for a `device` parameter, and keeps GPU times right under stock asv."""

import ctypes
import functools
import glob
import os
import time
from types import ModuleType
from typing import Any

import numpy

DEVICES = ["cpu", "gpu"]

# From cuda.h.
_STUB_LIBRARY, _NO_DEVICE = 34, 100
_gpu: ModuleType | None = None


def use(device: str) -> ModuleType:
    """Return numpy or cupy. Skips the case where there is no GPU; fails it where one is broken."""
    global _gpu
    _gpu = None
    if device == "cpu":
        return numpy
    if not _has_gpu():
        raise NotImplementedError("no GPU")
    import cupy

    _gpu = cupy
    return cupy


def drain() -> None:
    """Wait for the GPU, if the running case is on it."""
    if _gpu is not None:
        _gpu.cuda.runtime.deviceSynchronize()


def drained_clock() -> float:
    """An asv `timer` that counts the GPU's work, not only its launch."""
    drain()
    return time.perf_counter()


def prime(library: ModuleType, function: Any, *arguments: Any) -> None:
    """Call once, so that nothing compiles on the clock, and check where the work ran."""
    try:
        result = function(*arguments)
    except NotImplementedError as error:  # asv would take this for a skip
        raise RuntimeError(f"{function.__name__} does not work on {library.__name__}") from error
    if not isinstance(result, library.ndarray):
        raise TypeError(f"{function.__name__} returned {type(result)} for {library.__name__} input")
    drain()


def random_array(library: ModuleType, shape: tuple[int, ...], seed: int = 0) -> Any:
    """Return float32 values between -0.5 and 0.5, the same on every device."""
    values = numpy.random.default_rng(seed).random(shape, dtype=numpy.float32)
    values -= 0.5
    return library.asarray(values)


@functools.cache
def _has_gpu() -> bool:
    # CuPy is not asked: it reports a broken driver and a missing GPU alike.
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    try:
        status = ctypes.CDLL("libcuda.so.1").cuInit(0)
    except OSError:
        status = _STUB_LIBRARY
    if status == _STUB_LIBRARY and glob.glob("/dev/nvidia[0-9]*"):
        raise RuntimeError("there is a GPU, but its driver's libcuda.so.1 cannot be loaded")
    if status not in (0, _STUB_LIBRARY, _NO_DEVICE):
        raise RuntimeError(f"the GPU does not work: cuInit returned {status}")
    return bool(status == 0)
