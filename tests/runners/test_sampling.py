"""The meaning of a sample, and the isolation of benchmarks from one that fails."""

import os
import signal
import sys
import time
from pathlib import Path

import pytest

from projects import FAKE_CLOCK, QUICK, create_project


def test_a_worker_has_no_unneeded_imports_and_no_stub_modules(tmp_path):
    suite = """
    import sys
    def track_numpy(): return int("numpy" in sys.modules)
    def track_packages():
        import importlib.metadata
        return len(list(importlib.metadata.distributions()))
    def mem_array():
        import numpy
        return numpy.ones(10_000)
    """
    project = create_project(tmp_path, suite, needs_packages=True)
    project.run()
    values = project.read_values()
    assert values["suite.track_numpy"] == 0
    assert values["suite.track_packages"] > 10
    assert values["suite.mem_array"] == pytest.approx(80_000, rel=0.01)


def test_asvs_attributes_and_types_keep_their_meaning(tmp_path):
    suite = """
    import os
    from asv_runner.benchmarks.mark import SkipNotImplemented, skip_for_params
    from . import clock

    class Timed:
        params = [1, 2, 3, 4]
        timer = staticmethod(clock.timer)
        repeat, rounds = 3, 2
        bytes = lambda n: 100 * n
        def setup(self, n):
            if n == 3:
                raise NotImplementedError("not for three")
            clock.spend(100)
            self.input = [n]
            self.flops = 7
        def teardown(self, n):
            clock.spend(100)
        @skip_for_params([(4,)])
        def time_consumes_its_input(self, n):
            clock.spend(self.input.pop())

    def time_numbered():
        clock.spend(0.5)
    time_numbered.number, time_numbered.timer = 4, clock.timer

    class Cached:
        def setup_cache(self):
            open("data", "w").write("5")
            return {"n": 2}
        def track_cache(self, cache):
            return cache["n"] + int(open("data").read())
        track_cache.unit = "widgets"

    def track_skips():
        raise SkipNotImplemented("later")
    def track_text():
        return "fast"
    def track_infinity():
        return float("inf")
    def mem_list():
        return [0] * 1000
    def timeraw_import():
        return "import json"
    def track_renamed():
        return 0
    track_renamed.benchmark_name = "custom.track_name"
    """
    project = create_project(tmp_path, suite)
    project.write_files({"benchmarks/clock.py": FAKE_CLOCK})
    project.run(*QUICK, status=3)
    cases, rows = project.show_cases(), project.read_rows()

    timed = [cases[f"suite.Timed.time_consumes_its_input({n})"] for n in (1, 2, 3, 4)]
    assert [case["value"] for case in timed] == [1, 2, None, None]
    assert [case["status"] for case in timed[2:]] == ["skipped", "skipped"]
    assert timed[2]["reason"] == "not for three"
    assert timed[1]["throughput"] == {"B/s": 100, "FLOP/s": 3.5}
    assert rows["suite.Timed.time_consumes_its_input"]["samples"][:2] == [[1] * 6, [2] * 6]
    assert rows["suite.time_numbered"]["stats_number"] == [4]
    assert cases["suite.time_numbered"]["value"] == 0.5
    cached = cases["suite.Cached.track_cache"]
    assert (cached["value"], cached["unit"]) == (7, "widgets")
    assert cases["suite.track_skips"]["reason"] == "later"
    assert "returned str, not a number" in cases["suite.track_text"]["reason"]
    assert "returned inf" in cases["suite.track_infinity"]["reason"]
    assert 8000 <= cases["suite.mem_list"]["value"] < 9000
    assert cases["suite.timeraw_import"]["value"] > 0
    assert cases["custom.track_name"]["value"] == 0


