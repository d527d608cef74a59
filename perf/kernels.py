"""Times slipkernels against NumPy or CuPy, and against PyTorch if it is installed.

    PYTHONPATH=src python perf/kernels.py [--device cpu|gpu] [--only REGEX] [--json FILE]

All arrays are float32. Errors are against float64, and relative for a reduction.
"""

import argparse
import importlib
import importlib.util
import json
import math
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import kernel_timers
import numpy
from kernel_timers import Calls

import slipkernels

Case = dict[str, Any]
SWEEP = [(2**k, 2 ** (24 - k)) for k in range(25)]
ODD_SHAPES = [(3, 5_000_011), (5_000_011, 3), (30_011, 557), (557, 30_011), (300_007, 50)]
ODD_SHAPES += [(1000, 1000), (1501, 333), (5000, 3), (100, 100)]
# (batch, steps, inputs, hidden units). The first two are the sizes in benchmarks/lstm.py.
LSTMS = [(16, 16, 32, 64), (128, 32, 256, 512), (1, 100, 64, 128), (32, 50, 100, 200)]
LSTMS += [(64, 50, 256, 256), (20, 35, 650, 650)]
# (group, baseline, minimum total speedup, minimum speedup in the worst case)
TARGETS = {
    "cpu": [
        *((f"{name} sweep", "numpy", 4, 1 / 1.1) for name in ("sum", "norm")),
        *((f"{name} odd shapes", "numpy", 4, 1 / 1.1) for name in ("sum", "norm")),
        *((f"lstm {size}", "phased", 1.5, 1.5) for size in ("narrow", "wide")),
    ],
    "gpu": [
        ("sum sweep", "cupy", 10, 1 / 1.05),
        ("sum sweep", "floor", 1 / 1.4, 0),
        ("sum sweep", "torch", 0, 1 / 1.05),
        *(("sum odd shapes", baseline, 0, 1 / 1.05) for baseline in ("cupy", "torch")),
        *((f"lstm {size}", "phased", 4, 4) for size in ("narrow", "wide")),
        ("lstm narrow", "torch", 2, 2),
        ("lstm wide", "torch", 1, 1),
    ],
}
MAX_ERROR = 1e-5


class KernelBenchmark:
    """Measures groups of cases on one device."""

    def __init__(self, device: str) -> None:
        self.on_gpu = device == "gpu"
        self.xp = importlib.import_module("cupy" if self.on_gpu else "numpy")
        self.torch = importlib.import_module("torch") if importlib.util.find_spec("torch") else None
        if self.torch and self.on_gpu and not self.torch.cuda.is_available():
            self.torch = None
        if self.torch:
            self.torch.set_grad_enabled(False)
            self.torch.backends.cudnn.allow_tf32 = False  # as in CuPy
        self.elements = self.xp.asarray(numpy.random.default_rng(0).random(2**24, numpy.float32))
        self.kernel_timer = self.call_timer = kernel_timers.time_in_batches
        if self.on_gpu:
            gpu = kernel_timers.GpuTimer(self.xp)
            self.kernel_timer, self.call_timer = gpu.time_cold_cache, gpu.time_until_idle
            self.bytes_per_second = gpu.measure_bandwidth()

    def get_groups(self) -> dict[str, Iterator[Case]]:
        """Return a lazy iterator per group; iterating runs the measurements."""
        narrow = [sizes for sizes in LSTMS if sizes[-1] <= 256]
        groups = {
            "sum sweep": self.measure_reductions("sum", SWEEP),
            "sum odd shapes": self.measure_reductions("sum", ODD_SHAPES),
            "norm sweep": self.measure_reductions("norm", SWEEP),
            "norm odd shapes": self.measure_reductions("norm", ODD_SHAPES),
            "mean odd shapes": self.measure_reductions("mean", ODD_SHAPES),
            "max odd shapes": self.measure_reductions("max", ODD_SHAPES),
            "matmul": self.measure_matmuls(),
            "lstm narrow": self.measure_lstms(narrow),
            "lstm wide": self.measure_lstms([sizes for sizes in LSTMS if sizes not in narrow]),
        }
        if self.on_gpu:
            return groups | {
                "sum with Python": self.measure_reductions("sum", ODD_SHAPES, self.call_timer)
            }
        return groups | {
            "lstm after BLAS": self.measure_lstms(LSTMS, kernel_timers.time_alternating)
        }

    def get_array(self, *shape: int) -> Any:
        return self.elements[: math.prod(shape)].reshape(shape)

    def measure_reductions(
        self, name: str, shapes: list[tuple[int, int]], timer: Callable[[Calls], Any] | None = None
    ) -> Iterator[Case]:
        baseline = self.xp.linalg.norm if name == "norm" else getattr(self.xp, name)
        for axis, shape in ((axis, shape) for axis in (0, 1) for shape in shapes):
            x = self.get_array(*shape)
            call = partial(getattr(slipkernels, name), x, axis=axis)
            calls: Calls = {"slipkernels": call, self.xp.__name__: partial(baseline, x, axis=axis)}
            if self.torch:
                torch_functions = {"norm": self.torch.linalg.vector_norm, "max": self.torch.amax}
                function = torch_functions.get(name) or getattr(self.torch, name)
                calls["torch"] = partial(function, self.torch.from_dlpack(x), dim=axis)
            seconds = (timer or self.kernel_timer)(calls)
            expected = baseline(x.astype(float), axis=axis)
            if self.on_gpu:
                seconds["floor"] = 4 * (x.size + expected.size) / self.bytes_per_second
            error = float((abs(call() - expected) / (expected + 1e-30)).max())
            yield {"case": f"{shape} axis {axis}", "seconds": seconds, "error": error}

    def measure_matmuls(self) -> Iterator[Case]:
        for size in (128, 1024, *[4096] * self.on_gpu):
            a = self.get_array(size, size)
            calls = {
                module.__name__: partial(module.matmul, a, a) for module in (slipkernels, self.xp)
            }
            yield {"case": str(size), "seconds": self.kernel_timer(calls)}

    def measure_lstms(
        self, size_list: list[tuple[int, ...]], timer: Callable[[Calls], Any] | None = None
    ) -> Iterator[Case]:
        for sizes in size_list:
            batch, steps, inputs, hidden = sizes
            shapes = [(batch, steps, inputs), (inputs + hidden, 4 * hidden), (4 * hidden,)]
            x, weights, bias = (self.get_array(*shape) - 0.5 for shape in shapes)
            arrays = x, weights * hidden**-0.5, bias
            call = partial(slipkernels.lstm, *arrays)
            calls: Calls = {"slipkernels": call, "phased": partial(_run_phased, *arrays)}
            if self.torch and not timer:
                tensor = self.torch.from_dlpack(x)
                model = self.torch.nn.LSTM(inputs, hidden, batch_first=True).to(tensor.device)
                calls["torch"] = partial(model, tensor)
            seconds = (timer or self.call_timer)(calls)
            error = float(abs(call() - _run_phased(*(a.astype(float) for a in arrays))).max())
            yield {"case": str(sizes), "seconds": seconds, "error": error}


