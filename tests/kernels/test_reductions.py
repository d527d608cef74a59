"""Reductions against a higher-precision reference, for every array module."""

import math
import tempfile
import warnings

import numpy
import pytest

import needs
import slipkernels
from reductions import REDUCTION_NAMES, compute_reference, make_random_view, run_reduction

FLOATS = [numpy.float32, numpy.float64]
parametrize_reduction = pytest.mark.parametrize("name", REDUCTION_NAMES)


@pytest.fixture
def assert_matches_reference(xp, to_host):
    """Return a function that compares a reduction with the reference.

    It applies `view` after the copy to the device, which would otherwise discard the strides.
    """

    def compare(name, values, axis, view=lambda x: x, keepdims=False):
        on_device = xp.asarray(values)
        result = to_host(run_reduction(name, view(on_device), axis, keepdims))
        expected, tolerance = compute_reference(name, view(values), axis, keepdims)
        case = name, view(values).shape, view(values).strides, axis
        assert (result.dtype, result.shape) == (values.dtype, expected.shape), case
        assert (abs(result - expected) <= tolerance).all(), case
        assert numpy.array_equal(to_host(on_device), values), "the input changed"

    return compare


@parametrize_reduction
@pytest.mark.parametrize("dtype", FLOATS)
def test_random_views_match_float64(assert_matches_reference, xp, name, dtype):
    rng = numpy.random.default_rng([REDUCTION_NAMES.index(name), FLOATS.index(dtype)])
    for _ in range(200 if xp is numpy else 25):
        size, view, axis = make_random_view(rng, max_size_bits=16)
        values = (rng.standard_normal(size) + rng.choice([-6, 0, 6])).astype(dtype)
        assert_matches_reference(name, values, axis, view, keepdims=rng.random() < 0.3)


@pytest.mark.parametrize("axis", [0, 1])
def test_power_of_two_shapes_match_float64(assert_matches_reference, xp, axis):
    bits = 24 if xp.__name__ == "cupy" else 20
    values = numpy.random.default_rng(2).random(2**bits, dtype=numpy.float32)
    for k in range(bits + 1):
        assert_matches_reference("sum", values.reshape(2**k, -1), axis)


@pytest.mark.parametrize("name", ["mean", "min", "norm 2"])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((1, 300_001), 1),
        ((100_003, 3), 0),
        ((9001, 130), 0),
        ((3, 70_002, 2), 1),
        ((140_001, 3), 1),
        ((3, 560_004), 0),
        ((141, 2, 1001, 2), (1, 3)),
        ((37, 5, 3001), (0, 2)),
        ((3001, 37, 3), (0, 2)),
        ((41, 3, 23, 5, 7), (0, 2, 4)),
    ],
)
def test_large_uneven_shapes_match_float64(assert_matches_reference, name, shape, axis):
    assert_matches_reference(
        name, numpy.random.default_rng(3).standard_normal(shape, dtype=numpy.float32), axis
    )


@pytest.mark.parametrize("start", [1, 2, 3])
@pytest.mark.parametrize("axis", [0, 1, None])
def test_misaligned_views_match_float64(assert_matches_reference, start, axis):
    values = numpy.random.default_rng(4).standard_normal(1300, dtype=numpy.float32)
    assert_matches_reference("sum", values, axis, lambda x: x[start : start + 1280].reshape(40, 32))


def test_many_dimensions_match_reference(assert_matches_reference):
    values = numpy.random.default_rng(5).standard_normal([2] * 17)
    assert_matches_reference("sum", values, tuple(range(0, 17, 2)))


