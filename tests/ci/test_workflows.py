"""Runs the workflows that `init` writes, against a bare remote and a fake GitHub API."""

import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import needs
from fakes.actions import FakeActions
from histories import History, generate_levels
from projects import ROOT, create_project_with_history
from slipstream.github.comment import get_comment_key, parse_comment_key
from slipstream.scaffold.workflows import render_workflows

BRANCH = "slipstream-results"
SUITE = "def track_size(): return code.SIZE\ntrack_size.unit = 'bytes'\n"
CONFIG = {"environment_type": "existing", "branches": ["main"]}
FAKE_CPU_PATH = ROOT / "tests/fakes/cpu_model"
PAGES = {"build_type": "workflow", "html_url": "https://bench.example.org/"}
# Blocks the first two pushes until both have arrived, so that one of them is rejected.
BARRIER_HOOK = """#!/bin/sh
echo >> arrivals
for _ in $(seq 600); do [ "$(wc -l < arrivals)" -ge 2 ] && exit; sleep 0.1; done
"""


@pytest.fixture
def actions(project, tmp_path, github):
    remote = tmp_path / "remote"
    project.run_slipstream("init")
    project.commit(message="Add the workflows")
    project.run_git("init", "--bare", "-b", "main", remote)
    project.run_git("remote", "add", "origin", remote)
    project.run_git("push", "origin", "main")
    return FakeActions(tmp_path / "runs", remote, github, project.python, project.variables)


@pytest.fixture
def project(tmp_path):
    return create_project_with_history(tmp_path, SUITE, "SIZE = 90", "SIZE = 100", **CONFIG)


def push_sizes(project, *sizes):
    commits = [project.commit({"code.py": f"SIZE = {size}"}, f"Size {size}") for size in sizes]
    project.run_git("push", "origin", "main")
    return commits


def open_pull_request(project, github, files, start="main", **options):
    """Push the refs that GitHub keeps for a pull request: its head and its merge with the base."""
    project.run_git("switch", "--detach", start)
    head = project.commit(files)
    project.run_git("switch", "--detach", "main")
    project.run_git("merge", "--no-ff", head)
    project.run_git(
        "push", "--force", "origin", f"{head}:refs/pull/7/head", "HEAD:refs/pull/7/merge"
    )
    project.run_git("switch", "main")
    return github.open_pull(7, head, project.run_git("rev-parse", "main"), **options)


def list_stored_results(project, actions):
    names = project.run_git("-C", actions.remote, "ls-tree", "-r", "--name-only", BRANCH).split()
    return {tuple(match) for name in names for match in re.findall(r"(.*)/(\w{8})-.*json", name)}


def assert_job_results(run, **overrides):
    """Assert that every job succeeded, except as `overrides` specifies, and return `run`."""
    assert run.results == dict.fromkeys(run.results, "success") | overrides, run.log
    return run


def test_concurrent_pushes_to_results_branch_are_both_kept(project, actions, github):
    github.pages = PAGES
    actions.variables["SLIPSTREAM_RUNNERS"] = '[["self-hosted", "h100"], "a100"]'
    first = project.run_git("rev-parse", "main")
    run = assert_job_results(actions.run_workflow("history", "push"))
    assert run.runners["measure"] == ["['self-hosted', 'h100']", "a100"]
    assert list_stored_results(project, actions) == {
        ("self-hosted-h100", first[:8]),
        ("a100", first[:8]),
    }

    actions.variables["SLIPSTREAM_RUNNERS"] = '["a100"]'
    commits = push_sizes(project, "1e2", 150, "150.0", "1.5e2")
    (hook := actions.remote / "hooks/pre-receive").write_text(BARRIER_HOOK)
    hook.chmod(0o755)
    with ThreadPoolExecutor() as pool:
        runs = list(
            pool.map(lambda tip: actions.run_workflow("history", "push", tip=tip), commits[1::2])
        )
    for run in runs:
        assert_job_results(run)
    assert (actions.remote / "arrivals").read_text() == "\n" * 3  # the rejected push was retried
    assert list_stored_results(project, actions) >= {("a100", commit[:8]) for commit in commits}
    assert re.search(
        r"\*\*1 open alert\*\*.*Size 150` \(confirmed\)", runs[1].summaries["publish"], re.S
    )
    assert re.search(r"\n  - Latest values: `.*150.* at \w{8}`", runs[1].summaries["publish"])
    assert (Path(actions.site) / "index.html").exists()

    # Both runs measured the first two commits, and both measurements are there.
    project.run_slipstream("results", "pull")
    details = next((project.path / "results/a100").glob(f"{commits[0][:8]}*.slipstream"))
    assert len(json.loads(details.read_text())["superseded"]) == 1


