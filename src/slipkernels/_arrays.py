"""Type aliases and dispatch helpers for NumPy and CuPy arrays."""

import sys
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType
from typing import Any, TypeAlias

import numpy

# A numpy.ndarray or a cupy.ndarray. CuPy is optional, so the union type cannot be declared.
Array: TypeAlias = Any
FloatDType: TypeAlias = numpy.dtype[numpy.floating]
# The dtypes that have optimized implementations in this package.
SUPPORTED_DTYPES = frozenset([numpy.dtype(numpy.float32), numpy.dtype(numpy.float64)])


def get_array_module(*arrays: Array) -> ModuleType:
    """Return the module, numpy or cupy, that all `arrays` belong to.

    Mixed arrays raise TypeError: an implicit transfer would cost far more than the computation.
    """
    # A caller with a CuPy array has already imported CuPy; other callers avoid the slow import.
    cupy = sys.modules.get("cupy")
    if cupy is not None and all(isinstance(array, cupy.ndarray) for array in arrays):
        return cupy
    if all(isinstance(array, numpy.ndarray) for array in arrays):
        return numpy
    type_names = sorted({f"{type(array).__module__}.{type(array).__name__}" for array in arrays})
    raise TypeError(
        f"expected only NumPy arrays or only CuPy arrays, got {' and '.join(type_names)}"
    )


def get_device_context(array: Array) -> AbstractContextManager[object]:
    """Return a context manager that directs allocations and launches to the device of `array`."""
    return nullcontext() if isinstance(array, numpy.ndarray) else array.device
