"""What `publish` writes, keeps and removes, and `preview`."""

import os
import shutil
import sys
import urllib.request
from xml.etree import ElementTree

import pytest

from histories import History, generate_levels, read_tree
from projects import create_project

ATOM = "{http://www.w3.org/2005/Atom}"
STEP_VALUES = generate_levels((1, 40), (1.3, 20))


@pytest.fixture
def history(tmp_path):
    return (
        History(tmp_path, 61)
        .add("a.time_it", STEP_VALUES)
        .add("a.time_old", STEP_VALUES[:9])
        .save()
    )


def test_incremental_publish_equals_cold_publish_and_rewrites_only_changed_files(history):
    site = history.path / "html"
    history.run_slipstream("publish")
    before = {path: path.stat().st_ino for path in site.glob("data/*")}
    history.add("a.time_it", [1.3], commits=[60]).add("0.time_new", [5], commits=[60]).save()
    history.get_result_path(history.hashes[30]).unlink()
    edited = history.get_result_path(history.hashes[31])
    times = edited.stat()
    edited.write_text(edited.read_text().replace('"box"', '"rig"'))
    os.utime(edited, ns=(times.st_atime_ns, times.st_mtime_ns))
    history.run_slipstream("publish")
    kept = [path for path in before if path.exists()]
    assert any(b"time_old" in path.read_bytes() for path in kept)
    assert all(path.stat().st_ino == before[path] for path in kept)

    (cache,) = history.path.glob("env/slipstream/table-*")
    for damaged in (cache.read_bytes()[:-9], b"[]\n"):
        cache.write_bytes(damaged)
        shutil.rmtree(history.path / "cold", ignore_errors=True)
        history.run_slipstream("publish", "-o", "cold")
        assert read_tree(history.path / "cold") == read_tree(site)


def test_failed_publish_keeps_the_old_site(history):
    history.run_slipstream("publish")
    before = read_tree(history.path / "html")
    history.add("z.time_large", [STEP_VALUES] * 200, params={"n": range(200)}, machine="rig").save()
    limited = ["bash", "-c", 'trap "" XFSZ; ulimit -f 100; exec "$@"', "-"]
    process = history.run_command(*limited, *history.build_command("publish"), status=2)
    assert "cannot be written" in process.stderr
    assert read_tree(history.path / "html") == before


def test_publish_removes_only_its_own_files(history):
    history.write_files({"html/index.html": "mine"})
    assert "index.html: is not Slipstream's" in history.run_slipstream("publish", status=2).stderr
    (history.path / "html/index.html").rename(history.path / "html/CNAME")
    user_files = dict.fromkeys(["CNAME", "data/mine.js", "data/0123456789abcdef.js"], b"mine")
    history.write_files({f"html/{name}": "mine" for name in user_files})
    history.run_slipstream("publish")
    history.add("a.time_it", [1.3], commits=[60]).save().run_slipstream("publish")
    history.run_slipstream("publish", "-o", "cold")
    assert read_tree(history.path / "html") == read_tree(history.path / "cold") | user_files


def test_asv_site_is_replaced(tmp_path):
    project = create_project(
        tmp_path, "def track_one(): return 1", branches=["main"], environment_type="existing"
    )
    assert "has no results" in project.run_slipstream("publish", status=2).stderr
    project.run()
    project.run_asv("publish")
    page, user_files = project.path / "html/index.html", ["CNAME", "graphs/paper/figure.json"]
    asv_page = page.read_bytes()
    project.write_files({f"html/{name}": "mine" for name in [*user_files, "index.html"]})
    assert "is not Slipstream's" in project.run_slipstream("publish", status=2).stderr
    page.write_bytes(asv_page)
    project.run_slipstream("publish")
    project.run_slipstream("publish", "-o", "cold")
    expected = read_tree(project.path / "cold") | dict.fromkeys(user_files, b"mine")
    assert read_tree(project.path / "html") == expected


def test_damaged_file_warns_every_time_and_repository_is_optional(history):
    damaged = history.get_result_path(history.hashes[3])
    damaged.write_text("{")
    unusual_path = history.path / "results/my box (é)/no hash.json"
    unusual_path.parent.mkdir()
    history.get_result_path(history.hashes[4]).rename(unusual_path)
    shutil.rmtree(history.path / ".git")
    for _ in range(2):
        process = history.run_slipstream("publish")
        assert f"{damaged.name}: is not valid JSON" in process.stderr
        assert "from 59 result files, with 1 open alert" in process.stdout


def test_feed_escapes_each_alert(history):
    name = "a.<b>&\x01\ud800.time_odd"
    history.add(name, generate_levels((1, 20), (2, 40)), machine="rig").save().run_slipstream(
        "publish"
    )
    entries = ElementTree.parse(history.path / "html/regressions.xml").findall(f"{ATOM}entry")
    titles = [entry.findtext(f"{ATOM}title").partition(" in ")[2] for entry in entries]
    assert titles == ["a.time_it", ascii(name)[1:-1]]
    links = {entry.find(f"{ATOM}link").get("href") for entry in entries}
    assert links == {f"index.html#alert={alert['id']}" for alert in history.changes()["alerts"]}


def test_preview_serves_the_site_on_loopback(history):
    history.run_slipstream("publish")
    assert (
        "run `slipstream publish`"
        in history.run_slipstream("preview", "-o", "env", status=2).stderr
    )
    server = history.start_process(sys.executable, "-m", "slipstream", "preview", "-p", "0")
    try:
        url = server.stdout.readline().split()[1]
        assert url.startswith("http://127.0.0.1:")
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
            assert response.read() == (history.path / "html/index.html").read_bytes()
        port = url.split(":")[2].strip("/")
        assert "already in use" in history.run_slipstream("preview", "-p", port, status=2).stderr
    finally:
        server.terminate()
        server.communicate()
