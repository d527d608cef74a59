"""The direction of a unit, and attributes from the config and from `-a`."""

import json

import pytest

from slipstream.common.cases import Benchmark, infer_direction
from slipstream.common.errors import InputError
from slipstream.project.attribute_table import parse_assignment
from slipstream.project.attributes import apply_attributes
from slipstream.project.config import load_config
from slipstream.project.thresholds import Thresholds

pytestmark = pytest.mark.unit
UNITS = {
    "higher": "GB/s,tokens/s/GPU,items/us,samples per second,steps_per_sec,FLOPS,MFLOPS,gflops,"
    "IOPS,Gibps,fps,kHz,it / min,ns/day,instructions/cycle,ops/usec,bytes per microsecond,GB s^-1"
    ",calls s⁻¹,items per 10 ms",
    "lower": "seconds,ms/step,ns/byte,GPU hours,time (ms),bytes/sample,GFLOPs,ops,steps,unit,MB,B,"
    "peak_bytes,count,calls,objects,allocations per step,kernel launches,instructions,cycles/byte,"
    "registers/thread,number of graph breaks,cache misses",
    "": "%,x,ratio,score,accuracy,dB,points,furlongs,% of time,MB saved,FLOPs/byte,FLOPs/W,times,",
}


@pytest.mark.parametrize("direction", UNITS)
def test_direction_is_inferred_only_for_cost_and_rate_units(direction):
    assert [u for u in UNITS[direction].split(",") if infer_direction(u) != direction] == []


def write_config(tmp_path, **settings):
    path = tmp_path / "asv.conf.json"
    path.write_text(json.dumps({"repo": ".", "slipstream": settings}))
    return load_config(path)


def make_benchmarks():
    track = {"type": "track", "unit": "%", "version": "1", "params": [["'a['", "'b'"]]}
    time = {"type": "time", "rounds": 2, "unit": "seconds", "version": "1", "params": []}
    entries = {"m.track_it": track, "m.time_it": time, "m.time_it_again": time}
    return {name: Benchmark("m", entry | {"name": name}) for name, entry in entries.items()}


def test_patterns_match_like_bench_option_and_last_match_wins(tmp_path):
    rules = {
        "track": {"higher_is_better": True, "timeout": 5},
        "m.track_it('a[')": {"higher_is_better": False},
        "m.time_it": {"processes": 3},
    }
    benchmarks = apply_attributes(write_config(tmp_path, attributes=rules), make_benchmarks())
    assert {name: benchmark.attributes for name, benchmark in benchmarks.items()} == {
        "m.track_it": {
            ("'a['",): {"higher_is_better": False, "timeout": 5},
            ("'b'",): {"higher_is_better": True, "timeout": 5},
        },
        "m.time_it": {(): {"rounds": 3}},
        "m.time_it_again": {},
    }


def test_unit_and_version_apply_to_all_cases_of_a_benchmark(tmp_path):
    config = write_config(tmp_path, attributes={".": {"unit": "GB/s", "version": "2"}})
    benchmarks = apply_attributes(config, make_benchmarks())
    actual = [(b.unit, b.version, b.direction) for b in benchmarks.values()]
    assert actual[:2] == [("GB/s", "2", "higher"), ("seconds", "2", "lower")]
    config = write_config(tmp_path, attributes={"'b'": {"unit": "GB/s"}})
    expected = r"asv.conf.json: .* 'b': .* only some cases of m.track_it"
    with pytest.raises(InputError, match=expected):
        apply_attributes(config, make_benchmarks())


def test_a_pattern_may_name_a_case_that_was_not_discovered(tmp_path):
    name = "other.time_it('a[', 1)"
    config = write_config(tmp_path, attributes={name: {"rounds": 1}}, thresholds={name: 0.5})
    assert apply_attributes(config, make_benchmarks()) == make_benchmarks()
    assert Thresholds(config).get_case_thresholds({"m.time_it": [()]}) == {"m.time_it": 0.02}


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ([], "must be an object"),
        ({"a": 5}, "a: must be an object"),
        ({"a(": {}}, "a(: is neither a name nor a regex"),
        ({"a": {"timout": 5}}, 'a: "timout" is not one of timeout,'),
        ({"a": {"higher_is_better": "yes"}}, 'a: "higher_is_better" must be true or false'),
        ({"a": {"rounds": True}}, 'a: "rounds" must be an integer'),
        ({"a": {"timeout": float("inf")}}, 'a: "timeout" must be a number'),
        ({"a": {"repeat": [1, 2]}}, 'a: "repeat" must be'),
        ({"a": {"bytes": 0}}, 'a: "bytes" must be a positive number'),
    ],
)
def test_bad_attributes_name_the_file_the_pattern_and_the_cause(tmp_path, rules, cause):
    with pytest.raises(InputError) as raised:
        write_config(tmp_path, attributes=rules)
    assert str(raised.value).startswith(f'{tmp_path}/asv.conf.json: "attributes"')
    assert cause in str(raised.value)


def test_the_command_line_takes_the_same_attributes():
    texts = ["cold_cache=True", "synchronize=false", "flops=2e9", "unit=x", "repeat=(1, 5, 2)"]
    assert [parse_assignment(text)[1] for text in texts] == [True, False, 2e9, "x", [1, 5, 2.0]]
    for text in ["higher_is_better=maybe", "bytes=-1", "unit=", "cpu_affinity=0-999999", "a=1"]:
        with pytest.raises(InputError, match=r"is not|expected NAME=VALUE"):
            parse_assignment(text)
