"""`compare` through real commits and processes. The suites' clocks are fake, so times are exact."""

import json

import pytest

from projects import create_project_with_history, get_verdicts

COSTS = """
def time_it(name): spend(code.COSTS[name])
time_it.params = list(code.COSTS)
"""


def format_costs(**seconds):
    return f"COSTS = {seconds}"


def test_report_has_verdicts_ratios_and_thresholds(tmp_path):
    before = format_costs(same=1, slower=1, faster=1, slight=1, lenient=1, gone=1)
    after = format_costs(same=1, slower=1.1, faster=0.5, slight=1.01, lenient=1.1, new=1)
    settings = {"thresholds": {"lenient|slower": 0.2, "suite.time_it('slower')": 0.05}}
    project = create_project_with_history(tmp_path, COSTS, before, after, slipstream=settings)
    report = project.run_report("compare", "v0", "v1", status=1)
    expected = {"same": "unchanged", "slower": "regressed", "faster": "improved", "new": "added"}
    expected |= {"slight": "unchanged", "lenient": "unchanged", "gone": "skipped"}
    assert get_verdicts(report) == {f"time_it({name!r})": v for name, v in expected.items()}
    assert [report["base"], report["head"]] == project.run_git("rev-parse", "v0", "v1").split()
    slower = report["cases"]["time_it('slower')"]
    values = [slower[key] for key in ("base", "head", "ratio", "low", "high", "threshold")]
    assert values == pytest.approx([1, 1.1, 1.1, 1.1, 1.1, 0.05])
    assert report["cases"]["time_it('same')"]["rounds"] == 5 < slower["rounds"]
    assert "Regression: 1 regressed, 1 improved, 1 added, 3 unchanged, 1 skipped" in report["text"]
    assert not (project.path / "results").exists()


def test_every_benchmark_type_is_compared(tmp_path):
    suite = """
    def mem_list(): return [0] * 1000 * code.N
    def peakmem_bytes(): b"x" * (code.N << 25)
    def timeraw_sleep(): return f"time.sleep({0.001 + 0.3 * (code.N - 1)})", "import time"
    timeraw_sleep.repeat = 1
    def track_rate(): return 100 / code.N
    track_rate.unit = "GB/s"
    def track_score(): return code.N
    track_score.higher_is_better = True
    def track_errors(): return code.N - 1
    def track_energy(): return -10 / code.N
    def track_constant(): return 0
    """
    report = create_project_with_history(tmp_path, suite, "N = 1", "N = 2").run_report(
        "compare", "v0", status=1
    )
    others = {"track_score": "improved", "track_constant": "unchanged"}
    assert get_verdicts(report) == dict.fromkeys(report["cases"], "regressed") | others
    assert len(report["cases"]) == 8
    ratios = [report["cases"][f"track_{n}"]["ratio"] for n in ("rate", "errors", "energy")]
    assert ratios == [0.5, None, 0.5]
    assert report["cases"]["track_constant"]["rounds"] == 3


def test_failure_on_one_side_does_not_affect_other_cases(tmp_path):
    suite = """
    import os
    def time_it(kind):
        if kind == "head raises": assert code.N == 1, "bad \\x1b[2J"
        if kind == "head crashes" and code.N == 2: os.abort()
        if kind == "base raises": assert code.N == 2
        if kind == "both raise": raise ValueError
        spend(code.N if kind == "slower" else 1)
    time_it.params = ["head raises", "head crashes", "base raises", "both raise", "slower", "same"]
    """
    project = create_project_with_history(tmp_path, suite, "N = 1", "N = 2")
    new = "from .current import code\nassert code.N == 2\ndef track_it(): return 1"
    project.write_files({"benchmarks/new.py": new})
    report = project.run_report("compare", "v0", status=1)
    expected = ["added", "failed", "failed", "inconclusive", "failed", "regressed", "unchanged"]
    assert list(get_verdicts(report).values()) == expected
    assert "on the head: crashed: killed by SIGABRT" in report["text"]
    assert "\x1b" not in report["text"]
    assert (
        project.run_report("compare", "v0", "-b", "head raises|same", status=3)["outcome"]
        == "incomplete"
    )
    repaired = project.run_report("compare", "v0", "-b", "base raises", status=3)
    assert [case["gap"] for case in repaired["cases"].values()] == ["incomparable"]
    backwards = project.run_report("compare", "v1", "v0", "-b", "new", status=3)
    assert get_verdicts(backwards) == {"new.track_it": "failed"}


