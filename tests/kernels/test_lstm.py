"""The fused and phased LSTM against a float64 reference, and the LSTM launch plans."""

import os
import subprocess
import sys

import numpy
import pytest

import slipkernels
from fakes import emulated_cupy
from projects import ROOT
from slipkernels import _lstm_cpu, _lstm_gpu, _lstm_plan, _panels
from slipkernels._cuda import BLOCK_SIZE, DeviceProperties

TOLERANCES = {numpy.float32: 1e-5, numpy.float64: 1e-12}
parametrize_dtype = pytest.mark.parametrize("dtype", TOLERANCES)


def run_phased(*arrays, sequence=True):
    return slipkernels.LstmPass(*arrays, sequence=sequence).run()


def compute_reference(x, weights, bias, output, cell):
    outputs = []
    for step in range(x.shape[1]):
        i, f, o, g = numpy.split(numpy.hstack([x[:, step], output]) @ weights + bias, 4, axis=1)
        i, f, o = (1 / (1 + numpy.exp(-gate)) for gate in (i, f, o))
        cell = f * cell + i * numpy.tanh(g)
        output = o * numpy.tanh(cell)
        outputs.append(output)
    return numpy.stack(outputs, axis=1)


def make_arguments(batch_size, step_count, input_size, hidden_size):
    rng = numpy.random.default_rng(0)
    state = (batch_size, hidden_size)
    shapes = [
        (batch_size, step_count, input_size),
        (input_size + hidden_size, 4 * hidden_size),
        (4 * hidden_size,),
        state,
        state,
    ]
    x, weights, *rest = (rng.uniform(-1, 1, shape) for shape in shapes)
    return [x, weights * 2 / (input_size + hidden_size) ** 0.5, *rest]


@pytest.fixture
def assert_matches_reference(xp, to_host):
    """Return a function that compares with float64; `transform` applies to both sides' inputs."""

    def compare(function, sizes, dtype, transform=lambda *arrays: arrays):
        originals = [a.astype(dtype) for a in make_arguments(*sizes)]
        on_device = [xp.asarray(a.copy()) for a in originals]
        x, weights, bias, *initial = (0 if a is None else a for a in transform(*originals))
        states = [numpy.zeros((sizes[0], sizes[3])) + state for state in initial]
        expected = compute_reference(x.astype(float), weights.astype(float), bias, *states)

        all_outputs = to_host(function(*transform(*on_device)))
        assert all_outputs.dtype == dtype
        numpy.testing.assert_allclose(
            all_outputs, expected, 0, TOLERANCES[dtype], err_msg=str(sizes)
        )
        last_output = to_host(function(*transform(*on_device), sequence=False))
        numpy.testing.assert_array_equal(last_output, all_outputs[:, -1], strict=True)
        for after, before in zip(on_device, originals, strict=True):
            numpy.testing.assert_array_equal(to_host(after), before)

    return compare


def make_random_transform(rng):
    """Return a function that makes strided views, and broadcasts or omits the initial states."""
    states = [lambda a: a, lambda a: None, lambda a: a[0], lambda a: a[:1], lambda a: a[::-1]]
    views = [lambda a: a, lambda a: a[::-1], lambda a: a.T.copy().T]
    transforms = [
        *rng.choice(views, 2),
        rng.choice([*views, lambda a: a[None]]),
        *rng.choice(states, 2),
    ]
    return lambda *arrays: [transform(a) for transform, a in zip(transforms, arrays, strict=True)]


@parametrize_dtype
@pytest.mark.parametrize("function", [slipkernels.lstm, run_phased])
def test_random_sizes_and_views_match_float64(assert_matches_reference, function, dtype):
    rng = numpy.random.default_rng(1)
    for _ in range(16):
        sizes = [int(2 ** rng.uniform(0, bits)) for bits in (6, 3.5, 6, 7.5)]
        assert_matches_reference(function, sizes, dtype, make_random_transform(rng))


@parametrize_dtype
@pytest.mark.parametrize(
    "sizes",
    [(16, 16, 32, 64), (128, 3, 16, 512), (37, 5, 9, 203), (1100, 3, 5, 30), (2, 3, 4, 1400)],
    ids=["one block", "block groups", "uneven groups", "many rows", "exceeds shared memory"],
)
def test_each_launch_plan_matches_float64(assert_matches_reference, sizes, dtype):
    assert_matches_reference(slipkernels.lstm, sizes, dtype)


@pytest.fixture
def set_plan_device(monkeypatch):
    """Return a function that selects the device to plan for; None forces one launch per step."""

    def set_device(device):
        monkeypatch.setattr(
            _lstm_gpu,
            "choose_tiling",
            lambda *a: device and _lstm_plan.choose_tiling(*a[:3], device),
        )

    monkeypatch.setattr(
        _lstm_gpu, "_get_all_steps_launcher", _lstm_gpu._get_all_steps_launcher.__wrapped__
    )
    return set_device


