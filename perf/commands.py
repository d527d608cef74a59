"""Time every command on a small project and on a large one.

    python perf/commands.py [small] [large]

The benchmarks are trivial, so the times are Slipstream's overhead. Each command runs once, in
the order of a typical workflow, with this interpreter's packages.
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import scratch
from publish import generate_history


class ProjectSize(NamedTuple):
    """The dimensions of a generated project."""

    files: int  # source files in the package
    modules: int  # benchmark modules, each with one benchmark of ten cases
    commits: int  # commits in the stored history
    benchmarks: int  # benchmarks in the stored history, with six cases each
    tests: int  # test cases in the imported JUnit report


SIZES = {"small": ProjectSize(5, 1, 10, 5, 100), "large": ProjectSize(2000, 50, 1000, 250, 20_000)}
SUITE = """
import subject
class Work:
    params = list(range(10))
    def time_it(self, n):
        sum(range(200 * (subject.WORK if __name__.endswith("m0") and not n else 1)))
"""
EXISTING_ENV, ONE_CASE = ["-E", "existing"], ["-b", "m0.Work.time_it(0)"]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}


def populate_project(project: Path, size: ProjectSize) -> None:
    generate_history(project, size.commits, size.benchmarks)
    (project / "asv.conf.json").unlink()
    shutil.move(project / "results", project.with_name("other-results"))
    files = {f"src/subject/part{n}.py": f"VALUE = {n}\n" * 50 for n in range(size.files)}
    files |= {f"benchmarks/m{n}.py": SUITE for n in range(size.modules)}
    files |= {"benchmarks/__init__.py": "", "pyproject.toml": scratch.PYPROJECT}
    files |= {"asv.conf.json": scratch.format_config(branches=["main"])}
    for number, work in enumerate([1, 1, 1, 2, 2]):
        version = {"src/subject/__init__.py": f"WORK = {work}  # {number}\n"}
        scratch.commit_files(project, version if number else files | version, tag=f"v{number}")
    for command in (["init", "--bare", "../origin"], ["remote", "add", "origin", "../origin"]):
        subprocess.run(["git", *command], cwd=project, check=True, capture_output=True)
    rng = random.Random(0)
    tests = (
        f'<testcase classname="t" name="test_{n // 5}[{n % 5}]" time="{rng.expovariate(9):.3f}"/>'
        for n in range(size.tests)
    )
    (project / "junit.xml").write_text(f"<testsuite>{''.join(tests)}</testsuite>")


def list_commands() -> Iterator[tuple[str, list[str]]]:
    yield "--help", ["--help"]
    yield "init", ["init"]
    yield "merge, the whole history", ["merge", "../other-results"]
    yield "changes, no cache", ["changes"]
    yield "changes", ["changes"]
    yield "publish", ["publish"]
    yield "preview, until it serves", ["preview", "-p", "0"]
    yield "show", ["show"]
    yield "show --cost", ["show", "--cost"]
    yield "results push", ["results", "push"]
    yield "results pull, nothing new", ["results", "pull"]
    yield "run, one commit", ["run", "HEAD", *EXISTING_ENV]
    yield "run, nothing missing", ["run", "HEAD", *EXISTING_ENV]
    yield "run NEW, nothing new", ["run", "NEW", *EXISTING_ENV]
    yield "compare", ["compare", "v2", "v4", *EXISTING_ENV, "--json", "report.json"]
    yield "compare, one case", ["compare", "v2", "v4", *EXISTING_ENV, *ONE_CASE]
    yield "comment --dry-run", ["comment", "report.json", "--dry-run"]
    yield "profile", ["profile", "v2", "v4", *EXISTING_ENV, *ONE_CASE]
    yield "bisect, four commits", ["bisect", "v0", "v4", *EXISTING_ENV, *ONE_CASE]
    yield "import", ["import", "junit.xml", "--commit", "HEAD"]
    yield "certificates", ["certificates", "keys"]
    yield "scheduler, until it listens", ["scheduler", "--listen", "127.0.0.1:0"]


def time_command(project: Path, arguments: list[str]) -> float:
    start = time.perf_counter()
    if arguments[0] not in ("preview", "scheduler"):
        scratch.run_tool(project, "slipstream", *arguments, statuses=(0, 1))
        return time.perf_counter() - start
    command = [sys.executable, "-m", "slipstream", *arguments]
    with subprocess.Popen(command, cwd=project, **PIPES) as server:
        if not server.stdout.readline():
            raise SystemExit(f"{arguments[0]} did not start")
        seconds = time.perf_counter() - start
        server.terminate()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("sizes", nargs="*", default=list(SIZES), metavar="SIZE")
    for name in parser.parse_args().sizes:
        print(name, json.dumps(SIZES[name]._asdict()))
        with scratch.create_temporary_project() as project:
            populate_project(project, SIZES[name])
            for label, arguments in list_commands():
                print(f"  {label:30}{time_command(project, arguments):7.2f} s", flush=True)


if __name__ == "__main__":
    main()