def test_defaults_work_and_scheduled_run_remeasures_tip(project, actions):
    run = assert_job_results(actions.run_workflow("history", "push"), deploy="skipped")
    assert run.runners["measure"] == ["ubuntu-24.04"]
    assert 'choose the source "GitHub Actions"' in run.summaries["publish"]
    # A run triggered on another branch still measures the main branch.
    project.run_git("switch", "-c", "topic")
    project.commit({"benchmarks/suite.py": "def track_other(): return 7"})
    project.run_git("push", "origin", "topic")
    project.run_git("switch", "main")
    assert_job_results(
        actions.run_workflow("history", "schedule", ref="refs/heads/topic"), deploy="skipped"
    )
    project.run_slipstream("results", "pull")
    assert (
        "1 benchmark across 1 commit, from 2 result files"
        in project.run_slipstream("publish").stdout
    )
    assert project.run_slipstream("show").stdout.count("track_size") == 1
    project.run_asv("publish", "--no-pull", "-o", "stock")


def test_pool_with_several_cpu_models_builds_one_history(project, actions):
    def run_history_on(cpu):
        actions.environment["FAKE_CPU"] = cpu
        return assert_job_results(actions.run_workflow("history", "push"), deploy="skipped")

    actions.environment["PYTHONPATH"] += f":{FAKE_CPU_PATH}"
    suite = "import os\ndef track_cpu(): return int(os.environ['FAKE_CPU'].split()[-1])\n"
    first = project.commit({"benchmarks/suite.py": suite})
    project.run_git("push", "origin", "main")
    run_history_on("EPYC 7763")
    second, third = project.commit(), project.commit()  # all three builds are identical
    project.run_git("push", "origin", "main")
    run_history_on("Xeon 8370")
    assert "Nothing to do: ubuntu-24.04 has" in run_history_on("EPYC 9654").log
    commits = first, second, third
    assert list_stored_results(project, actions) == {("ubuntu-24.04", c[:8]) for c in commits}

    project.run_slipstream("results", "pull")
    paths = (next(project.path.glob(f"results/*/{commit[:8]}-*.json")) for commit in commits)
    cpus = [json.loads(path.read_text())["params"]["cpu"] for path in paths]
    assert cpus == ["EPYC 7763", "Xeon 8370", "Xeon 8370"]
    reused = project.show_cases(second)["suite.track_cpu"]
    assert (reused["value"], reused["same_as"]) == (8370, [third])
    assert "doesn't match" not in project.run_asv("publish", "--no-pull", "-o", "stock")


def test_failed_run_keeps_results_and_does_not_replace_other_site(project, actions, github):
    github.pages = PAGES
    docs = {".github/workflows/docs.yml": "permissions:\n  pages: write\n"}
    project.commit(docs | {"benchmarks/more.py": "def track_broken(): raise ValueError"})
    project.write_files({"results/old/notes.json": "{"})
    project.run_git("add", "--force", "results")
    (tip,) = push_sizes(project, 101)
    run = assert_job_results(
        actions.run_workflow("history", "push"), measure="failure", deploy="skipped"
    )
    assert list_stored_results(project, actions) == {("ubuntu-24.04", tip[:8])}
    assert "docs.yml may deploy another site" in run.summaries["publish"]


