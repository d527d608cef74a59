"""Values are independent of other cases and commits, and injected regressions are detected."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from generated_suites import generate_suite
from projects import create_project_with_history, get_verdicts

SEEDS = range(int(os.environ.get("SLIPSTREAM_TEST_SEEDS", "3")))
# Runs `setup_cache`, or else one call of one case, and nothing of Slipstream.
RUN_ONE_CASE = """
import importlib, json, sys, time
module_name, class_name, method = sys.argv[1].split(".")
module = importlib.import_module("benchmarks." + module_name)
instance, (method, _, n) = getattr(module, class_name)(), method.rstrip(")").partition("(")
if sys.argv[2] == "setup_cache":
    sys.exit(getattr(instance, "setup_cache", int)())
timer = getattr(module, "timer", time.perf_counter)
try:
    instance.setup(int(n))
    start = timer()
    value = getattr(instance, method)(int(n))
    if "device" in sys.modules:
        sys.modules["device"].driver.cuCtxSynchronize()
    print(json.dumps(["ok", value or timer() - start]))
except (NotImplementedError, ValueError) as error:
    print(json.dumps(["failed" if isinstance(error, ValueError) else "skipped", None]))
"""


def measure_isolated(project, name, directory):
    """Return the status and the value of a case at the working tree, from a process of its own."""
    paths = [str(project.path), project.variables.get("ASV_PYTHONPATH", "")]
    variables = project.variables | {
        "ASV_BUILD_DIR": paths[0],
        "PYTHONPATH": os.pathsep.join(paths),
    }
    for step in ("setup_cache", "measure"):
        command = [project.python, "-c", RUN_ONE_CASE, name, step]
        output = subprocess.check_output(command, cwd=directory, env=variables)
    return json.loads(output)


@pytest.mark.parametrize("seed", SEEDS)
def test_generated_suite_matches_isolated_measurements(tmp_path, fake_gpu, seed):
    """On the fake GPU every timing qualifies for process sharing, which this exercises."""
    uses_gpu = seed % 4 != 1
    suite, project = (
        generate_suite(seed, tmp_path, uses_gpu),
        create_project_with_history(tmp_path, "", ""),
    )
    project.variables |= fake_gpu() if uses_gpu else {}
    for files in suite.commits:
        project.commit(files)

    has_failures = any(head == "fails" for _, head in suite.effects.values())
    project.run("-a", "sample_time=0", status=3 * has_failures)
    stored = {name: [case["status"], case["value"]] for name, case in project.show_cases().items()}
    for name in suite.effects:
        status, value = measure_isolated(project, name, tmp_path)
        assert stored[name] == [status, value and pytest.approx(value, rel=0.01)], name

    expected = {}
    for name, (base, head) in suite.effects.items():
        if head in ("fails", "skips"):
            expected[name] = "failed" if head == "fails" else "skipped"
        elif base == "fails" or name in suite.edited:
            expected[name] = "inconclusive"
        else:
            expected[name] = "regressed" if head == "doubles" else "unchanged"
    is_clean = set(suite.effects.values()) <= {(None, None), ("skips", "skips")}
    status = 1 if "regressed" in expected.values() else 0 if is_clean and not suite.edited else 3
    report = project.run_report("compare", "HEAD~1", status=status)
    assert get_verdicts(report) == expected
    for name, case in report["cases"].items():
        # Each of these makes the exit status non-zero on its own.
        is_blocking = case["verdict"] in ("regressed", "failed") or bool(case["gap"])
        assert is_blocking or suite.effects[name][1] != "doubles", name


def test_cuda_context_is_shared_only_by_unaffected_cases(tmp_path, fake_gpu):
    suite = f"""
    import os, device
    del timer
    seen = []
    def time_it(n):
        if n not in seen:
            seen.append(n)
            print(os.getpid(), n, len(seen), file=open({str(tmp_path / "log")!r}, "a"))
        device.launch_kernel(0.0105 if n == 0 and seen[0] != 0 else 0.01)
    time_it.params, time_it.rounds = range(4), 8
    """
    project = create_project_with_history(tmp_path, suite, "")
    project.variables |= fake_gpu()
    project.run()
    samples = project.show_cases()["suite.time_it(0)"]["samples"]
    assert samples == pytest.approx([0.01] * len(samples), rel=0.01)
    log = [line.split() for line in (tmp_path / "log").read_text().splitlines()]
    assert [position for _, _, position in log[:4]] == ["1"] * 4
    assert len({pid for pid, _, _ in log}) <= 4 + 7 + 2
    assert sum(n == "0" and position != "1" for _, n, position in log) <= 1


@pytest.mark.parametrize("kind", ["time", "track"])
def test_import_writing_fixed_path_hides_no_regression(tmp_path, kind):
    suite = f"""
    import pathlib
    PATH = pathlib.Path({str(tmp_path / "generated")!r})
    PATH.write_text(str(code.N))
    def {kind}_it():
        spend(value := int(PATH.read_text() or 1))
        return value
    """
    report = create_project_with_history(tmp_path, suite, "N = 1", "N = 2").run_report(
        "compare", "v0", status=1
    )
    assert report["cases"][f"{kind}_it"]["ratio"] == 2


WRITES_TO_FIXED_PATH = {
    "mmap": "file = open(PATH, 'w+b'); file.truncate(3); mmap.mmap(file.fileno(), 3)[:] = TEXT",
    "symlink": "os.symlink(code.__file__ + '.data', 'link'); os.replace('link', PATH)",
    "child": "subprocess.run(['cp', code.__file__ + '.data', PATH])",
    # Only the reference rounds notice this one, and only because the change is large.
    "link by a child": "subprocess.run(['ln', '-sf', code.__file__ + '.data', PATH])",
}


@pytest.mark.parametrize("kind", WRITES_TO_FIXED_PATH)
def test_any_write_to_fixed_path_is_detected(tmp_path, kind):
    suite = f"""
    import mmap, os, subprocess
    PATH, TEXT = {str(tmp_path / "cache")!r}, open(code.__file__ + ".data", "rb").read()
    def setup_cache(): {WRITES_TO_FIXED_PATH[kind]}
    def time_it(): spend(int(open(PATH).read()))
    """
    project, cost = (
        create_project_with_history(tmp_path, suite, ""),
        200 if kind == "link by a child" else 105,
    )
    project.commit({"code.py.data": "100"})
    project.commit({"code.py.data": str(cost)})
    assert project.run_report("compare", "HEAD~1", status=1)["cases"]["time_it"]["head"] == cost


def test_cache_at_fixed_path_is_isolated_between_concurrent_runs(tmp_path, fake_gpu):
    suite = f"""
    import pathlib, time, device
    PATH = pathlib.Path({str(tmp_path / "cache")!r})
    params = range(4)
    def setup_cache(): PATH.write_text(str(code.N))
    def track_it(n):
        device.launch_kernel(0.001)
        time.sleep(0.1)
        return int(PATH.read_text())
    """
    project = create_project_with_history(tmp_path, suite, "N = 1", "N = 2")
    project.variables |= fake_gpu()
    with ThreadPoolExecutor() as pool:
        list(pool.map(project.run, ["v0^!", "v1^!"]))
    assert [set(project.read_values(tag).values()) for tag in ("v0", "v1")] == [{1}, {2}]


def test_private_cache_runs_once_per_side_for_unchanged_timings(tmp_path):
    suite = """
    import os, sqlite3, tempfile
    def setup_cache():
        print("creating")
        os.mkdir(os.path.join(LOG, str(os.getpid())))
        sqlite3.connect("data").executescript("create table t(x); insert into t values (1)")
        open(os.path.join(tempfile.gettempdir(), "data"), "w").write("1")
        return 1
    def time_it(cost): spend(cost)
    """
    (log := tmp_path / "log").mkdir()
    project = create_project_with_history(tmp_path, suite.replace("LOG", repr(str(log))), "", "#")
    assert not project.run_report("compare", "v0")["cases"]["time_it"]["alternated"]
    assert len(list(log.iterdir())) == 2
