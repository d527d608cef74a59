"""Orders a run's commits coarse to fine, so that an interrupted run still covers the history."""

import bisect
import heapq
import itertools
from collections.abc import Callable, Collection

import numpy as np

from ..analysis.ragged import Floats

_COARSE_GAP_COUNT = 8  # the coarse pass ends once no gap exceeds the range divided by this
_STEP_SPLITS_PER_HALVING = 2  # noise can look like a step, and must not starve the other gaps
_POINTS_PER_SIDE, _MAX_NOISE_POINTS = 2, 64
# Steps are estimated heuristically, since the history is too sparse for change-point detection.
# As there, a high noise quantile covers both levels of a bimodal case.
_MIN_STEP, _NOISE_QUANTILE, _NOISE_MULTIPLIER = 0.02, 0.65, 2.5


class CommitOrder:
    """Selects the newest commit, the oldest, and then the middle of a gap between commits.

    That is the widest gap, or one with a suspected step. Commits are indices; 0 is the newest.
    """

    def __init__(
        self, size: int, pending: Collection[int], values: Callable[[int], list[float]]
    ) -> None:
        """`values(index)` returns a measured commit's value for each case, or NaN."""
        self._size, self._pending, self._read_values = size, set(pending), values
        self._measured = sorted(set(range(size)) - self._pending)
        self._log_values: dict[int, Floats] = {}
        self._taken = list(self._measured)
        ends = sorted({0, *self._measured, size - 1})
        self._gap_heap = [(a - b, a, b) for a, b in itertools.pairwise(ends) if b - a > 1]
        heapq.heapify(self._gap_heap)
        self._step_heap: list[tuple[float, int, int]] = []
        self._min_steps: Floats | None = None
        self._noise_point_count = self._halving_count = self._step_split_count = 0

    def __bool__(self) -> bool:
        return bool(self._pending)

    def pop_next(self) -> int:
        ends = [index for index in (0, self._size - 1) if index in self._pending]
        index = ends[0] if ends else self._split_gap()
        self._pending.remove(index)
        bisect.insort(self._taken, index)
        return index

    def record_measured(self, index: int) -> None:
        bisect.insort(self._measured, index)
        if self._min_steps is not None:
            position = bisect.bisect_left(self._measured, index)
            self._find_steps(range(position - _POINTS_PER_SIDE, position + _POINTS_PER_SIDE))

    def _split_gap(self) -> int:
        while not self._is_gap(*self._gap_heap[0][1:]):
            heapq.heappop(self._gap_heap)
        _, low, high = self._gap_heap[0]
        split_limit = _STEP_SPLITS_PER_HALVING * (self._halving_count + _COARSE_GAP_COUNT)
        is_narrow = (high - low - 1) * _COARSE_GAP_COUNT < self._size
        if is_narrow and self._step_split_count < split_limit and (gap := self._pop_step_gap()):
            low, high = gap
            self._step_split_count += 1
        else:
            self._halving_count += 1
        middle = (low + high) // 2
        for a, b in ((low, middle), (middle, high)):
            if b - a > 1:
                heapq.heappush(self._gap_heap, (a - b, a, b))
        return middle

    def _pop_step_gap(self) -> tuple[int, int] | None:
        if len(self._measured) > max(2 * self._noise_point_count, _POINTS_PER_SIDE):
            self._noise_point_count, self._step_heap = len(self._measured), []
            sample = self._measured[:: -(-len(self._measured) // _MAX_NOISE_POINTS)]
            self._min_steps = _estimate_min_steps(self._get_log_rows(sample))
            self._find_steps(range(len(self._measured)))
        while self._step_heap:
            _, low, high = heapq.heappop(self._step_heap)
            if self._is_gap(low, high):
                return low, high
        return None

    def _find_steps(self, positions: range) -> None:
        """Check the gap after each of these `positions` in the list of measured commits."""
        for position in positions:
            before = self._measured[max(position + 1 - _POINTS_PER_SIDE, 0) : max(position + 1, 0)]
            after = self._measured[position + 1 : position + 1 + _POINTS_PER_SIDE]
            if before and after and self._is_gap(before[-1], after[0]):
                assert self._min_steps is not None
                rows = self._get_log_rows(before), self._get_log_rows(after)
                if size := _find_largest_step(*rows, self._min_steps):
                    heapq.heappush(self._step_heap, (-size, before[-1], after[0]))

    def _is_gap(self, low: int, high: int) -> bool:
        position = bisect.bisect_right(self._taken, low)
        return high - low > 1 and self._taken[position] == high

    def _get_log_rows(self, indices: list[int]) -> Floats:
        for index in indices:
            if index not in self._log_values:
                values = np.abs(np.array(self._read_values(index), float))
                self._log_values[index] = np.log(np.maximum(values, 1e-300)).astype(np.float32)
        return np.array([self._log_values[index] for index in indices])


def _estimate_min_steps(log_rows: Floats) -> Floats:
    """Return each column's smallest step above its noise. Rows are in order; NaN is missing."""
    jumps = np.abs(np.diff(log_rows, axis=0))
    noise = np.quantile(np.nan_to_num(jumps), _NOISE_QUANTILE, axis=0)
    return np.asarray(np.maximum(_NOISE_MULTIPLIER * noise, _MIN_STEP))


def _find_largest_step(before: Floats, after: Floats, min_steps: Floats) -> float:
    """Return the largest step between two sets of rows, or 0. A single outlier is no step."""
    rise = np.fmin.reduce(after) - np.fmax.reduce(before)
    fall = np.fmin.reduce(before) - np.fmax.reduce(after)
    steps = np.fmax(rise, fall)
    return float(steps[steps > min_steps].max(initial=0))
