"""Launch plans for reduce.cu, checked without running a kernel."""

import math

import numpy
import pytest

from kernel_variants import REDUCE_KERNELS
from slipkernels._cuda import BLOCK_SIZE, WARP_SIZE
from slipkernels._layout import compute_layout, make_contiguous, merge_dimensions
from slipkernels._operations import MEAN, NORM_2, NORM_INF, SUM
from slipkernels._reduce_plan import MAX_ITERATIONS, MAX_UNSPLIT_ITERATIONS, plan_launches

H100_MULTIPROCESSORS = 132
pytestmark = pytest.mark.unit
SWEEP = [(2**k, 2 ** (24 - k)) for k in range(25)]
ODD_SHAPES = [(3, 5_000_011), (5_000_011, 3), (30_011, 557), (557, 30_011), (300_007, 50)]


def count_iterations(launch):
    return math.ceil(launch.chunk_size / (launch.tiling.reduce_threads * launch.variant.unroll))


@pytest.mark.parametrize("axis", [0, 1])
def test_large_shapes_occupy_all_multiprocessors(axis):
    for shape in SWEEP + ODD_SHAPES:
        dimensions = compute_layout(shape, (4 * shape[1], 4), axis, False).dimensions
        first, *later = plan_launches(SUM, dimensions, 4, 0, H100_MULTIPROCESSORS)
        assert first.block_count >= 2 * H100_MULTIPROCESSORS, shape
        assert len(later) <= 1, shape
        if later:
            assert first.output_count <= math.prod(shape) / 100, shape
            assert count_iterations(later[0]) <= MAX_UNSPLIT_ITERATIONS, shape


def test_plans_for_huge_arrays_respect_kernel_limits():
    rng = numpy.random.default_rng(5)
    for _ in range(3000):
        bits = rng.dirichlet([0.5] * 4) * rng.uniform(0, 36)
        sizes = [(int(2**b), rng.random() < 0.5) for b in bits]
        itemsize, operation = int(rng.choice([4, 8])), rng.choice([MEAN, NORM_2, NORM_INF])
        dimensions = merge_dimensions(make_contiguous(sizes, itemsize))
        launches = plan_launches(
            operation, dimensions, itemsize, int(rng.choice([0, 8])), H100_MULTIPROCESSORS
        )
        assert launches[-1].output_count == math.prod(
            size for size, reduced in sizes if not reduced
        )
        for launch in launches:
            group_size = launch.tiling.output_threads * launch.tiling.reduce_threads
            assert launch.variant.make_kernel_spec(launch.operation) in REDUCE_KERNELS
            assert 0 < launch.block_count < 2**31
            assert count_iterations(launch) <= MAX_ITERATIONS
            assert group_size <= (
                BLOCK_SIZE if launch.variant.outputs_per_thread == 1 else WARP_SIZE
            )


def test_misaligned_elements_are_rejected():
    """A misaligned load would be a fatal error for the CUDA context."""
    with pytest.raises(ValueError, match="multiples of its itemsize"):
        plan_launches(
            SUM, compute_layout((9,), (4,), 0, False).dimensions, 4, 1, H100_MULTIPROCESSORS
        )


@pytest.mark.parametrize("shape", [(65536, 128, 2), (65536, 64, 4), (8192, 1024, 3)])
def test_warp_reads_adjacent_outputs_when_rows_are_short(shape):
    dimensions = merge_dimensions(
        make_contiguous(list(zip(shape, [True, False, True], strict=True)), 4)
    )
    first = plan_launches(SUM, dimensions, 4, 0, H100_MULTIPROCESSORS)[0]
    assert first.tiling.output_threads * 4 * shape[-1] >= 96
