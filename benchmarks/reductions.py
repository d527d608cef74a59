"""Reductions, ours beside NumPy's or CuPy's. Equal work should take equal time in any shape."""

import functools
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import slipkernels

from . import devices

ROUTINES = ["slipkernels", "library"]
ELEMENTS = 2**24
SHAPES = [(2**k, ELEMENTS // 2**k) for k in range(25)]
NORMS = {"norm 1": 1, "norm 2": 2, "norm inf": math.inf}
# A shape, the view of it that is reduced, and the axes. Each view has about four million elements.
LAYOUTS: dict[str, tuple[tuple[int, ...], Callable[[Any], Any], int | tuple[int, ...]]] = {
    "few columns": ((400_009, 10), lambda x: x, 0),
    "short rows": ((400_009, 10), lambda x: x, 1),
    "strided and transposed": ((2001, 4002), lambda x: x[:, 1::2].T, 1),
    "three axes": ((161, 509, 7, 7), lambda x: x, (0, 2, 3)),
}


# asv calls setup before every sample, so inputs are made once a process.
@functools.cache
def _elements(library: ModuleType) -> Any:
    return devices.random_array(library, (ELEMENTS,))


def _primed(library: ModuleType, operation: str, routine: str, x: Any, axis: Any) -> Any:
    name = operation.split()[0]
    if routine == "library":
        function = _library_norm(library) if operation in NORMS else getattr(library, name)
    elif (function := getattr(slipkernels, name, None)) is None:
        raise NotImplementedError(f"this commit has no {name}")
    arguments = (x, NORMS[operation], axis) if operation in NORMS else (x, axis)
    devices.prime(library, function, *arguments)
    return functools.partial(function, *arguments)


def _library_norm(library: ModuleType) -> Callable[[Any, float, Any], Any]:
    def norm(x: Any, order: float, axis: Any) -> Any:
        if isinstance(axis, tuple):  # CuPy has no vector_norm, which does this too
            x, axis = library.moveaxis(x, axis, tuple(range(len(axis)))), len(axis)
            x, axis = x.reshape(-1, *x.shape[axis:]), 0
        return library.linalg.norm(x, order, axis)

    return norm


@functools.cache
def _sum(library: ModuleType, shape: tuple[int, int], axis: int, routine: str) -> Any:
    return _primed(library, "sum", routine, _elements(library).reshape(shape), axis)


@functools.cache
def _reduction(library: ModuleType, operation: str, layout: str, routine: str) -> Any:
    shape, view, axis = LAYOUTS[layout]
    x = view(_elements(library)[: math.prod(shape)].reshape(shape))
    return _primed(library, operation, routine, x, axis)


class Sum:
    """The same 2^24 elements in every power-of-two shape."""

    params = (devices.DEVICES, SHAPES, [0, 1], ROUTINES)
    param_names = ("device", "shape", "axis", "routine")
    timer = staticmethod(devices.drained_clock)
    warmup_time = 0.003

    def bytes(self, device: str, shape: tuple[int, int], axis: int, routine: str) -> int:
        return 4 * (ELEMENTS + shape[1 - axis])

    def setup(self, device: str, shape: tuple[int, int], axis: int, routine: str) -> None:
        self.call = _sum(devices.use(device), shape, axis, routine)

    def time_sum(self, device: str, shape: tuple[int, int], axis: int, routine: str) -> None:
        self.call()


class Layouts:
    """Every reduction, on sizes that are not powers of two and on views."""

    params = (devices.DEVICES, ["sum", "mean", "max", "min", *NORMS], list(LAYOUTS), ROUTINES)
    param_names = ("device", "operation", "layout", "routine")
    timer = staticmethod(devices.drained_clock)
    warmup_time = 0.003

    def setup(self, device: str, operation: str, layout: str, routine: str) -> None:
        self.call = _reduction(devices.use(device), operation, layout, routine)

    def time_reduce(self, device: str, operation: str, layout: str, routine: str) -> None:
        self.call()
