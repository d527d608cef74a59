"""`rm` and `rename`, and how they spread through `merge` and the results branch."""

import json
import re
import shutil

import pytest

from histories import History, generate_levels, read_tree
from projects import create_project_with_history

STEP = generate_levels((1, 6), (2, 6))


@pytest.fixture
def history(tmp_path):
    history = History(tmp_path / "one", 12, branches=["main"])
    for machine, env in [("box", "virtualenv-py3.11"), ("box", "conda-py3.11"), ("gpu", "env")]:
        settings = {"machine": machine, "env": env, "context": {}}
        history.add("a.Sum.time_it", [STEP, STEP], params={"n": [1, 2]}, **settings)
        history.add("b.time_other", STEP, **settings)
    return history.save()


def list_results(history, directory="results"):
    """Return each measured (machine, environment, commit number, benchmark, case index)."""
    return {
        (
            path.parent.name,
            content["env_name"],
            history.hashes.index(content["commit_hash"]),
            name,
            i,
        )
        for path in (history.path / directory).glob("*/*-*.json")
        for content in [json.loads(path.read_text())]
        for name, row in content["results"].items()
        for i, value in enumerate(row[0])
        if value == value
    }


def copy_results(history, name):
    return shutil.copytree(history.path / "results", history.path / name)


def run_in(history, directory, *arguments):
    """Run a command as in a clone whose `results_dir` is `directory`."""
    history.configure(results_dir=directory)
    process = history.run_slipstream(*arguments)
    history.configure(results_dir="results")
    return process


def add_origin(history):
    history.run_git("init", "--bare", "-b", "main", remote := history.path.parent / "remote")
    history.run_git("remote", "add", "origin", remote)
    history.run_git("push", "origin", "main")
    history.run_slipstream("results", "push")


@pytest.mark.parametrize(
    ("arguments", "is_removed"),
    [
        (["-m", "gpu"], lambda machine, *_: machine == "gpu"),
        (["-E", "conda"], lambda _, env, *__: env.startswith("conda")),
        (["main~3", "main~1..main"], lambda _, __, commit, *___: commit in (8, 11)),
        (["-b", "a.Sum.time_it(2)", "-m", "box"], lambda *k: k[0] == "box" and k[4] == 1),
    ],
)
def test_rm_lists_and_then_removes_only_what_matches(history, arguments, is_removed):
    before, files = list_results(history), read_tree(history.path / "results")
    expected = {key for key in before if not is_removed(*key)}
    text = history.run_slipstream("rm", *arguments).stdout
    assert "Add --yes" in text and read_tree(history.path / "results") == files
    counts = map(int, re.findall(r"(\d+) measurements", text))
    assert sum(counts) == len(before - expected)
    history.run_slipstream("rm", *arguments, "--yes")
    assert list_results(history) == expected
    assert (history.path / "results/gpu").exists() == (arguments != ["-m", "gpu"])


def test_rm_and_rename_refuse_unclear_requests(history):
    files = read_tree(history.path / "results")
    for *arguments, message in [
        ("rm", "-y", "select the results"),
        ("rm", "-y", "-m", "box", "-b", "", "must not be empty"),
        ("rm", "-y", "-b", "Sum", "-b", "typo", "no result matches -b typo"),
        ("rm", "-y", "-m", "gpu", "-E", "conda", "no result matches all"),
        ("rm", "-y", "v9", "no result matches the commits v9"),
        ("rename", "machine", "typo", "x", "its machines are: box, gpu"),
        ("rename", "machine", "box", "../x", "cannot be a machine's name"),
        ("rename", "benchmark", "a.Su", "c", "has no results of"),
        ("rename", "benchmark", "a", "a.b", "cannot be renamed"),
        ("rename", "benchmark", "b.time_other", "version", "cannot be renamed"),
        ("rename", "benchmark", "a.Sum.time_it", "--param", "n={[1]}", "the values of n are"),
        ("rename", "benchmark", "a", "--param", "k=1", "is a class or a module"),
        ("rename", "benchmark", "a.Sum.time_it", "--param", "n=3", "the values of n are 1, 2"),
    ]:
        assert message in history.run_slipstream(*arguments, status=2).stderr
    assert read_tree(history.path / "results") == files