def _run_phased(*arrays: Any) -> Any:
    return slipkernels.LstmPass(*arrays).run()


def format_summary(device: str, group: str, cases: list[Case]) -> Iterator[str]:
    """Yield the summary lines of `group`: totals, speedups and whether each target is met."""
    rows = [case["seconds"] for case in cases]
    slipkernels_total = sum(row["slipkernels"] for row in rows)
    error = max(case.get("error", 0) for case in cases)
    verdict = "" if error <= MAX_ERROR else ": MISSED"
    error_text = f", error {error:.1e}{verdict}" if error else ""
    yield f"{group}: {1e3 * slipkernels_total:.3f} ms{error_text}"
    targets = {
        baseline: min_speedups for name, baseline, *min_speedups in TARGETS[device] if name == group
    }
    for baseline in dict.fromkeys([*list(rows[0])[1:], *targets]):
        if baseline not in rows[0]:
            yield f"    {baseline}: not measured"
            continue
        total = sum(row[baseline] for row in rows)
        speedup = total / slipkernels_total
        worst_speedup = min(row[baseline] / row["slipkernels"] for row in rows)
        line = f"    {baseline}: {1e3 * total:.3f} ms, speedup {speedup:.2f}"
        line += f", worst case {worst_speedup:.2f}"
        if baseline in targets:
            is_met = speedup >= targets[baseline][0] and worst_speedup >= targets[baseline][1]
            line += ": {} {:.2f} and {:.2f}".format(
                "met" if is_met else "MISSED", *targets[baseline]
            )
        yield line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--only", default="", help="time only groups that match this regex")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    records, lines = [], []
    for group, measurements in KernelBenchmark(options.device).get_groups().items():
        if not re.search(options.only, group):
            continue
        cases = []
        for case in measurements:
            cases.append({"group": group} | case)
            times = (f"{name} {1e6 * t:10.1f} µs" for name, t in case["seconds"].items())
            print(f"{group:17}{case['case']:24}", *times, sep="  ", flush=True)
        records += cases
        lines += format_summary(options.device, group, cases)
        if options.json:  # after each group, in case the time runs out
            report = {"device": options.device, "cases": records, "summary": lines}
            options.json.write_text(json.dumps(report, indent=1))
    print(f"\nTotals on the {options.device.upper()}:", *lines, sep="\n")


if __name__ == "__main__":
    main()
