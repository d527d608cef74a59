"""Times Slipstream against stock asv on any asv project, and compares their cases and values.

    python perf/projects.py CONFIG BASE HEAD [-b REGEX] [-E ENV] [--for-asv JSON]

Each tool gets a new environment, created before timing starts. `run` includes the builds, and
`compare` uses the cached builds. asv runs twice, to show its run-to-run variation. The project
is not modified, but temporary copies of its config are written next to the original.
"""

import argparse
import contextlib
import json
import math
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import json5
import scratch
from tracker import print_ratios, print_times, time_tool

from slipstream.common.cases import expand_params, format_case_name
from slipstream.common.errors import InputError, WorkError
from slipstream.common.files import read_json
from slipstream.project.config import load_config
from slipstream.project.environments import load_environments
from slipstream.project.git import Repository

# A failed case or a regression is a valid result and does not abort the script.
SLIPSTREAM_STATUSES, ASV_STATUSES = (0, 1, 3), (0, 2)


@contextlib.contextmanager
def create_config_copy(original: Path, directory: Path, **settings: Any) -> Iterator[Path]:
    """Yield a copy of the config that writes to `directory`; other paths resolve as before."""
    paths = {key: str(directory / key) for key in ("env_dir", "results_dir", "html_dir")}
    with tempfile.NamedTemporaryFile("w", dir=original.parent, prefix=".", suffix=".json") as file:
        json.dump(read_json(original, json5.loads) | paths | settings, file)
        file.flush()
        yield Path(file.name)


def create_environment(config: Path, specs: list[str]) -> None:
    environments = load_environments(load_config(config), specs)
    if len(environments) > 1:
        raise InputError(f"choose one with -E: {', '.join(e.name for e in environments)}")
    environments[0].ensure_created()


def read_case_names(config: Path) -> set[str]:
    index = read_json(load_config(config).get_directory("results_dir") / "benchmarks.json")
    benchmarks = {name: entry for name, entry in index.items() if name != "version"}
    return {
        format_case_name(n, c)
        for n, entry in benchmarks.items()
        for c in expand_params(entry["params"])
    }


def read_values(work_directory: Path, config: Path, commits: list[str]) -> dict[str, float]:
    return {
        f"{name} at {commit[:8]}": case["value"]
        for commit in commits
        for name, case in scratch.read_cases(
            work_directory, commit, "--config", str(config)
        ).items()
        if case["value"] is not None
    }


def print_overlap(label: str, slipstream_names: set[str], asv_names: set[str]) -> None:
    common, unmatched = slipstream_names & asv_names, slipstream_names ^ asv_names
    print(f"{label}: {len(common)} in both, {len(unmatched) or 'none'} in only one")
    for name in sorted(unmatched):
        print(f"  only {'slipstream' if name in slipstream_names else 'asv'}: {name}")


def print_agreement(label: str, values: dict[str, float], baseline: dict[str, float]) -> None:
    ratios = {n: v / baseline[n] for n, v in values.items() if v * baseline.get(n, 0) > 0}
    if len(ratios) > 1:
        print_ratios(label, list(ratios.values()))
        furthest = max(ratios, key=lambda name: abs(math.log(ratios[name])))
        print(f"  furthest: {ratios[furthest]:.3f}, {furthest}")


def compare_tools(
    options: argparse.Namespace, work_directory: Path, stack: contextlib.ExitStack
) -> None:
    original = load_config(options.config).path
    slipstream_config = stack.enter_context(
        create_config_copy(original, work_directory / "slipstream")
    )
    repository = Repository(load_config(slipstream_config))
    commits = [repository.get_commit(name).hash for name in (options.base, options.head)]
    # asv would clone a remote repository into the project.
    asv_settings = {
        "repo": str(repository.path),
        "env_dir": str(work_directory / "env"),
        **options.for_asv,
    }
    asv_config, repeat_config = (
        stack.enter_context(create_config_copy(original, work_directory / name, **asv_settings))
        for name in ("asv", "asv-repeat")
    )
    for config in (slipstream_config, asv_config):
        create_environment(config, options.environment)
    scratch.run_tool(work_directory, "asv", "machine", "--yes", "--config", str(asv_config))
    (work_directory / "commits").write_text("\n".join(commits[::-1]))
    selection = [f"--bench={pattern}" for pattern in options.bench]
    selection += [f"--environment={spec}" for spec in options.environment]

    def time_slipstream(*command: str) -> float:
        return time_tool(
            work_directory,
            "slipstream",
            *command,
            f"--config={slipstream_config}",
            statuses=SLIPSTREAM_STATUSES,
        )

    def time_asv(*command: str, config: Path = asv_config, **checks: Any) -> float:
        checks = {"statuses": ASV_STATUSES} | checks
        return time_tool(work_directory, "asv", *command, f"--config={config}", **checks)

    run_arguments = ["run", f"HASHFILE:{work_directory / 'commits'}", *selection]
    print_times("run, 2 commits", time_slipstream(*run_arguments), time_asv(*run_arguments))
    time_asv(*run_arguments, config=repeat_config)
    slipstream_values, asv_values, repeat_values = (
        read_values(work_directory, c, commits)
        for c in (slipstream_config, asv_config, repeat_config)
    )
    print_times("publish", time_slipstream("publish"), time_asv("publish"))
    print_times(
        "compare, continuous",
        time_slipstream("compare", *commits, *selection),
        time_asv(
            "continuous",
            *commits,
            *selection,
            config=repeat_config,
            statuses=(0, 1, 2),
            expected_output="BENCHMARKS",
        ),
    )
    print_overlap(
        "cases in the suite", read_case_names(slipstream_config), read_case_names(asv_config)
    )
    print_overlap("values", set(slipstream_values), set(asv_values))
    print_agreement("slipstream / asv values", slipstream_values, asv_values)
    print_agreement("asv second / first run", repeat_values, asv_values)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("config", type=Path)
    parser.add_argument("base")
    parser.add_argument("head")
    parser.add_argument("-b", "--bench", action="append", default=[])
    parser.add_argument("-E", "--environment", action="append", default=[])
    help_text = "settings that stock asv needs instead of the project's"
    parser.add_argument("--for-asv", type=json.loads, default={}, metavar="JSON", help=help_text)
    options = parser.parse_args()
    with scratch.create_temporary_project() as work_directory, contextlib.ExitStack() as stack:
        work_directory.mkdir()
        try:
            compare_tools(options, work_directory, stack)
        except (InputError, WorkError) as error:
            sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