def test_a_removal_survives_merges_both_ways_and_spares_later_measurements(history):
    stale = copy_results(history, "stale")
    history.run_slipstream("rm", "-b", "Sum", "main~1..main", "-y")
    expected = list_results(history)
    # The other clone measures one of the removed results again, unaware of the removal.
    (path,) = stale.glob(f"gpu/{history.hashes[11][:8]}*.json")
    content = json.loads(path.read_text())
    content["results"]["a.Sum.time_it"][3] = 2**50
    path.write_text(json.dumps(content))
    expected |= {("gpu", "env", 11, "a.Sum.time_it", case) for case in (0, 1)}
    files = read_tree(stale)
    history.run_slipstream("merge", stale)
    assert list_results(history) == expected and read_tree(stale) == files
    run_in(history, "stale", "merge", "results")
    assert list_results(history, "stale") == expected
    assert "Nothing new" in history.run_slipstream("merge", stale).stdout


def test_edits_reach_the_branch_and_a_stale_clone_cannot_undo_them(history):
    add_origin(history)
    copy_results(history, "stale")
    history.run_slipstream("rm", "main~2..main", "-m", "box", "-y")
    history.run_slipstream("rename", "benchmark", "a.Sum", "c.Total")
    history.run_slipstream("rename", "machine", "gpu", "h100")
    expected = list_results(history)
    assert {key[0] for key in expected} == {"box", "h100"} and len(expected) == 3 * (36 - 4)
    history.run_slipstream("results", "pull")
    assert list_results(history) == expected
    assert "a.Sum" not in (history.path / "results/benchmarks.json").read_text()
    history.run_slipstream("results", "push")
    run_in(history, "stale", "results", "push")
    for directory in ("fresh", "stale"):
        run_in(history, directory, "results", "pull")
        assert list_results(history, directory) == expected
        assert "a.Sum" not in (history.path / directory / "benchmarks.json").read_text()


def test_a_stale_push_after_merging_machines_loses_nothing(history):
    history.add("c.time_extra", STEP, machine="laptop", env="env").save()
    add_origin(history)
    shutil.rmtree(copy_results(history, "stale") / "laptop")
    history.run_slipstream("rename", "machine", "gpu", "laptop")
    history.run_slipstream("results", "push")
    run_in(history, "stale", "results", "push")
    run_in(history, "fresh", "results", "pull")
    assert list_results(history, "fresh") == list_results(history)


@pytest.mark.parametrize("edit", ["rm -m moved main -y", "rename machine moved new"])
def test_an_edit_covers_the_former_name_of_a_moved_directory(history, edit):
    stale = copy_results(history, "stale")
    (history.path / "results/gpu").rename(history.path / "results/moved")
    history.run_slipstream(*edit.split())
    expected = list_results(history)
    history.run_slipstream("merge", stale)
    assert list_results(history) == expected


@pytest.mark.parametrize(("version", "name"), [("1", "b.time_new"), ("2", "b.time_other")])
def test_a_later_result_is_renamed_only_if_it_has_the_old_code(history, version, name):
    history.run_slipstream("rename", "benchmark", "b.time_other", "b.time_new")
    history.add("b.time_other", [1], machine="late", version=version)
    ((file_name, content),) = history.files.items()
    content["results"]["b.time_other"][3] = 2**50
    history.write_files({file_name.replace("results", "other"): json.dumps(content)})
    history.run_slipstream("merge", "other")
    assert [key[3] for key in list_results(history) if key[0] == "late"] == [name]


def test_a_damaged_file_stops_an_edit_before_it_changes_anything(history):
    path = next((history.path / "results/gpu").glob("*.slipstream"))
    path.write_text('{"cut')
    files = read_tree(history.path / "results")
    for command in ("rm -m gpu -y", "rename machine gpu new", "rename benchmark a c"):
        assert path.name in history.run_slipstream(*command.split(), status=2).stderr
    assert read_tree(history.path / "results") == files


