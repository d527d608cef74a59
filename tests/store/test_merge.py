"""Merging results directories."""

import itertools
import json
import random
import shutil

import pytest

from histories import read_tree
from projects import create_project
from slipstream.common.cases import Benchmark, expand_params
from slipstream.store.directory import ResultsDirectory
from slipstream.store.measurement import Measurement, Status
from slipstream.store.merging import merge_directories

COMMIT = "c" * 40
HEADER = {"commit_hash": COMMIT, "env_name": "env", "date": 1, "params": {"machine": "box"}}
SUITE = "def track_a(): return 1\ndef track_b(): return 2\n"


def make_benchmark(name, version="1"):
    return Benchmark("m", {"name": name, "version": version, "params": [list("xyz")]})


def write_measurements(directory, name, cases, time, version="1", **fields):
    """Store `cases` with `time` as both their value and their start time."""
    results, benchmark = ResultsDirectory(directory), make_benchmark(name, version)
    with results.update_result(HEADER, {"machine": "box"}) as stored:
        fields = {"value": time, "started_at": time, "duration": 1} | fields
        stored.add_measurements(
            benchmark, {case: Measurement(**fields) for case in cases}, {"gpus": [], "at": time}
        )
    results.save_benchmarks([benchmark], is_complete=False)


def read_measurements(directory):
    """Return the current and the superseded measurements."""
    stored = ResultsDirectory(directory).read_result("box", COMMIT, "env")
    rows = stored.rows.items()
    current = [(n, row.version, c, row.get(c)) for n, row in rows for c in row.cases if row.get(c)]
    assert all(stored.get_context(m)["at"] == m.value for *_, m in current)
    superseded = [
        (entry["benchmark"], entry["version"], tuple(case["params"]), case["result"])
        for entry in stored.details["superseded"]
        for case in entry["cases"]
    ]
    return sorted((*key, m.value) for *key, m in current), sorted(superseded)


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.usefixtures("forbid_warnings")
@pytest.mark.unit
def test_merge_keeps_latest_and_supersedes_the_rest_in_any_order(tmp_path, seed):
    rng, written = random.Random(seed), []
    sources = [tmp_path / name for name in "abc"]
    for time, source in enumerate(sources + rng.choices(sources, k=6), 1):
        if time == 5:  # runners start from what others have shared
            merge_directories(source, [rng.choice(sources)])
        name, version = rng.choice("pq"), rng.choice("112")
        cases = rng.sample(expand_params(["xyz"]), rng.randint(1, 3))
        write_measurements(source, name, cases, time, version)
        written += [(name, version, case, time) for case in cases]
    versions = {name: version for name, version, *_ in written}
    latest = {(n, v, case): time for n, v, case, time in written if versions[n] == v}
    current = sorted((*key, time) for key, time in latest.items())
    for index, order in enumerate(itertools.permutations(sources)):
        merge_directories(target := tmp_path / str(index), order)
        assert read_measurements(target) == (current, sorted(set(written) - set(current)))
        suite = ResultsDirectory(target).read_benchmarks()
        assert {name: entry["version"] for name, entry in suite.items()} == versions
        before = read_tree(target)
        assert before == read_tree(tmp_path / "0")
        assert merge_directories(target, order).changed == 0
        assert read_tree(target) == before


@pytest.mark.usefixtures("forbid_warnings")
@pytest.mark.unit
def test_parts_of_one_run_give_the_same_bytes_in_any_order(tmp_path):
    for time, name in enumerate("xyz", 1):
        write_measurements(tmp_path / name, "p", [(name,)], time)
        write_measurements(tmp_path / name, f"only_{name}", [(name,)], time)
    merged = []
    for order in itertools.permutations("xyz"):
        merge_directories(tmp_path / "".join(order), [tmp_path / name for name in order])
        merged.append(read_tree(tmp_path / "".join(order)))
    assert all(files == merged[0] for files in merged)


@pytest.mark.usefixtures("forbid_warnings")
@pytest.mark.unit
def test_build_failure_supersedes_no_value(tmp_path):
    write_measurements(tmp_path / "good", "p", [("x",)], 5)
    write_measurements(tmp_path / "bad", "p", [("x",)], None, status=Status.FAILED)
    with ResultsDirectory(tmp_path / "bad").update_result(HEADER, {"machine": "box"}) as stored:
        stored.details["build_failure"] = {"reason": "no disk", "output": ""}
    merge_directories(tmp_path / "bad", [tmp_path / "good"])
    stored = ResultsDirectory(tmp_path / "bad").read_result("box", COMMIT, "env")
    assert stored.rows["p"].get(("x",)).value == 5 and not stored.build_failure


@pytest.mark.parametrize("content", [b"", b'{"a', b"\xff", b"[]"])
@pytest.mark.parametrize("pattern", ["*/c*.json", "*/*.slipstream", "*/machine.json", "bench*"])
@pytest.mark.unit
def test_damaged_target_is_quarantined_and_replaced(tmp_path, pattern, content, caplog):
    write_measurements(tmp_path / "source", "p", [("x",)], 5)
    shutil.copytree(tmp_path / "source", tmp_path / "target")
    (path,) = (tmp_path / "target").glob(pattern)
    path.write_bytes(content)
    counts = merge_directories(tmp_path / "target", [tmp_path / "source"])
    assert (counts.changed, counts.skipped) == (1, 0) and str(path) in caplog.text
    (kept,) = (tmp_path / "target").rglob("*.damaged")
    assert kept.read_bytes() == content
    kept.unlink()
    assert read_tree(tmp_path / "target") == read_tree(tmp_path / "source")


@pytest.mark.parametrize(
    ("pattern", "change"),
    [
        ("*/c*.json", {"version": 3}),
        ("*/c*.json", {"result_columns": ["new"]}),
        ("*/*.slipstream", {"format": 2}),
    ],
)
@pytest.mark.unit
def test_newer_format_is_not_quarantined(tmp_path, pattern, change):
    for name in ("source", "target"):
        write_measurements(tmp_path / name, "p", [("x",)], 5)
    (path,) = (tmp_path / "target").glob(pattern)
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    before = read_tree(tmp_path / "target")
    assert merge_directories(tmp_path / "target", [tmp_path / "source"]).skipped == 1
    assert read_tree(tmp_path / "target") == before


def test_merge_command_merges_valid_files_and_reports_damaged_ones(tmp_path):
    project = create_project(tmp_path, SUITE)
    project.run("-b", "track_a")
    other = shutil.move(project.path / "results", tmp_path / "other")
    project.run("-b", "track_b")
    damaged = next(other.glob("*/machine.json")).with_name("00000000-env.json")
    damaged.write_text("{")
    assert str(damaged) in project.run_slipstream("merge", other, status=2).stderr
    assert project.read_values() == {"suite.track_a": 1, "suite.track_b": 2}
    assert json.loads(project.get_result_path().read_text())["version"] == 2
    assert "not a results directory" in project.run_slipstream("merge", "nowhere", status=2).stderr
