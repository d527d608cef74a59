"""Reduces a NumPy array tile by tile, so that every temporary stays in the cache."""

import functools
import itertools
import math
from operator import itemgetter, methodcaller

import numpy

from ._arrays import Array, FloatDType
from ._integers import ceil_div
from ._layout import (
    Axis,
    Dimension,
    Dimensions,
    compute_layout,
    is_identity_permutation,
    make_contiguous,
    merge_dimensions,
    normalize_axes,
)
from ._operations import NORM_2, Operation
from ._reduce_tile import (
    MAX_MATRIX_ELEMENTS,
    MAX_SEQUENTIAL_ADDS,
    MIN_ELEMENTS_FOR_DOT,
    Step,
    TilePlan,
)
from ._threads import get_thread_count, run_parallel

# Candidate tile sizes. Threads contend for the GIL between calls, so the largest that fits is best.
TILE_BYTES = (2**22, 2**21, 3 * 2**19, 2**20, 2**19)
# A temporary of this size fits in the per-core cache.
MAX_TEMPORARY_BYTES = 2**19
# The minimum contiguous read per tile, which keeps the hardware prefetcher effective.
MIN_CONTIGUOUS_BYTES = 2**14
# A smaller input is read in less time than a worker thread needs to start.
MIN_PARALLEL_BYTES = 12 * 2**20
# Up to this size a 2-norm is a single dot product: the square root halves its relative error, and
# OpenBLAS uses one thread.
MAX_SINGLE_DOT_BYTES = 2**16


def reduce_on_cpu(operation: Operation, x: Array, axis: Axis, keepdims: bool) -> Array:
    """Reduce a non-empty array. The tiling depends only on its layout, not on the thread count."""
    size, flags = x.size, x.flags
    # NumPy reduces these small arrays accurately, in less time than planning takes.
    if size < MIN_ELEMENTS_FOR_DOT and (flags.c_contiguous or size <= MAX_SEQUENTIAL_ADDS):
        if operation is not NORM_2 or axis is not None or keepdims:
            if axis is None or size <= MAX_SEQUENTIAL_ADDS * x.shape[-1]:
                return _reduce_directly(operation, x, axis, keepdims)
        elif x.nbytes <= MAX_SINGLE_DOT_BYTES:
            x = x.ravel()
            return numpy.sqrt(x.dot(x))
    steps = _plan_reduction(operation, x.shape, x.strides, x.dtype, flags.aligned, axis, keepdims)
    for step in steps:
        x = step(x)
    return x


