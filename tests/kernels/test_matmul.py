"""matmul against a float64 reference."""

import numpy
import pytest

import needs
import slipkernels


def test_matmul_matches_float64(xp, to_host):
    rng = numpy.random.default_rng(0)
    a, b = rng.random((5, 70), numpy.float32), rng.random((70, 3), numpy.float32)
    product = to_host(slipkernels.matmul(xp.asarray(a), xp.asarray(b)))
    numpy.testing.assert_allclose(product, a.astype(float) @ b.astype(float), rtol=1e-5)


@pytest.mark.gpu
def test_mixed_host_and_device_arrays_raise_type_error():
    cupy = needs.require_gpu()
    with pytest.raises(TypeError, match=r"cupy\.ndarray and numpy\.ndarray"):
        slipkernels.matmul(cupy.ones((2, 2)), numpy.ones((2, 2)))
