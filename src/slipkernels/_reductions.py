"""The public reductions: they validate the arguments and select an implementation."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy

from ._arrays import SUPPORTED_DTYPES, Array, get_array_module, get_device_context
from ._layout import Axis, normalize_axes
from ._operations import MAX, MEAN, MIN, NORM_1, NORM_2, NORM_INF, SUM, Operation
from ._reduce_cpu import reduce_on_cpu
from ._reduce_gpu import reduce_on_gpu

_NORMS = {1: NORM_1, 2: NORM_2, None: NORM_2, math.inf: NORM_INF}
# Other subclasses, such as masked arrays, have their own reduction semantics.
_PLAIN_NUMPY_TYPES = frozenset([numpy.ndarray, numpy.memmap])


def sum(x: Array, axis: Axis = None, *, keepdims: bool = False) -> Array:
    """Return the sum of `x` along `axis`, or of all of it, as `numpy.sum` does."""
    return _dispatch_reduction(SUM, x, axis, keepdims)


def mean(x: Array, axis: Axis = None, *, keepdims: bool = False) -> Array:
    """Return the mean of `x` along `axis`, or of all of it, as `numpy.mean` does."""
    return _dispatch_reduction(MEAN, x, axis, keepdims)


def max(x: Array, axis: Axis = None, *, keepdims: bool = False) -> Array:
    """Return the maximum along `axis`, propagating NaN, as `numpy.max` does."""
    return _dispatch_reduction(MAX, x, axis, keepdims)


def min(x: Array, axis: Axis = None, *, keepdims: bool = False) -> Array:
    """Return the minimum along `axis`, propagating NaN, as `numpy.min` does."""
    return _dispatch_reduction(MIN, x, axis, keepdims)


def norm(x: Array, ord: float | None = 2, axis: Axis = None, keepdims: bool = False) -> Array:
    """Return the 1-, 2- or infinity-norm along `axis`, as `numpy.linalg.vector_norm` does.

    Multiple axes are flattened into one vector; this is never a matrix norm.
    """
    if ord not in _NORMS:
        raise ValueError(f"ord must be 1, 2 or inf, got {ord!r}")
    return _dispatch_reduction(_NORMS[ord], x, axis, keepdims)


def _dispatch_reduction(operation: Operation, x: Array, axis: Axis, keepdims: bool) -> Array:
    if type(axis) is not int and axis is not None:
        axis = tuple(map(operator.index, axis)) if isinstance(axis, tuple) else operator.index(axis)
    # Fast path without helper calls: NumPy itself takes only microseconds for a small array.
    if type(x) in _PLAIN_NUMPY_TYPES and x.dtype in SUPPORTED_DTYPES and x.size and x.ndim:
        return reduce_on_cpu(operation, x, axis, keepdims)
    array_module = get_array_module(x)
    with get_device_context(x):
        is_supported_on_gpu = array_module is not numpy and x.dtype in SUPPORTED_DTYPES
        if is_supported_on_gpu and x.size and x.ndim:
            return reduce_on_gpu(array_module, operation, x, axis, keepdims)
        if x.size or not is_supported_on_gpu:
            return _FALLBACKS[operation](x, axis, keepdims)
        # An empty array needs no transfer, so NumPy provides the result, warning or error.
        empty = numpy.empty(x.shape, x.dtype)
        return array_module.asarray(_FALLBACKS[operation](empty, axis, keepdims))


def _call_array_method(name: str, x: Array, axis: Axis, keepdims: bool) -> Array:
    # numpy.matrix methods have no `keepdims` parameter.
    options: dict[str, Any] = {"keepdims": True} if keepdims else {}
    return getattr(x, name)(axis=axis, **options)


def _compute_fallback_norm(order: float, x: Array, axis: Axis, keepdims: bool) -> Array:
    """Compute a vector norm with the array's module. CuPy has no `vector_norm`, so flatten here."""
    if get_array_module(x) is numpy:
        x = numpy.asarray(numpy.ma.filled(x, 0))  # a matrix cannot be reshaped to a vector
    reduced = normalize_axes(axis, x.ndim)
    kept = [a for a in range(x.ndim) if a not in reduced]
    shape = [x.shape[a] for a in kept]
    vectors = x.transpose(*kept, *reduced).reshape(*shape, math.prod(x.shape[a] for a in reduced))
    norms = get_array_module(x).linalg.norm(vectors, order, axis=-1)
    if keepdims:
        return norms.reshape([1 if a in reduced else size for a, size in enumerate(x.shape)])
    return norms


_FALLBACKS: dict[Operation, Callable[[Array, Axis, bool], Array]] = {
    SUM: partial(_call_array_method, "sum"),
    MEAN: partial(_call_array_method, "mean"),
    MAX: partial(_call_array_method, "max"),
    MIN: partial(_call_array_method, "min"),
    NORM_1: partial(_compute_fallback_norm, 1),
    NORM_2: partial(_compute_fallback_norm, 2),
    NORM_INF: partial(_compute_fallback_norm, math.inf),
}
