"""Time `comment`, and `results push` and `pull` with a local remote against plain git.

    python perf/sharing.py [PROJECT ...]

PROJECT is as in publish.py. Without one, a synthetic history is generated.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from publish import generate_history, read_result_files, time_process

SLIPSTREAM = [sys.executable, "-m", "slipstream"]
REPEATS = 3
PLAIN_PUSH = (
    "git add -A && git -c user.name=Perf -c user.email=perf@example.com commit -m Results"
    " && git push ../plain.git main"
)


def time_comment(directory: Path, case_count: int) -> float:
    cases = [
        {"name": f"suite.time_{n // 50}({n % 50})", "unit": "seconds", "base": 1, "head": ratio}
        | {"ratio": ratio, "low": ratio - 0.01, "high": ratio + 0.01}
        | {"verdict": "regressed" if ratio > 1.02 else "unchanged"}
        for n in range(case_count)
        for ratio in [1 + n % 7 / 100]
    ]
    (directory / "r.json").write_text(
        json.dumps({"base": "a" * 40, "head": "b" * 40, "cases": cases})
    )
    command = [*SLIPSTREAM, "comment", "r.json", "--dry-run"]
    return statistics.median(time_process(command, directory)[0] for _ in range(REPEATS))


def time_push_and_pull(source: Path, work_directory: Path) -> dict[str, float]:
    project, plain = shutil.copytree(source, work_directory / "project"), work_directory / "plain"
    latest = max((files := read_result_files(project)), key=files.__getitem__)
    content = latest.read_bytes()
    latest.unlink()
    shutil.copytree(project / "results", plain)
    for command in (
        ["init", "--bare", "slipstream.git"],
        ["init", "--bare", "plain.git"],
        ["init", "-b", "main", "plain"],
        ["-C", "project", "remote", "add", "origin", "../slipstream.git"],
    ):
        subprocess.run(["git", *command], cwd=work_directory, check=True, capture_output=True)
    times = {}
    for label in ("push all", "push one more"):
        times[label] = time_process([*SLIPSTREAM, "results", "push"], project)[0]
        times[f"{label}, plain git"] = time_process(["sh", "-c", PLAIN_PUSH], plain)[0]
        for path in (latest, plain / latest.relative_to(project / "results")):
            path.write_bytes(content)
    shutil.rmtree(project / "results")
    for label in ("pull all", "pull nothing new"):
        times[label] = time_process([*SLIPSTREAM, "results", "pull"], project)[0]
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("projects", nargs="*", type=Path, metavar="PROJECT")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        for case_count in (50, 5000, 100_000):
            print(
                f"comment, {case_count:,} cases: {time_comment(Path(directory), case_count):.2f} s"
            )
        for source in options.projects or [generate_history(Path(directory, "synthetic"))]:
            times = defaultdict(list)
            for _ in range(REPEATS):
                with tempfile.TemporaryDirectory() as work_directory:
                    for label, seconds in time_push_and_pull(source, Path(work_directory)).items():
                        times[label].append(seconds)
            for label, samples in times.items():
                print(f"{source.name}, {label}: {statistics.median(samples):.2f} s")


if __name__ == "__main__":
    main()
