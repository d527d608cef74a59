"""Time `slipstream publish` against `asv publish`: cold, incremental, and on a 10x history.

    python perf/publish.py [PROJECT ...] [--repeats N] [--without-asv]

PROJECT is a directory with an asv.conf.json, its `results`, and a repository whose main branch
has the measured commits. It is copied, not modified. Without one, a synthetic history is
generated.
"""

import argparse
import compileall
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import slipstream

CONFIG = {"version": 1, "project": "p", "repo": ".", "branches": ["main"]}
CONFIG |= {"environment_type": "virtualenv"}
SLIPSTREAM, ASV = ([sys.executable, "-m", tool, "publish"] for tool in ("slipstream", "asv"))


def time_process(command: list[str], directory: Path) -> tuple[float, float]:
    """Run `command` and return its wall time in seconds and its peak memory in MB."""
    start = time.perf_counter()
    quiet = dict.fromkeys(["stdout", "stderr"], subprocess.DEVNULL)
    _, status, usage = os.wait4(subprocess.Popen(command, cwd=directory, **quiet).pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed in {directory}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def clear_outputs(directory: Path) -> None:
    for name in ("html", "env"):
        shutil.rmtree(directory / name, ignore_errors=True)


def create_repository(directory: Path, dates: list[int]) -> list[str]:
    """Create a repository with a commit at each of `dates` (in ms), and return the hashes."""
    directory.mkdir()
    (directory / "asv.conf.json").write_text(json.dumps(CONFIG))
    subprocess.run(["git", "init", "-q", "-b", "main"], cwd=directory, check=True)
    script = "".join(
        f"commit refs/heads/main\ncommitter P <p@example.com> {date // 1000} +0000\ndata 0\n"
        for date in dates
    )
    subprocess.run(
        ["git", "fast-import", "--quiet"], cwd=directory, input=script.encode(), check=True
    )
    listing = ["git", "rev-list", "--reverse", "main"]
    return subprocess.check_output(listing, cwd=directory, text=True).split()


def write_json(path: Path, content: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def write_history(
    directory: Path, params: dict[str, list[list[str]]], commit_rows: list[dict[str, list[Any]]]
) -> list[str]:
    """Create a project with a commit for each of `commit_rows`, and return the hashes.

    `params` and each item of `commit_rows` are keyed by benchmark. A row has three lists: the
    cases' values, and the lower and upper bounds of their confidence intervals.
    """
    dates = [1_700_000_000_000 + 3_600_000 * n for n in range(len(commit_rows))]
    hashes = create_repository(directory, dates)
    entry = {"unit": "seconds", "version": "1", "param_names": ["n"], "code": ""}
    suite = {name: entry | {"name": name, "params": params[name]} for name in params}
    write_json(directory / "results/benchmarks.json", suite | {"version": 2})
    write_json(directory / "results/box/machine.json", {"machine": "box", "version": 1})
    columns = ["result", "params", "version", "stats_ci_99_a", "stats_ci_99_b"]
    for commit, date, cells in zip(hashes, dates, commit_rows, strict=True):
        rows = {name: [row[0], params[name], "1", *row[1:]] for name, row in cells.items()}
        header = {"commit_hash": commit, "date": date, "env_name": "env", "python": "3.11"}
        header |= {"params": {"machine": "box"}, "requirements": {}, "env_vars": {}, "version": 2}
        content = header | {"result_columns": columns, "results": rows, "durations": {}}
        write_json(directory / f"results/box/{commit[:8]}-env.json", content)
    return hashes


def generate_history(directory: Path, commits: int = 300, benchmarks: int = 250) -> Path:
    rng, params = random.Random(0), [list(map(str, range(6)))]
    levels = {f"suite.time_{n}": rng.lognormvariate(-8, 2) for n in range(benchmarks)}
    commit_rows: list[dict[str, list[Any]]] = [{} for _ in range(commits)]
    for rows in commit_rows:
        for name in levels:
            levels[name] *= rng.lognormvariate(0, 0.2) if rng.random() < 0.005 else 1
            values = [levels[name] * rng.lognormvariate(0, 0.02) for _ in params[0]]
            rows[name] = [[value * factor for value in values] for factor in (1, 0.98, 1.02)]
    write_history(directory, dict.fromkeys(levels, params), commit_rows)
    return directory


def read_result_files(project: Path) -> dict[Path, tuple[int, str]]:
    """Return the date and commit hash of each result file."""
    paths = (p for p in project.glob("results/*/*.json") if p.name != "machine.json")
    contents = ((path, json.loads(path.read_bytes())) for path in paths)
    return {path: (content["date"], content["commit_hash"]) for path, content in contents}


def repeat_history(project: Path, directory: Path, times: int) -> Path:
    """Create a project in `directory` that repeats the history of `project` `times` times."""
    files = read_result_files(project)
    commits = sorted(set(files.values()))
    period = commits[-1][0] - commits[0][0] + 1000
    keys = [
        (date + repetition * period, commit)
        for repetition in range(times)
        for date, commit in commits
    ]
    hashes = dict(zip(keys, create_repository(directory, [date for date, _ in keys]), strict=True))
    write_json(
        directory / "results/benchmarks.json",
        json.loads((project / "results/benchmarks.json").read_bytes()),
    )
    for number, (path, (date, commit)) in enumerate(files.items()):
        content = json.loads(path.read_bytes())
        for shifted_date in range(date, date + times * period, period):
            overrides = {"date": shifted_date, "commit_hash": hashes[shifted_date, commit]}
            name = f"{overrides['commit_hash'][:8]}-{number}.json"
            write_json(directory / "results" / path.parent.name / name, content | overrides)
    return directory


def time_index_page(project: Path, repeats: int) -> float | None:
    """Return the seconds from opening the index page until its list responds to a search."""
    if not (path := shutil.which("chromium") or shutil.which("google-chrome")):
        return None
    from playwright.sync_api import sync_playwright

    time_process(SLIPSTREAM, project)
    times = []
    with sync_playwright() as playwright_api:
        browser = playwright_api.chromium.launch(executable_path=path)
        for _ in range(repeats):
            page = browser.new_page()
            start = time.perf_counter()
            page.goto((project / "html/index.html").as_uri())
            page.fill("#search", "no such benchmark")
            page.wait_for_selector("tbody tr", state="detached")
            times.append(time.perf_counter() - start)
            page.close()
    return statistics.median(times)


def measure_project(project: Path, repeats: int, with_asv: bool) -> None:
    files = read_result_files(project)
    newest = [path for path, key in files.items() if key == max(files.values())]
    large_project = repeat_history(project, project.with_name("larger"), 10)
    samples: dict[str, list[tuple[float, float]]] = {}

    def record_sample(name: str, command: list[str], directory: Path) -> None:
        samples.setdefault(name, []).append(time_process(command, directory))

    for _ in range(repeats):
        clear_outputs(project)
        record_sample("cold", SLIPSTREAM, project)
        clear_outputs(project)
        for path in newest:
            path.rename(path.with_suffix(".later"))
        time_process(SLIPSTREAM, project)
        for path in newest:
            path.with_suffix(".later").rename(path)
        record_sample("one more commit", SLIPSTREAM, project)
        clear_outputs(large_project)
        record_sample("ten times, cold", SLIPSTREAM, large_project)
        if with_asv:
            clear_outputs(project)
            record_sample("asv", ASV, project)
    cold = statistics.median(seconds for seconds, _ in samples["cold"])
    for name, measurements in samples.items():
        seconds, memory = map(statistics.median, zip(*measurements, strict=True))
        print(f"  {name:16} {seconds:7.2f} s {seconds / cold:6.2f} of cold {memory:6.0f} MB")
    if load_seconds := time_index_page(project, repeats):
        print(f"  {'front page':16} {load_seconds:7.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("projects", nargs="*", type=Path, metavar="PROJECT")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--without-asv", action="store_true")
    options = parser.parse_args()
    # pip precompiles asv, but not an editable install.
    compileall.compile_dir(Path(slipstream.__file__).parent, quiet=1)
    for source in options.projects or [None]:
        print(source or "a synthetic history")
        with tempfile.TemporaryDirectory() as temporary:
            directory = Path(temporary, "project")
            project = shutil.copytree(source, directory) if source else generate_history(directory)
            measure_project(project, options.repeats, not options.without_asv)


if __name__ == "__main__":
    main()