def test_cancelled_step_stops_measuring_and_keeps_results(project, actions):
    stopped = """
    import os, signal, time
    def track_stopped():
        os.kill(int(os.environ["STEP_PROCESS"]), signal.SIGTERM)
        time.sleep(30)
    """
    project.commit({"benchmarks/work.py": stopped})
    (tip,) = push_sizes(project, 101)
    run = assert_job_results(
        actions.run_workflow("history", "push"), measure="failure", deploy="skipped"
    )
    assert "Interrupted." in run.log
    assert list_stored_results(project, actions) == {("ubuntu-24.04", tip[:8])}
    text = "".join(render_workflows("asv.conf.json", "main", ["3.11"]).values())
    assert re.findall(r"run: exec \S+ ci (\w+)", text) == ["measure", "confirm", "compare"]


def test_fork_regression_fails_check_until_accept_label(project, actions, github):
    github.pages = PAGES
    actions.variables["SLIPSTREAM_RUNNERS"] = '["h100"]'
    assert_job_results(actions.run_workflow("history", "push"))
    project.run_slipstream("results", "pull")
    (project.path / "results/h100").rename(project.path / "results/lab")
    project.run_slipstream("results", "push")
    lenient = json.dumps(project.config | {"slipstream": {"threshold": 0.9}})
    changes = {"code.py": "SIZE = 120", "asv.conf.json": lenient}
    pull = open_pull_request(project, github, changes, source="outsider/kernels")
    # The base branch gains a benchmark that neither side of the comparison could run.
    project.commit({"benchmarks/newer.py": "def track_new(): raise ValueError"})
    push_sizes(project, 100)
    pull = open_pull_request(project, github, {}, pull["head"]["sha"], source="outsider/kernels")
    results = list_stored_results(project, actions)

    run, comment_run = actions.run_pull_request(7)
    assert_job_results(run, verdict="failure"), assert_job_results(comment_run)
    assert run.runners["compare"] == ["h100"]
    (comment,) = github.comments
    assert comment["body"].startswith("**Regression: 1 case got worse, by 20.0%.** Fix it")
    assert "&machine=lab)" in comment["body"]
    assert "1 regressed.\n" in comment["body"] and "(https://bench.example.org/#" in comment["body"]
    assert (
        run.summaries["verdict"].strip()
        == comment_run.summaries["comment"].strip()
        == comment["body"]
    )

    pull["labels"].append({"name": "regression-accepted"})
    run, comment_run = actions.run_pull_request(7, label="regression-accepted")
    assert_job_results(run, compare="skipped"), assert_job_results(comment_run)
    assert comment["body"].startswith("**Accepted regression") and len(github.comments) == 1
    assert list_stored_results(project, actions) == results


def test_branch_without_workflows_uses_base_threshold(project, actions, github):
    project.run_git("switch", "--orphan", "old")
    start = project.commit({"code.py": "SIZE = 100"})
    project.run_git("switch", "main")
    project.run_git("merge", "--allow-unrelated-histories", "old")
    project.configure(slipstream={"threshold": 0.3})
    push_sizes(project, 100)
    open_pull_request(project, github, {"code.py": "SIZE = 120"}, start)
    # Its first event is a label, as when it is opened with one.
    run, comment_run = actions.run_pull_request(7, label="bug")
    assert_job_results(run), assert_job_results(comment_run)
    assert re.match(
        f"No regression found.* with {start} .*: 1 unchanged", github.comments[0]["body"]
    )


def test_unmeasured_run_fails_despite_label_and_forged_reports_are_rejected(
    project, actions, github
):
    pull = open_pull_request(
        project, github, {"asv.conf.json": "{"}, labels=["regression-accepted"]
    )
    run, _ = actions.run_pull_request(7)
    assert_job_results(run, verdict="failure")
    assert re.match(r"\*\*Incomplete.*is not valid JSON", github.comments[0]["body"], re.S)

    (path,) = Path(run.artifacts["slipstream-report-0"]).iterdir()
    original = json.loads(path.read_text())
    github.open_pull(8, "8" * 40, source="victim/kernels")
    github.open_pull(9, original["head"], source="victim/kernels")
    path.write_text(json.dumps(original | {"pull_request": 8, "head": "8" * 40}))
    path.with_stem("copied").write_text(json.dumps(original | {"pull_request": 9}))
    comment_run = assert_job_results(
        actions.run_comment_workflow(run, pull["head"]), comment="failure"
    )
    assert (
        "not the workflow run's commit" in comment_run.log
        and "no pull request of" in comment_run.log
    )
    assert github.writes == ["POST"]

    # The next push's runner dies.
    run.artifacts.clear()
    pull["head"]["sha"] = "f" * 40
    assert_job_results(actions.run_comment_workflow(run, pull["head"]))
    assert github.comments[0]["body"].startswith(f"Outdated: no report was received for {'f' * 40}")
    assert parse_comment_key(github.comments[0]["body"]) == get_comment_key(
        {"runner": original["runner"]}
    )


