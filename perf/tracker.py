"""Times `run` against stock asv, and compares the values that they record.

    python perf/tracker.py [--commits N]

The project has 40 cases, from microseconds to milliseconds, and needs NumPy. Both tools use one
environment, created beforehand, and asv is given build commands that skip the dependencies.
"""

import argparse
import statistics
import time
from collections.abc import Collection
from pathlib import Path

import scratch

PACKAGE = """
import numpy
OPERATIONS = {"sort": numpy.sort, "log": numpy.log, "text": lambda x: str(x.tolist()), "max": max}
"""
SUITE = """
import numpy, subject
class Work:
    params = (list(subject.OPERATIONS), [25 * 2**k for k in range(10)])
    def setup(self, operation, size):
        self.x = numpy.random.default_rng(0).random(size)
    def time_it(self, operation, size):
        for _ in range(10):
            subject.OPERATIONS[operation](self.x)
"""


def time_tool(
    project: Path, *command: str, statuses: Collection[int] = (0,), expected_output: str = ""
) -> float:
    """Return the seconds that `command` takes; exit if its stdout lacks `expected_output`.

    That check is for commands whose exit status does not distinguish success from failure.
    """
    start = time.perf_counter()
    output = scratch.run_tool(project, *command, statuses=statuses)
    if expected_output not in output:
        raise SystemExit(f"{' '.join(command)} failed:\n{output}")
    return time.perf_counter() - start


def print_times(name: str, slipstream_seconds: float, asv_seconds: float) -> None:
    times = f"slipstream {slipstream_seconds:6.2f} s   asv {asv_seconds:6.2f} s"
    print(f"{name:24}{times}   {asv_seconds / slipstream_seconds:.1f}×")


def print_ratios(name: str, ratios: list[float]) -> None:
    low, median, high = statistics.quantiles(ratios, n=4)
    print(f"{name}: median {median:.3f}, quartiles {low:.3f} and {high:.3f}")


def read_values(project: Path, commits: int, *options: str) -> dict[str, list[float]]:
    """Return each case's value at every commit. They all run the same code."""
    cases_by_commit = [
        scratch.read_cases(project, f"v{number}", *options) for number in range(commits)
    ]
    return {
        name: [cases[name]["value"] for cases in cases_by_commit] for name in cases_by_commit[0]
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commits", type=int, default=3)
    commit_count = parser.parse_args().commits
    with scratch.create_temporary_project() as project:
        for number in range(commit_count):
            files = {
                "benchmarks/suite.py": SUITE,
                "src/subject/__init__.py": f"{PACKAGE}# {number}",
            }
            scratch.commit_files(project, scratch.NUMPY_PROJECT | files, tag=f"v{number}")
        asv_config = scratch.ASV_CONFIG_ARGUMENTS
        scratch.run_tool(project, "asv", "machine", "--yes")
        # Matches no benchmark, so it only creates the environment.
        scratch.run_tool(project, "asv", "run", "-b", "just-discover", *asv_config)

        for name, arguments, asv_options in [
            (f"run, {commit_count} commits", ["run", "ALL"], ["--record-samples"]),
            ("run, nothing missing", ["run", "ALL"], ["--skip-existing"]),
        ]:
            slipstream_seconds = time_tool(project, "slipstream", *arguments)
            asv_seconds = time_tool(project, "asv", *arguments, *asv_options, *asv_config)
            print_times(name, slipstream_seconds, asv_seconds)

        slipstream_values = read_values(project, commit_count)
        asv_values = read_values(project, commit_count, *asv_config)
        ratios = [
            statistics.median(samples) / statistics.median(asv_values[name])
            for name, samples in slipstream_values.items()
        ]
        print_ratios("slipstream / asv values", ratios)
        for tool, values in [("slipstream", slipstream_values), ("asv", asv_values)]:
            spreads = statistics.quantiles([max(v) / min(v) - 1 for v in values.values()], n=10)
            print(f"{tool}'s spread: median {spreads[4]:.1%}, ninth decile {spreads[8]:.1%}")


if __name__ == "__main__":
    main()
