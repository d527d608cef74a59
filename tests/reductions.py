"""Test helpers for reductions: dispatch by name, reference results and random strided views."""

import math

import numpy

import slipkernels

REDUCTION_NAMES = ["sum", "mean", "max", "min", "norm 1", "norm 2", "norm inf"]


def run_reduction(name, x, axis, keepdims=False, array_module=slipkernels):
    function, _, order = name.partition(" ")
    if not order:
        return getattr(array_module, function)(x, axis=axis, keepdims=keepdims)
    norm = slipkernels.norm if array_module is slipkernels else numpy.linalg.vector_norm
    return norm(x, ord=float(order), axis=axis, keepdims=keepdims)


def compute_reference(name, values, axis, keepdims=False):
    """Return the result computed in a wider dtype, and the absolute tolerance for `values`."""
    is_float32 = values.dtype == numpy.float32
    wide = values.astype(numpy.float64 if is_float32 else numpy.longdouble)
    result = run_reduction(name, wide, axis, keepdims, numpy)
    if name in ("max", "min", "norm inf"):
        return result, 0
    scale = run_reduction(name, abs(wide), axis, keepdims, numpy)
    return result, 32 * numpy.finfo(values.dtype).eps * scale


def make_random_view(rng, max_size_bits):
    """Return a buffer size, a function that makes a view of such a buffer, and an `axis` for it."""
    ndim = rng.integers(1, 6)
    bits = rng.dirichlet(numpy.full(ndim, 0.6)) * rng.uniform(max_size_bits / 4, max_size_bits)
    shape = [int(2**b) for b in bits]
    if rng.random() < 0.5:
        shape[-1] += -shape[-1] % 4  # required for vector loads
    start = rng.choice([0, 0, 0, 1, 2])
    slices = [slice(None, None, 2), slice(None, None, -1), slice(None, None, -3), slice(-4, None)]
    index = tuple(rng.choice(slices) if rng.random() < 0.2 else slice(None) for _ in shape)
    order = rng.permutation(ndim) if rng.random() < 0.4 else range(ndim)
    broadcast_axis = rng.integers(ndim) if rng.random() < 0.1 else None

    def make_view(buffer):
        x = buffer[start:].reshape(shape)[index].transpose(*map(int, order))
        if broadcast_axis is None:
            return x
        first = x[(slice(None),) * broadcast_axis + (slice(1),)]
        # For a CuPy array, NumPy dispatches to cupy.broadcast_to, which has no `subok`.
        options = {"subok": True} if isinstance(x, numpy.ndarray) else {}
        return numpy.broadcast_to(first, x.shape, **options)

    axes = [int(a - ndim * rng.integers(2)) for a in rng.permutation(ndim)]
    choices = [None, axes[0], axes[0], tuple(axes[: rng.integers(ndim + 1)]), tuple(axes[:2])]
    return start + math.prod(shape), make_view, choices[rng.integers(len(choices))]
