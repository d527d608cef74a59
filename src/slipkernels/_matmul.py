"""The matrix product."""

from ._arrays import Array, get_array_module, get_device_context


def matmul(a: Array, b: Array) -> Array:
    """Return `a @ b`, from cuBLAS or NumPy's BLAS. On a GPU it returns before the work is done."""
    array_module = get_array_module(a, b)
    with get_device_context(a):
        return array_module.matmul(a, b)
