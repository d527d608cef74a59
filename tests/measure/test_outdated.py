"""Which stored results `run` replaces, and which it keeps."""

import pytest

from projects import create_environment, create_project, install_distribution
from slipstream.common.cases import Benchmark
from slipstream.measure.plan import RerunPolicy, RunConditions, find_missing
from slipstream.store.measurement import Measurement, find_helper_edit
from slipstream.store.result_file import ResultFile
from slipstream.store.row import Row

SUITE = """
import pathlib
from .shared import scale
HERE = pathlib.Path(__file__).parent
def track_helper(): return scale(1)
def track_pinned(): return scale(1)
track_pinned.version = "1"
def track_data(): return int((HERE / "data" / "size.txt").read_text())
def track_log():
    with open(HERE / "log.txt", "a") as log: return log.write("called")
"""


def test_edited_helper_or_data_file_outdates_result(tmp_path):
    project = create_project(tmp_path, SUITE)
    files = {"shared.py": "def scale(n): return n", "data/size.txt": "1", "data/other.txt": "1"}
    project.commit({f"benchmarks/{name}": text for name, text in files.items()})
    project.run()
    project.write_files(
        {"benchmarks/data/other.txt": "2", "benchmarks/shared.py": "def scale(n): return (n)"}
    )
    assert "Nothing to do" in project.run()

    project.write_files(
        {"benchmarks/data/size.txt": "3", "benchmarks/shared.py": "def scale(n): return 2"}
    )
    process = project.run_slipstream("run", "-E", "existing")
    for part in ("helper", "data file"):
        assert f"replacing 1 stored result: a {part} of" in process.stdout + process.stderr
    values = project.read_values()
    assert [values[f"suite.track_{name}"] for name in ("helper", "pinned", "data")] == [2, 1, 3]


@pytest.mark.unit
def test_result_without_data_digest_counts_as_unedited():
    assert find_helper_edit("code", "code+data") == find_helper_edit("", "code") == ""


def test_result_with_overrides_never_replaces_default_result(tmp_path):
    project = create_project(tmp_path, "def track_it(): return 1")
    project.run("-a", "rounds=1", "-a", "unit=x")
    assert project.show_cases()["suite.track_it"]["unit"] == "x"
    assert "Nothing to do" in project.run("-a", "rounds=1")
    assert "Measuring 1 case" in project.run("-a", "timeout=30")
    assert "Nothing to do" in project.run("-a", "rounds=1")


def test_skipped_case_is_retried_after_package_install(tmp_path):
    suite = "import importlib.util\n"
    suite += "def track_it(): return 1 if importlib.util.find_spec('extra') else float('nan')"
    project = create_project(tmp_path, suite)
    python, site_directory = create_environment(tmp_path / "venv", "--without-pip")
    arguments = "run", "-E", f"existing:{python}"
    project.run_slipstream(*arguments)
    assert "Nothing to do" in project.run_slipstream(*arguments).stdout
    install_distribution(site_directory, "extra", {"extra.py": ""})
    project.run_slipstream(*arguments)
    assert project.read_values() == {"suite.track_it": 1}


def make_benchmark(name, kind, **attributes):
    entry = {"name": name, "type": kind, "rounds": 2, "version": "1", "params": []}
    return Benchmark("m", entry, attributes={(): attributes})


def list_missing(stored, benchmarks, *, has_gpu=False):
    work, conditions = [(b, [()]) for b in benchmarks], RunConditions(has_gpu, {}, frozenset())
    return [b.name for b, _ in find_missing(work, stored, RerunPolicy.NOTHING, conditions).work]


@pytest.mark.unit
def test_stock_asv_timings_are_outdated_only_with_gpu(tmp_path):
    benchmarks = [make_benchmark("time_it", "time"), make_benchmark("track_it", "track")]
    rows = {b.name: Row({"result": [1.0], "version": "1"}) for b in benchmarks}
    stored = ResultFile(tmp_path, {}, rows)
    assert list_missing(stored, benchmarks) == []
    assert list_missing(stored, benchmarks, has_gpu=True) == ["time_it"]


@pytest.mark.unit
def test_configured_method_outdates_result_but_upgrade_does_not(tmp_path):
    stored = ResultFile(tmp_path, {})
    context = {"gpus": [], "method": {"sampling": 1, "attributes": {}}}
    stored.add_measurements(
        make_benchmark("time_it", "time"), {(): Measurement(value=1.0)}, context
    )
    assert list_missing(stored, [make_benchmark("time_it", "time", bytes=8)], has_gpu=True) == []
    assert list_missing(stored, [make_benchmark("time_it", "time", cold_cache=True)]) == ["time_it"]
