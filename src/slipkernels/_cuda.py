"""Compiles the CUDA kernels, queries device properties and packs kernel arguments."""

import functools
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy

from ._arrays import Array

BLOCK_SIZE = 256
WARP_SIZE = 32
C_TYPES = {4: "float", 8: "double"}  # by itemsize


class DeviceProperties(NamedTuple):
    """The properties of a GPU that launch plans depend on."""

    multiprocessor_count: int
    max_shared_bytes: int  # the limit for one block, with opt-in
    supports_cooperative_launch: bool  # all blocks of a launch can be resident at once


class KernelSpec(NamedTuple):
    """One variant of a kernel: source file, entry point and macro definitions."""

    file_name: str
    name: str
    macros: tuple[tuple[str, int | str], ...]

    def get_source(self) -> str:
        macros = [("BLOCK_SIZE", BLOCK_SIZE), *self.macros]
        preamble = "".join(f"#define {name} {value}\n" for name, value in macros)
        return preamble + Path(__file__).with_name(self.file_name).read_text(encoding="utf-8")


@functools.cache
def compile_kernel(cupy: ModuleType, kernel: KernelSpec) -> Any:
    return cupy.RawKernel(kernel.get_source(), kernel.name)


@functools.cache
def get_device_properties(cupy: ModuleType, device_id: int) -> DeviceProperties:
    attributes = cupy.cuda.Device(device_id).attributes
    return DeviceProperties(
        attributes["MultiProcessorCount"],
        attributes["MaxSharedMemoryPerBlockOptin"],
        bool(attributes["CooperativeLaunch"]),
    )


def pack_struct(fields: list[int]) -> Array:
    """Pack 64-bit integers into a one-element array, which CuPy passes to a kernel by value."""
    array = numpy.array([field % 2**64 for field in fields], numpy.uint64)
    return array.view(f"V{array.nbytes}")
