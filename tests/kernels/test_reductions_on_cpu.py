"""Reduction behaviour specific to NumPy arrays: tiling, threads and subclasses."""

import multiprocessing
import os
import subprocess
import sys
import threading
import tracemalloc

import numpy
import pytest

import slipkernels
from projects import ROOT
from reductions import REDUCTION_NAMES, compute_reference, make_random_view, run_reduction
from slipkernels import _reduce_cpu, _threads


@pytest.fixture(scope="module")
def tenths():
    """Equal terms round the same way each time, which is the worst case for a sum."""
    return numpy.full(2**24, 0.1, numpy.float32)


@pytest.mark.unit
@pytest.mark.parametrize("name", REDUCTION_NAMES)
def test_tiled_random_views_match_reference(monkeypatch, name):
    limits = {"TILE_BYTES": (4096, 1024), "MAX_TEMPORARY_BYTES": 1024, "MIN_CONTIGUOUS_BYTES": 128}
    limits |= {"MIN_PARALLEL_BYTES": 2**14, "MIN_ELEMENTS_FOR_DOT": 0}
    for constant, value in limits.items():
        monkeypatch.setattr(_reduce_cpu, constant, value)
    monkeypatch.setattr(_reduce_cpu, "_plan_reduction", _reduce_cpu._plan_reduction.__wrapped__)
    rng = numpy.random.default_rng(REDUCTION_NAMES.index(name))
    for _ in range(100):
        size, view, axis = make_random_view(rng, max_size_bits=16)
        x = view(rng.standard_normal(size).astype(rng.choice(["f", "d"])))
        result, (expected, tolerance) = (
            run_reduction(name, x, axis),
            compute_reference(name, x, axis),
        )
        assert type(result) is type(x.sum(axis))
        assert (abs(result - expected) <= tolerance).all(), (x.shape, x.strides, axis)


@pytest.mark.unit
@pytest.mark.parametrize("name", ["sum", "norm 2"])
def test_float32_stays_within_1e_5_on_large_views(tenths, name):
    rng = numpy.random.default_rng(7)
    views = [tenths.reshape(2**k, -1) for k in range(25)]
    cases = [(x, axis) for x in views for axis in (0, 1)]
    for size, view, axis in (make_random_view(rng, max_size_bits=22) for _ in range(100)):
        cases.append((view(tenths[:size]), axis))
    cases += [(numpy.broadcast_to(tenths[0], (3, 2**22)), axis) for axis in (1, None)]
    unaligned = numpy.zeros(4 * 2**22 + 1, "u1")[1:].view("f").reshape(-1, 64)
    unaligned[...] = 0.1
    for x, axis in [*cases, (unaligned, 0), (unaligned, None)]:
        result = run_reduction(name, x, axis)
        expected = 0.1 * (x.size / result.size) ** (1 if name == "sum" else 0.5)
        error = max(result.max() / expected - 1, 1 - result.min() / expected)
        assert error < 1e-5, (x.shape, x.strides, axis)


@pytest.mark.unit
@pytest.mark.parametrize("name", ["sum", "max", "norm 1", "norm 2"])
def test_temporaries_are_much_smaller_than_input(tenths, monkeypatch, name):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    narrow, square = tenths.reshape(-1, 4), tenths.reshape(4096, 4096)
    cases = [(narrow, 0), (narrow, 1), (narrow[:, :3], None), (square.T, 0), (square[::-1, ::2], 0)]
    unaligned = numpy.zeros(4 * 2_900_000 + 1, "u1")[1:].view("f")
    for x, axis in [*cases, (tenths.reshape(2, -1, 2), (0, 2)), (unaligned, None)]:
        tracemalloc.start()
        result = run_reduction(name, x, axis)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak - result.nbytes < x.nbytes / 6, (x.shape, axis)


@pytest.mark.unit
def test_masked_elements_are_excluded():
    x = numpy.ma.array(numpy.ones((200, 2)), mask=numpy.eye(200, 2))
    assert slipkernels.sum(x, 0).tolist() == slipkernels.norm(x, 1, 0).tolist() == [199, 199]


@pytest.mark.unit
@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_numpy_matrix_gets_vector_norm():
    x = numpy.matrix([[3.0, 0], [0, -4]])
    assert slipkernels.norm(x).tolist() == 5
    assert slipkernels.norm(x, 2, ()).tolist() == [[3, 0], [0, 4]]


def test_results_do_not_depend_on_blas_threads():
    values = "numpy.random.default_rng(0).random((1000, 1000))"
    calls = "[f(x, axis=a).sum().hex() for f in (sum, norm) for a in (0, 1, None)]"
    program = f"import numpy; from slipkernels import *; x = {values}; print({calls})"
    command, environments = [sys.executable, "-c", program], [{"OMP_NUM_THREADS": n} for n in "12"]
    outputs = {
        subprocess.check_output(command, cwd=ROOT / "src", env=os.environ | e) for e in environments
    }
    assert len(outputs) == 1


@pytest.mark.unit
def test_memmap_sum_is_as_accurate_as_ndarray(tmp_path):
    x = numpy.memmap(tmp_path / "values", numpy.float32, "w+", shape=(2**19, 2))
    x[...] = 0.1
    assert slipkernels.sum(x, 0).tolist() == pytest.approx([0.1 * 2**19] * 2, rel=1e-5)


@pytest.mark.unit
def test_results_do_not_depend_on_the_number_of_threads(monkeypatch):
    x = numpy.random.default_rng(8).standard_normal((2**21, 3), dtype=numpy.float32)
    results = set()
    for threads in (1, 2, 5):
        monkeypatch.setattr(_reduce_cpu, "get_thread_count", lambda threads=threads: threads)
        results.add(slipkernels.sum(x, 0).tobytes() + slipkernels.norm(x).tobytes())
    assert len(results) == 1


@pytest.mark.parametrize(
    ("limit", "max_threads"), [("1", 1), ("1,4", 1), ("", 8), ("0", 8), ("many", 8)]
)
@pytest.mark.unit
def test_thread_count_respects_blas_limit(monkeypatch, limit, max_threads):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    assert _threads.get_thread_count() == min(max_threads, len(os.sched_getaffinity(0)))


def run_on_two_threads(function):
    barrier = threading.Barrier(2, timeout=30)
    _threads.run_parallel(lambda _: (barrier.wait(), function()), [0, 1], 2)


@pytest.mark.unit
def test_worker_inherits_errstate_and_propagates_error():
    caller = threading.current_thread()

    def overflow_in_worker():
        if threading.current_thread() is not caller:
            numpy.square(numpy.float32([1e30]))

    with numpy.errstate(over="raise"), pytest.raises(FloatingPointError):
        run_on_two_threads(overflow_in_worker)


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_forked_child_creates_new_thread_pool():
    cores = os.sched_getaffinity(0)
    run_on_two_threads(int), run_on_two_threads(int)
    assert os.sched_getaffinity(0) == cores
    child = multiprocessing.get_context("fork").Process(target=run_on_two_threads, args=[int])
    child.start(), child.join()
    assert child.exitcode == 0


def test_sum_works_during_interpreter_shutdown():
    total = "print(int(slipkernels.sum(numpy.ones(2**22))))"
    program = f"import atexit, numpy, slipkernels; atexit.register(lambda: {total})"
    completed = subprocess.run(
        [sys.executable, "-c", program], cwd=ROOT / "src", capture_output=True
    )
    assert (completed.stdout, completed.stderr) == (b"4194304\n", b"")
