"""Launches each memory access variant of the slipkernels kernels briefly, for compute-sanitizer."""

import cupy

import slipkernels

REDUCTIONS = [
    ((3, 4000), 1),
    ((70_001,), 0),
    ((1000, 36), 0),
    ((999, 7), 0),
    ((140_001, 3), 1),
    ((140_000, 4), 1),
    ((2, 560_000), 0),
    ((7, 5, 36), (0, 2)),
    ((7, 5, 9, 8), (0, 2)),
    ((141, 2, 1001, 2), (1, 3)),
    ((2, 140_000, 4), (0, 2)),
    ((2, 140_000, 2), (0, 2)),
    ((2, 375, 2, 1500), (0, 2)),
    ((2, 140_000, 2, 4), (0, 2)),
]
# Covers single blocks, block groups, every ROWS_PER_THREAD, and one launch per step.
LSTMS = [(3, 3, 5, 30), (200, 3, 5, 30), (1, 3, 5, 130), (32, 3, 5, 200), (20, 3, 5, 130)]
LSTMS += [(67, 3, 5, 256), (130, 3, 5, 480), (5000, 3, 5, 130), (2, 3, 4, 1400)]


def main() -> None:
    cupy.cuda.set_allocator(None)  # the memory pool would hide out-of-bounds reads
    for dtype in ("float32", "float64"):
        for shape, axis in REDUCTIONS:
            x = cupy.ones(shape, dtype)
            for view in (x, x[..., ::-1]):
                assert float(slipkernels.mean(view, axis).min()) == 1
        for batch, steps, inputs, hidden in LSTMS:
            shapes = [(batch, steps, inputs), (inputs + hidden, 4 * hidden), 4 * hidden]
            arrays = [cupy.ones(shape, dtype) for shape in [*shapes, hidden, (batch, hidden)]]
            for outputs in (
                slipkernels.lstm(*arrays),
                slipkernels.lstm(*arrays[:3], sequence=False),
            ):
                assert 0 < float(outputs.min()) <= 1
    print("Every kernel ran.")


if __name__ == "__main__":
    main()
