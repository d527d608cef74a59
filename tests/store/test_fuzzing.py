"""Corrupted input gives a result that every command can use, or an error that names the file."""

import json
import os
import random
import re
import shutil

import pytest

from histories import History, generate_levels
from outputs import ALL_FORMATS
from slipstream.common.errors import InputError
from slipstream.history.analysis import analyze_history, fit_history, read_history
from slipstream.history.costs import EarlierResults, compute_run_cost
from slipstream.project.config import load_config
from slipstream.project.git import Commit
from slipstream.report import commit as values
from slipstream.report import cost
from slipstream.site.measurements import build_measurements
from slipstream.store.directory import ResultsDirectory
from slipstream.store.importers import read_report
from slipstream.store.importers.grouping import group_by_benchmark
from slipstream.store.importing import build_header, store_imports
from slipstream.store.merging import merge_directories

# Multiplies the number of iterations.
ITERATION_MULTIPLIER = int(os.environ.get("FUZZ_EFFORT", "1"))
EDGE_CASE_VALUES = [None, 0, -1.5, "x", "", "\ud800", [], [[]], [3], ["x"], {}, {"a": 1}, True]
EDGE_CASE_VALUES += [10**400, 1e308, 1e-320, float("inf"), float("nan"), "nan", "1e999", "version"]
EDGE_CASE_BYTES = [*map(str.encode, '()[]{}<>:,="\n\r&'), b"\0", b"\xff", b"-", b"e999", b"9" * 400]


def mutate_json(value, rng):
    if isinstance(value, dict | list) and value and rng.random() < 0.93:
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if rng.random() < 0.1:
            del value[key]
        else:
            value[key] = mutate_json(value[key], rng)
        return value
    return rng.choice(EDGE_CASE_VALUES)


def corrupt_bytes(content, rng):
    if content.startswith(b"{") and rng.random() < 0.8:
        return json.dumps(mutate_json(json.loads(content), rng)).encode()
    for _ in range(rng.choice([1, 1, 3])):
        start, other = (rng.randrange(len(content) + 1) for _ in range(2))
        if rng.random() < 0.5:  # where a log has its names
            start = min(content.rfind(b"\n", 0, start) + rng.randint(1, 20), len(content))
        new = rng.choice([*EDGE_CASE_BYTES, b"", content[other : other + 80]])
        content = content[:start] + new + content[start + rng.choice([0, 1, 1, 9]) :]
    return content


def render_all_results(results):
    suite, files = results.read_benchmarks(), list(results.iter_results())
    for stored in files:
        section = values.select_machine_results(stored, suite, [])
        run_cost = compute_run_cost(stored, EarlierResults(files, files), suite, [])
        json.dumps(
            [values.serialize_results("", [section]), cost.serialize_costs("", [run_cost])],
            allow_nan=False,
        )
        assert values.format_results(section, with_output=True) and cost.format_cost(run_cost)


@pytest.mark.parametrize("name", ALL_FORMATS)
@pytest.mark.usefixtures("forbid_warnings")
def test_corrupted_report_is_imported_or_refused_by_name(tmp_path, monkeypatch, name):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    rng, path, refused_count = random.Random(name), tmp_path / name, 0
    header, results = (
        build_header(Commit("ab" * 20, 1), "m", None),
        ResultsDirectory(tmp_path / "r"),
    )
    for _ in range(rounds := 150 * ITERATION_MULTIPLIER):
        path.write_bytes(corrupt_bytes(ALL_FORMATS[name].encode(), rng))
        shutil.rmtree(results.path, ignore_errors=True)
        try:
            benchmarks = group_by_benchmark([read_report(path)], "")
            added = store_imports(results, header, {"machine": "m"}, benchmarks).added
        except InputError as error:
            assert str(error).startswith(f"{path}: ")
            assert not results.path.exists()
            refused_count += 1
            continue
        render_all_results(results)
        again = group_by_benchmark([read_report(path)], "")
        assert store_imports(results, header, {"machine": "m"}, again).unchanged == added
    assert 0.1 < refused_count / rounds < 0.95


