"""Counts the steps that Slipstream, asv and Apache Otava miss or falsely report.

    python perf/steps.py [--scenarios NAME ...]     steps injected into simulated noise
    python perf/steps.py --results DIR [--pool]     into the noise of an asv results directory

Each history gets steps of 3% to 100%, up or down, and one commit that slows every case by 10%.
A step is found if one of its sign is reported within two points. Any other reported step is
false, unless it is under 2% or reverts within twelve points. Every tool has its default settings.

--results takes the noise from the machine and environment with the most commits. It also counts
the unmistakable steps that each tool misses in the whole directory, unedited: those whose six
points on each side are separated by over 30%, and by over twice the range of either side.

Slipstream's time is that of the whole command `changes`, which reads the result files. A peer's
time is that of its detector alone. Otava is installed on first use, under ~/.cache.
"""

import argparse
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np
from step_detection import changes
from step_detection.histories import SCENARIOS, History, simulate_history
from step_detection.peers import PEERS, install_otava
from step_detection.recorded import Recording, inject_into_recording, read_recordings
from step_detection.scoring import count_errors, find_unmistakable_steps

from slipstream.common.errors import InputError

TOOLS = ["slipstream", *PEERS]
COLUMNS = ["steps", "missed", "false", "errors", "seconds"]
Scores = dict[str, Counter[str]]  # the `COLUMNS` of each tool


def score_histories(histories: Iterable[History], tools: list[str]) -> Scores:
    scores = {tool: Counter[str]() for tool in tools}
    for history in histories:
        for tool, score in scores.items():
            if tool in PEERS:
                reported, seconds = PEERS[tool](history.values, history.interval_widths)
            else:
                reported, seconds = changes.detect_in_history(history)
            for counts in map(count_errors, history.values, history.steps, reported):
                score.update(counts, errors=counts["missed"] + counts["false"])
            score.update(seconds=seconds)
    return scores


def score_unmistakable_steps(
    results: Path, recordings: list[Recording], tools: list[str]
) -> Scores:
    """A peer analyzes each series separately, so it gets only those that have such a step."""
    scores = {tool: Counter[str]() for tool in tools}
    own_steps = changes.detect_in_directory(results, recordings) if "slipstream" in tools else []
    for index, recording in enumerate(recordings):
        expected = list(map(find_unmistakable_steps, recording.values))
        rows = [row for row, steps in enumerate(expected) if steps]
        for tool in tools if rows else []:
            if tool in PEERS:
                reported, _ = PEERS[tool](recording.values[rows], recording.interval_widths[rows])
            else:
                reported = [own_steps[index][row] for row in rows]
            for row, steps in zip(rows, reported, strict=True):
                scores[tool].update(count_errors(recording.values[row], expected[row], steps))
    return scores


def print_row(label: str, tool: str, cells: Iterable[str]) -> None:
    print(f"{label:13}{tool:11}" + "".join(f"{cell:>9}" for cell in cells), flush=True)


def print_scores(label: str, scores: Scores, columns: list[str] = COLUMNS) -> None:
    for tool, score in scores.items():
        print_row(label, tool, (f"{score[c]:,.{int(c == 'seconds')}f}" for c in columns))


def run_benchmark(options: argparse.Namespace) -> None:
    def print_injected(label: str, create: Callable[[np.random.Generator], History]) -> None:
        seeds = range(options.seed, options.seed + options.histories)
        histories = (create(np.random.default_rng(seed)) for seed in seeds)
        print_scores(label, score_histories(histories, options.tools))

    recordings = read_recordings(options.results) if options.results else []
    if "otava" in options.tools:
        install_otava()
    print_row("history", "tool", COLUMNS)
    if not recordings:
        for scenario in options.scenarios:
            print_injected(scenario, partial(simulate_history, scenario))
        return
    unmistakable = score_unmistakable_steps(options.results, recordings, options.tools)
    print_scores("unmistakable", unmistakable, COLUMNS[:2])  # the other real steps are unknown
    longest = max(recordings, key=lambda recording: len(recording.commits))
    print_injected("injected", partial(inject_into_recording, longest, options.pool))
    print(f"The noise is from {longest.machine}, in {longest.environment}.")


def main() -> None:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    source.add_argument("--results", type=Path, metavar="DIR", help="an asv results directory")
    parser.add_argument("--pool", action="store_true", help="DIR is from unlike machine types")
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    parser.add_argument("--histories", type=int, default=5, help="per scenario (default: 5)")
    parser.add_argument("--seed", type=int, default=0, help="the first history's seed")
    options = parser.parse_args()
    if options.histories < 1 or options.seed < 0:
        parser.error("--histories must be at least 1, and --seed at least 0")
    if options.pool and not options.results:
        parser.error("--pool needs --results")
    try:
        run_benchmark(options)
    except InputError as error:
        parser.exit(2, f"error: {error}\n")


if __name__ == "__main__":
    main()
