"""Ragged arrays: series of different lengths, concatenated so that NumPy processes all at once."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]


class Ragged:
    """A partition of `size` points into consecutive, non-empty groups that begin at `starts`."""

    def __init__(self, starts: Ints, size: int) -> None:
        self.starts, self.size = starts, size
        self.ends = np.append(starts[1:], size)[: len(starts)]
        self.lengths = self.ends - starts

    @classmethod
    def from_labels(cls, *labels: NDArray[Any]) -> "Ragged":
        """Start a new group wherever any array in `labels` changes its value."""
        return cls(np.flatnonzero(flag_changes(*labels)), len(labels[0]))

    @classmethod
    def from_lengths(cls, lengths: Ints) -> "Ragged":
        return cls(np.cumsum(lengths) - lengths, int(lengths.sum()))

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def labels(self) -> Ints:
        return self.expand_groups(np.arange(len(self)))

    def expand_groups(self, per_group: NDArray[Any]) -> NDArray[Any]:
        return np.repeat(per_group, self.lengths)

    def select_groups(self, mask: Flags) -> tuple[Ints, "Ragged"]:
        """Return the points of the groups in `mask`, and the partition of only those points."""
        subset = Ragged.from_lengths(self.lengths[mask])
        offsets = subset.expand_groups(self.starts[mask] - subset.starts)
        return np.arange(subset.size) + offsets, subset

    def split_groups(self, points: Ints) -> "Ragged":
        starts = np.sort(np.concatenate([self.starts, points]))
        return Ragged(starts[flag_changes(starts)], self.size)

    def find_groups(self, points: Ints) -> Ints:
        return np.searchsorted(self.starts, points, side="right") - 1

    def sum_groups(self, values: NDArray[Any]) -> NDArray[Any]:
        return np.add.reduceat(values, self.starts)

    def count_true(self, flags: Flags) -> Ints:
        return np.add.reduceat(flags, self.starts, dtype=np.int32)

    def compute_jumps(self, values: Floats) -> Floats:
        """Return the absolute first differences, with 0 at the start of each group."""
        jumps = np.abs(np.diff(values, prepend=values[:1]))
        jumps[self.starts] = 0
        return jumps

    def compute_quantiles(self, values: Floats, q: float | Floats = 0.5) -> Floats:
        return compute_label_quantiles(values, self.labels, self.lengths, q)


def flag_changes(*labels: NDArray[Any]) -> Flags:
    """Flag index 0, and each index at which any array in `labels` changes its value."""
    flags = np.zeros(len(labels[0]), bool)
    flags[:1] = True
    for items in labels:
        flags[1:] |= items[1:] != items[:-1]
    return flags


def compute_label_quantiles(
    values: Floats, labels: Ints, counts: Ints, q: float | Floats = 0.5
) -> Floats:
    """Return each label's `q` quantile in single precision. `counts` is `bincount(labels)`."""
    # One sort of integers that pack label and value is many times faster than `lexsort`.
    keys = np.left_shift(labels, 32, dtype=np.int64)
    keys += _reorder_bits(np.asarray(values, np.float32).view(np.int32))
    keys.sort()
    ranks = np.cumsum(counts) - counts + np.maximum(counts - 1, 0) * q
    indices = np.floor(ranks).astype(np.intp), np.ceil(ranks).astype(np.intp)
    value_bits = (keys.take(index, mode="clip").astype(np.int32) for index in indices)
    low, high = (_reorder_bits(bits).view(np.float32) for bits in value_bits)
    return np.where(counts > 0, low + (high - low) * np.float32(ranks % 1), np.float32(0))


def _reorder_bits(bits: Ints) -> Ints:
    """Map the bits of floats to integers with the same sort order. It is its own inverse."""
    mapped = bits >> 31
    mapped &= 0x7FFFFFFF
    mapped ^= bits
    return mapped
