"""Long runs: their order, stopping and resuming, shards, crashes and a full disk."""

import json
import random
import shutil
import signal
import subprocess
import time

import pytest

import needs
import warm
from fleets import (
    GRID,
    count_repeats,
    create_gpu_project,
    kill_process,
    list_processes,
    read_events,
    read_results,
    wait_until,
)
from slipstream.measure.commit_order import CommitOrder
from slipstream.store.merging import list_stored_files

RUN = ["run", "-E", "existing"]


def list_commit_order(size, values, pending=None):
    order, taken = CommitOrder(size, range(size) if pending is None else pending, values), []
    while order:
        taken.append(order.pop_next())
        order.record_measured(taken[-1])
    return taken


@pytest.mark.unit
def test_commits_go_newest_first_and_then_coarse_to_fine():
    assert list_commit_order(9, lambda _: [1.0]) == [0, 8, 4, 2, 6, 1, 3, 5, 7]
    assert list_commit_order(9, lambda _: [1.0], pending=[1, 2, 3, 5, 6, 7])[:2] == [2, 6]


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.unit
def test_every_commit_comes_once_and_a_step_is_located_early(seed):
    rng = random.Random(seed)
    size = rng.randrange(1, 40) if seed % 2 else rng.randrange(200, 400)
    step = rng.randrange(size)

    def values(index):
        noise = random.Random(f"{seed} {index}")
        own = [noise.gauss(1, 0.004) * (1.05 if index > step else 1), float("nan"), 0]
        return own + [noise.gauss(1, 0.01) * noise.choice([1] * 19 + [1.3]) for _ in range(20)]

    taken = list_commit_order(size, values)
    assert sorted(taken) == list(range(size))
    if 200 <= size > step + 1:
        assert {step, step + 1} <= set(taken[:50])
    some = rng.sample(range(size), size // 3)
    assert sorted(list_commit_order(size, values, some)) == sorted(some)


def test_a_budget_stops_cleanly_and_the_same_command_resumes(tmp_path, fake_gpu):
    suite = """
    def track_it():
        log_call("it", 100 * (code.N == 3 and "HANG" in os.environ))
        return 1 + (code.N > 10)
    """
    project = create_gpu_project(tmp_path, fake_gpu, [1], suite, commits=18)
    project.run("v0")
    project.variables["HANG"] = "1"
    run = project.start_process(*project.build_command(*RUN, "NEW", "--budget", "1000"))
    wait_until(lambda: len(read_events(project)) == 10)
    run.send_signal(signal.SIGALRM)  # as if that time were over
    assert ("The budget is spent" in run.communicate()[0], run.returncode) == (True, 0)
    assert [call["commit"] for call in read_events(project)] == [0, 17, 1, 9, 13, 5, 15, 11, 7, 3]
    assert (len(read_results(project)), list_processes(project)) == (9, [])
    assert "The budget is spent" in project.run("v3^!", "--budget", "0.5")
    del project.variables["HANG"]
    (tmp_path / "events").unlink()
    project.run("NEW")
    assert [call["commit"] for call in read_events(project)[:2]] == [3, 10]  # the step's gap
    assert len(read_results(project)) == 18
    assert "the range has no commits" in project.run("NEW")


def test_shards_agree_whatever_they_hold_and_merge_in_any_order(tmp_path, fake_gpu):
    project = create_gpu_project(tmp_path, fake_gpu, [1], GRID.format(0, 9), commits=2)
    results = project.path / "results"
    for shard in (1, 2, 3):
        description = {"machine": "lab", "ram": f"{shard % 3}GB"}
        (tmp_path / ".asv-machine.json").write_text(json.dumps({"lab": description}))
        project.variables["PYTHONHASHSEED"] = str(shard)
        if shard == 3:
            project.run("v0", "--shard", "3/3")
        project.run("ALL", "--shard", f"{shard}/3")
        results.rename(tmp_path / str(shard))
    assert count_repeats(project) == 0
    merged = []
    for order in ("123", "3213"):
        for shard in order:
            project.run_slipstream("merge", tmp_path / shard)
        assert len(read_results(project)) == 18
        merged.append({name: (results / name).read_bytes() for name in list_stored_files(results)})
        shutil.rmtree(results)
    assert merged[0] == merged[1]
    project.run_slipstream("merge", tmp_path / "1")
    assert "of 2 commits" in project.run("NEW", "--shard", "3/3")
    for invalid_shard in ("0/2", "3/2", "1", "1/0", "a/b"):
        assert (
            "is not I/N" in project.run_slipstream(*RUN, "--shard", invalid_shard, status=2).stderr
        )


def test_fifty_kills_lose_only_the_cases_in_flight(tmp_path, fake_gpu):
    project = create_gpu_project(tmp_path, fake_gpu, [1], GRID.format(0.01, 6), commits=2)
    rng, suite = random.Random(0), (project.path / "benchmarks/suite.py").read_text()
    command = warm.build_command(project.python, project.variables)
    for kills in range(50):
        # There is always more to do, and now and then a build.
        cases = len(read_events(project)) + 20
        project.write_files({"benchmarks/suite.py": suite.replace("range(6)", f"range({cases})")})
        if kills % 10 == 0:
            shutil.rmtree(project.path / "env", ignore_errors=True)
        run, before = project.start_process(*command, *RUN, "ALL"), len(read_events(project))
        if kills % 3:
            wait_until(lambda: len(read_events(project)) > before)  # noqa: B023
        time.sleep(rng.uniform(0, 0.1 if kills % 3 else 0.5))
        kill_process(run)
        for name in list_stored_files(project.path / "results"):
            json.loads((project.path / "results" / name).read_text())
    project.run("v1^!")
    assert {key: r["value"] for key, r in read_results(project).items() if key[0] == 1} == {
        (1, f"track_it{n}"): 1 for n in range(cases)
    }
    assert count_repeats(project) <= 50
    assert not list(project.path.glob("results/*/.*"))
    wait_until(lambda: not list_processes(project), 10)


@pytest.mark.root
@pytest.mark.parametrize("directory", ["results", "env"])
def test_a_full_disk_damages_nothing_and_fails_no_case(tmp_path, fake_gpu, directory):
    needs.require_root()
    suite = """
def track_it(n):
    if (code.N, n) == (0, 2) and "FILL" in os.environ:
        os.system('cat /dev/zero > "$FILL/filler"')
    return log_call(n)
track_it.params = list(range(4))
"""
    project = create_gpu_project(tmp_path, fake_gpu, [1], suite, commits=3)
    script = """
    mkdir "$0" && mount -t tmpfs -o size=8m none "$0"
    FILL="$PWD/$0" "$@"; echo "status $?"
    rm "$0/filler" && cp -r results ../when-full
    "$@"; echo "status $?"
    cp -r results ../at-last
    """
    command = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        script,
        directory,
        *project.build_command(*RUN, "ALL"),
    ]
    done = subprocess.run(
        command, cwd=project.path, env=project.variables, capture_output=True, text=True
    )
    assert [line for line in done.stdout.splitlines() if "status" in line] == [
        "status 2",
        "status 0",
    ]
    assert "No space left on device" in done.stderr
    assert "Traceback" not in done.stderr
    assert {result["status"] for result in read_results(project, "../when-full").values()} == {"ok"}
    assert [result["status"] for result in read_results(project, "../at-last").values()] == [
        "ok"
    ] * 12
    assert count_repeats(project) <= 1
