"""The fused LSTM for CuPy arrays: one matmul projects the inputs, then lstm.cu runs the steps."""

import functools
from types import ModuleType
from typing import Any, NamedTuple

import numpy

from ._arrays import Array
from ._cuda import BLOCK_SIZE, compile_kernel, get_device_properties, pack_struct
from ._integers import ceil_div
from ._lstm_arguments import LstmProblem
from ._lstm_plan import LstmTiling, choose_tiling, make_kernel_spec

# Inputs are projected in chunks of steps; this limits the size of one chunk's gates.
MAX_CHUNK_BYTES = 2**28


class _State(NamedTuple):
    """Contiguous state arrays, with one shared row or one row per sequence. None means zeros."""

    output: Array | None
    cell: Array | None


def run_lstm_on_gpu(
    problem: LstmProblem,
    x: Array,
    weights: Array,
    bias: Array,
    initial_output: Array | None,
    initial_cell: Array | None,
    sequence: bool,
) -> Array:
    """Run on the current device and stream."""
    cupy, dtype, batch_size, step_count, input_size, hidden_size = problem
    arrays = weights, bias, initial_output, initial_cell
    # asarray copies only arrays that are strided, of another dtype or on another device.
    weights, bias, *initial_states = (
        a if a is None else cupy.asarray(a, dtype, "C") for a in arrays
    )
    state = _State(*initial_states)
    outputs = cupy.empty((batch_size, step_count, hidden_size), dtype) if sequence else None
    launcher = _get_all_steps_launcher(cupy, x.device.id, batch_size, hidden_size, dtype.itemsize)

    state_shape, recurrent_weights = (batch_size, hidden_size), weights[input_size:]
    chunk_steps = problem.get_chunk_steps(MAX_CHUNK_BYTES)
    for first_step in range(0, step_count, chunk_steps):
        x_chunk = x if step_count <= chunk_steps else x[:, first_step : first_step + chunk_steps]
        x_chunk = cupy.asarray(x_chunk, dtype, "C")
        projections = x_chunk.reshape(-1, input_size).dot(weights[:input_size])
        strides = (hidden_size if a is not None and a.size > hidden_size else 0 for a in state)
        sizes = _pack_sizes(
            batch_size, x_chunk.shape[1], hidden_size, *strides, step_count * hidden_size
        )
        # A view is passed as a pointer to its first element; `sizes` has the strides.
        chunk_outputs = outputs if outputs is None or not first_step else outputs[:, first_step:]
        final_state = _State(cupy.empty(state_shape, dtype), cupy.empty(state_shape, dtype))
        arguments = projections, recurrent_weights, bias, state, chunk_outputs, final_state, sizes
        if launcher:
            _launch_all_steps(problem, *launcher, *arguments)
        else:
            _launch_each_step(problem, *arguments)
        state = final_state
        del x_chunk, projections, arguments  # frees their memory for the next chunk
    return outputs if sequence else state.output


def _launch_all_steps(
    problem: LstmProblem,
    launch: Any,
    tiling: LstmTiling,
    packed_tiling: Array,
    projections: Array,
    weights: Array,
    bias: Array,
    state: _State,
    outputs: Array | None,
    final_state: _State,
    sizes: Array,
) -> None:
    cupy, exchange_buffers, barrier_counters = problem.array_module, None, None
    if tiling.blocks_per_group > 1:
        exchange_buffers = cupy.zeros(
            2 * tiling.group_count * tiling.tile_rows * tiling.pitch * 4, problem.dtype
        )
        barrier_counters = cupy.zeros(tiling.group_count, numpy.uint64)
    arguments = (projections, weights, bias, *state, outputs, *final_state, sizes)
    group_arguments = exchange_buffers, barrier_counters, packed_tiling
    grid = (tiling.group_count * tiling.blocks_per_group,)
    shared_bytes = tiling.get_shared_bytes(problem.hidden_size)
    launch(grid, (BLOCK_SIZE,), arguments + group_arguments, shared_mem=shared_bytes)


def _launch_each_step(
    problem: LstmProblem,
    projections: Array,
    weights: Array,
    bias: Array,
    state: _State,
    outputs: Array | None,
    final_state: _State,
    sizes: Array,
) -> None:
    cupy, dtype, batch_size, _, _, hidden_size = problem
    launch = compile_kernel(cupy, make_kernel_spec("run_one_step", dtype.itemsize))
    grid = (ceil_div(batch_size * hidden_size, BLOCK_SIZE),)
    output, cell = state
    if output is not None and output.shape != (batch_size, hidden_size):
        output = cupy.broadcast_to(output, (batch_size, hidden_size)).copy()
    for step in range(len(projections) // batch_size):
        recurrent_projection = None if output is None else output.dot(weights)
        arguments = projections, recurrent_projection, bias, cell, outputs, *final_state, sizes
        launch(grid, (BLOCK_SIZE,), (*arguments, numpy.int64(step)))
        output, cell = final_state


@functools.lru_cache(maxsize=1024)
def _get_all_steps_launcher(
    cupy: ModuleType, device_id: int, batch_size: int, hidden_size: int, itemsize: int
) -> tuple[Any, LstmTiling, Array] | None:
    """Return the launch function, tiling and packed tiling, or None to launch once per step."""
    device = get_device_properties(cupy, device_id)
    tiling = choose_tiling(batch_size, hidden_size, itemsize, device)
    if tiling is None:
        return None
    raw_kernel = compile_kernel(
        cupy, make_kernel_spec("run_all_steps", itemsize, tiling.rows_per_thread)
    )
    raw_kernel.max_dynamic_shared_size_bytes = device.max_shared_bytes  # for the current device
    # Passed to RawKernel, this option makes CuPy before 14.2 link a library that may be missing.
    launch = functools.partial(
        raw_kernel.kernel, enable_cooperative_groups=tiling.blocks_per_group > 1
    )
    return launch, tiling, pack_struct(tiling.struct_fields)


@functools.lru_cache(maxsize=1024)
def _pack_sizes(*fields: int) -> Array:
    return pack_struct(list(fields))