@pytest.mark.parametrize(
    "device",
    [DeviceProperties(5, 48 * 1024, True), DeviceProperties(2, 99 * 1024, False), None],
    ids=["several tiles per group", "no cooperative launch", "one launch per step"],
)
def test_chunked_inputs_match_float64(
    assert_matches_reference, monkeypatch, set_plan_device, device
):
    set_plan_device(device)
    rng = numpy.random.default_rng(2)
    for _ in range(6):
        sizes = batch_size, _, _, hidden_size = [
            int(rng.integers(1, limit)) for limit in (150, 9, 20, 70)
        ]
        size = 16 * batch_size * hidden_size * int(rng.integers(1, 5))
        monkeypatch.setattr(_lstm_gpu, "MAX_CHUNK_BYTES", size)
        monkeypatch.setattr(_lstm_cpu, "MAX_CHUNK_BYTES", size)
        assert_matches_reference(slipkernels.lstm, sizes, numpy.float32, make_random_transform(rng))


@pytest.mark.unit
@parametrize_dtype
@pytest.mark.parametrize("xp", ["numpy"], indirect=True)
@pytest.mark.parametrize(("has_kernels", "threads"), [(False, 2), (True, 1), (True, 2), (True, 3)])
def test_panels_and_threads_match_float64(
    assert_matches_reference, monkeypatch, dtype, has_kernels, threads
):
    monkeypatch.setattr(_panels, "_has_small_matrix_kernels", lambda: has_kernels)
    monkeypatch.setattr(_lstm_cpu, "get_thread_count", lambda: threads)
    rng = numpy.random.default_rng(3)
    for sizes in [(131, 3, 50, 150), (50, 4, 300, 129), (5, 40, 7, 33)]:
        assert_matches_reference(slipkernels.lstm, sizes, dtype, make_random_transform(rng))


def test_panels_require_small_matrix_kernels():
    program = "from slipkernels import _panels; print(_panels._has_small_matrix_kernels())"
    environment = os.environ | {"OPENBLAS_CORETYPE": "Nehalem"}
    output = subprocess.check_output(
        [sys.executable, "-c", program], cwd=ROOT / "src", env=environment
    )
    assert output == b"False\n"


def test_nan_affects_only_its_sequence(xp, to_host):
    x, *rest = (a.astype(numpy.float32) for a in make_arguments(35, 4, 5, 130))
    x[33, 2, 1] = numpy.nan
    is_nan = numpy.isnan(to_host(slipkernels.lstm(*map(xp.asarray, [x, *rest]))))
    assert is_nan[33, 2:].all()
    assert is_nan.sum() == 2 * 130


@pytest.mark.parametrize("xp", ["emulated"], indirect=True)
@pytest.mark.parametrize("hidden_size", [64, 256])
def test_all_steps_run_in_one_launch(xp, hidden_size):
    initial_launch_count = emulated_cupy.RawKernel.launch_count
    slipkernels.lstm(*(xp.asarray(a, numpy.float32) for a in make_arguments(2, 6, 3, hidden_size)))
    assert emulated_cupy.RawKernel.launch_count == initial_launch_count + 1


@pytest.mark.parametrize(
    "device", [DeviceProperties(132, 227 * 1024, True), DeviceProperties(108, 163 * 1024, True)]
)
@pytest.mark.unit
def test_plans_fit_the_device_and_cover_every_unit(device):
    rng = numpy.random.default_rng(4)
    for _ in range(500):
        batch_size, hidden_size = int(2 ** rng.uniform(0, 14)), int(2 ** rng.uniform(0, 12))
        tiling = _lstm_plan.choose_tiling(batch_size, hidden_size, int(rng.choice([4, 8])), device)
        assert tiling or batch_size > 128 or hidden_size > 256
        if tiling:
            assert 0 < tiling.units * tiling.rows * tiling.slices <= BLOCK_SIZE
            assert 0 < tiling.group_count * tiling.blocks_per_group <= device.multiprocessor_count
            assert 0 <= tiling.units * tiling.blocks_per_group - hidden_size < tiling.units
            assert tiling.get_shared_bytes(hidden_size) <= device.max_shared_bytes


def test_mixed_dtypes_are_promoted(xp, to_host):
    x, weights, bias, output, cell = make_arguments(3, 4, 5, 6)
    arrays = [(3 * x).astype(numpy.int8), weights.astype(numpy.float32), bias, output, cell]
    result = to_host(slipkernels.lstm(*map(xp.asarray, arrays)))
    numpy.testing.assert_allclose(result, compute_reference(*arrays), 0, 1e-12, strict=True)


@pytest.mark.unit
def test_zero_steps_return_initial_output():
    arrays = make_arguments(2, 0, 4, 5)
    assert slipkernels.lstm(*arrays).shape == (2, 0, 5)
    numpy.testing.assert_array_equal(slipkernels.lstm(*arrays, sequence=False), arrays[3])


@pytest.mark.parametrize("function", [slipkernels.lstm, run_phased])
def test_saturated_gates_do_not_overflow(xp, to_host, function):
    x, weights, bias, *_ = (xp.asarray(a.astype(numpy.float32)) for a in make_arguments(2, 3, 4, 5))
    with numpy.errstate(over="raise", invalid="raise"):
        assert numpy.isfinite(to_host(function(x * 1e6, weights, bias))).all()


@pytest.mark.unit
@pytest.mark.parametrize(
    ("position", "message"), list(enumerate(["x must", "weights", "bias", "initial", "initial"]))
)
def test_shape_error_names_the_argument(position, message):
    arrays = make_arguments(2, 3, 4, 5)
    arrays[position] = numpy.ones((7, 7))
    with pytest.raises(ValueError, match=message):
        slipkernels.lstm(*arrays)
