"""Unsynchronized JAX calls, with real JAX on the CPU and on a GPU."""

import pytest

import needs
from projects import create_project

# The timer counts the computations that have finished, so no assertion depends on speed.
SUITE = """
import jax, numpy

warmup_time, repeat, rounds, number = 0, 3, 1, 1
results = []

def timer():
    return float(sum(result.is_ready() for result in results))

@jax.jit
def compute(matrix):
    size = 8192 if jax.default_backend() == "gpu" else 512
    matrix = jax.numpy.full((size, size), matrix)
    return jax.lax.fori_loop(0, 10, lambda _, product: product @ matrix, matrix)

def launch(device_index):
    return compute(jax.device_put(numpy.float32(0), jax.devices()[device_index]))

class Kept:
    def setup(self):
        results.append(launch(0))
    def time_two_devices(self):
        results.extend([launch(0), launch(-1), launch(-1)])
    def time_launch_only(self):
        results.append(launch(0))
    time_launch_only.synchronize = False
"""
DROPPED = """
import jax
from .suite import launch, number, repeat, rounds, warmup_time

def setup():
    for array in jax.live_arrays():
        array.delete()
    launch(-1).block_until_ready()

def time_dropped():
    launch(-1)

def time_blocking():
    launch(-1).block_until_ready()
"""


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def values(request, tmp_path_factory):
    if request.param == "cuda":
        needs.require_gpu()
    pytest.importorskip("jaxlib", reason="needs JAX")
    project = create_project(tmp_path_factory.mktemp("jax"), SUITE, needs_packages=True)
    project.write_files({"benchmarks/dropped.py": DROPPED})
    project.variables |= {
        "JAX_PLATFORMS": request.param,
        "JAX_NUM_CPU_DEVICES": "2",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    project.run()
    return project.read_values()


def test_a_sample_includes_work_on_every_device_and_excludes_setup(values):
    assert values["suite.Kept.time_two_devices"] == 3


def test_a_launch_only_sample_does_not_wait(values):
    assert values["suite.Kept.time_launch_only"] == 0


def test_a_dropped_result_is_timed_like_a_blocking_call(values):
    # The launch is below 1% of the work. The wide bound allows for a loaded machine.
    assert values["dropped.time_dropped"] > values["dropped.time_blocking"] / 8