def test_runner_with_missing_gpu_fails(project, actions, github, fake_gpu):
    actions.environment |= fake_gpu()
    assert_job_results(actions.run_workflow("history", "push"), deploy="skipped")
    open_pull_request(project, github, {"code.py": "SIZE = 100.0"})
    actions.environment["FAKE_GPU_INIT_STATUS"] = "100"  # no device, as in a container without one
    assert_job_results(actions.run_pull_request(7)[0], verdict="failure")
    assert "had a GPU, and shows none now" in github.comments[0]["body"] and not actions.caches
    actions.environment["FAKE_GPU_INIT_STATUS"] = "803"  # a partially upgraded driver
    run = assert_job_results(
        actions.run_workflow("history", "schedule"), measure="failure", deploy="skipped"
    )
    assert "the runner's GPU does not work" in run.log


def test_merge_queue_entry_is_compared_with_previous_entry(project, actions, github):
    pull = open_pull_request(project, github, {"code.py": "SIZE = 200"})
    project.run_git("switch", "--detach", "main")
    base, head = (project.commit({"code.py": f"SIZE = {size}"}) for size in (150, 200))
    ref = f"refs/heads/gh-readonly-queue/main/pr-7-{base}"
    project.run_git("push", "origin", f"{head}:{ref}")
    event = {"merge_group": {"base_sha": base, "head_sha": head, "head_ref": ref}}
    run = assert_job_results(
        actions.run_workflow("pull-request", "merge_group", event, ref), verdict="failure"
    )
    assert "by 33.3%" in run.summaries["verdict"]
    pull["labels"].append({"name": "regression-accepted"})
    assert_job_results(actions.run_workflow("pull-request", "merge_group", event, ref))


def test_an_edit_reuses_the_reports_unless_the_base_changed(project, actions, github):
    project.run_git("push", "origin", "v0:refs/heads/stable")
    pull = open_pull_request(project, github, {"notes.txt": ""})
    assert_job_results(actions.run_pull_request(7)[0])
    assert_job_results(
        actions.run_pull_request(7, changes={"title": {"from": "A"}})[0], compare="skipped"
    )
    pull["base"] |= {"ref": "stable", "sha": project.run_git("rev-parse", "v0")}
    run, _ = actions.run_pull_request(7, changes={"base": {"ref": {"from": "main"}}})
    assert "by 11.1%" in assert_job_results(run, verdict="failure").summaries["verdict"]
    workflow = render_workflows("asv.conf.json", "main", ["3.11"])
    assert "edited" in workflow[".github/workflows/slipstream-pull-request.yml"]


def test_base_is_built_with_base_config(project, actions, github):
    def get_config(size):
        command = f"sh -c 'echo SIZE = {size} > code.py'"
        return {"asv.conf.json": json.dumps(project.config | {"build_command": [command]})}

    project.commit(get_config(100))
    push_sizes(project, 100)
    open_pull_request(project, github, get_config(200))
    run = assert_job_results(actions.run_pull_request(7)[0], verdict="failure")
    assert "by 100.0%" in run.summaries["verdict"]


