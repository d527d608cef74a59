"""The fused LSTM for NumPy arrays: few NumPy calls per step, each on contiguous memory."""

from collections.abc import Iterator

import numpy

from ._arrays import Array
from ._integers import ceil_div, round_up
from ._lstm_arguments import LstmProblem
from ._panels import MICROKERNEL_ROWS, Panels, allocate_aligned, can_use_panels
from ._threads import get_thread_count, run_parallel

# Inputs are projected in chunks of steps; this limits the size of one chunk's gates.
MAX_CHUNK_BYTES = 2**24
# Packing the weights into panels breaks even at about this many rows (batch_size * step_count).
MIN_ROWS_FOR_PANELS = 128
# Narrower layers would fill most of a panel with padding.
MIN_HIDDEN_SIZE_FOR_PANELS = 32
# Each thread reads all the weights. Unless they fit in its cache, it needs enough rows for the
# arithmetic to take at least as long as the reads.
MAX_CACHED_WEIGHT_BYTES = 2**20
MIN_ROWS_PER_THREAD = 16
# A thread's step must take much longer than the call overhead, during which it holds the GIL.
MIN_MULTIPLICATIONS_PER_THREAD = 3 * 10**6


def run_lstm_on_cpu(
    problem: LstmProblem,
    x: Array,
    weights: Array,
    bias: Array,
    initial_output: Array | None,
    initial_cell: Array | None,
    sequence: bool,
) -> Array:
    dtype, batch_size, hidden_size = problem.dtype, problem.batch_size, problem.hidden_size
    result = numpy.empty(
        (batch_size, problem.step_count, hidden_size) if sequence else (batch_size, hidden_size),
        dtype,
    )
    thread_count = _choose_panel_thread_count(problem)
    layer_class = _PanelGates if thread_count else _ChunkedGates
    layer = layer_class(
        problem, numpy.asarray(weights, dtype), numpy.asarray(bias, dtype).reshape(1, -1)
    )
    # Sequences are independent, so each thread runs all steps for a slice of the batch.
    slice_size = (
        round_up(ceil_div(batch_size, thread_count), MICROKERNEL_ROWS)
        if thread_count
        else batch_size
    )
    is_cancelled = False

    def run_slice(start: int) -> None:
        batch_slice = slice(start, start + slice_size)
        output, cell = (
            state[batch_slice]
            if state is not None and state.shape == (batch_size, hidden_size)
            else state
            for state in (initial_output, initial_cell)
        )
        for _ in _run_steps(layer, x[batch_slice], output, cell, result[batch_slice]):
            if is_cancelled:
                return

    try:
        run_parallel(run_slice, range(0, batch_size, slice_size), thread_count or 1)
    finally:
        is_cancelled = True  # stops the other threads after KeyboardInterrupt
    return result