@pytest.mark.parametrize("columns", [2, 3, 64, 1000])
@pytest.mark.parametrize("name", ["sum", "norm 2"])
def test_error_does_not_grow_with_the_number_of_rows(assert_matches_reference, name, columns):
    assert_matches_reference(name, numpy.full((2**20 // columns, columns), 0.1, numpy.float32), 0)


def test_element_count_may_exceed_int32(xp, to_host):
    """Rows overlap, so this needs little memory. Only the last row contains the largest element."""
    rows, columns = 2**16 + 8, 2**15
    values = numpy.ones(4 * (rows - 1) + columns, numpy.float32)
    values[-1] = 2**30
    x = xp.lib.stride_tricks.as_strided(xp.asarray(values), (rows, columns), (16, 4))
    assert to_host(slipkernels.sum(x)) == pytest.approx(rows * columns + 2**30, rel=1e-6)


def test_stride_may_exceed_int32(xp, to_host):
    row_stride = 2**31 + 4
    if xp.__name__ == "cupy":
        memory = xp.empty(row_stride + 4, numpy.float32)
    else:  # a sparse file needs no memory
        with tempfile.TemporaryFile() as file:
            memory = numpy.memmap(file, numpy.float32, "w+", shape=row_stride + 4).view(xp.ndarray)
    x = xp.lib.stride_tricks.as_strided(memory, (2, 4), (4 * row_stride, 4))
    x[...] = xp.asarray(numpy.arange(8, dtype=numpy.float32).reshape(2, 4))
    assert to_host(slipkernels.sum(x, 0)).tolist() == [4, 6, 8, 10]
    assert to_host(slipkernels.sum(x, 1)).tolist() == [6, 22]


@parametrize_reduction
def test_nan_and_infinity_affect_only_their_output(xp, to_host, name):
    values = numpy.ones((300, 4), numpy.float32)
    values[7, 0], values[299, 2], values[0, 3], values[150, 3] = (
        math.nan,
        math.inf,
        -math.inf,
        math.inf,
    )
    values[:, 1] = -math.inf
    for axis in (0, 1, None):
        with numpy.errstate(invalid="ignore"):
            result = to_host(run_reduction(name, xp.asarray(values), axis))
            numpy.testing.assert_array_equal(result, compute_reference(name, values, axis)[0])


def capture_outcome(function, *arguments):
    """Return the result or ValueError message, and whether a warning was issued."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            return function(*arguments), bool(caught)
        except ValueError as error:
            return str(error), False


@parametrize_reduction
@pytest.mark.parametrize(("shape", "axis"), [((0, 3), 0), ((0, 3), 1), ((0, 3), None), ((), None)])
def test_empty_arrays_and_scalars_behave_as_in_numpy(xp, to_host, name, shape, axis):
    values = numpy.full(shape, -2, numpy.float32)
    result, warned = capture_outcome(lambda: to_host(run_reduction(name, xp.asarray(values), axis)))
    expected, should_warn = capture_outcome(run_reduction, name, values, axis, False, numpy)
    numpy.testing.assert_array_equal(result, expected, strict=True)
    assert warned == should_warn


@parametrize_reduction
@pytest.mark.parametrize("dtype", [numpy.int8, numpy.float16, numpy.complex64])
def test_other_dtypes_fall_back_to_array_module(xp, to_host, name, dtype):
    values = numpy.arange(-12, 12).astype(dtype).reshape(2, 3, 4)
    for axis, keepdims in [(1, False), ((2, 0), True), (None, False)]:
        result = to_host(run_reduction(name, xp.asarray(values), axis, keepdims))
        expected = run_reduction(name, values, axis, keepdims, numpy)
        assert result.shape == expected.shape
        assert result.dtype == expected.dtype or xp.__name__ == "cupy"
        numpy.testing.assert_allclose(result, expected, rtol=2e-3)


@parametrize_reduction
def test_results_are_deterministic(xp, to_host, name):
    x = xp.asarray(numpy.random.default_rng(6).standard_normal((40_000, 3), dtype=numpy.float32))
    assert len({to_host(run_reduction(name, x, 0)).tobytes() for _ in range(4)}) == 1


@pytest.mark.parametrize("columns", [8, 800, 800_000])
def test_the_result_never_aliases_the_input(xp, to_host, columns):
    x = xp.asarray(numpy.ones((1, columns), numpy.float32))
    slipkernels.sum(x, 0)[...] = 5
    assert (to_host(x) == 1).all()


def test_invalid_arguments_raise(xp):
    for x in (xp.asarray(numpy.ones((2, 2))), xp.asarray(numpy.ones((20, 20)))):
        with pytest.raises(numpy.exceptions.AxisError):
            slipkernels.sum(x, 2)
        with pytest.raises(ValueError, match=r"repeated|duplicate"):
            slipkernels.max(x, (0, -2))
        with pytest.raises(TypeError):
            slipkernels.mean(x, 1.0)
        with pytest.raises(ValueError, match="ord must be 1, 2 or inf, got 3"):
            slipkernels.norm(x, 3)
    with pytest.raises(TypeError, match=r"builtins\.list"):
        slipkernels.sum([1.0], 0)


@pytest.mark.gpu
def test_launch_uses_current_stream():
    cupy = needs.require_gpu()
    x, slow = cupy.zeros((4096, 1024), "f"), cupy.ones((4096, 4096), "f")
    slipkernels.sum(x, 0), slow @ slow, x.fill(0), cupy.cuda.runtime.deviceSynchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        slow @ slow  # a launch on another stream would run before this ends, and read zeros
        x.fill(1)
        total = slipkernels.sum(x, 0)
        stream.synchronize()
    assert (total.get() == 4096).all()


@pytest.mark.gpu
def test_launch_uses_device_of_array():
    cupy = needs.require_gpu()
    last_device = cupy.cuda.runtime.getDeviceCount() - 1
    with cupy.cuda.Device(last_device):
        x = cupy.ones((300, 5), "f")
    total = slipkernels.sum(x, 0)
    assert (total.device.id, cupy.cuda.Device().id, total.get().tolist()) == (
        last_device,
        0,
        [300] * 5,
    )