def test_comparison_without_measurements_is_incomplete(tmp_path):
    suite = """
    def setup(): raise NotImplementedError("no GPU")
    def time_it(): pass
    """
    project = create_project_with_history(tmp_path, suite, "", "# new")
    assert "on both sides: no GPU" in project.run_report("compare", "v0", status=3)["text"]
    project.write_files({"benchmarks/suite.py": "import absent"})
    assert "absent" in project.run_report("compare", "v0", status=3)["errors"][0]["reason"]
    project.write_files({"benchmarks/suite.py": "def time_it(): pass"})
    assert (
        "the budget ran out"
        in project.run_report("compare", "v0", "--budget", "0", status=3)["text"]
    )
    project.configure(build_command=["grep new code.py"])
    assert "The base" in project.run_report("compare", "v0", status=3)["text"]


def test_budget_interrupts_call_without_failing_case(tmp_path):
    project = create_project_with_history(
        tmp_path, "import time\ndef time_it(): time.sleep(1000)\ntimeout = 2000", "", "#"
    )
    report = project.run_report("compare", "v0", "--budget", "4", status=3)
    assert get_verdicts(report) == {"time_it": "inconclusive"}


def test_per_process_or_per_cache_bias_raises_no_false_alarm(tmp_path):
    suite = """
    import random
    LEVEL = random.choice([1.0e-3, 1.27e-3])
    def time_level(): spend(LEVEL)
    class Cached:
        def setup_cache(self): return random.uniform(1, 9)
        def track_it(self, cache): return cache
        def time_it(self, cache): spend(cache)
    """
    # Rounds are random, and a false alarm is only guaranteed to be rare.
    project = create_project_with_history(tmp_path, suite, "", "#")
    for _ in range(3):
        project.start_process(
            *project.build_command(
                "compare", "v0", "-E", "existing", "--budget", "6", "--json", "r"
            )
        ).communicate()
        cases = json.loads((project.path / "r").read_text())["cases"]
        if {case["verdict"] for case in cases} <= {"unchanged", "inconclusive"}:
            return
    pytest.fail(str(cases))


def test_leaked_state_does_not_affect_other_cases(tmp_path):
    suite = """
    state = {"factor": 1}
    def time_a_leaks(): state["factor"] = code.N; spend(1)
    def time_b(): spend(state["factor"])
    def time_c(n):
        if n == 0: state["next"] = code.N
        spend(state.get("next", 1) if n else 1)
    time_c.params = range(4)
    """
    project = create_project_with_history(tmp_path, suite, "N = 1", "N = 2")
    report = project.run_report("compare", "v0", "--budget", "200")  # until all are settled
    assert set(get_verdicts(report).values()) == {"unchanged"}
    assert [case["head"] for case in report["cases"].values()] == [1] * 6


def test_setup_and_declared_attributes_are_respected(tmp_path):
    suite = """
    class Consumes:
        def setup(self): self.items = [code.N]; spend(100)
        def time_it(self): spend(self.items.pop())
    calls = []
    def time_first_call():
        spend(1 if calls else 5 * code.N); calls.append(1)
    time_first_call.__dict__.update(number=1, repeat=1, warmup_time=0)
    def time_compiles():
        spend(1 if calls else 5 * code.N); calls.append(1)
    """
    report = create_project_with_history(tmp_path, suite, "N = 1", "N = 2").run_report(
        "compare", "v0", status=1
    )
    actual = {name: (case["base"], case["head"]) for name, case in report["cases"].items()}
    assert actual == {
        "Consumes.time_it": (1, 2),
        "time_first_call": (5, 10),
        "time_compiles": (1, 1),
    }


def test_sides_that_cannot_coexist_run_separately(tmp_path):
    suite = f"""
    import fcntl
    class Exclusive:
        def setup(self):
            self.file = open({str(tmp_path / "lock")!r}, "w")
            fcntl.flock(self.file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        def teardown(self): self.file.close()
        def time_it(self): spend(code.N)
    """
    report = create_project_with_history(tmp_path, suite, "N = 1", "N = 2").run_report(
        "compare", "v0", status=1
    )
    assert [report["cases"]["Exclusive.time_it"][key] for key in ("ratio", "alternated")] == [
        2,
        True,
    ]


