"""Scores `compare` against `asv continuous`, and `bisect` against `asv find`, on known changes.

    python perf/verdicts.py [--trials N] [--seed N] [--busy] [--without-asv]

Each of 36 cases repeats an operation 100 times. One commit changes that count in twelve of them,
and another changes only a comment. A trial compares both with their base, with builds cached.
"""

import argparse
import contextlib
import json
import random
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import scratch

COUNTS = [103, 103, 103, 105, 105, 105, 110, 110, 130, 200, 95, 80]
SIZES = [1, 4, 16, 64]
# By module and benchmark: expressions for the input of size n and for the operation on it.
OPERATIONS = {
    "arrays": {
        "fft": ("random(32 * n)", "numpy.fft.rfft(x)"),
        "matmul": ("random((4 * n, 32))", "x.T @ x"),
        "mask": ("random(200 * n)", "x[x > 0.5]"),
        "argsort": ("random(50 * n)", "x.argsort()"),
    },
    "text": {
        "hash": ("bytes(1000 * n)", "hashlib.sha256(x).digest()"),
        "inflate": ("zlib.compress(str(random(10 * n).tolist()).encode())", "zlib.decompress(x)"),
        "split": ("'some short words ' * 8 * n", "'-'.join(x.upper().split())"),
    },
    "objects": {
        "count": ("[i % 17 for i in range(20 * n)]", "collections.Counter(x)"),
        "copy": ("[[i] for i in range(n)]", "copy.deepcopy(x)"),
    },
}
PACKAGE = """
import collections, copy, hashlib, zlib
import numpy
def make(name, n):
    random = numpy.random.default_rng(0).random
    return {{{inputs}}}[name]()
def repeat(name, n, x):
    operation = {{{operations}}}[name]
    for _ in range(COUNTS[name, n]):
        operation(x)
"""
BENCHMARK = """
class {name}:
    params = {sizes}
    def setup(self, n):
        self.x = subject.make("{name}", n)
    def time_it(self, n):
        subject.repeat("{name}", n, self.x)
"""
CASES = {
    f"{module}.{name}.time_it({size})": (name, size)
    for module, names in OPERATIONS.items()
    for name in names
    for size in SIZES
}
SIGNS = {"regressed": 1, "improved": -1, "+": 1, "-": -1}


def make_history(project: Path, counts: dict[str, int]) -> None:
    """Commit v0 to v7. v5 introduces the changed `counts`, and v3 fails to build."""
    operations = {
        name: expressions for names in OPERATIONS.values() for name, expressions in names.items()
    }
    files = {
        f"benchmarks/{module}.py": "import subject\n"
        + "".join(BENCHMARK.format(name=name, sizes=SIZES) for name in names)
        for module, names in OPERATIONS.items()
    }
    for number in range(8):
        package = PACKAGE.format(
            inputs=", ".join(
                f"{name!r}: lambda: {expressions[0]}" for name, expressions in operations.items()
            ),
            operations=", ".join(
                f"{name!r}: lambda x: {expressions[1]}" for name, expressions in operations.items()
            ),
        )
        table = {
            case: counts.get(name, 100) if number >= 5 else 100 for name, case in CASES.items()
        }
        files["src/subject/__init__.py"] = f"{package}COUNTS = {table}  # {number}\n"
        files["setup.py"] = (
            "raise SystemExit(1)" if number == 3 else "__import__('setuptools').setup()"
        )
        scratch.commit_files(project, scratch.NUMPY_PROJECT | files, tag=f"v{number}")


def compare_with_slipstream(project: Path, head: str) -> dict[str, str]:
    scratch.run_tool(
        project, "slipstream", "compare", "v0", head, "--json", "report.json", statuses=(0, 1)
    )
    cases = json.loads((project / "report.json").read_text())["cases"]
    return {case["name"]: case["verdict"] for case in cases}


def compare_with_asv(project: Path, head: str, *options: str) -> dict[str, str]:
    shutil.rmtree(project / "asv-results", ignore_errors=True)
    output = scratch.run_tool(
        project,
        "asv",
        "continuous",
        *scratch.ASV_CONFIG_ARGUMENTS,
        *options,
        "v0",
        head,
        statuses=(0, 1),
    )
    rows = re.findall(r"^\| ([-+]) .*\| (\S+) *\|$", output, re.MULTILINE)
    return {name: symbol for symbol, name in rows}


