"""One host with several fake GPUs."""

import json
import os
import pty
import signal
import subprocess
import termios

import psutil
import pytest

from fleets import (
    GRID,
    RUN,
    create_gpu_project,
    find_overlaps,
    get_case_devices,
    kill_process,
    list_processes,
    make_uuid,
    read_events,
    read_results,
    wait_until,
)
from projects import QUICK, create_project, get_verdicts


def test_each_case_stays_on_one_device_and_each_device_has_one_job(tmp_path, fake_gpu):
    project = create_gpu_project(tmp_path, fake_gpu, [1, 1, 1], GRID.format(0.15, 6), commits=3)
    assert "with 3 devices" in project.run("v0..v2")
    project.run("v0")
    results = read_results(project)
    assert {key: result["value"] for key, result in results.items()} == {
        (commit, f"track_it{n}"): commit for commit in range(3) for n in range(6)
    }
    assert all(result["gpus"] == [result["device"]] for result in results.values())
    assert all(len(devices) == 1 for devices in get_case_devices(results).values())
    assert set.union(*get_case_devices(results).values()) == {
        make_uuid(0),
        make_uuid(1),
        make_uuid(2),
    }
    assert find_overlaps(project)
    assert all(one["gpu"] != other["gpu"] for one, other in find_overlaps(project))
    assert {case["measured_on"] for case in project.show_cases().values()} == {
        *map(make_uuid, range(3))
    }


def test_devices_3_percent_apart_raise_no_alert_and_a_5_percent_step_is_found(tmp_path, fake_gpu):
    suite = """
    import random
    params, rounds, repeat, number, warmup_time = list(range(8)), 1, 1, 1, 0
    def time_it(n):
        noise = random.Random(f"{n} {code.N}").gauss(1, 0.004)
        device.launch_kernel(0.01 * noise * (1.05 if n == 5 and code.N >= 7 else 1))
    """
    project = create_gpu_project(tmp_path, fake_gpu, [1, 1.03, 0.97, 1.06], suite, commits=12)
    project.run("ALL", "--steps", "5")
    project.run("ALL")
    assert len(set.union(*get_case_devices(read_results(project)).values())) == 4
    project.run_slipstream("changes", "--all", "--json", tmp_path / "changes.json")
    report = json.loads((tmp_path / "changes.json").read_text())
    (step,), (_,) = report["steps"], report["alerts"]
    assert (step["name"], step["cause"]) == ("suite.time_it(5)", "code")
    assert step["commit"] == project.run_git("rev-parse", "v7")
    assert step["after"] / step["before"] == pytest.approx(1.05, abs=0.01)


def test_cases_move_only_when_their_device_is_gone_or_on_request(tmp_path, fake_gpu):
    project = create_gpu_project(tmp_path, fake_gpu, [1, 1, 1], GRID.format(0.05, 4), commits=6)

    def run_at_commit(commit, visible, *arguments):
        project.variables["CUDA_VISIBLE_DEVICES"] = visible
        done = project.run_slipstream(*RUN[:-1], f"v{commit}^!", *arguments)
        return {
            r["device"] for (c, _), r in read_results(project).items() if c == commit
        }, done.stderr

    assert run_at_commit(0, "0")[0] == {make_uuid(0)}
    devices, warnings = run_at_commit(1, "0,1,2")
    assert (devices, "--rebalance" in warnings) == ({make_uuid(0)}, True)
    assert len(run_at_commit(2, "0,1", "--rebalance")[0]) == 2
    assert run_at_commit(3, "0")[0] == {make_uuid(0)}
    assert len(run_at_commit(4, "0,1")[0]) == 2
    devices, warnings = run_at_commit(5, "1,2")
    assert devices == {make_uuid(1), make_uuid(2)}
    assert f"{make_uuid(0)} is gone" in warnings


