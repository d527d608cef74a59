"""Fixtures that run each kernel test on NumPy, on emulated CuPy and on a real GPU."""

import sys

import numpy
import pytest

import needs
from fakes import emulated_cupy


@pytest.fixture(
    params=[
        pytest.param("numpy", marks=pytest.mark.unit),
        "emulated",
        pytest.param("cupy", marks=pytest.mark.gpu),
    ]
)
def xp(request, monkeypatch):
    """The array module under test: NumPy, emulated CuPy or real CuPy."""
    if request.param == "numpy":
        return numpy
    if request.param == "cupy":
        cupy = needs.require_gpu()
        request.addfinalizer(cupy.get_default_memory_pool().free_all_blocks)
        return cupy
    needs.require_compiler()
    monkeypatch.setitem(sys.modules, "cupy", emulated_cupy)
    return emulated_cupy


@pytest.fixture
def to_host(xp):
    def convert(array):
        assert isinstance(array, xp.ndarray) or (xp is numpy and isinstance(array, numpy.generic))
        return array if xp is numpy else array.get()

    return convert
