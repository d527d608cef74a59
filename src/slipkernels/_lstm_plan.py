"""Launch plans for lstm.cu: distributes the weights and the batch over thread blocks."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from ._cuda import BLOCK_SIZE, C_TYPES, DeviceProperties, KernelSpec
from ._integers import ceil_div

# By itemsize, the numbers of sequences that one thread can accumulate without register spills.
ROWS_PER_THREAD_OPTIONS = {4: (1, 2, 4, 8), 8: (1, 2, 4)}

# Approximate cost model in cycles, from the published throughput of the A100 and H100. It is only
# used to rank plans.
MULTIPLICATIONS_PER_CYCLE = {4: 128, 8: 64}
SHARED_BYTES_PER_CYCLE, CACHE_BYTES_PER_CYCLE = 128, 32
PARTIAL_SUM_CYCLES, ACTIVATION_CYCLES, BARRIER_CYCLES = 10, 300, 3000
# Python's overhead for enqueuing a matmul and a launch, and the fraction of peak throughput that
# cuBLAS reaches.
ENQUEUE_CYCLES, CUBLAS_EFFICIENCY = 50_000, 0.7


class LstmTiling(NamedTuple):
    """Launch configuration of `run_all_steps`. Fields from `units` on match Tiling in lstm.cu."""

    itemsize: int
    rows_per_thread: int
    units: int
    rows: int
    slices: int
    blocks_per_group: int
    group_count: int
    pitch: int

    @property
    def struct_fields(self) -> list[int]:
        return list(self[2:])

    @property
    def tile_rows(self) -> int:
        return self.rows * self.rows_per_thread

    def get_shared_bytes(self, hidden_size: int) -> int:
        weight_quads = 4 * ceil_div(hidden_size, 4) * self.units
        quad_count = weight_quads + self.tile_rows * self.pitch + self.rows_per_thread * BLOCK_SIZE
        return quad_count * 4 * self.itemsize


def make_kernel_spec(name: str, itemsize: int, rows_per_thread: int = 1) -> KernelSpec:
    return KernelSpec(
        "lstm.cu", name, (("T", C_TYPES[itemsize]), ("ROWS_PER_THREAD", rows_per_thread))
    )


def choose_tiling(
    batch_size: int, hidden_size: int, itemsize: int, device: DeviceProperties
) -> LstmTiling | None:
    """Return the fastest single-launch tiling, or None to use one cuBLAS call per step."""
    rate = device.multiprocessor_count * MULTIPLICATIONS_PER_CYCLE[itemsize] * CUBLAS_EFFICIENCY
    cublas_cycles = max(
        ENQUEUE_CYCLES, batch_size * hidden_size * 4 * hidden_size / rate + BARRIER_CYCLES
    )
    costs = (
        (_estimate_cycles(t, batch_size, hidden_size), t)
        for t in _generate_tilings(batch_size, hidden_size, itemsize, device)
    )
    cycles, best = min(costs, default=(cublas_cycles, None))
    return best if cycles < cublas_cycles else None


def _generate_tilings(
    batch_size: int, hidden_size: int, itemsize: int, device: DeviceProperties
) -> Iterator[LstmTiling]:
    """Yield the candidate tilings that fit in the shared memory of `device`."""
    max_blocks_per_group = device.multiprocessor_count if device.supports_cooperative_launch else 1
    unit_counts = {
        ceil_div(hidden_size, block_count) for block_count in range(1, max_blocks_per_group + 1)
    }
    quad_count = ceil_div(hidden_size, 4)
    for units, rows_per_thread in itertools.product(unit_counts, ROWS_PER_THREAD_OPTIONS[itemsize]):
        blocks_per_group = ceil_div(hidden_size, units)
        max_groups = device.multiprocessor_count // blocks_per_group
        rows = min(ceil_div(batch_size, max_groups * rows_per_thread), BLOCK_SIZE // units)
        while rows:
            group_count = min(max_groups, ceil_div(batch_size, rows * rows_per_thread))
            slices = min(BLOCK_SIZE // (units * rows), quad_count)
            # An odd pitch avoids shared-memory bank conflicts between adjacent rows.
            tiling = LstmTiling(
                itemsize,
                rows_per_thread,
                units,
                rows,
                slices,
                blocks_per_group,
                group_count,
                quad_count | 1,
            )
            if tiling.get_shared_bytes(hidden_size) <= device.max_shared_bytes:
                yield tiling
                break
            rows //= 2


def _estimate_cycles(tiling: LstmTiling, batch_size: int, hidden_size: int) -> float:
    """Estimate the cycles for one step of the whole batch."""
    itemsize, rows_per_thread, _, _, slices, blocks_per_group, group_count, pitch = tiling
    quad_count = BLOCK_SIZE * ceil_div(ceil_div(hidden_size, 4), slices)
    compute_cycles = quad_count * 16 * rows_per_thread / MULTIPLICATIONS_PER_CYCLE[itemsize]
    # The threads of a warp mostly read the same outputs, so those reads count half.
    memory_cycles = quad_count * (4 + rows_per_thread / 2) * 4 * itemsize / SHARED_BYTES_PER_CYCLE
    cycles = max(compute_cycles, memory_cycles)
    cycles += ceil_div(rows_per_thread, slices) * (slices * PARTIAL_SUM_CYCLES + ACTIVATION_CYCLES)
    if blocks_per_group > 1:
        cycles += BARRIER_CYCLES + tiling.tile_rows * pitch * 4 * itemsize / CACHE_BYTES_PER_CYCLE
    return cycles * ceil_div(batch_size, group_count * tiling.tile_rows)
