"""Runs reductions of CuPy arrays by launching reduce.cu."""

import functools
from collections.abc import Callable
from types import ModuleType

from ._arrays import Array, FloatDType
from ._cuda import BLOCK_SIZE, compile_kernel, get_device_properties, pack_struct
from ._layout import Axis, compute_layout, is_identity_permutation
from ._operations import Operation
from ._reduce_plan import MAX_LOAD_BYTES, plan_launches


def reduce_on_gpu(
    cupy: ModuleType, operation: Operation, x: Array, axis: Axis, keepdims: bool
) -> Array:
    """Reduce an array of the current device, on the current stream."""
    view_key = x.shape, x.strides, x.dtype, x.data.ptr % MAX_LOAD_BYTES
    return _get_reducer(cupy, x.device.id, operation, *view_key, axis, bool(keepdims))(x)


@functools.lru_cache(maxsize=1024)
def _get_reducer(
    cupy: ModuleType,
    device_id: int,
    operation: Operation,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    dtype: FloatDType,
    misalignment: int,
    axis: Axis,
    keepdims: bool,
) -> Callable[[Array], Array]:
    """Precompute everything that calls can reuse, since a launch takes only microseconds."""
    layout = compute_layout(shape, strides, axis, keepdims)
    multiprocessor_count = get_device_properties(cupy, device_id).multiprocessor_count
    launches = plan_launches(
        operation, layout.dimensions, dtype.itemsize, misalignment, multiprocessor_count
    )
    calls = [
        (
            compile_kernel(cupy, launch.variant.make_kernel_spec(launch.operation)),
            (launch.block_count,),
            layout.output_shape if launch is launches[-1] else launch.output_count,
            pack_struct(launch.get_struct_fields()),
        )
        for launch in launches
    ]
    is_in_result_order = is_identity_permutation(layout.result_order)

    def run_launches(x: Array) -> Array:
        for kernel, grid, out_shape, packed_plan in calls:
            out = cupy.empty(out_shape, dtype)
            kernel(grid, (BLOCK_SIZE,), (x, out, packed_plan))
            x = out
        return x if is_in_result_order else x.transpose(layout.result_order)

    return run_launches
