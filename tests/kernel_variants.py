"""Every variant of reduce.cu that a launch plan can request."""

import itertools

from slipkernels import _operations, _reduce_plan

# The finalizer is a runtime argument, so the mean shares the kernels of the sum.
_OPERATIONS = [o for o in vars(_operations).values() if isinstance(o, _operations.Operation)]
# (itemsize, pack_size, output_width)
_LOADS = [(4, 1, 1), (4, 4, 1), (4, 4, 4), (8, 1, 1), (8, 2, 1), (8, 2, 2)]
REDUCE_VARIANTS = [
    _reduce_plan.KernelVariant(*load, outputs_per_thread, is_nested)
    for load, outputs_per_thread, is_nested in itertools.product(
        _LOADS, [1, _reduce_plan.SHORT_OUTPUTS_PER_THREAD], [False, True]
    )
]


def get_kernel_specs(variant):
    return {variant.make_kernel_spec(operation) for operation in _OPERATIONS}


REDUCE_KERNELS = set().union(*map(get_kernel_specs, REDUCE_VARIANTS))