@pytest.mark.parametrize("kind", ["time", "track"])
def test_import_holding_exclusive_lock_is_supported(tmp_path, kind):
    suite = f"""
    import fcntl
    FILE = open({str(tmp_path / "lock")!r}, "w")
    fcntl.flock(FILE, fcntl.LOCK_EX | fcntl.LOCK_NB)
    def {kind}_it():
        spend(code.N)
        return code.N
    """
    project = create_project_with_history(tmp_path, suite, "N = 1", "N = 2")
    assert project.run_report("compare", "v0", status=1)["cases"][f"{kind}_it"]["ratio"] == 2
    assert project.run_report("profile", "v0", "-b", "it")["functions"]


def test_sides_start_identically_with_private_temporary_files(tmp_path):
    suite = """
    import os, pathlib, tempfile
    IMPORTED_IN, FILE = os.getpid(), code.N == 2 and open(__file__)
    def time_forks_are_slower(): spend(1 if IMPORTED_IN == os.getpid() else 2)
    class Cached:
        path = pathlib.Path(tempfile.gettempdir(), "fixed-name")
        def setup_cache(self): self.path.write_text(str(code.N))
        def time_it(self): spend(int(self.path.read_text()))
    """
    project = create_project_with_history(tmp_path, suite, "N = 1", "N = 2")
    actual = get_verdicts(project.run_report("compare", "v0", status=1))
    assert actual == {"time_forks_are_slower": "unchanged", "Cached.time_it": "regressed"}


def test_transient_error_is_retried_and_cache_failure_is_remembered(tmp_path):
    suite = f"""
    def count_attempt(name):
        with open({str(tmp_path)!r} + "/" + name, "a") as file:
            file.write(".")
            return file.tell()
    def track_it():
        assert code.N == 2 or count_attempt("base") > 1, "flaky"
        return code.N
    class Broken:
        params = range(20)
        def setup_cache(self): assert code.N == 1 or not count_attempt("cache")
        def time_it(self, n): pass
    """
    report = create_project_with_history(tmp_path, suite, "N = 1", "N = 2").run_report(
        "compare", "v0", status=1
    )
    assert "failed intermittently on the base" in report["cases"]["track_it"]["reason"]
    assert list(get_verdicts(report).values()) == ["failed"] * 20 + ["regressed"]
    assert (tmp_path / "cache").stat().st_size == 2


def test_slower_warmup_neither_causes_nor_hides_regression(tmp_path):
    suite = """
    calls = []
    class Work:
        def setup(self): calls.append(1)
        def time_tunes_itself(self): spend(code.N if len(calls) < 40 else 1)
        def time_once(self): spend(code.N if len(calls) > 1 else 500)
        time_once.repeat = 1
        def time_unseen(self): pass
    """
    project = create_project_with_history(tmp_path, suite, "N = 1", "N = 2")
    actual = get_verdicts(project.run_report("compare", "v0", "--budget", "20", status=1))
    assert list(actual.values()) == ["regressed", "unchanged", "inconclusive"]


def test_change_is_attributed_to_phase(tmp_path):
    suite = """
    params, param_names = (["small", "large"], ["load", "gates", "store"]), ["size", "phase"]
    def time_step(size, phase):
        large = {"load": 0.1 * code.N, "gates": 3 + 0.9 * (code.N - 1), "store": 1}
        spend(large[phase] if size == "large" else 1)
    """
    report = create_project_with_history(tmp_path, suite, "N = 1", "N = 2").run_report(
        "compare", "v0", status=1
    )
    (phase_finding,) = report["phases"]
    assert (phase_finding["name"], phase_finding["phase"]) == (
        "suite.time_step('large', *)",
        "gates",
    )
    assert "the phase gates accounts for 90% of the change" in report["text"]


