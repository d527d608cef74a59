"""The public LSTM forward pass: validates the arguments and selects an implementation."""

import numpy

from ._arrays import SUPPORTED_DTYPES, Array, get_device_context
from ._lstm_arguments import validate_arguments
from ._lstm_cpu import run_lstm_on_cpu
from ._lstm_gpu import run_lstm_on_gpu
from ._lstm_phases import LstmPass


def lstm(
    x: Array,
    weights: Array,
    bias: Array,
    initial_output: Array | None = None,
    initial_cell: Array | None = None,
    *,
    sequence: bool = True,
) -> Array:
    """Run an LSTM over `x` (N×T×D); return every output (N×T×M), or the last (N×M).

    `weights` is (D+M)×4M: rows for the input and then the previous output, columns for the gates
    i, f, o and g. `bias` has 4M elements. The initial output and cell are N×M, or M for all N
    alike, and zero by default. No argument is modified.
    """
    arrays = x, weights, bias, initial_output, initial_cell
    problem = validate_arguments(*arrays)
    with get_device_context(x):
        on_cpu = problem.array_module is numpy
        # On the CPU, the setup cost of the fused pass exceeds its gain for such small inputs.
        is_small = on_cpu and (
            problem.step_count == 1 or problem.batch_size * problem.step_count <= 2
        )
        if (
            is_small
            or not x.size
            or not problem.hidden_size
            or problem.dtype not in SUPPORTED_DTYPES
        ):
            return LstmPass(*arrays, sequence=sequence).run()
        run_fused = run_lstm_on_cpu if on_cpu else run_lstm_on_gpu
        return run_fused(problem, *arrays, sequence)