def test_unlike_gpus_are_machines_of_their_own_even_under_one_name(tmp_path, fake_gpu):
    project = create_gpu_project(tmp_path, fake_gpu, ["1a", "2b"], GRID.format(0, 2), commits=1)
    project.run("-m", "lab")
    one, other = sorted(path.name for path in project.path.glob("results/*/"))
    assert (one[:4], one[-4:], other[:4], other[-4:]) == ("lab-", "gpua", "lab-", "gpub")
    for machine, number in [(one, 0), (other, 1)]:
        assert [case["measured_on"] for case in project.show_cases("-m", machine).values()] == [
            make_uuid(number)
        ] * 2
    assert len(list(project.path.glob("env/slipstream/*/builds/*"))) == 2
    assert f"Nothing to do: {other} has" in project.run("-m", other)
    project.variables["CUDA_VISIBLE_DEVICES"] = "1"
    assert f"Nothing to do: {other} has" in project.run("-m", "lab")
    assert "does not show" in project.run_slipstream(*RUN, "-m", one, status=2).stderr


@pytest.mark.parametrize(
    ("visible", "uses_gpu", "may_overlap"),
    [("00", True, False), ("01", False, False), ("01", True, True)],
)
def test_two_processes_share_neither_a_gpu_nor_a_cpu_benchmarks_cores(
    tmp_path, fake_gpu, visible, uses_gpu, may_overlap
):
    suite = (
        f"def track_it(n): return log_call(n, 0.25, {uses_gpu})\ntrack_it.params = list(range(5))"
    )
    project = create_gpu_project(tmp_path, fake_gpu, [1, 1], suite, commits=1)
    runs = []
    for name, number in zip("ab", visible, strict=True):
        project.variables["CUDA_VISIBLE_DEVICES"] = number
        runs.append(project.start_process(*project.build_command(*RUN, "-m", name)))
    assert all("5 measured" in run.communicate()[0] for run in runs)
    assert bool(find_overlaps(project)) == may_overlap


def test_a_stopped_process_keeps_its_gpu_but_not_the_cores(tmp_path, fake_gpu):
    project = create_gpu_project(
        tmp_path, fake_gpu, [1, 1], GRID.format("50 * code.N", 1), commits=2
    )
    project.variables["CUDA_VISIBLE_DEVICES"] = "0"
    stopped = project.start_process(*project.build_command(*RUN))
    wait_until(lambda: read_events(project))
    stopped.send_signal(signal.SIGSTOP)
    project.variables["CUDA_VISIBLE_DEVICES"] = "1"
    assert "1 measured" in project.run("v0")
    project.variables["CUDA_VISIBLE_DEVICES"] = "0"
    blocked = project.start_process(*project.build_command(*RUN[:-1], "v0", "--force"))
    assert any("Waiting for another" in line for line in blocked.stdout)
    kill_process(stopped)
    assert "1 measured" in blocked.communicate()[0]


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_a_hosts_gpus_divide_its_cores_but_a_build_has_them_all_to_itself(tmp_path, fake_gpu):
    project = create_gpu_project(tmp_path, fake_gpu, [1, 1], GRID.format(0.1, 4), commits=3)
    script = "import os, sys, types\ntimer = None\ncode = types.SimpleNamespace(N=None)\n"
    source = (project.path / "benchmarks/suite.py").read_text().partition("LOG")
    project.write_files({"build.py": f"{script}LOG{source[2]}log_call('build', 0.1, False)"})
    project.configure(build_command=["python '{conf_dir}/build.py'"])
    project.variables["PYTHONPATH"] += os.pathsep + project.variables["ASV_PYTHONPATH"]
    project.run("ALL")
    cores = {(v["name"] == "build" or v["gpu"], tuple(v["cores"])) for v in read_events(project)}
    assert len(cores) == 3
    first, second, building = (set(dict(cores)[key]) for key in (make_uuid(0), make_uuid(1), True))
    assert (first & second, building) == (set(), os.sched_getaffinity(0))
    assert [call["name"] for call in read_events(project)].count("build") == 3
    assert all(call["name"] != "build" for pair in find_overlaps(project) for call in pair)


