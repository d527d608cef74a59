"""CPU matmul of many small matrices with one large, prepacked matrix.

BLAS repacks the large matrix for every product, which takes a third of the time. OpenBLAS has
small-matrix kernels that do not repack. The matrix is therefore split once into column panels
that suit those kernels, and each product becomes a batch of small products.
"""

import ctypes
import functools
import importlib
import math
from collections.abc import Callable

import numpy

from ._arrays import Array, FloatDType
from ._integers import round_up
from ._threads import run_parallel

# The block size of the small-matrix kernels: four rows by four vector registers of columns.
MICROKERNEL_ROWS, PANEL_BYTES = 4, 256
# The largest product that those kernels accept.
MAX_MULTIPLICATIONS = 10**6
# A load that crosses a cache line boundary halves their throughput.
CACHE_LINE_BYTES = 64
# A smaller matrix is packed in less time than a worker thread needs to start.
PARALLEL_THRESHOLD_BYTES = 2**22


class Panels:
    """A matrix packed into column panels: `row_blocks` stacked, times `column_scales`."""

    def __init__(self, row_blocks: list[Array], column_scales: Array, thread_count: int) -> None:
        self._row_count = sum(map(len, row_blocks))
        self._width = width = PANEL_BYTES // column_scales.itemsize
        self.padded_columns = round_up(len(column_scales), width)
        self._panels = allocate_aligned(
            (self.padded_columns // width, 1, self._row_count, width), column_scales.dtype
        )

        def fill_panel(index: int) -> None:
            panel, columns = self._panels[index, 0], slice(index * width, (index + 1) * width)
            unpadded = panel[:, : len(column_scales[columns])]
            numpy.concatenate([block[:, columns] for block in row_blocks], out=unpadded)
            unpadded *= column_scales[columns]
            if unpadded.size < panel.size:
                # Pad with the last column: zero padding times an infinite input would warn.
                panel[:, unpadded.shape[1] :] = unpadded[:, -1:]

        run_parallel(
            fill_panel,
            range(len(self._panels)),
            thread_count if self._panels.nbytes > PARALLEL_THRESHOLD_BYTES else 1,
        )

    def bind_matmul(self, lhs: Array, out: Array) -> Callable[[], object]:
        """Return a function that writes `lhs @ matrix` to `out`, using only the calling thread.

        `lhs` has a multiple of MICROKERNEL_ROWS rows, and `out` has `padded_columns` columns.
        """
        max_rows = MAX_MULTIPLICATIONS // (self._row_count * self._width)
        block_rows = next(
            n
            for n in (4 * MICROKERNEL_ROWS, 2 * MICROKERNEL_ROWS, MICROKERNEL_ROWS)
            if n <= max_rows and len(lhs) % n == 0
        )
        out_blocks = out.reshape(-1, block_rows, len(self._panels), self._width).transpose(
            2, 0, 1, 3
        )
        lhs = lhs.reshape(-1, block_rows, self._row_count)
        # C order multiplies all rows by one panel while that panel is in the cache.
        return functools.partial(numpy.matmul, lhs, self._panels, out_blocks, order="C")


def can_use_panels(row_count: int, dtype: FloatDType) -> bool:
    """Return whether small-matrix kernels accept `row_count` rows. If not, panels are slower."""
    return (
        _has_small_matrix_kernels()
        and MICROKERNEL_ROWS * row_count * PANEL_BYTES // dtype.itemsize <= MAX_MULTIPLICATIONS
    )


def allocate_aligned(shape: tuple[int, ...], dtype: FloatDType) -> Array:
    """Return an uninitialized array that starts at a cache line boundary."""
    memory = numpy.empty(math.prod(shape) * dtype.itemsize + CACHE_LINE_BYTES, numpy.uint8)
    return numpy.ndarray(shape, dtype, memory, -memory.ctypes.data % CACHE_LINE_BYTES)


@functools.cache
def _has_small_matrix_kernels() -> bool:
    """Return whether NumPy uses OpenBLAS with a core type that has small-matrix kernels."""
    numpy_extension = ctypes.CDLL(importlib.import_module("numpy._core._multiarray_umath").__file__)
    # NumPy's wheels export the first symbol.
    for name in ("scipy_openblas_get_corename64_", "openblas_get_corename"):
        if get_core_name := getattr(numpy_extension, name, None):
            get_core_name.restype = ctypes.c_char_p
            return get_core_name().lower() in (b"skylakex", b"cooperlake", b"sapphirerapids")
    return False