def test_failures_are_recorded_and_do_not_affect_other_cases(tmp_path):
    suite = """
    import ctypes, os, sys, time
    def time_failure(kind):
        if kind == "raises":
            print("final output")
            raise ValueError("bad \\x1b[2J value")
        if kind == "exits": sys.exit(4)
        if kind == "dies": os._exit(7)
        if kind == "segfaults": ctypes.string_at(0)
        if kind == "reads": input()
        while kind == "hangs": time.sleep(1)
        while kind == "floods": print("x" * 1000)
    time_failure.params = ["raises", "exits", "dies", "segfaults", "reads", "hangs", "floods", "ok"]
    time_failure.timeout = 2

    def track_kills_its_parent():
        os.kill(os.getppid(), 9)
        time.sleep(5)

    class BadCache:
        def setup_cache(self): raise OSError("no data")
        def track_it(self): return 1

    def track_works(): return 1
    """
    project = create_project(tmp_path, suite)
    project.write_files(
        {"benchmarks/a.py": "import absent", "benchmarks/b.py": "import os; os.abort()"}
    )
    output = project.run(*QUICK, status=3)
    cases = project.show_cases()
    reasons = {
        "suite.time_failure('raises')": "ValueError: bad \x1b[2J value",
        "suite.time_failure('exits')": "SystemExit: 4",
        "suite.time_failure('dies')": "crashed: exited with status 7",
        "suite.time_failure('segfaults')": "crashed: killed by SIGSEGV",
        "suite.time_failure('reads')": "EOFError: EOF when reading a line",
        "suite.time_failure('hangs')": "timed out after 2 s",
        "suite.time_failure('floods')": "timed out after 2 s",
        "suite.time_failure('ok')": None,
        "suite.track_kills_its_parent": "crashed: killed by SIGKILL",
        "suite.BadCache.track_it": "setup_cache: OSError: no data",
        "suite.track_works": None,
    }
    assert {name: case["reason"] for name, case in cases.items()} == reasons
    assert "benchmarks.a cannot be imported: ModuleNotFoundError" in output
    assert "benchmarks.b cannot be imported: crashed: killed by SIGABRT" in output
    assert "crashed: killed by SIGSEGV" in output
    assert "\x1b" not in output
    assert "final output" in project.run_slipstream("show", "--output").stdout
    assert project.get_result_path().with_suffix(".slipstream").stat().st_size < 30_000


def test_each_case_runs_in_a_new_process_in_each_round(tmp_path):
    suite = f"""
    import os, random
    IMPORTED_IN = os.getpid()
    random.seed(1)
    FIRST_RANDOM = random.Random(1).random()
    seen = set()
    def log_call(*names):
        if names not in seen:
            assert seen or random.random() == FIRST_RANDOM
            seen.add(names)
            print(IMPORTED_IN, os.getpid(), *names, file=open({str(tmp_path / "log")!r}, "a"))
    params, rounds, repeat = list(range(12)), 2, 5
    def time_a(n): log_call("time_a", n)
    def time_b(n): log_call("time_b", n)
    def peakmem_c(n): log_call("peakmem_c", n)
    """
    project = create_project(tmp_path, suite)
    project.run(*QUICK)
    log = [line.split() for line in (tmp_path / "log").read_text().splitlines()]
    assert len({process for _, process, _, _ in log}) == len(log) == 2 * 12 + 2 * 12 + 12
    rounds = {}
    for parent, _, name, n in log:
        if name == "time_a":
            rounds.setdefault(parent, []).append(int(n))
    first, second = rounds.values()
    assert sorted(first) == sorted(second) == list(range(12))
    assert first != second
    assert all(parent == process for parent, process, name, _ in log if name == "peakmem_c")
    (row,) = (row for row in project.read_details()["rows"] if row["benchmark"] == "suite.time_a")
    assert row["cases"][0]["processes"] == [5, 5]


@pytest.mark.parametrize(
    "side_effect",
    [
        "threading.Thread(target=time.sleep, args=[99], daemon=True).start()",
        "FILE = open(__file__)",
        "open('data', 'w').close()",
    ],
)
def test_a_fork_unsafe_import_is_repeated_in_the_worker(tmp_path, side_effect):
    suite = f"""
    import os, threading, time
    IMPORTED_IN = os.getpid()
    {side_effect}
    def time_it():
        assert IMPORTED_IN == os.getpid()
    """
    assert "1 measured" in create_project(tmp_path, suite).run(*QUICK)


def test_a_case_that_fails_after_another_is_measured_in_isolation(tmp_path):
    suite = """
    backends = set()
    def time_it(backend):
        backends.add(backend)
        assert len(backends) == 1, "the backend can be set only once"
    time_it.params = ["a", "b", "c"]
    """
    assert "3 measured" in create_project(tmp_path, suite).run(*QUICK)