def test_a_comparison_is_partitioned_with_both_sides_of_a_case_on_one_device(tmp_path, fake_gpu):
    suite = """
    params = list(range(4))
    def time_it(n):
        device.launch_kernel(0.01 * (1.05 if n == 2 and code.N else 1))
    """
    project = create_gpu_project(tmp_path, fake_gpu, [1, 1.2], suite, commits=2)
    report = project.run_report("compare", "v0", "v1", status=1)
    assert list(get_verdicts(report).values()) == [
        "unchanged",
        "unchanged",
        "regressed",
        "unchanged",
    ]
    assert [case["ratio"] for case in report["cases"].values()] == pytest.approx(
        [1, 1, 1.05, 1], 1e-3
    )
    assert {case["measured_on"] for case in report["cases"].values()} == {
        make_uuid(0),
        make_uuid(1),
    }


def test_a_comparison_has_priority_over_a_backfill(tmp_path, fake_gpu):
    suite = GRID.format(0.1, 500) + "def track_paired(): return 0 * log_call('paired')"
    project = create_gpu_project(tmp_path, fake_gpu, [1], suite, commits=2)
    backfill = project.start_process(*project.build_command(*RUN, "-b", "track_it"))
    wait_until(lambda: read_events(project))
    assert get_verdicts(project.run_report("compare", "v0", "v1", "-b", "paired")) == {
        "track_paired": "unchanged"
    }
    wait_until(lambda: read_events(project)[-1]["name"] != "paired")
    backfill.terminate()
    backfill.communicate()
    pattern = "".join("p" if call["name"] == "paired" else "." for call in read_events(project))
    assert set(pattern.strip(".")) == {"p"}


@pytest.mark.parametrize("ending", ["raise RuntimeError('CUDA error')", "os.abort()"])
def test_a_benchmark_that_kills_its_device_takes_only_that_one(tmp_path, fake_gpu, ending):
    suite = f"{GRID.format(0, 4)}def track_a_killer():\n    device.disable_gpu()\n    {ending}\n"
    project = create_gpu_project(tmp_path, fake_gpu, [1, 1, 1], suite, commits=3)
    assert "Leaving out suite.track_a_killer" in project.run("v0..v2", status=3)
    assert "leaving out suite.track_a_killer" in project.run_slipstream(*RUN).stderr
    assert len(list((tmp_path / "dead").iterdir())) == 1
    values = {key: result["value"] for key, result in read_results(project).items()}
    assert [values.pop(key) for key in list(values) if "killer" in key[1]] == [None]
    assert values == {(commit, f"track_it{n}"): commit for commit in range(3) for n in range(4)}


def test_the_only_gpu_dies_and_what_follows_is_not_stored_as_failed_or_skipped(tmp_path, fake_gpu):
    suite = """
    class A:
        def setup(self):
            raise NotImplementedError
        def track_it(self):
            return 1
    def track_a():
        device.disable_gpu()
        return 1
    class Later:
        def setup(self):
            try:
                device.create_context()
            except RuntimeError:
                raise NotImplementedError from None
        def track_it(self):
            return 1
    """
    project = create_gpu_project(
        tmp_path, fake_gpu, [1], suite.replace("Later", "zLater"), commits=2
    )
    assert "its GPU has stopped working" in project.run("ALL", status=3)
    assert list(read_results(project)) == [(1, "A.track_it"), (1, "track_a")]
    (tmp_path / "dead/0").unlink()
    failed = project.run_slipstream("bisect", "v0", "v1", "-b", "track", "-E", "existing", status=3)
    assert "the GPU has stopped working" in failed.stderr


def test_a_comparison_continues_without_the_benchmark_that_killed_a_device(tmp_path, fake_gpu):
    suite = "def track_it(n): return n\ntrack_it.params = [1, 2]\n"
    suite += "def track_killer():\n    device.disable_gpu()\n    os.abort()\n"
    project = create_gpu_project(tmp_path, fake_gpu, [1, 1], suite, commits=2)
    report = project.run_report("compare", "v0", "v1", status=3)
    assert get_verdicts(report) == {"track_it(1)": "unchanged", "track_it(2)": "unchanged"}
    assert [error["what"] for error in report["errors"]] == ["suite.track_killer was left out"]