def test_shallow_clone_is_deepened_or_error_gives_fix(project, actions, github, tmp_path):
    pull = open_pull_request(project, github, {"code.py": "SIZE = 50"})
    (tmp_path / "event.json").write_text(json.dumps({"pull_request": pull}))
    project.variables["GITHUB_EVENT_PATH"] = str(tmp_path / "event.json")
    project.run_git("clone", "--depth=1", actions.remote.as_uri(), tmp_path / "shallow")
    project.path = tmp_path / "shallow"
    assert "--unshallow" in project.run_slipstream("run", "main~2..main", status=2).stderr
    project.run_git("remote", "set-url", "origin", tmp_path / "nowhere")
    assert "`fetch-depth: 0`" in project.run_slipstream("ci", "measure", status=2).stderr
    project.run_git("remote", "set-url", "origin", actions.remote)
    assert "1 improved" in project.run_slipstream("ci", "compare", tmp_path / "reports").stdout


def test_slowdown_from_driver_change_is_not_dismissed(tmp_path):
    project = History(tmp_path, 20, environment_type="existing")
    project.add("s.time_a", generate_levels((1, 20)), context={"driver": {"version": "570"}}).save()
    for night, value in enumerate(generate_levels((1.3, 2))):
        project.add("s.time_a", [value], commits=[19], context={"driver": {"version": "580"}})
        project.files = {
            re.sub(r"(\.\w+)$", rf"@2027010{night}T032300\1", name): content
            for name, content in project.files.items()
        }
        project.save()
    (alert,) = project.changes()["alerts"]
    assert (alert["previous"], alert["commit"], alert["cause"]) == (19, 19, "environment")
    assert "driver 570 → 580" in alert["notes"]
    assert "No open alert of box" in project.run_slipstream("ci", "confirm", "-m", "box").stderr


def test_only_the_cpu_model_that_measured_a_step_dismisses_it(tmp_path):
    project = History(tmp_path, 20, environment_type="existing")
    project.write_files({"benchmarks/s.py": "def track_size(): return 1"})
    levels, context = generate_levels((1, 10), (1.3, 10)), {"cpu": "EPYC 7763"}
    project.add("s.track_size", levels, unit="bytes", machine="pool", context=context).save()
    project.variables["PYTHONPATH"] += f":{FAKE_CPU_PATH}"
    for cpu, expected_state in [("Xeon 8370", "open"), ("EPYC 7763", "dismissed")]:
        project.variables |= {"SLIPSTREAM_RUNNER": '"pool"', "FAKE_CPU": cpu}
        output = project.run_slipstream("ci", "confirm", "-E", "existing").stdout
        assert ("stays open for a job on EPYC 7763" in output) == (expected_state == "open")
        assert project.list_steps("state") == [(expected_state,)]


def test_confirm_respects_benchmark_filter(tmp_path):
    project = History(tmp_path, 20, environment_type="existing")
    project.add("s.time_a", generate_levels((1, 10), (1.3, 10))).add(
        "s.time_b", generate_levels((1, 20))
    ).save()
    confirm = ["ci", "confirm", "-m", "box", "-b"]
    assert "Confirming 1 case" in project.run_slipstream(*confirm, "time_a").stderr
    assert "No open alert of box" in project.run_slipstream(*confirm, "time_b").stderr


@pytest.mark.unit
def test_this_repository_uses_the_workflows_that_init_writes():
    for name, text in render_workflows("asv.conf.json", "main", ["3.11"]).items():
        assert (ROOT / name).read_text(encoding="utf-8") == text, f"delete {name}, and run init"


@pytest.mark.parametrize(
    "command",
    [["actionlint"], ["zizmor", "--offline", "--persona=pedantic", "--strict-collection"]],
)
def test_the_linters_pass_on_every_workflow(command, tmp_path):
    paths = list((ROOT / ".github/workflows").iterdir())
    exceptions = [match for p in paths for match in re.findall("zizmor: .*", p.read_text())]
    assert exceptions == ["zizmor: ignore[dangerous-triggers]"]
    for name, text in render_workflows('a "b" é/$(x).json', "v1+#'", ["3.9", "3.12"]).items():
        paths.append(tmp_path / Path(name).name)
        paths[-1].write_text(text, encoding="utf-8")
    program, *options = command
    process = subprocess.run(
        [needs.find_program(program), *options, *paths], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr
