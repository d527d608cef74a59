"""Reading, validating and writing result files."""

import json
import random

import pytest

from slipstream.common.cases import Benchmark, expand_params
from slipstream.common.errors import InputError
from slipstream.store import result_file
from slipstream.store.directory import ResultsDirectory
from slipstream.store.measurement import Measurement, Status

pytestmark = pytest.mark.unit

COMMIT = "ab" * 20
HEADER = {"commit_hash": COMMIT, "env_name": "env", "date": 1, "params": {"machine": "m"}}


def make_benchmark(params, version="v1"):
    return Benchmark("b.s", {"name": "s.time_it", "params": params, "version": version})


def add_measurements(results, benchmark, new):
    with results.update_result(HEADER, {"machine": "m"}) as stored:
        stored.add_measurements(benchmark, new, {"gpus": [{"name": "G", "uuid": "U"}]})


def read_stored(results):
    return results.read_result("m", COMMIT, "env")


def make_timing(seconds):
    samples = {"samples": [seconds] * 3, "number": 1, "processes": [3]}
    return Measurement(**samples, launch=[seconds / 2], gpus=["U"], bytes=8, reason=str(seconds))


@pytest.mark.parametrize("seed", range(10))
def test_no_sequence_of_writes_loses_a_measurement(tmp_path, seed):
    rng, results = random.Random(seed), ResultsDirectory(tmp_path)
    written, current, version = [], {}, None
    for _ in range(12):
        params = [rng.sample("abcd", rng.randint(1, 3)) for _ in range(rng.choice([0, 2, 2, 2]))]
        benchmark, cases = (
            make_benchmark(params, rng.choice(["v1", "v1", "v2"])),
            expand_params(params),
        )
        new = {c: rng.random() for c in rng.sample(cases, rng.randint(1, len(cases)))}
        add_measurements(
            results, benchmark, {case: make_timing(seconds) for case, seconds in new.items()}
        )
        written += new.values()
        current = {c: v for c, v in current.items() if c in cases and benchmark.version == version}
        current, version = current | new, benchmark.version

        stored = read_stored(results)
        loaded = {case: m for case in cases if (m := stored.rows["s.time_it"].get(case))}
        assert {case: m.value for case, m in loaded.items()} == current
        assert all(m.reason == str(m.value) for m in loaded.values())
        archived = [c["result"] for row in stored.details["superseded"] for c in row["cases"]]
        assert sorted([*archived, *current.values()]) == sorted(written)


@pytest.mark.parametrize("writes_before_the_crash", range(3))
def test_details_match_the_row_after_a_crash_at_any_write(
    tmp_path, monkeypatch, writes_before_the_crash
):
    results, benchmark = ResultsDirectory(tmp_path), make_benchmark([])
    add_measurements(results, benchmark, {(): make_timing(1.0)})
    write, allowed = result_file.write_atomically, iter(range(writes_before_the_crash))

    def write_or_fail(*arguments):
        if next(allowed, None) is None:
            raise OSError
        write(*arguments)

    monkeypatch.setattr(result_file, "write_atomically", write_or_fail)
    with pytest.raises(OSError):
        add_measurements(results, benchmark, {(): make_timing(2.0)})
    loaded = read_stored(results).rows["s.time_it"].get(())
    assert loaded.value == (2.0 if writes_before_the_crash == 2 else 1.0)
    assert loaded.reason == str(loaded.value)


def test_details_of_a_row_that_asv_replaced_are_superseded(tmp_path):
    results, benchmark = ResultsDirectory(tmp_path), make_benchmark([["1", "2"]])
    add_measurements(results, benchmark, {("1",): make_timing(1.0)})
    path = read_stored(results).path
    content = json.loads(path.read_text())
    content["results"]["s.time_it"][content["result_columns"].index("started_at")] -= 5000
    path.write_text(json.dumps(content))
    add_measurements(results, benchmark, {("2",): make_timing(2.0)})
    stored = read_stored(results)
    assert stored.rows["s.time_it"].get(("1",)).launch == []
    assert [row["cases"][0]["details"]["launch"] for row in stored.details["superseded"]] == [[0.5]]


@pytest.mark.parametrize(
    ("suffix", "old", "new", "message"),
    [
        (".json", ":[[1.0]", ':["x"', "'s.time_it': column 'result': expected list, got str"),
        (".json", '"date":1', '"date":NaN', "key 'date': expected a finite number"),
        (".json", '"env_name"', '"other"', '"env_name" is missing'),
        (".slipstream", "[0.5]", "[null]", r"'rows\[0\].cases\[0\].launch\[0\]': expected float"),
    ],
)
def test_validation_error_names_file_key_and_cause(tmp_path, suffix, old, new, message):
    results = ResultsDirectory(tmp_path)
    add_measurements(results, make_benchmark([]), {(): make_timing(1.0)})
    path = read_stored(results).path.with_suffix(suffix)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=f"{path}: .*{message}"):
        read_stored(results)


def test_a_newer_details_format_is_never_overwritten(tmp_path):
    results = ResultsDirectory(tmp_path)
    add_measurements(results, make_benchmark([]), {(): make_timing(1.0)})
    path = read_stored(results).path.with_suffix(".slipstream")
    path.write_text('{"format": 2}')
    with pytest.raises(InputError, match="upgrade Slipstream"):
        add_measurements(results, make_benchmark([]), {(): make_timing(2.0)})
    assert path.read_text() == '{"format": 2}'


def test_details_in_format_1_are_readable(tmp_path):
    """These are the bytes that users have stored. Do not update them: add a migration."""
    (tmp_path / "m").mkdir()
    (tmp_path / "m/abababab-env.json").write_text(
        f'{{"commit_hash":"{COMMIT}","env_name":"env","date":1,"params":{{"machine":"m"}},'
        '"result_columns":["result","params","version","started_at"],"version":2,'
        '"results":{"s.time_it":[[0.5,NaN,null],[["1","2","3"]],"v1",1000]}}'
    )
    (tmp_path / "m/abababab-env.slipstream").write_text(
        '{"format":1,"contexts":{"c":{"gpus":[],"python":"3.11.7"}},"superseded":[],"rows":['
        '{"benchmark":"s.time_it","version":"v1","started_at":1000,"cases":['
        '{"status":"ok","processes":[1],"launch":[0.1],"device":[0.4],"flops":2,"context":"c"},'
        '{"status":"skipped","reason":"no GPU"},{"status":"failed","reason":"timed out"}]}]}'
    )
    stored = read_stored(ResultsDirectory(tmp_path))
    good, skipped, failed = (stored.rows["s.time_it"].get((n,)) for n in "123")
    assert (good.launch_time, good.device_time, good.throughput) == (0.1, 0.4, {"FLOP/s": 4})
    assert stored.get_context(good) == {"gpus": [], "python": "3.11.7"}
    assert (skipped.status, skipped.reason) == (Status.SKIPPED, "no GPU")
    assert (failed.status, failed.reason) == (Status.FAILED, "timed out")


def test_asvs_format_1_is_read_in_place_and_converted_by_the_next_write(tmp_path):
    stats = [{"ci_99": [1, 3], "number": 5}, None]
    row = {"result": [2, None], "params": [["1", "2"]], "stats": stats, "samples": [[2], None]}
    content = HEADER | {"version": 1, "python": "2.7", "requirements": {}}
    content |= {"results": {"s.time_old": 0.5, "s.time_it": row}, "started_at": {"s.time_it": 7}}
    (tmp_path / "m").mkdir()
    (tmp_path / "m/abababab-env.json").write_text(json.dumps(content))
    results = ResultsDirectory(tmp_path)
    assert read_stored(results).rows["s.time_it"].get(("2",)).status is Status.FAILED
    add_measurements(results, make_benchmark([["1", "2"]]), {("2",): make_timing(4.0)})
    rows = read_stored(results).rows
    assert rows["s.time_old"].get(()).value == 0.5
    assert rows["s.time_it"].get(("1",)) == Measurement(value=2, samples=[2], number=5)
    assert rows["s.time_it"].get(("2",)).value == 4
