"""What a test needs of the machine. Each function skips, with a reason, where it is absent."""

import functools
import os
import shutil
import subprocess
import sys

import pytest

NO_GPU = "needs a GPU"
REPORT_DEVICES = """
import ctypes
cuda, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
cuda.cuInit(0), cuda.cuDeviceGetCount(ctypes.byref(count))
print(count.value)
"""


@functools.cache
def _count_gpus():
    process = subprocess.run([sys.executable, "-c", REPORT_DEVICES], capture_output=True, text=True)
    return int(process.stdout or 0)


def require_gpu():
    if not _count_gpus():
        pytest.skip(NO_GPU)
    return pytest.importorskip("cupy", reason=f"{NO_GPU} and CuPy")


def require_compiler():
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("needs g++ on Linux")


def find_cuda_headers():
    pathfinder = pytest.importorskip("cuda.pathfinder", reason="needs the CUDA headers")
    return pathfinder.find_nvidia_header_directory("cudart") or pytest.skip("needs cuda.h")


def find_program(name):
    path = f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"
    return shutil.which(name, path=path) or pytest.skip(f"needs {name}")


def require_root():
    if sys.platform != "linux" or os.geteuid():
        pytest.skip("needs root on Linux, for namespaces")


def require_dask():
    return pytest.importorskip("distributed", reason="needs the fleet extra")


def find_browser():
    names = ["chromium", "chromium-browser", "google-chrome"]
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip("needs Chromium")