def test_default_base_is_merge_base_and_head_may_be_working_tree(tmp_path):
    project = create_project_with_history(
        tmp_path, "def track_it(): return code.N", "N = 1", "N = 5"
    )
    assert "its own merge base" in project.run_report("compare")["log"]
    project.run_git("checkout", "-b", "topic", "v0")
    project.commit({"other": ""})
    project.write_files(
        {"code.py": "N = len(open(__file__ + '.new').read())", "code.py.new": "abc"}
    )
    project.write_files({".gitignore": ""})
    committed = project.run_report("compare")
    assert committed["base"] == project.run_git("rev-parse", "v0")
    assert get_verdicts(committed) == {"track_it": "unchanged"}
    assert "uncommitted changes are left out" in committed["log"]

    status = project.run_git("status", "--short")
    report = project.run_report("compare", "--working-tree", status=1)
    assert report["cases"]["track_it"]["ratio"] == 3
    assert project.run_git("status", "--short") == status
    assert "env" not in project.run_git("ls-tree", "--name-only", report["head"]).split()


def test_unit_without_direction_gives_changed_until_configured(tmp_path):
    suite = """
    def track_accuracy(): return 90 / code.N
    def track_speedup(): return 3 * code.N
    track_accuracy.unit, track_speedup.unit = "%", "x"
    """
    project = create_project_with_history(tmp_path, suite, "N = 1", "N = 2")
    report = project.run_report("compare", "v0", status=1)
    assert list(get_verdicts(report).values()) == ["changed", "changed"]
    (advice,) = (line for line in report["text"].splitlines() if "higher_is_better" in line)
    assert "suite.track_" in next(iter(json.loads(f"{{{advice}}}")["slipstream"]["attributes"]))
    project.configure(slipstream={"attributes": {"track_": {"higher_is_better": True}}})
    report = project.run_report("compare", "v0", status=1)
    assert get_verdicts(report) == {"track_accuracy": "regressed", "track_speedup": "improved"}


def test_case_skipped_only_on_head_is_incomparable(tmp_path):
    suite = """
    def track_same(): return 1
    class Gpu:
        def setup(self):
            if code.N == 2: raise NotImplementedError("no backend")
        def time_it(self): spend(1)
    """
    report = create_project_with_history(tmp_path, suite, "N = 1", "N = 2").run_report(
        "compare", "v0", status=3
    )
    assert report["cases"]["Gpu.time_it"]["gap"] == "incomparable"


def test_broken_module_blocks_regex_but_not_exact_name(tmp_path):
    project = create_project_with_history(tmp_path, "def track_it(): return 1", "", "#")
    project.write_files({"benchmarks/other.py": "import absent\ndef track_it(): return 1"})
    assert "absent" in project.run_report("compare", "v0", "-b", "track_it", status=3)["text"]
    assert project.run_report("compare", "v0", "-b", "suite.track_it")["outcome"] == "passed"


def test_slowdown_in_minority_of_calls_is_detected(tmp_path):
    suite = """
    import itertools
    calls = itertools.count()
    def time_it(): spend(1e-3 * (4 if code.N == 2 and next(calls) % 3 == 2 else 1))
    time_it.number = 1
    """
    report = create_project_with_history(tmp_path, suite, "N = 1", "N = 2").run_report(
        "compare", "v0", status=1
    )
    assert report["cases"]["time_it"]["ratio"] > 1.3


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({}, ["nowhere"], "nowhere: is not a commit"),
        ({}, ["v0", "v1", "-w"], "--working-tree is the head"),
        ({}, ["v0", "-b", "nothing"], "no benchmark matches"),
        ({}, ["v0", "-b", "time_it", "-b", "typo"], "no benchmark matches -b typo"),
        ({}, ["v0", "--json", "no/directory/report.json"], "that does not exist"),
        ({"threshold": 5}, ["v0"], 'asv.conf.json: "threshold" must be a fraction'),
        ({"treshold": 0.1}, ["v0"], 'has no setting "treshold"'),
        ({"thresholds": {"(": 0.1}}, ["v0"], 'asv.conf.json: "thresholds": (: is neither'),
    ],
)
def test_invalid_input_is_reported(tmp_path, settings, arguments, message):
    project = create_project_with_history(
        tmp_path, COSTS, format_costs(a=1), format_costs(a=2), slipstream=settings
    )
    assert (
        message in project.run_slipstream("compare", "-E", "existing", *arguments, status=2).stderr
    )
