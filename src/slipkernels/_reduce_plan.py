"""Launch plans for reduce.cu: partitions a reduction so that it occupies the whole device."""

import math
from typing import NamedTuple

from ._cuda import BLOCK_SIZE, C_TYPES, WARP_SIZE, KernelSpec
from ._integers import ceil_div, ceil_power_of_two, floor_power_of_two, round_up
from ._layout import Dimension, Dimensions, make_contiguous, merge_dimensions
from ._operations import Operation

MAX_LOAD_BYTES = 16
SECTOR_BYTES, CACHE_LINE_BYTES = 32, 128
# The bytes that a thread loads per loop iteration. Four blocks then keep 64 KiB in flight per
# multiprocessor, which hides memory latency, and are resident together, which avoids a partial
# wave.
ITERATION_BYTES = 64
BLOCKS_PER_MULTIPROCESSOR = 4
# Outputs per thread when one output has too few elements to fill an iteration.
SHORT_OUTPUTS_PER_THREAD = 4
# Up to this many iterations, a second launch costs more than splitting saves.
MAX_UNSPLIT_ITERATIONS = 6
# Rounding error grows with the number of sequential additions in a thread.
MAX_ITERATIONS = 128
# An input of this size, such as the partial results of an earlier launch, is latency-bound rather
# than bandwidth-bound: narrow tiles give it more blocks and shorter loops.
SMALL_INPUT_BYTES = 2**23
# Each dimension has size >= 2, so only a view of a trillion elements can exceed this.
MAX_DIMENSIONS = 40


class KernelVariant(NamedTuple):
    """A memory access pattern that reduce.cu is compiled for; its header describes the macros."""

    itemsize: int
    pack_size: int
    output_width: int
    outputs_per_thread: int
    is_nested: bool

    @property
    def load_bytes(self) -> int:
        return self.pack_size * self.itemsize

    @property
    def unroll(self) -> int:
        return ITERATION_BYTES // (self.load_bytes * self.outputs_per_thread)

    def make_kernel_spec(self, operation: Operation) -> KernelSpec:
        macros: dict[str, int | str] = {
            "T": C_TYPES[self.itemsize],
            "TRANSFORM": operation.transform or "no_transform",
            "COMBINE": operation.combine,
            "IDENTITY": str(operation.identity).replace("inf", "infinity()"),
            "PACK_SIZE": self.pack_size,
            "OUTPUT_WIDTH": self.output_width,
            "OUTPUTS_PER_THREAD": self.outputs_per_thread,
            "UNROLL": self.unroll,
            "NESTED": int(self.is_nested),
            "MAX_DIMENSIONS": MAX_DIMENSIONS,
            # Several outputs per thread need more registers, so one block fewer is resident.
            "BLOCKS_PER_MULTIPROCESSOR": BLOCKS_PER_MULTIPROCESSOR - (self.outputs_per_thread > 1),
        }
        return KernelSpec("reduce.cu", "reduce", tuple(macros.items()))


class ReductionTiling(NamedTuple):
    """The thread layout of a block, and the number of blocks that covers all outputs once."""

    output_threads: int  # adjacent threads with different outputs
    reduce_threads: int  # threads that share an output
    outputs_per_thread: int
    tile_count: int