def test_rename_keeps_alerts_acceptances_and_confirmations(history):
    hashes = history.hashes
    case = {"name": "a.Sum.time_it(1)", "previous": hashes[5], "commit": hashes[6], "narrowed": []}
    confirmation = {"format": 1, "machine": "gpu", "environment": "env", "date": 1, "cases": [case]}
    accepted = f'[[accepted]]\ncommit = "{hashes[6]}"\nreason = "x"\nbenchmarks = ["Sum.*2"]\n'
    files = {"results/gpu/a.confirmation": json.dumps(confirmation)}
    history.write_files(files | {"accepted-regressions.toml": accepted})

    def list_states():
        path = history.path.parent / "report.json"
        history.run_slipstream("changes", "--all", "--json", path)
        steps = json.loads(path.read_text())["steps"]
        return sorted((s["name"], s["machine"], s["state"], s["alert"]) for s in steps)

    before = list_states()
    assert {state for _, _, state, _ in before} == {"open", "accepted", "dismissed"}
    history.run_slipstream("rename", "benchmark", "a.Sum.time_it", "a.time_b", "--param", "kind=f4")
    history.run_slipstream("rename", "machine", "gpu", "h100")
    text = repr(before).replace("a.Sum.time_it", "a.time_b").replace("gpu", "h100")
    assert repr(list_states()) == text.replace("'a.time_b(1)'", "\"a.time_b(1, 'f4')\"").replace(
        "'a.time_b(2)'", "\"a.time_b(2, 'f4')\""
    )


def test_merging_two_machines_loses_no_measurement(tmp_path):
    history = History(tmp_path, 12)
    history.add("a.time_it", STEP[:8], machine="old", context={})
    history.add("a.time_it", [3, *STEP[8:]], machine="new", commits=range(7, 12), context={})
    history.save().run_slipstream("rename", "machine", "old", "new")
    assert {key[0::2] for key in list_results(history)} == {("new", n, 0) for n in range(12)}
    (entry,) = history.read_details(history.hashes[7])["superseded"]
    (kept,) = history.read_rows(history.hashes[7])["a.time_it"]["result"]
    assert {entry["cases"][0]["result"], kept} == {STEP[7], 3}


def test_run_continues_a_renamed_history_and_repeats_a_removed_one(tmp_path):
    suite = "def track_{}({}): return code.N\n"
    project = create_project_with_history(tmp_path, suite.format("old", ""), "N = 1", "N = 2")
    path = project.path / "benchmarks/suite.py"
    project.run("ALL")
    machine = project.get_result_path(project.run_git("rev-parse", "v0")).parent.name
    path.write_text(path.read_text().replace("track_old", "track_new"))
    project.run_slipstream("rename", "benchmark", "suite.track_old", "suite.track_new")
    project.run_slipstream("rename", "machine", machine, "renamed")
    assert "measured" not in project.run("ALL")
    assert [path.name for path in project.path.glob("results/*/")] == ["renamed"]

    path.write_text(path.read_text().replace("new()", "new(k)") + "track_new.params = [1, 2]\n")
    project.run("v1^!")
    project.run_slipstream("rename", "benchmark", "suite.track_new", "--param", "param1=2")
    assert project.read_values("v0") == {"suite.track_new(2)": 1}
    project.run_slipstream("rm", "v1", "-b", "suite.track_new(1)", "-y")
    assert "2 measured" in project.run("ALL")
    assert project.read_values("v0") == {"suite.track_new(1)": 1, "suite.track_new(2)": 1}
    project.configure(branches=["main"], environment_type="existing")
    assert "WARNING" not in project.run_asv("publish", "--no-pull").upper()


@pytest.mark.parametrize("content", ['{"cut', '{"format": 2}', '{"format": 1, "type": "removal"}'])
def test_an_unreadable_edit_is_reported_and_removes_nothing(history, content):
    other, before = copy_results(history, "other"), list_results(history)
    (other / "1.edit").write_text(content)
    assert "1.edit" in history.run_slipstream("merge", other).stderr
    assert list_results(history) == before
