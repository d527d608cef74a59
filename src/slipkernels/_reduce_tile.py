"""Reduces a cache-sized NumPy array with calls that have long inner loops.

NumPy spends 10 ns or more per inner loop, however short, and adds rows sequentially, so its
rounding error grows with the row count. Each step here shrinks one dimension and avoids both.
"""

import functools
import math
from collections.abc import Callable
from operator import methodcaller
from typing import Any, TypeAlias

import numpy

from ._arrays import Array, FloatDType
from ._integers import ceil_div
from ._layout import Dimensions, make_contiguous, merge_dimensions
from ._operations import Operation

Step: TypeAlias = Callable[[Array], Array]

# With 128 sequential additions, a float32 sum of equal terms has a relative error of at most 2e-6.
MAX_SEQUENTIAL_ADDS = 128
# A BLAS dot product uses 32 or more accumulators, and starts threads above 10,000 elements.
MAX_DOT_LENGTH = 8192
# A longer vector of ones would be evicted from the L1 cache.
ONES_BYTES = 2**14
# Up to this many rows and below this many elements, NumPy's pairwise sum beats BLAS's setup time.
MAX_PAIRWISE_ROWS, MIN_ELEMENTS_FOR_DOT = 4, 2**16
# Inner loops shorter than this cost more than a transposing copy...
MIN_LOOP_LENGTH = 48
# ...unless there are at most this many of them.
MAX_SHORT_LOOPS = 256
# The maximum inner loop length that a fold creates.
MAX_FOLD_LENGTH = 1024
# From 460,800 elements OpenBLAS starts threads, which can wait milliseconds for a busy core.
MAX_MATRIX_ELEMENTS = 450_000
# NumPy does not release the GIL in a call with fewer outputs.
MIN_PARALLEL_OUTPUTS = 512