def test_a_benchmark_that_kills_its_worker_is_excluded_after_three_attempts(tmp_path, fake_gpu):
    killer = """
def track_killer():
    log_call("killer")
    time.sleep(0.3)
    with open(f"/proc/{os.getppid()}/stat") as status:
        os.kill(int(status.read().rpartition(")")[2].split()[1]), 9)
    time.sleep(60)
"""
    project = create_gpu_project(tmp_path, fake_gpu, [1, 1], GRID.format(0, 2) + killer, commits=2)
    assert "3 workers were lost" in project.run("ALL", status=3)
    assert [call["name"] for call in read_events(project)].count("killer") == 3
    assert len(read_results(project)) == 4


def test_a_suite_cannot_use_another_jobs_gpu_but_a_matrix_may_choose(tmp_path, fake_gpu):
    suite = "os.environ['CUDA_VISIBLE_DEVICES'] = '1'\n" + GRID.format(0, 2)
    project = create_gpu_project(tmp_path, fake_gpu, [1, 1], suite, commits=1)
    assert "which is another job's" in project.run(status=3)
    project.configure(matrix={"env_nobuild": {"CUDA_VISIBLE_DEVICES": ["1"]}})
    assert "2 measured" in project.run("--force")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_the_command(tmp_path, fake_gpu, number):
    project = create_gpu_project(tmp_path, fake_gpu, [1, 1], GRID.format(50, 2), commits=1)
    run = project.start_process(*project.build_command(*RUN))
    wait_until(lambda: len(read_events(project)) == 2)
    run.send_signal(number)
    run.wait()
    if number == signal.SIGINT:
        assert (run.returncode, list_processes(project)) == (130, [])
    wait_until(lambda: not list_processes(project), 10)
    assert "Traceback" not in run.communicate()[1]


def test_a_terminal_shows_each_worker_with_its_failures(tmp_path, fake_gpu):
    # One device runs both failures. The second takes longer than the redraw interval, so that the
    # count of the first is drawn in any job order.
    suite = GRID.format(0.4, 4) + "def track_broken(): raise ValueError(log_call(9, 1.5))"
    project = create_gpu_project(tmp_path, fake_gpu, [1, 1], suite, commits=2)
    controller, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 120))
    streams = {"stdout": terminal, "stderr": terminal}
    subprocess.run(
        project.build_command(*RUN, *QUICK), cwd=project.path, env=project.variables, **streams
    )
    output = b""
    while b"Done in" not in output:
        output += os.read(controller, 100_000)
    for text in ("GPU-a0a0a0a0  ", "GPU-a1a1a1a1  ", "  1 failed, ", " s left", "suite.track_it"):
        assert text in output.decode()


def test_a_stopped_executor_is_replaced(tmp_path, fake_gpu):
    project = create_gpu_project(
        tmp_path, fake_gpu, [1, 1], GRID.format(0.5, 2), 2, worker_timeout=3
    )
    run = project.start_process(*project.build_command(*RUN))
    wait_until(lambda: read_events(project))
    psutil.Process(run.pid).children()[0].suspend()
    assert ("its process is stopped" in run.communicate()[1], run.returncode) == (True, 0)
    assert len(read_results(project)) == 4


def test_executors_reuse_the_results_of_an_identical_build(tmp_path, fake_gpu):
    suite = "def track_it(n): return n\ntrack_it.params = list(range(6))\n"
    project = create_project(tmp_path, suite)
    project.variables |= fake_gpu() | {"FAKE_GPU_DEVICES": "1 1", "CUDA_VISIBLE_DEVICES": "0,1"}
    assert "5 measured" in project.run("-b", r"\([0-4]\)")
    for summary in ("1 measured; 1 identical build", "0 measured; 1 identical build"):
        commit = project.commit()
        assert summary in project.run()
        assert project.read_values(commit) == {f"suite.track_it({n})": n for n in range(6)}