class Launch(NamedTuple):
    """One kernel launch, which writes `split_count` partial results per output."""

    variant: KernelVariant
    operation: Operation
    divisor: int
    tiling: ReductionTiling
    split_count: int
    chunk_size: int
    # Innermost first, with sizes in packs.
    kept: Dimensions
    reduced: Dimensions

    @property
    def block_count(self) -> int:
        return self.tiling.tile_count * self.split_count

    @property
    def output_count(self) -> int:
        return self.split_count * _get_total_size(self.kept) * self.variant.output_width

    def get_struct_fields(self) -> list[int]:
        """Return the fields of `struct Plan` in reduce.cu."""
        finalize = self.operation.finalize
        fields = [
            _get_total_size(self.kept),
            _get_total_size(self.reduced),
            self.tiling.tile_count,
            self.chunk_size,
        ]
        fields += [
            self.tiling.output_threads.bit_length() - 1,
            self.tiling.reduce_threads.bit_length() - 1,
        ]
        fields += [self.divisor if finalize == "divide" else 0, int(finalize == "sqrt")]
        fields += [len(self.kept), len(self.reduced)]
        for size, stride, _ in self.kept + self.reduced:
            fields += [size, stride, (ceil_power_of_two(size) - size << 64) // size + 1]
        return fields + [0, 0, 0] * (MAX_DIMENSIONS - len(self.kept + self.reduced))


def plan_launches(
    operation: Operation,
    dimensions: Dimensions,
    itemsize: int,
    misalignment: int,
    multiprocessor_count: int,
) -> list[Launch]:
    """Return the launches of a reduction. Each reads the output of the previous one.

    `misalignment` is the array's address modulo MAX_LOAD_BYTES.
    """
    if misalignment % itemsize or any(d.stride % itemsize for d in dimensions):
        raise ValueError(
            f"on a GPU, the address and strides of x must be multiples of its itemsize ({itemsize})"
        )
    if len(dimensions) >= MAX_DIMENSIONS:
        raise ValueError(
            f"x has {len(dimensions)} dimensions that cannot be merged; "
            f"the GPU kernel supports at most {MAX_DIMENSIONS - 1}"
        )
    divisor = math.prod(d.size for d in dimensions if d.is_reduced)
    launches: list[Launch] = []
    while True:
        launch = _plan_launch(
            operation, divisor, dimensions, itemsize, misalignment, multiprocessor_count
        )
        if launch.split_count == 1:
            return [*launches, launch]
        launches.append(launch._replace(operation=operation.partial_stage))
        operation, misalignment = operation.final_stage, 0
        partials = [(launch.split_count, True), (launch.output_count // launch.split_count, False)]
        dimensions = merge_dimensions(make_contiguous(partials, itemsize))


def _plan_launch(
    operation: Operation,
    divisor: int,
    dimensions: Dimensions,
    itemsize: int,
    misalignment: int,
    multiprocessor_count: int,
) -> Launch:
    pack_size, packed = _vectorize_dimensions(dimensions, itemsize, misalignment)
    kept = tuple(d for d in reversed(packed) if not d.is_reduced) or (Dimension(1, 0, False),)
    reduced = tuple(d for d in reversed(packed) if d.is_reduced) or (Dimension(1, 0, True),)
    is_row_reduction = not packed or packed[-1].is_reduced
    reduced_size = _get_total_size(reduced)
    target_blocks = multiprocessor_count * BLOCKS_PER_MULTIPROCESSOR

    columns = 1 if is_row_reduction else kept[0].size
    if is_row_reduction and len(reduced) > 1 and not packed[-2].is_reduced:
        # A row shorter than a warp is followed in memory by a row of the next output.
        columns = min(kept[0].size, max(1, WARP_SIZE // ceil_power_of_two(reduced[0].size)))
    tiling = _choose_tiling(
        _get_total_size(kept), columns, reduced_size, pack_size * itemsize, target_blocks
    )
    output_width, is_nested = 1 if is_row_reduction else pack_size, len(reduced) > 1
    variant = KernelVariant(itemsize, pack_size, output_width, tiling.outputs_per_thread, is_nested)
    iterations = ceil_div(reduced_size, tiling.reduce_threads * variant.unroll)
    splits_to_fill_device = (
        min(target_blocks // tiling.tile_count, iterations)
        if iterations > MAX_UNSPLIT_ITERATIONS
        else 1
    )
    split_count = max(splits_to_fill_device, ceil_div(iterations, MAX_ITERATIONS))
    chunk_size = round_up(ceil_div(reduced_size, split_count), tiling.reduce_threads)
    split_count = ceil_div(reduced_size, chunk_size)
    return Launch(variant, operation, divisor, tiling, split_count, chunk_size, kept, reduced)


def _vectorize_dimensions(
    dimensions: Dimensions, itemsize: int, misalignment: int
) -> tuple[int, Dimensions]:
    """Return the elements per load, and `dimensions` with the innermost size in such packs."""
    if dimensions and dimensions[-1].stride == itemsize:
        *outer, inner = dimensions
        byte_offsets = [misalignment, inner.size * itemsize, *(d.stride for d in outer)]
        if all(offset % MAX_LOAD_BYTES == 0 for offset in byte_offsets):
            pack_size = MAX_LOAD_BYTES // itemsize
            inner = Dimension(inner.size // pack_size, pack_size * itemsize, inner.is_reduced)
            return pack_size, (*outer, inner)
    return 1, dimensions


def _choose_tiling(
    output_count: int, columns: int, reduced_size: int, load_bytes: int, target_blocks: int
) -> ReductionTiling:
    """Choose how many of `columns` adjacent outputs a block reads in parallel."""
    widest = min(ceil_power_of_two(columns), WARP_SIZE)
    is_small = output_count * reduced_size * load_bytes <= SMALL_INPUT_BYTES
    narrowest = min((SECTOR_BYTES if is_small else CACHE_LINE_BYTES) // load_bytes, widest)
    widths = [widest >> halvings for halvings in range((widest // narrowest).bit_length())]
    tilings = [
        _make_tiling(output_threads, output_count, reduced_size, load_bytes, target_blocks)
        for output_threads in widths
    ]
    # Wide tiles coalesce best, but narrow ones may fill the device without a second launch.
    saturating = (tiling for tiling in tilings if 2 * tiling.tile_count > target_blocks)
    return next(saturating, tilings[-1] if is_small else tilings[0])


def _make_tiling(
    output_threads: int, output_count: int, reduced_size: int, load_bytes: int, target_blocks: int
) -> ReductionTiling:
    bytes_per_output = reduced_size * load_bytes
    max_useful_threads = ceil_power_of_two(ceil_div(bytes_per_output, ITERATION_BYTES))
    threads_to_fill_device = floor_power_of_two(target_blocks * BLOCK_SIZE // output_count)
    reduce_threads = min(
        max_useful_threads,
        max(threads_to_fill_device, WARP_SIZE // output_threads),
        BLOCK_SIZE // output_threads,
    )
    # Eight threads with adjacent loads use a full sector, or with wide loads a cache line.
    reduce_threads = max(
        reduce_threads,
        min(8 // output_threads, floor_power_of_two(bytes_per_output // MAX_LOAD_BYTES)),
    )

    tile_count = ceil_div(output_count, BLOCK_SIZE // reduce_threads)
    is_short = (
        2 * bytes_per_output <= reduce_threads * ITERATION_BYTES
        and output_threads * reduce_threads <= WARP_SIZE
    )
    outputs_per_thread = SHORT_OUTPUTS_PER_THREAD if is_short and tile_count > target_blocks else 1
    return ReductionTiling(
        output_threads, reduce_threads, outputs_per_thread, ceil_div(tile_count, outputs_per_thread)
    )


def _get_total_size(dimensions: Dimensions) -> int:
    return math.prod(d.size for d in dimensions)