def _reduce_directly(operation: Operation, x: Array, axis: Axis, keepdims: bool) -> Array:
    values = getattr(numpy, operation.transform)(x) if operation.transform else x
    result = getattr(numpy, operation.combine).reduce(values, axis, None, None, bool(keepdims))
    if operation.finalize == "divide":
        return result / (x.size // result.size)
    return numpy.sqrt(result) if operation.finalize else result


@functools.lru_cache(maxsize=1024)
def _plan_reduction(
    operation: Operation,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    dtype: FloatDType,
    is_aligned: bool,
    axis: Axis,
    keepdims: bool,
) -> list[Step]:
    """Return the functions that reduce an array of this layout when applied in order."""
    pre_steps: list[Step] = []
    post_steps: list[Step] = []
    if min(strides) <= 0:
        pre_steps, shape, strides, post_steps = _plan_simplified_view(
            shape, strides, axis, keepdims
        )
    layout = compute_layout(shape, strides, axis, keepdims)
    sizes = tuple(d.size for d in layout.dimensions)
    transposed_shape = tuple(shape[a] for a in layout.order)
    steps = _plan_transpose(layout.order) + _plan_reshape(transposed_shape, sizes)
    planner = _StagePlanner(dtype, is_aligned, layout.reduced_size)
    reduce_steps, reduced_shape = planner.plan_steps(operation, layout.dimensions)
    steps += (reduce_steps or [numpy.array]) + _plan_reshape(reduced_shape, layout.output_shape)
    if not layout.output_shape and (reduced_shape or not reduce_steps):
        steps.append(itemgetter(()))  # return a scalar, as NumPy does
    return pre_steps + steps + _plan_transpose(layout.result_order) + post_steps


def _plan_simplified_view(
    shape: tuple[int, ...], strides: tuple[int, ...], axis: Axis, keepdims: bool
) -> tuple[list[Step], tuple[int, ...], tuple[int, ...], list[Step]]:
    """Flip reduced axes with negative strides, and slice kept broadcast axes to size 1.

    Return the steps that create that view, its shape and strides, and the steps that broadcast
    the result back.
    """
    reduced = normalize_axes(axis, len(shape))
    index, sizes, view_strides, result_shape = [], [], [], []
    for a, (size, stride) in enumerate(zip(shape, strides, strict=True)):
        direction = -1 if a in reduced and stride < 0 else 1
        is_broadcast = a not in reduced and stride == 0
        index.append(slice(1) if is_broadcast else slice(None, None, direction))
        sizes.append(1 if is_broadcast else size)
        view_strides.append(direction * stride)
        result_shape += [1] * bool(keepdims) if a in reduced else [size]
    post_steps: list[Step] = []
    if tuple(sizes) != shape:
        post_steps.append(lambda result: numpy.broadcast_to(result, result_shape).copy())
    return [itemgetter(tuple(index))], tuple(sizes), tuple(view_strides), post_steps


def _plan_transpose(order: tuple[int, ...]) -> list[Step]:
    return [] if is_identity_permutation(order) else [methodcaller("transpose", order)]


def _plan_reshape(old_shape: tuple[int, ...], new_shape: tuple[int, ...]) -> list[Step]:
    return [] if old_shape == new_shape else [methodcaller("reshape", new_shape)]


class _StagePlanner:
    """Plans the stages of one reduction with `reduced_size` input elements per output."""

    def __init__(self, dtype: FloatDType, is_aligned: bool, reduced_size: int) -> None:
        self._dtype, self._is_aligned, self._reduced_size = dtype, is_aligned, reduced_size

    def plan_steps(
        self, operation: Operation, dimensions: Dimensions
    ) -> tuple[list[Step], tuple[int, ...]]:
        """Return the steps that compute the outputs, and the shape of those outputs."""
        nbytes = math.prod(d.size for d in dimensions) * self._dtype.itemsize
        is_parallel = nbytes >= MIN_PARALLEL_BYTES
        if not is_parallel:
            untiled_plan = self._plan_tile(operation, dimensions, is_parallel)
            if nbytes <= 2 * MAX_TEMPORARY_BYTES or self._is_within_limits(untiled_plan):
                return untiled_plan.steps, untiled_plan.shape

        for tile_bytes in TILE_BYTES:
            tile = _choose_tile(
                dimensions, tile_bytes // self._dtype.itemsize, self._dtype.itemsize
            )
            if self._is_within_limits(self._plan_tile(operation, tile, is_parallel)):
                break
        # Each tile along a reduced dimension yields a partial result, which a later stage reduces.
        partials = [
            (ceil_div(d.size, tile_dimension.size) if d.is_reduced else d.size, d.is_reduced)
            for d, tile_dimension in zip(dimensions, tile, strict=True)
        ]
        shape = tuple(size for size, _ in partials)
        remaining = merge_dimensions(make_contiguous(partials, self._dtype.itemsize))
        if not any(d.is_reduced for d in remaining):
            return [self._make_tiled_step(operation, dimensions, tile, shape, is_parallel)], shape
        first_step = self._make_tiled_step(
            operation.partial_stage, dimensions, tile, shape, is_parallel
        )
        later_steps, output_shape = self.plan_steps(operation.final_stage, remaining)
        reshape_steps = _plan_reshape(shape, tuple(d.size for d in remaining))
        return [first_step, *reshape_steps, *later_steps], output_shape

    def _make_tiled_step(
        self,
        operation: Operation,
        dimensions: Dimensions,
        tile: Dimensions,
        shape: tuple[int, ...],
        is_parallel: bool,
    ) -> Step:
        get_plan = functools.cache(
            lambda current_tile: self._plan_tile(operation, current_tile, is_parallel)
        )
        jobs = []
        for splits in itertools.product(*map(_split_dimension, dimensions, tile)):
            source, target, current_tile = zip(*splits, strict=True)
            jobs.append((source, target, get_plan(current_tile).steps))

        def reduce_tiles(x: Array) -> Array:
            out = numpy.empty(shape, x.dtype)

            def reduce_tile(job: tuple[tuple[slice, ...], tuple[slice, ...], list[Step]]) -> None:
                source, target, steps = job
                values, destination = x[source], out[target]
                for step in steps:
                    values = step(values)
                destination[...] = values.reshape(destination.shape)

            run_parallel(reduce_tile, jobs, get_thread_count() if is_parallel else 1)
            return out

        return reduce_tiles

    def _plan_tile(self, operation: Operation, tile: Dimensions, is_parallel: bool) -> TilePlan:
        plan = TilePlan(operation, tile, self._dtype, is_parallel)
        if not self._is_aligned:  # NumPy copies unaligned data before calling BLAS
            plan.max_temporary_size = math.prod(d.size for d in tile)
        if operation.finalize == "sqrt":
            plan.steps.append(numpy.sqrt)
        if operation.finalize == "divide":
            plan.steps.append(methodcaller("__truediv__", self._dtype.type(self._reduced_size)))
        return plan

    def _is_within_limits(self, plan: TilePlan) -> bool:
        temporary_bytes = plan.max_temporary_size * self._dtype.itemsize
        return (
            temporary_bytes <= MAX_TEMPORARY_BYTES and plan.max_matrix_size <= MAX_MATRIX_ELEMENTS
        )


def _choose_tile(dimensions: Dimensions, max_elements: int, itemsize: int) -> Dimensions:
    """Grow a tile to `max_elements`: a contiguous run first, then reduced axes, then kept axes."""
    sizes = [1] * len(dimensions)
    inner_first = range(len(dimensions) - 1, -1, -1)
    reduced = [a for a in inner_first if dimensions[a].is_reduced]
    run_elements = MIN_CONTIGUOUS_BYTES // itemsize
    for axes, limit in [
        (inner_first, run_elements),
        (reduced, max_elements),
        (inner_first, max_elements),
    ]:
        for a in axes:
            max_size = limit // (math.prod(sizes) // sizes[a])
            sizes[a] = max(sizes[a], min(dimensions[a].size, max_size))
    return tuple(d._replace(size=size) for d, size in zip(dimensions, sizes, strict=True))


def _split_dimension(
    dimension: Dimension, tile_dimension: Dimension
) -> list[tuple[slice, slice, Dimension]]:
    """Return `(input slice, output slice, dimension)` for each tile along `dimension`."""
    splits = []
    for index, start in enumerate(range(0, dimension.size, tile_dimension.size)):
        source = slice(start, min(start + tile_dimension.size, dimension.size))
        target = slice(index, index + 1) if dimension.is_reduced else source
        splits.append((source, target, tile_dimension._replace(size=source.stop - start)))
    return splits
