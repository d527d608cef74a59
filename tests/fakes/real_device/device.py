"""Runs work of a known duration on a real GPU, with the API of virtual_device/device.py."""

import ctypes
import functools
import time

import cupy
import numpy

SOURCE = r"""
extern "C" __global__ void spin(long long nanoseconds) {
    long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - start < nanoseconds);
}
extern "C" __global__ void store(long long address) { *(volatile int*)address = 1; }
"""


@functools.cache
def _get_kernel(name):
    return cupy.RawKernel(SOURCE, name)


@functools.cache
def _get_side_stream():
    return cupy.cuda.Stream(non_blocking=True)


def create_context():
    launch_kernel(0)
    launch_kernel(0, side_stream=True)


def launch_kernel(seconds, side_stream=False):
    with _get_side_stream() if side_stream else cupy.cuda.Stream.null:
        _get_kernel("spin")((1,), (1,), (numpy.int64(seconds * 1e9),))


def work_on_host(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def record_event():
    event = cupy.cuda.Stream.null.record()
    event.synchronize()
    return event


def get_elapsed_seconds(start, end):
    return cupy.cuda.get_elapsed_time(start, end) / 1000


def inject_fault():
    _get_kernel("store")((1,), (1,), (numpy.int64(256),))


def has_context():
    is_active = ctypes.c_int()
    get_state = ctypes.CDLL("libcuda.so.1").cuDevicePrimaryCtxGetState
    get_state(0, ctypes.byref(ctypes.c_uint()), ctypes.byref(is_active))
    return bool(is_active.value)
