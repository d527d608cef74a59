"""Runs `slipstream changes` on result files, and converts its report to steps."""

import json
import math
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import scratch
from publish import write_history

from .histories import History, Step
from .peers import Detection
from .recorded import Recording


def detect_in_history(history: History) -> Detection:
    """Write `history` as stock asv's results. They record no hardware."""
    cases = defaultdict(list)
    for case, benchmark in enumerate(history.benchmarks):
        cases[benchmark].append(case)
    params = {benchmark: [list(map(str, members))] for benchmark, members in cases.items()}
    bounds = [history.values * (1 + sign * history.interval_widths / 2) for sign in (-1, 1)]
    columns = [history.values, *(np.where(np.isnan(bound), None, bound) for bound in bounds)]
    commit_rows = [
        {
            name: [column[members, index].tolist() for column in columns]
            for name, members in cases.items()
        }
        for index in range(history.values.shape[1])
    ]
    with tempfile.TemporaryDirectory() as directory:
        commits = write_history(project := Path(directory, "project"), params, commit_rows)
        entries, seconds = _run_changes(project)
    steps = {f"{benchmark}({case})": [] for case, benchmark in enumerate(history.benchmarks)}
    for entry in entries:
        steps[entry["name"]].append(_parse_step(entry, commits))
    return list(steps.values()), seconds


def detect_in_directory(results: Path, recordings: list[Recording]) -> list[list[list[Step]]]:
    """Return the steps of each row of each recording. With no repository, dates order commits."""
    with tempfile.TemporaryDirectory() as directory:
        config = scratch.format_config(results_dir=str(results.resolve()), branches=["main"])
        Path(directory, "asv.conf.json").write_text(config)
        entries, _ = _run_changes(Path(directory))
    measured = {(r.machine, r.environment, commit) for r in recordings for commit in r.commits}

    def select_steps(recording: Recording) -> list[list[Step]]:
        steps = defaultdict(list)
        for entry in (entry for entry in entries if entry["machine"] == recording.machine):
            # A series continues across environments, and the report names only its latest one.
            key = entry["machine"], entry["environment"], entry["commit"]
            is_own = entry["environment"] == recording.environment or key not in measured
            if is_own and entry["commit"] in recording.commits:
                steps[entry["name"]].append(entry)
        names = recording.case_names
        return [[_parse_step(entry, recording.commits) for entry in steps[name]] for name in names]

    return list(map(select_steps, recordings))


def _run_changes(project: Path) -> tuple[list[dict[str, Any]], float]:
    start = time.perf_counter()
    scratch.run_tool(project, "slipstream", "changes", "--all", "--json", "changes.json")
    seconds = time.perf_counter() - start
    return json.loads((project / "changes.json").read_text())["steps"], seconds


def _parse_step(entry: dict[str, Any], commits: list[str]) -> Step:
    """A drift counts as one step at its last commit, since the peers cannot report a range."""
    before, after = entry["before"], entry["after"]
    size = math.log(after / before) if before > 0 and after > 0 else 0.0
    return Step(commits.index(entry["commit"]), size)
