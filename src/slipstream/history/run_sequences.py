"""Groups runs into sequences: the runs of one machine in one environment, along one branch.

A variant is an environment on a pool: hardware types that alternate between commits.
When one variant replaces another, the sequence continues. Concurrent ones have a sequence each.
"""

import bisect
import difflib
import itertools
import json
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..project.environment_specs import is_in_environment
from ..store.result_file import is_imported
from ..store.table import ResultTable
from .timeline import Branch, Timeline

_HARDWARE = ("gpu", "cpu", "arch")
_MAX_OVERLAP_RUNS = 5
_MIN_POOL_SWITCHES = 3


class SequenceEntry(NamedTuple):
    """One run of a sequence. Entries sort by timeline position, and then by start time."""

    position: int
    started_at: float
    name: str
    run: int  # an index into `ResultTable.runs`
    is_excluded: bool  # it is displayed, but not fitted


@dataclass
class RunSequence:
    """Runs in commit order. `machine`, `environment` and `params` describe the latest one."""

    branch: Branch
    entries: list[SequenceEntry]
    machine: str
    environment: str
    params: dict[str, Any]
    label: str  # short, and unique within the branch

    def matches_environment(self, specs: Sequence[str]) -> bool:
        return is_in_environment(self.environment, self.params.get("python"), specs)


def build_sequences(table: ResultTable, timeline: Timeline) -> list[RunSequence]:
    header_ids = {run.params for run in table.runs}
    params = {i: json.loads(table.json_texts.items[i])["params"] for i in header_ids}
    hardware = {i: " ".join(str(p.get(key) or "") for key in _HARDWARE) for i, p in params.items()}
    sequences: list[RunSequence] = []
    for branch in timeline.branches:
        # Imported and measured results never share a sequence.
        machines: defaultdict[tuple[str, bool], defaultdict[tuple[str, str], list[SequenceEntry]]]
        machines = defaultdict(lambda: defaultdict(list))
        for index, run in enumerate(table.runs):
            if (position := branch.positions.get(run.commit)) is not None:
                is_excluded = run.commit in branch.excluded_commits
                entry = SequenceEntry(position, run.started_at, run.name, index, is_excluded)
                groups = machines[run.machine, is_imported(run.environment)]
                groups[run.environment, hardware[run.params]].append(entry)
        branch_sequences = []
        for (machine, _), groups in sorted(machines.items()):
            for entries in _chain_variants(_pool_hardware(groups)):
                latest = table.runs[entries[-1].run]
                description = machine, latest.environment, params[latest.params]
                branch_sequences.append(RunSequence(branch, entries, *description, label=machine))
        _disambiguate_labels(branch_sequences)
        sequences += sorted(branch_sequences, key=lambda sequence: sequence.label)
    return sequences


def _pool_hardware(
    groups: dict[tuple[str, str], list[SequenceEntry]],
) -> dict[str, list[SequenceEntry]]:
    """Join the hardware types of an environment that alternate."""
    variants: dict[tuple[str, str], list[SequenceEntry]] = {}
    for key, entries in sorted(groups.items(), key=lambda item: (-len(item[1]), item[0])):
        matches = (
            k for k, pool in variants.items() if k[0] == key[0] and _is_interleaved(pool, entries)
        )
        variants.setdefault(next(matches, key), []).extend(entries)
    return {" ".join(key): entries for key, entries in variants.items()}


def _is_interleaved(pool: list[SequenceEntry], entries: list[SequenceEntry]) -> bool:
    """Whether they measured mostly different commits, and alternate enough to give an offset."""
    ordered = sorted([(entry, 0) for entry in pool] + [(entry, 1) for entry in entries])
    switch_count = sum(a[1] != b[1] for a, b in itertools.pairwise(ordered))
    positions = {entry.position for entry in entries}
    shared_count = len(positions & {entry.position for entry in pool})
    is_concurrent = shared_count > max(_MAX_OVERLAP_RUNS, len(positions) / 2)
    return switch_count >= _MIN_POOL_SWITCHES and not is_concurrent


def _chain_variants(variants: dict[str, list[SequenceEntry]]) -> list[list[SequenceEntry]]:
    """Append each variant to the most similar of the variants that it replaced."""
    positions = {
        key: sorted(e.position for e in [e for e in entries if not e.is_excluded] or entries)
        for key, entries in variants.items()
    }
    candidates = []
    for old, new in itertools.permutations(positions, 2):
        if (cutover := _find_cutover(positions[old], positions[new])) is not None:
            similarity = difflib.SequenceMatcher(None, old, new).ratio()
            candidates.append((abs(cutover - positions[old][-1]), -similarity, old, new, cutover))
    successors, cutovers, chains = dict[str, str](), dict[str, int](), []
    for _, _, old, new, cutover in sorted(candidates):
        if old not in successors and new not in cutovers:
            successors[old], cutovers[new] = new, cutover
    for key in sorted(positions.keys() - cutovers.keys()):
        chain = []
        while key:
            successor = successors.get(key, "")
            first, last = cutovers.get(key, 0), cutovers.get(successor, math.inf)
            for entry in variants[key]:
                is_inside = first <= entry.position <= last
                chain.append(entry if is_inside else entry._replace(is_excluded=True))
            key = successor
        chains.append(sorted(chain))
    return chains


def _find_cutover(old: list[int], new: list[int]) -> int | None:
    """Return the position at which the variant at the `new` positions replaced `old`, if it did."""
    if old[-1] < new[0] or old[0] < old[-1] == new[0] < new[-1]:
        return new[0]
    # A few trial or backfill runs that lie on the wrong side of the cutover are excluded.
    overlap, cutover = min(
        (early_count + len(old) - bisect.bisect_left(old, position), position)
        for early_count, position in enumerate(new[: _MAX_OVERLAP_RUNS + 1])
    )
    exclusive = bisect.bisect_left(old, cutover), len(new) - bisect.bisect_right(new, old[-1])
    return cutover if overlap <= _MAX_OVERLAP_RUNS and min(exclusive) > 2 * overlap else None


def _disambiguate_labels(sequences: list[RunSequence]) -> None:
    def find_duplicates() -> list[list[RunSequence]]:
        by_label = defaultdict(list)
        for sequence in sequences:
            by_label[sequence.label].append(sequence)
        return [group for group in by_label.values() if len(group) > 1]

    for sequence in itertools.chain(*find_duplicates()):
        sequence.label += f", {sequence.environment}" * is_imported(sequence.environment)
    for key in ("python", "environment", *_HARDWARE):
        for group in find_duplicates():
            values = [s.environment if key == "environment" else s.params.get(key) for s in group]
            if len(set(map(str, values))) > 1:
                for sequence, value in zip(group, values, strict=True):
                    sequence.label += f", {'Python ' * (key == 'python')}{value}"
