"""The kernels compile for real devices, and the emulator detects injected faults."""

import re
import sys

import numpy
import pytest

import needs
import slipkernels
from fakes import emulated_cupy
from kernel_variants import REDUCE_VARIANTS, get_kernel_specs
from slipkernels import _cuda, _lstm_gpu, _lstm_plan, _reduce_gpu

parametrize_architecture = pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])


def isolate_source(kernel, index):
    """Return the source of `kernel` in a namespace, so that variants can share one program."""
    source = (
        f"#define {kernel.name} variant{index}\nnamespace n{index} {{\n{kernel.get_source()}}}\n"
    )
    return source + "".join(f"#undef {name}\n" for name in [kernel.name, *dict(kernel.macros)])


def compile_without_spills(source, architecture):
    """Compile with the options that CuPy adds, and return the PTX."""
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc", reason="needs the NVRTC compiler")
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    options = f"-arch={architecture} -std=c++17 -ftz=true --ptxas-options=-v --no-cache"
    (status,) = nvrtc.nvrtcCompileProgram(program, 5, options.encode().split())
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", log.decode())) == {"0"}, (
        log.decode()
    )
    ptx = bytearray(nvrtc.nvrtcGetPTXSize(program)[1])
    nvrtc.nvrtcGetPTX(program, ptx)
    nvrtc.nvrtcDestroyProgram(program)
    return ptx.decode()


@parametrize_architecture
@pytest.mark.parametrize("variant", REDUCE_VARIANTS, ids=lambda variant: str(tuple(variant)))
def test_reduction_kernels_compile_without_spills_and_use_vector_loads(variant, architecture):
    kernels = get_kernel_specs(variant)
    # Compile as one program: NVRTC startup is a quarter of the time for a small kernel.
    source = "".join(map(isolate_source, kernels, range(len(kernels))))
    _, *entries = compile_without_spills(source, architecture).split(".entry")
    assert len(entries) == len(kernels)
    for ptx in entries:
        loads = re.findall(r"ld\.global\S*?(?:\.v(\d))?\.[a-z](\d\d)\s", ptx)
        assert {int(count or 1) * int(bits) // 8 for count, bits in loads} == {variant.load_bytes}


@parametrize_architecture
@pytest.mark.parametrize("itemsize", [4, 8])
def test_lstm_kernels_compile_without_spills(itemsize, architecture):
    for rows in _lstm_plan.ROWS_PER_THREAD_OPTIONS[itemsize]:
        source = _lstm_plan.make_kernel_spec("run_all_steps", itemsize, rows).get_source()
        ptx = compile_without_spills(source, architecture)
        assert re.findall(r"\.entry (\w+)", ptx) == ["run_all_steps", "run_one_step"]


@pytest.fixture
def is_fault_detected(monkeypatch):
    """Return a function that injects a fault into the CUDA source and reports if a check fails."""
    needs.require_compiler()
    monkeypatch.setitem(sys.modules, "cupy", emulated_cupy)
    get_source = _cuda.KernelSpec.get_source

    def clear_kernel_caches():
        _cuda.compile_kernel.cache_clear()
        _reduce_gpu._get_reducer.cache_clear()
        _lstm_gpu._get_all_steps_launcher.cache_clear()

    def inject_fault(correct, faulty, is_correct):
        assert is_correct()
        monkeypatch.setattr(
            _cuda.KernelSpec, "get_source", lambda k: get_source(k).replace(correct, faulty)
        )
        clear_kernel_caches()
        try:
            return not all(is_correct() for _ in range(3))  # once per warp order
        except emulated_cupy.KernelFault:
            return True

    yield inject_fault
    clear_kernel_caches()


@pytest.mark.parametrize(
    ("correct", "faulty"),
    [
        ("__syncthreads();", ""),
        ("__syncthreads();", "if (rank < offset) __syncthreads();"),
        ("0xffffffffu", "0x0000ffffu"),
        ("rank < 2 * offset", "rank < offset + 8"),
        ("(step < step_count)", "(step <= step_count)"),
        ("iterator.offset)", "iterator.offset / 2)"),
    ],
    ids=["no barrier", "divergent", "shuffle mask", "unwritten shared", "bounds", "misaligned"],
)
def test_emulator_detects_fault_in_reduction(is_fault_detected, correct, faulty):
    x = emulated_cupy.asarray(numpy.ones((3, 4000), numpy.float32))
    assert is_fault_detected(correct, faulty, lambda: slipkernels.sum(x, 1).tolist() == [4000] * 3)


@pytest.mark.parametrize(
    ("correct", "faulty"),
    [
        ("arrived < count;", "arrived < 0;"),
        ("barrier_count % 2", "0"),
        ("sums[r];\n            __syncthreads();", "sums[r];"),
        ("r * BLOCK_SIZE + threadIdx.x", "r * BLOCK_SIZE + threadIdx.x + 2"),
    ],
    ids=["no group barrier", "single buffer", "no barrier", "past shared memory"],
)
def test_emulator_detects_fault_in_lstm(is_fault_detected, correct, faulty):
    rng = numpy.random.default_rng(0)
    arrays = [rng.uniform(-0.2, 0.2, shape) for shape in [(1, 6, 2), (130, 512), 512]]
    on_device, expected = list(map(emulated_cupy.asarray, arrays)), slipkernels.lstm(*arrays)
    assert is_fault_detected(
        correct, faulty, lambda: numpy.allclose(slipkernels.lstm(*on_device), expected)
    )