@pytest.mark.parametrize(
    "fragment", ["(", "[1,", " ", ":", "a=", ": 1.0 us", "<a>", "1", "\n", "/"]
)
@pytest.mark.usefixtures("forbid_warnings")
def test_importers_run_in_linear_time_on_repetitive_input(tmp_path, fragment):
    """At this length a quadratic search would take hours."""
    path, filler, outcomes = tmp_path / "output", fragment * 200_000, []
    for text in ALL_FORMATS.values():
        for match in re.finditer(r"cupy\.s(?=um.*\n$)|^g n|test_a|_plan|BM_so|bas", text, re.M):
            inside = json.dumps(filler)[1:-1] if text[0] == "{" else filler
            path.write_text(text[: match.end()] + inside + text[match.end() :])
            try:
                outcomes.append(group_by_benchmark([read_report(path)], ""))
            except InputError as error:
                outcomes.append(str(error).startswith(f"{path}: ") and len(str(error)) < 999)
    assert outcomes and all(outcomes)


def test_corrupted_result_file_is_read_or_reported_by_name(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    history, rng = History(tmp_path, 3), random.Random(0)
    details = [
        {"launch": [1], "processes": [1], "bytes": 8, "duration": 2, "summary": {"count": 1}}
    ]
    context = {"gpus": [{"name": "G", "uuid": "U"}], "method": {"attributes": {"number": 1}}}
    params, series = {"shape": [(1, 4), (4, 1)]}, [generate_levels((1, 3)), [9, None, 9]]
    history.add("s.time_it", series, params=params, details=details * 2, context=context)
    last = history.files[f"results/box/{history.hashes[-1][:8]}-virtualenv-py3.11.json"]
    last["result_columns"] = [*last["result_columns"], "samples", "duration", "stats_repeat"]
    last["results"]["s.time_it"] += [[[1, 2], [9, 9]], 5, [2, 2]]
    last["durations"] = {"<build>": 1}
    stats = [{"ci_99": [1, 2], "number": 1}]
    row = {"result": [1], "params": [["1"]], "stats": stats, "samples": [[1]]}
    old = last | {"version": 1, "env_name": "old", "results": {"s.time_a": 1, "s.time_b": row}}
    history.files["results/box/old.json"] = old
    config = load_config(history.save().path / "asv.conf.json").override_settings(repo="absent")
    results = ResultsDirectory(config.get_directory("results_dir"))
    paths = [*results.path.glob(f"box/{history.hashes[-1][:8]}*"), *results.path.glob("*.json")]
    originals = {
        path: path.read_bytes() for path in sorted([*paths, results.path / "box/old.json"])
    }
    shutil.copytree(results.path, tmp_path / "intact")
    reported_count = 0
    for _ in range(rounds := 150 * ITERATION_MULTIPLIER):
        path = rng.choice(list(originals))
        caplog.clear()
        path.write_bytes(corrupt_bytes(originals[path], rng))
        render_all_results(results)
        loaded = read_history(config)
        analyze_history(config, loaded, fit_history(config, loaded))
        build_measurements(config, loaded, lambda _: "")
        merge_directories(results.path, [tmp_path / "intact"])
        reported_count += str(path) in caplog.text
        for path, content in originals.items():
            path.write_bytes(content)
        for path in results.path.glob("box/old.slipstream"):
            path.unlink()
    assert 0.1 < reported_count / rounds < 0.9


@pytest.mark.parametrize("name", ALL_FORMATS)
@pytest.mark.usefixtures("forbid_warnings")
def test_truncated_report_is_refused(tmp_path, name):
    """Only a log can be truncated undetected: at a line's end, or before its timings begin."""
    path, text = tmp_path / "output", ALL_FORMATS[name]

    def parse_values(content):
        path.write_bytes(content.encode())
        benchmarks = group_by_benchmark([read_report(path)], "").values()
        return {measurement.value for cases in benchmarks for _, measurement in cases.values()}

    all_values = parse_values(text)
    for end in range(0, len(text) - 1, 1 if name == "sweep.txt" else 3):
        try:
            assert parse_values(text[:end]) <= all_values
        except InputError as error:
            assert "output: " in str(error)
            continue
        assert name.endswith((".txt", ".log"))
        assert name == "bench.log" or text[:end].rpartition("\n")[2] == "" or text[end] == "\n"