class Score:
    """The accuracy and wall times of one tool, accumulated over trials."""

    def __init__(self) -> None:
        self.counts = Counter[str]()
        self.seconds: dict[str, list[float]] = {"changed": [], "unchanged": []}

    def add_comparison(
        self, verdicts: dict[str, str], counts: dict[str, int], seconds: float
    ) -> None:
        expected = {name: 1 if count > 100 else -1 for name, count in counts.items()}
        flagged = {name: SIGNS[verdict] for name, verdict in verdicts.items() if verdict in SIGNS}
        detected = len(flagged.items() & expected.items())
        self.counts.update(planted=len(expected), found=detected, cases=len(CASES))
        self.counts["comparisons with a false alarm"] += len(flagged) > detected
        self.counts["changes called unchanged"] += sum(
            verdicts.get(n) == "unchanged" for n in expected
        )
        self.counts["inconclusive"] += list(verdicts.values()).count("inconclusive")
        self.seconds["changed" if counts else "unchanged"].append(seconds)

    def __str__(self) -> str:
        times = [f"{kind} {statistics.median(s):.1f} s" for kind, s in self.seconds.items()]
        return ", ".join([*(f"{name} {n}" for name, n in self.counts.items()), *times])


@contextlib.contextmanager
def run_background_load() -> Iterator[None]:
    """Run a process that loads one core and the memory bus, in bursts of random length."""
    code = """
import random, time
while True:
    end = time.time() + random.uniform(0, 0.3)
    while time.time() < end:
        bytearray(b"x" * 2**25)
    time.sleep(random.uniform(0, 0.03))
"""
    with subprocess.Popen([sys.executable, "-c", code]) as process:
        try:
            yield
        finally:
            process.kill()


def time_bisection(project: Path, case: str, include_asv: bool) -> None:
    culprit = subprocess.check_output(["git", "-C", project, "rev-parse", "v5"], text=True)[:8]
    commands = [["slipstream", "bisect", "v0", "v7", "-b", case]]
    commands += [
        ["asv", "find", *scratch.ASV_CONFIG_ARGUMENTS, "v0..v7", re.escape(case)]
    ] * include_asv
    for command in commands:
        start = time.perf_counter()
        last_line = scratch.run_tool(project, *command, statuses=(0, 1, 3)).strip().splitlines()[-1]
        seconds, result = time.perf_counter() - start, "named" if culprit in last_line else "missed"
        print(f"{' '.join(command[:2])}: {result} the commit, in {seconds:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--busy", action="store_true", help="add background CPU and memory load")
    parser.add_argument("--without-asv", action="store_true")
    options = parser.parse_args()
    counts = dict(
        zip(random.Random(options.seed).sample(list(CASES), len(COUNTS)), COUNTS, strict=True)
    )
    tools = {"slipstream": compare_with_slipstream} | (
        {} if options.without_asv else {"asv": compare_with_asv}
    )
    scores = {tool: Score() for tool in tools}
    heads = {"v5": counts, "v1": {}}
    with scratch.create_temporary_project() as project, contextlib.ExitStack() as stack:
        make_history(project, counts)
        scratch.run_tool(project, "asv", "machine", "--yes")
        for head in heads:
            scratch.run_tool(
                project, "slipstream", "compare", "v0", head, "--budget=0", statuses=[3]
            )
            if "asv" in tools:
                compare_with_asv(project, head, "--quick", "-b", "count")
        if options.busy:
            stack.enter_context(run_background_load())
        for _ in range(options.trials):
            for head, changed in heads.items():
                for tool, compare in tools.items():
                    start = time.perf_counter()
                    verdicts = compare(project, head)
                    scores[tool].add_comparison(verdicts, changed, time.perf_counter() - start)
        print(*(f"{tool}: {score}" for tool, score in scores.items()), sep="\n", flush=True)
        time_bisection(project, next(n for n in counts if counts[n] == 110), "asv" in tools)


if __name__ == "__main__":
    main()