class TilePlan:
    """The `steps` that reduce an array of `dimensions`, without the operation's finalizer.

    The outputs are in C order and have `shape`. `steps` is empty if there is no reduced
    dimension and no transform. `is_parallel` means that other threads reduce tiles concurrently.
    """

    def __init__(
        self, operation: Operation, dimensions: Dimensions, dtype: FloatDType, is_parallel: bool
    ) -> None:
        self._combine: numpy.ufunc = getattr(numpy, operation.combine)
        self._identity = operation.identity
        self._is_sum = operation.combine == "add"
        self._transform, self._dtype, self._is_parallel = operation.transform, dtype, is_parallel
        self._dimensions = merge_dimensions(list(dimensions))
        self.shape = tuple(d.size for d in dimensions)
        self.steps: list[Step] = []
        self.max_temporary_size = 0  # in elements
        self.max_matrix_size = 0  # elements in the largest matrix of one BLAS call
        self._reduce_dimensions(allow_transpose=True)
        if self._transform:
            self._apply_transform()

    def _reduce_dimensions(self, allow_transpose: bool) -> None:
        while any(d.is_reduced for d in self._dimensions):
            last = self._dimensions[-1]
            is_narrow = last.size < MIN_LOOP_LENGTH and self._count_loops() > MAX_SHORT_LOOPS
            if self._should_use_dot():
                self._dot_rows()
            elif is_narrow and allow_transpose and not self._can_skip_transpose():
                self._reduce_transposed()
            elif self._transform:
                self._apply_transform()
            elif last.is_reduced:
                self._reduce_rows()
            else:
                self._fold_columns(is_narrow)

    def _pop_transform(self) -> Any:
        """Return the pending transform, or a copy function if there is none, and clear it."""
        function = getattr(numpy, self._transform) if self._transform else numpy.array
        self._transform = None
        return function

    def _apply_transform(self) -> None:
        self._append_step(functools.partial(self._pop_transform(), order="C"), self._get_sizes())

    def _reduce_rows(self) -> None:
        """Reduce the last axis. NumPy sums it pairwise; max and min are faster with `initial`."""
        step = functools.partial(self._combine.reduce, axis=-1, initial=self._identity)
        self._append_step(step, self._get_sizes()[:-1])

    def _fold_columns(self, is_narrow: bool) -> None:
        """Choose a reduced outer axis and a slab width, and fold that axis."""
        shape = self._get_shape()
        reduced = [a for a, d in enumerate(self._dimensions) if d.is_reduced]
        axis = reduced[-1] if is_narrow else max(reduced, key=shape.__getitem__)
        length, inner = shape[axis], shape[-1]
        width = 1
        if axis == len(shape) - 2 and self._is_dense() and (length > MAX_SHORT_LOOPS or is_narrow):
            # The square root balances the loop counts of this fold and the next.
            target_width = max(math.isqrt(length), ceil_div(MIN_LOOP_LENGTH, inner))
            width = max(1, min(MAX_FOLD_LENGTH // inner, target_width, length // 4))
        self._fold_axis(
            axis, ceil_div(length, width * MAX_SEQUENTIAL_ADDS) if self._is_sum else 1, width
        )

    def _fold_axis(self, axis: int, group_count: int, width: int) -> None:
        """Split `axis` into `group_count` groups of slabs of `width` rows; reduce each group."""
        combine, shape, sizes = self._combine, self._get_shape(), self._get_sizes()
        output_rows = group_count * width
        slab_count, remainder = divmod(shape[axis], output_rows)
        blas_step = self._make_blas_step(axis, slab_count, width)
        if output_rows == 1:
            del sizes[axis]
            self._append_step(blas_step or functools.partial(combine.reduce, axis=axis), sizes)
            return
        sizes[axis] = (output_rows, True)
        reduce_slabs = blas_step or functools.partial(combine.reduce, axis=axis + 1)
        slab_shape = (width * shape[-1],) if blas_step else (width, *shape[axis + 1 :])
        split_shape = (*shape[:axis], group_count, slab_count, *slab_shape)
        outer_index, folded_shape = (slice(None),) * axis, tuple(size for size, _ in sizes)
        main_index = (*outer_index, slice(slab_count * output_rows))
        remainder_index = (*outer_index, slice(slab_count * output_rows, None))
        head_index = (*outer_index, slice(remainder))

        def fold_axis(x: Array) -> Array:
            result = reduce_slabs((x[main_index] if remainder else x).reshape(split_shape)).reshape(
                folded_shape
            )
            if remainder:
                target = result[head_index]
                combine(target, x[remainder_index], out=target)
            return result

        self._append_step(fold_axis, sizes)

    def _make_blas_step(self, axis: int, slab_count: int, width: int) -> Step | None:
        """Return a matmul with ones that sums the slabs, or None if single-threaded BLAS cannot."""
        shape = self._get_shape()
        matrix_size = slab_count * width * shape[-1]
        if not (self._is_sum and axis == len(shape) - 2 and self._is_matrix()):
            return None
        # A parallel plan records the oversized matrix instead, so that smaller tiles are tried.
        if matrix_size > MAX_MATRIX_ELEMENTS and not self._is_parallel:
            return None
        self.max_matrix_size = max(self.max_matrix_size, matrix_size)
        return functools.partial(numpy.matmul, _get_ones(self._dtype)[:slab_count])

    def _dot_rows(self) -> None:
        """Sum the last axis, or its squares, with dot products of limited length."""
        *outer, length = shape = self._get_shape()
        ones, is_square = _get_ones(self._dtype), self._pop_transform() is numpy.square
        max_length = MAX_DOT_LENGTH if is_square else ones.size
        if self._is_parallel:
            max_length = max(
                min(max_length, math.prod(shape) // MIN_PARALLEL_OUTPUTS), MAX_SEQUENTIAL_ADDS
            )

        def dot(x: Array) -> Array:
            return numpy.vecdot(x, x if is_square else ones[: x.shape[-1]])

        if length <= 2 * MAX_SEQUENTIAL_ADDS and not is_square and self._is_matrix():
            # One matrix-vector product saves a call per row, but uses fewer accumulators.
            self.max_matrix_size = max(self.max_matrix_size, math.prod(shape[-2:]))
            self._append_step(methodcaller("__matmul__", ones[:length]), self._get_sizes()[:-1])
            return
        if length <= max_length:
            self._append_step(dot, self._get_sizes()[:-1])
            return
        # A chunk count that divides the row evenly saves a call, so try the next few counts too.
        min_chunks = ceil_div(length, max_length)
        chunk_count = next(
            (n for n in range(min_chunks, min_chunks + 16) if length % n == 0), min_chunks
        )
        main_length = length // chunk_count * chunk_count
        split_shape = (*outer, chunk_count, length // chunk_count)

        def dot_chunks(x: Array) -> Array:
            if main_length == length:
                return dot(x.reshape(split_shape))
            result = dot(x[..., :main_length].reshape(split_shape))
            result[..., 0] += dot(x[..., main_length:])
            return result

        self._append_step(dot_chunks, [*self._get_sizes()[:-1], (chunk_count, True)])

    def _reduce_transposed(self) -> None:
        """Copy the array with its longest dimension innermost, and reduce the copy."""
        shape, sizes = self._get_shape(), self._get_sizes()
        longest_axis = shape.index(max(shape))
        order = [*(a for a in range(len(shape)) if a != longest_axis), longest_axis]
        # The transform is fused with the copy at no extra cost.
        copy = self._pop_transform()
        self._append_step(lambda x: copy(x.transpose(order), order="C"), [sizes[a] for a in order])
        self._reduce_dimensions(allow_transpose=False)
        kept = [a for a in order if not sizes[a][1]]
        if kept != sorted(kept):
            transposed_shape = [shape[a] for a in kept]
            inverse_order = [kept.index(a) for a in sorted(kept)]
            result_sizes = [sizes[a] for a in sorted(kept)]
            self._append_step(
                lambda x: x.reshape(transposed_shape).transpose(inverse_order).copy(), result_sizes
            )

    def _append_step(self, step: Step, sizes: list[tuple[int, bool]]) -> None:
        """Append `step`, which maps the current dimensions to a new contiguous array of `sizes`."""
        if self.shape != self._get_shape():
            self.steps.append(methodcaller("reshape", self._get_shape()))
        self.steps.append(step)
        self.shape = tuple(size for size, _ in sizes)
        self.max_temporary_size = max(self.max_temporary_size, math.prod(self.shape))
        self._dimensions = merge_dimensions(make_contiguous(sizes, self._dtype.itemsize))

    def _get_shape(self) -> tuple[int, ...]:
        return tuple(d.size for d in self._dimensions)

    def _get_sizes(self) -> list[tuple[int, bool]]:
        return [(d.size, d.is_reduced) for d in self._dimensions]

    def _count_loops(self) -> int:
        return math.prod(self._get_shape()[:-1])

    def _is_contiguous_row_sum(self) -> bool:
        last = self._dimensions[-1]
        return self._is_sum and last.is_reduced and last.stride == self._dtype.itemsize

    def _should_use_dot(self) -> bool:
        length, loop_count = self._dimensions[-1].size, self._count_loops()
        if self._transform:  # a dot product includes the squaring, but costs one call per row
            is_faster = self._transform == "square" and length > MIN_LOOP_LENGTH // 2
        else:
            is_faster = (
                loop_count > MAX_PAIRWISE_ROWS or loop_count * length >= MIN_ELEMENTS_FOR_DOT
            )
        return is_faster and self._is_contiguous_row_sum()

    def _is_matrix(self) -> bool:
        """Return whether BLAS accepts the last two dimensions without a copy."""
        *outer, last = self._dimensions
        itemsize = self._dtype.itemsize
        return last.stride == itemsize and bool(outer) and outer[-1].stride >= last.size * itemsize

    def _is_dense(self) -> bool:
        """Return whether a single stride traverses the last two dimensions."""
        *outer, last = self._dimensions
        return bool(outer) and outer[-1].stride == last.size * last.stride

    def _can_skip_transpose(self) -> bool:
        """Return whether BLAS accepts the short rows, or a fold can merge them into long rows."""
        rows, last = self._dimensions[-2:]
        is_tall = rows.is_reduced and rows.size * last.size >= 8 * MIN_LOOP_LENGTH
        return self._is_dense() and (is_tall or self._is_contiguous_row_sum())


@functools.cache
def _get_ones(dtype: FloatDType) -> Array:
    return numpy.ones(ONES_BYTES // dtype.itemsize, dtype)
