"""Validates LSTM arguments, for both the fused and the phased implementation."""

from types import ModuleType
from typing import NamedTuple

import numpy

from ._arrays import Array, FloatDType, get_array_module


class LstmProblem(NamedTuple):
    """The array module, compute dtype and sizes of one LSTM call."""

    array_module: ModuleType
    dtype: FloatDType
    batch_size: int
    step_count: int
    input_size: int
    hidden_size: int

    def get_chunk_steps(self, max_bytes: int) -> int:
        """Return how many steps' inputs or gates fit in `max_bytes`; at least 1."""
        step_bytes = (
            self.batch_size * max(4 * self.hidden_size, self.input_size) * self.dtype.itemsize
        )
        return max(1, max_bytes // step_bytes)


def validate_arguments(x: Array, weights: Array, bias: Array, *states: Array | None) -> LstmProblem:
    """Return the sizes and compute dtype; raise ValueError if an argument has a wrong shape."""
    initial_states = [state for state in states if state is not None]
    arrays = [x, weights, bias, *initial_states]
    array_module = get_array_module(*arrays)
    if x.ndim != 3:
        raise ValueError(f"x must be N×T×D, got shape {x.shape}")
    batch_size, step_count, input_size = x.shape
    hidden_size = weights.shape[-1] // 4 if weights.ndim else 0
    if weights.shape != (input_size + hidden_size, 4 * hidden_size):
        raise ValueError(f"weights must be (D+M)×4M with D={input_size}, got shape {weights.shape}")
    if bias.shape not in [(4 * hidden_size,), (1, 4 * hidden_size)]:
        raise ValueError(f"bias must have 4M={4 * hidden_size} elements, got shape {bias.shape}")
    for state in initial_states:
        if state.shape not in [(batch_size, hidden_size), (1, hidden_size), (hidden_size,)]:
            raise ValueError(
                f"initial_output and initial_cell must be N×M={batch_size}×{hidden_size}, "
                f"got shape {state.shape}"
            )
    dtype = numpy.result_type(numpy.float32, *(array.dtype for array in arrays))
    return LstmProblem(array_module, dtype, batch_size, step_count, input_size, hidden_size)
