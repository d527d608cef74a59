"""Normalizes a reduction of a strided view to the fewest dimensions, in memory order."""

import math
from typing import NamedTuple, TypeAlias

from numpy.lib.array_utils import normalize_axis_tuple

Axis: TypeAlias = int | tuple[int, ...] | None


class Dimension(NamedTuple):
    """One axis of an array, or several merged axes."""

    size: int
    stride: int  # in bytes
    is_reduced: bool


Dimensions: TypeAlias = tuple[Dimension, ...]


class ReductionLayout(NamedTuple):
    """The mapping from an input array to merged dimensions, and from outputs to the result."""

    # The input, transposed by `order`, can be reshaped to `dimensions` without a copy.
    order: tuple[int, ...]
    dimensions: Dimensions
    # The outputs, reshaped to `output_shape` and transposed by `result_order`, are the result.
    output_shape: tuple[int, ...]
    result_order: tuple[int, ...]

    @property
    def reduced_size(self) -> int:
        """The number of input elements per output."""
        return math.prod(d.size for d in self.dimensions if d.is_reduced)


def normalize_axes(axis: Axis, ndim: int) -> tuple[int, ...]:
    return tuple(range(ndim)) if axis is None else normalize_axis_tuple(axis, ndim)


def is_identity_permutation(axes: tuple[int, ...]) -> bool:
    """Return whether transposing by `axes` is a no-op."""
    return list(axes) == sorted(axes)


def compute_layout(
    shape: tuple[int, ...], strides: tuple[int, ...], axis: Axis, keepdims: bool
) -> ReductionLayout:
    """Compute the layout for reducing a non-empty array. The result keeps its memory order."""
    reduced = normalize_axes(axis, len(shape))
    # Broadcast axes go outermost, so that the innermost axis has a non-zero stride.
    order = tuple(sorted(range(len(shape)), key=lambda a: -abs(strides[a] or math.inf)))
    dimensions = merge_dimensions([Dimension(shape[a], strides[a], a in reduced) for a in order])
    output_axes = [a for a in order if keepdims or a not in reduced]
    output_shape = tuple(1 if a in reduced else shape[a] for a in output_axes)
    return ReductionLayout(
        order, dimensions, output_shape, tuple(map(output_axes.index, sorted(output_axes)))
    )


def merge_dimensions(dimensions: list[Dimension]) -> Dimensions:
    """Drop dimensions of size 1, and merge adjacent ones that a single stride can traverse."""
    result: list[Dimension] = []
    for size, stride, is_reduced in dimensions:
        if size == 1:
            continue
        if result and result[-1][1:] == (size * stride, is_reduced):
            size *= result.pop().size
        result.append(Dimension(size, stride, is_reduced))
    return tuple(result)


def make_contiguous(sizes: list[tuple[int, bool]], itemsize: int) -> list[Dimension]:
    """Return the dimensions of a C-contiguous array, given `(size, is_reduced)` pairs."""
    return [
        Dimension(
            size, itemsize * math.prod(inner_size for inner_size, _ in sizes[i + 1 :]), is_reduced
        )
        for i, (size, is_reduced) in enumerate(sizes)
    ]
