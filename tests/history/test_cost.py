"""`show --cost`: the time of a run by case, its growth, and noise."""

import json

import pytest

from histories import ABSENT, History, generate_levels
from outputs import make_junit_xml
from projects import QUICK, create_project


def show_cost(project, *options):
    path = project.path.parent / "cost.json"
    text = project.run_slipstream("show", "--cost", "--json", path, *options).stdout
    report = json.loads(path.read_text(), parse_constant=pytest.fail)
    return {case["name"]: case for case in report["cases"]}, report["runs"][0], text


def test_run_records_setup_time_separately_from_measuring_time(tmp_path):
    suite = """
    import time
    class Work:
        params, param_names, rounds, repeat = ["setup", "call"], ["slow"], 1, 2
        def setup(self, slow): time.sleep(0.1 * (slow == "setup"))
        def time_it(self, slow): time.sleep(0.1 * (slow == "call"))
        def track_it(self, slow): return self.time_it(slow) or 1
    """
    project = create_project(tmp_path, suite)
    project.run(*QUICK)
    cases = show_cost(project)[0]
    for function in ("time_it", "track_it"):
        setup, call = (cases[f"suite.Work.{function}('{slow}')"] for slow in ("setup", "call"))
        assert min(setup["setup"], call["measuring"]) >= 0.1 > setup["measuring"]
        assert call["setup"] + call["measuring"] == pytest.approx(call["seconds"])


def test_report_lists_growth_oversized_cases_and_noisy_cases(tmp_path):
    history = History(tmp_path, 12)

    def create_details(*seconds):
        return [{"duration": total, "measuring": measuring} for total, measuring in seconds]

    def get_growing_details(commit):
        return create_details((1, 0.5), (1, 0.5), (2 + commit * 2, 1))

    values = [generate_levels((1, 12), seed=n) for n in range(3)]
    history.add("s.time_sweep", values, params={"n": [1, 2, 3]}, details=get_growing_details)
    history.add("s.time_noisy", generate_levels((1, 12), noise=0.4), details=create_details((1, 1)))
    history.add("s.time_stepped", generate_levels((1, 8), (3, 4)), details=create_details((1, 1)))
    history.add("s.time_new", [ABSENT] * 11 + [1], details=create_details((2, 1)))
    cases, run, text = show_cost(history.save())
    assert [name for name, case in cases.items() if case["shrink"]] == ["s.time_sweep(3)"]
    assert [name for name, case in cases.items() if case["too_noisy"]] == ["s.time_noisy"]
    assert (run["seconds"], run["setup"], run["measuring"]) == (30, 25, 5)
    assert run["benchmarks"][0]["parameters"] == {"n": {"3": 24, "1": 1, "2": 1}}
    assert [entry["seconds"] for entry in run["growth"]] == [6, 10, 16, 20, 26, 30]
    assert "4.67× for the cases that succeeded in both runs, and 2 s in 1 other case" in text
    assert "23 s is setup" in text
    assert list(show_cost(history, "-b", "noisy")[0]) == ["s.time_noisy"]


def test_stock_asv_row_duration_is_divided_by_sample_time(tmp_path):
    history = History(tmp_path, 1).add("s.time_it", [[1], [3]], params={"n": [1, 3]})
    (content,) = history.files.values()
    content["result_columns"] = ["result", "params", "duration", "stats_number", "stats_repeat"]
    content["results"]["s.time_it"] = [[1, 3], [["1", "3"]], 50, [1, 1], [10, 10]]
    content["durations"] = {"<build>": 7, "<setup_cache s:1>": 2, "<setup_cache s:9>": 3}
    cases, run, _ = show_cost(history.save())
    assert [(case["seconds"], case["setup"]) for case in cases.values()] == [(35, 5), (15, 5)]
    assert (run["build"], run["setup_cache"]) == (7, 5)


def test_an_imported_test_run_has_a_cost(tmp_path):
    history = History(tmp_path, 2)
    for commit, seconds in zip(history.hashes, [17, 72], strict=True):
        tests = {f"test_it[{n}]": 0.5 for n in range(6)} | {"test_it[huge]": seconds}
        tests["test_it[fixed]"] = (0, "<failure/>") if seconds == 17 else 1
        history.write_files({"junit.xml": make_junit_xml(tests)})
        history.run_slipstream("import", "junit.xml", "--commit", commit, "-m", "ci")
    cases, run, text = show_cost(history)
    assert [name for name in cases if cases[name]["shrink"]] == ["tests.test_fft.test_it('huge')"]
    assert (run["seconds"], run["setup"]) == (76, None)
    assert "3.75×" in text