def test_rounds_continue_while_processes_disagree(tmp_path):
    suite = f"""
    import os
    from .clock import spend, timer
    number, warmup_time = 1, 0
    with open({str(tmp_path / "processes")!r}, "a") as file:
        PROCESS_COUNT = file.write(".") + file.tell()
    def time_steady(): spend(0.01)
    def time_unstable(): spend(0.01 * 1.1**PROCESS_COUNT)
    def time_declared(): time_unstable()
    time_declared.rounds = 2
    """
    project = create_project(tmp_path, suite)
    project.write_files({"benchmarks/clock.py": FAKE_CLOCK})
    project.run()
    actual = {
        row["benchmark"]: row["cases"][0]["processes"] for row in project.read_details()["rows"]
    }
    expected = {"steady": [3] * 3, "unstable": [3] * 5, "declared": [3] * 2}
    assert actual == {f"suite.time_{name}": samples for name, samples in expected.items()}


def test_peak_memory_excludes_other_cases(tmp_path):
    suite = "def peakmem_it(mb): b'x' * (mb << 20)\npeakmem_it.params = [200, 0, 100]"
    project = create_project(tmp_path, suite)
    project.run()
    large, baseline, half = project.read_values().values()
    assert [large - baseline, half - baseline] == pytest.approx([200 << 20, 100 << 20], rel=0.05)


def is_running(pid):
    status = Path(f"/proc/{pid}/stat")
    return status.exists() and ") Z" not in status.read_text()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_keeps_its_results_and_leaves_no_process(tmp_path, signal_number):
    marker_path = tmp_path / "hanging"
    suite = f"""
    import os, time
    def track_first(): return 1
    def track_second():
        if not os.path.exists({str(marker_path)!r}):
            os.symlink(str(os.getpid()), {str(marker_path)!r} + ".pid")
            time.sleep(50)
        return 2
    """
    project = create_project(tmp_path, suite)
    project.variables["TMPDIR"] = str(tmp_path)
    run = project.start_process(*project.build_command("run", "-E", "existing"))
    wait_until(marker_path.with_suffix(".pid").is_symlink)
    run.send_signal(signal_number)
    assert "Traceback" not in run.communicate()[1]
    wait_until(lambda: not is_running(os.readlink(marker_path.with_suffix(".pid"))))
    marker_path.touch()
    assert "Measuring 1 case" in project.run()
    assert project.read_values() == {"suite.track_first": 1, "suite.track_second": 2}


def test_parameters_without_a_stable_repr_are_measured(tmp_path):
    suite = """
    import functools, numpy
    def f(): return 1
    def g(): return 2
    def track_functions(pair): return pair[1]()
    track_functions.params = [[("f", f), ("g", functools.partial(g)), ("g", functools.partial(g))]]
    def track_set(names): return len(names)
    track_set.params = [set("abcdefg")]
    def time_mutates(items, n):
        items.sort()
    time_mutates.params = [[[3, 1, 2]], [1, 2, 3]]
    """
    project = create_project(tmp_path, suite, needs_packages=True)
    assert "Change: 7 measured\n" in project.run(*QUICK)
    assert project.read_rows()["suite.track_functions"]["result"] == [1, 2, 2]
    assert "Nothing to do" in project.run(*QUICK)

    random_suite = "import numpy\ndef track_it(x): return len(x)\n"
    random_suite += "track_it.params = [numpy.random.rand(2), numpy.random.rand(3)]"
    project.write_files({"benchmarks/random_params.py": random_suite})
    project.run()
    assert project.read_rows()["random_params.track_it"]["result"] == [2, 3]


def test_a_broken_module_does_not_affect_renamed_or_package_benchmarks(tmp_path):
    renamed = "def track_it(): return 1\ntrack_it.benchmark_name = 'suite.track_other'"
    project = create_project(tmp_path, renamed)
    project.write_files({"benchmarks/a.py": "import absent"})
    project.write_files({"benchmarks/package/__init__.py": "def track_it(): return 2"})
    project.run(status=3)
    assert project.read_values() == {"package.track_it": 2, "suite.track_other": 1}
