"""The subset of CuPy that slipkernels uses, backed by NumPy. cuda_on_cpu.cpp runs raw kernels.

It reports the attributes of an H100, so that the launch plans are those of a real device.
"""

import contextlib
import functools
import itertools
import mmap
import os
import re
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

_build_directory = tempfile.TemporaryDirectory(prefix="cuda-on-cpu-")
_SOURCE_DIRECTORY = Path(__file__).parent
_SANITIZER_FLAGS = [
    "-fsanitize=alignment,bounds,signed-integer-overflow",
    "-fsanitize-undefined-trap-on-error",
]
_DEFAULT_SHARED_BYTES = 48 * 1024
_schedule_seeds = itertools.count()


class Device(contextlib.nullcontext):
    """Fake of `cupy.cuda.Device`."""

    id = 0
    attributes = {
        "MultiProcessorCount": 132,
        "MaxSharedMemoryPerBlockOptin": 227 * 1024,
        "CooperativeLaunch": 1,
    }


class ndarray(numpy.ndarray):
    """Fake of `cupy.ndarray`, in host memory."""

    device = Device()

    @property
    def data(self):
        return SimpleNamespace(ptr=self.ctypes.data)

    def get(self):
        return numpy.array(self)

    def mean(self, **options):
        return asarray(self.get().mean(**options))

    def __array_wrap__(self, array, context=None, return_scalar=False):
        return array.view(ndarray)  # CuPy has no scalars


def _wrap_for_device(function):
    return lambda *args, **kwargs: numpy.asarray(function(*args, **kwargs)).view(ndarray)


cuda = SimpleNamespace(Device=Device)
linalg = SimpleNamespace(norm=_wrap_for_device(numpy.linalg.norm))
lib = SimpleNamespace(stride_tricks=SimpleNamespace(as_strided=_wrap_for_device(as_strided)))
zeros, empty_like = map(_wrap_for_device, [numpy.zeros, numpy.empty_like])
broadcast_to = _wrap_for_device(numpy.broadcast_to)
matmul, multiply, tanh = numpy.matmul, numpy.multiply, numpy.tanh


def asarray(values, dtype=None, order=None):
    copy = None if isinstance(values, ndarray) else True
    return numpy.array(values, dtype, order=order or "K", copy=copy).view(ndarray)


def empty(shape, dtype):
    return numpy.full(shape, numpy.nan, dtype).view(ndarray)


class KernelFault(Exception):
    """A launch was invalid, or the emulated kernel crashed."""


class RawKernel:
    """Fake of `cupy.RawKernel` that compiles with g++ and runs each launch in a subprocess."""

    max_dynamic_shared_size_bytes = _DEFAULT_SHARED_BYTES
    launch_count = 0  # total over all kernels

    def __init__(self, code, name):
        self._library = _build_library(code, name)

    def __call__(self, grid, block, arguments, **options):
        self.kernel(grid, block, arguments, **options)

    def kernel(self, grid, block, arguments, *, shared_mem=0, enable_cooperative_groups=False):
        RawKernel.launch_count += 1
        limits = Device.attributes
        if not shared_mem <= self.max_dynamic_shared_size_bytes:
            raise KernelFault(f"shared_mem={shared_mem} exceeds max_dynamic_shared_size_bytes")
        if not shared_mem <= limits["MaxSharedMemoryPerBlockOptin"]:
            raise KernelFault(f"shared_mem={shared_mem} exceeds MaxSharedMemoryPerBlockOptin")
        if enable_cooperative_groups and grid[0] > limits["MultiProcessorCount"]:
            raise KernelFault(f"cooperative launch of {grid[0]} blocks exceeds MultiProcessorCount")
        with contextlib.ExitStack() as stack:
            encoded_arguments, mappings = [], {}
            for argument in arguments:
                if isinstance(argument, ndarray):
                    if id(argument) not in mappings:
                        mappings[id(argument)] = stack.enter_context(_map_to_file(argument))
                    encoded_arguments.append("{}@{}".format(*mappings[id(argument)]))
                else:
                    value = numpy.asarray(0 if argument is None else argument)
                    assert value.size == 1, "CuPy passes only single elements by value"
                    encoded_arguments.append(value.tobytes().hex())
            launch = [
                *grid,
                *block,
                shared_mem,
                int(enable_cooperative_groups),
                next(_schedule_seeds),
            ]
            command = list(map(str, [_build_runner(), self._library, *launch, *encoded_arguments]))
            descriptors = [descriptor for descriptor, _ in mappings.values()]
            completed = subprocess.run(
                command, pass_fds=descriptors, capture_output=True, text=True
            )
        if completed.returncode:
            raise KernelFault(f"status {completed.returncode}: {completed.stderr}")


@functools.cache
def _build_runner():
    program = Path(_build_directory.name, "cuda_on_cpu")
    command = [
        "g++",
        "-O2",
        "-rdynamic",
        _SOURCE_DIRECTORY / "cuda_on_cpu.cpp",
        "-o",
        program,
        "-ldl",
    ]
    subprocess.run(command, check=True)
    return program


@functools.cache
def _build_library(code, name):
    library = Path(tempfile.mkdtemp(dir=_build_directory.name), f"{name}.so")
    code = re.sub(r"extern __shared__ (\w+) (\w+)\[\];", r"\1* \2 = (\1*)dynamic_shared;", code)
    code += f'\nextern "C" bool run_thread(void** v, long* s) {{ return call({name}, v, s); }}'
    options = ["-std=c++17", "-O1", "-shared", "-fPIC", "-nostdlib", "-DKERNEL", *_SANITIZER_FLAGS]
    command = [
        "g++",
        *options,
        "-include",
        _SOURCE_DIRECTORY / "cuda_on_cpu.h",
        "-xc++",
        "-",
        "-o",
        library,
    ]
    subprocess.run([*command, "-l:libm.so.6"], input=code, text=True, check=True)
    return library


@contextlib.contextmanager
def _map_to_file(array):
    """Mirror a view in a memfd, with its strides and alignment and with NaN on both sides.

    Yields `(descriptor, offset)`, and copies the data back on exit. The data ends as close as
    possible to the end of the file, where the runner maps a guard region.
    """
    array = array.view(numpy.ndarray)
    low, high = byte_bounds(array)
    first_element_offset = array.ctypes.data - low
    used_bytes = -(-(high - low + low % 16) // 16) * 16
    size = (used_bytes // mmap.PAGESIZE + 1) * mmap.PAGESIZE
    offset = size - used_bytes + low % 16 + first_element_offset
    descriptor = os.memfd_create("device-memory")
    try:
        os.ftruncate(descriptor, size)
        memory = numpy.frombuffer(mmap.mmap(descriptor, size), numpy.uint8)
        memory[: mmap.PAGESIZE + 16] = memory[-16:] = 0xFF
        mapped = numpy.ndarray(array.shape, array.dtype, memory, offset, array.strides)
        if high - low < array.nbytes:  # elements overlap, so copying their span is cheaper
            array, mapped = _get_span(array), _get_span(mapped)
        mapped[...] = array
        yield descriptor, offset
        if array.flags.writeable:
            array[...] = mapped
    finally:
        os.close(descriptor)


def _get_span(array):
    low, high = byte_bounds(array)
    ascending = array[tuple(slice(None, None, -1 if stride < 0 else 1) for stride in array.strides)]
    count = (high - low) // array.itemsize
    return as_strided(ascending, [count], [array.itemsize], writeable=array.flags.writeable)
