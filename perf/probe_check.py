"""Checks the probe's GPU times against cupyx.profiler.benchmark. It needs a GPU and CuPy.

    python perf/probe_check.py [--json FILE]

Both time the same unedited function. Exits with 1 if they disagree.
"""

import argparse
import json
import math
import runpy
import statistics
import tempfile
from pathlib import Path

import scratch
from cupyx.profiler import benchmark

SUITE = """
import functools
import cupy

params, repeat = [256, 1024, 4096, 8192], 25
number = 1  # cupyx also waits for the GPU after every call

@functools.cache
def matrix(size):
    return cupy.ones((size, size), "float32")

def time_matmul(size):
    matrix(size) @ matrix(size)

def time_add(size):
    matrix(size) + 1
"""
# Times vary by 10% or more between processes, and Slipstream's value includes the latency of
# synchronization.
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 0.15, 25e-6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        project = Path(directory)
        config = scratch.format_config(build_command=[], install_command=[])
        files = {"benchmarks/__init__.py": "", "benchmarks/suite.py": SUITE}
        scratch.commit_files(project, files | {"asv.conf.json": config})
        scratch.run_tool(project, "slipstream", "run", "-E", "existing")
        cases = scratch.read_cases(project)
        suite = runpy.run_path(str(project / "benchmarks/suite.py"))

    records = []
    for function in ("time_matmul", "time_add"):
        for size in suite["params"]:
            reference = benchmark(suite[function], (size,), n_repeat=50, n_warmup=10)
            launch, device = map(statistics.median, (reference.cpu_times, reference.gpu_times[0]))
            case = cases[f"suite.{function}({size})"]
            for field, expected in [("value", device), ("launch", launch), ("device", device)]:
                actual = math.nan if case[field] is None else case[field]
                agrees = bool(
                    abs(actual - expected) <= RELATIVE_TOLERANCE * expected + ABSOLUTE_TOLERANCE
                )
                records.append([case["name"], field, case[field], float(expected), agrees])
                times = f"slipstream {1e6 * actual:9.1f} µs, cupyx {1e6 * expected:9.1f} µs"
                print(f"{case['name']:26}{field:8}{times}{'' if agrees else '  DISAGREE'}")
    if options.json:
        options.json.write_text(json.dumps(records))
    return 0 if all(record[-1] for record in records) else 1


if __name__ == "__main__":
    raise SystemExit(main())