def _choose_panel_thread_count(problem: LstmProblem) -> int | None:
    """Return the thread count for `_PanelGates`, or None if multithreaded BLAS is faster."""
    _, dtype, batch_size, step_count, input_size, hidden_size = problem
    if (
        batch_size < MICROKERNEL_ROWS
        or batch_size * step_count < MIN_ROWS_FOR_PANELS
        or hidden_size < MIN_HIDDEN_SIZE_FOR_PANELS
        or not can_use_panels(input_size + 1 + hidden_size, dtype)
    ):
        return None
    weight_count = (input_size + hidden_size) * 4 * hidden_size
    thread_count = max(
        1, min(get_thread_count(), batch_size * weight_count // MIN_MULTIPLICATIONS_PER_THREAD)
    )
    is_cached = weight_count * dtype.itemsize <= MAX_CACHED_WEIGHT_BYTES
    return thread_count if is_cached or batch_size >= thread_count * MIN_ROWS_PER_THREAD else None


class _ChunkedGates:
    """Computes gates with one input matmul per chunk of steps and one recurrent matmul per step."""

    row_multiple = 1

    def __init__(self, problem: LstmProblem, weights: Array, bias: Array) -> None:
        self._problem, self._weights, self._bias = problem, weights, bias

    def fill_gates(self, x: Array, output: Array, gates: Array) -> Iterator[None]:
        """Write each step's pre-activations to `gates`, with i, f and o halved, and yield."""
        _, dtype, batch_size, step_count, input_size, hidden_size = self._problem
        input_weights, recurrent_weights = self._weights[:input_size], self._weights[input_size:]
        chunk_steps = self._problem.get_chunk_steps(MAX_CHUNK_BYTES)
        projection_buffer = numpy.empty(
            (min(chunk_steps, step_count) * batch_size, 4 * hidden_size), dtype
        )
        preactivations = (
            gates.reshape(1, -1)
            if batch_size == 1
            else numpy.empty((batch_size, 4 * hidden_size), dtype)
        )
        gate_view = _split_gates(preactivations, hidden_size)
        sigmoids = gates[:3]
        half = numpy.array(0.5, dtype)
        # dot has less call overhead, but it zeroes its output first and copies strided weights.
        recurrent_matmul = (
            numpy.dot if batch_size == 1 and recurrent_weights.flags.c_contiguous else numpy.matmul
        )
        for first_step in range(0, step_count, chunk_steps):
            x_chunk = numpy.asarray(
                x[:, first_step : first_step + chunk_steps].transpose(1, 0, 2), dtype, "C"
            )
            projections = numpy.matmul(
                x_chunk.reshape(-1, input_size),
                input_weights,
                projection_buffer[: len(x_chunk) * batch_size],
            )
            projections += self._bias
            for projection in projections.reshape(-1, batch_size, 4 * hidden_size):
                recurrent_matmul(output, recurrent_weights, preactivations)
                numpy.add(preactivations, projection, preactivations)
                if batch_size > 1:
                    gates[...] = gate_view
                numpy.multiply(sigmoids, half, sigmoids)
                yield


class _PanelGates:
    """Computes gates with one matmul per step over the input, previous output and bias.

    The weights are already packed for the BLAS kernels, so batching steps would save nothing.
    """

    row_multiple = MICROKERNEL_ROWS

    def __init__(self, problem: LstmProblem, weights: Array, bias: Array) -> None:
        self._problem = problem
        column_scales = numpy.ones(4 * problem.hidden_size, problem.dtype)
        column_scales[: 3 * problem.hidden_size] = 0.5
        self._panels = Panels([weights, bias], column_scales, get_thread_count())

    def fill_gates(self, x: Array, output: Array, gates: Array) -> Iterator[None]:
        dtype = self._problem.dtype
        input_size = self._problem.input_size
        hidden_size = self._problem.hidden_size
        concatenated = numpy.ones((len(output), input_size + hidden_size + 1), dtype)
        input_columns = concatenated[: len(x), :input_size]
        output_columns = concatenated[:, input_size:-1]
        preactivations = allocate_aligned((len(output), self._panels.padded_columns), dtype)
        run_matmul = self._panels.bind_matmul(concatenated, preactivations)
        gate_view = _split_gates(preactivations, hidden_size)
        for x_step in x.transpose(1, 0, 2):
            input_columns[...], output_columns[...] = x_step, output
            run_matmul()
            gates[...] = gate_view
            yield


def _split_gates(preactivations: Array, hidden_size: int) -> Array:
    """Return a view of `preactivations` with shape (4, rows, hidden_size)."""
    return preactivations[:, : 4 * hidden_size].reshape(-1, 4, hidden_size).transpose(1, 0, 2)


def _run_steps(
    layer: _ChunkedGates | _PanelGates,
    x: Array,
    initial_output: Array | None,
    initial_cell: Array | None,
    result: Array,
) -> Iterator[None]:
    """Write `result` for a slice of the batch, yielding after each step to allow cancellation."""
    sequence_count, padded_rows = len(x), round_up(len(x), layer.row_multiple)
    # This order lets one call multiply (i, f) by (g, cell).
    buffer = allocate_aligned((6, padded_rows, result.shape[-1]), result.dtype)
    i, f, o, g, cell, output = buffer
    gates, sigmoids, i_and_f, g_and_cell = buffer[:4], buffer[:3], buffer[:2], buffer[3:5]
    buffer[4:] = 0
    for state, initial in [(output, initial_output), (cell, initial_cell)]:
        if initial is not None:
            state[:sequence_count] = initial

    unpadded_output, is_sequence = output[:sequence_count], result.ndim == 3
    half = numpy.array(0.5, result.dtype)  # a Python float would be converted on every call
    add, multiply, tanh = numpy.add, numpy.multiply, numpy.tanh
    for step, _ in enumerate(layer.fill_gates(x, output, gates)):
        # sigmoid(z) = (1 + tanh(z / 2)) / 2, which cannot overflow.
        tanh(gates, gates)
        multiply(sigmoids, half, sigmoids)
        add(sigmoids, half, sigmoids)
        multiply(i_and_f, g_and_cell, i_and_f)
        add(i, f, cell)
        multiply(o, tanh(cell, g), output)
        if is_sequence:
            result[:, step] = unpadded_output
        yield
    if not is_sequence:
        result[...] = unpadded_output
