"""`results push` and `results pull`."""

import base64
import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from fakes.github import TOKEN
from histories import History

BRANCH = "slipstream-results"


@pytest.fixture
def project(tmp_path):
    project = History(tmp_path / "one", 3, branches=["main"]).add("s.time_a", [1, 1, 1]).save()
    project.run_git("init", "--bare", "-b", "main", tmp_path / "remote")
    project.run_git("remote", "add", "origin", tmp_path / "remote")
    project.run_git("push", "origin", "main")
    return project


def list_pushed_files(project):
    return project.run_git("-C", "../../remote", "ls-tree", "-r", "--name-only", BRANCH).split()


def test_push_and_pull_round_trip_without_off_branch_commits(project):
    project.add("s.time_a", [9], commits=project.extend("topic", 1, parent=2)).save()
    project.write_files({"results/notes.txt": "mine", "staged": ""})
    project.run_git("add", "staged")
    status = project.run_git("status", "--porcelain", "--branch")
    assert project.hashes[3][:8] in project.run_slipstream("results", "push").stderr
    names = [f"box/{commit[:8]}-virtualenv-py3.11.json" for commit in project.hashes[:3]]
    assert list_pushed_files(project) == sorted(["benchmarks.json", *names])
    assert "Nothing new" in project.run_slipstream("results", "push").stdout
    assert project.run_git("rev-list", "--count", f"origin/{BRANCH}") == "1"

    project.configure(results_dir="results/elsewhere")
    project.run_slipstream("results", "pull")
    for name in names:
        pulled, original = (project.path / f"results/{f}{name}" for f in ("elsewhere/", ""))
        assert pulled.read_bytes() == original.read_bytes()
    assert project.run_git("status", "--porcelain", "--branch") == status


def test_pull_adopts_the_branch_suite_and_keeps_entries_of_unshared_results(project):
    project.run_slipstream("results", "push")
    project.suite = {"s.time_a": project.suite["s.time_a"] | {"unit": "old"}, "s.time_gone": {}}
    project.add("s.time_mine", [1], machine="laptop").save()
    path = project.path / "results/benchmarks.json"
    project.run_slipstream("results", "push")
    pushed = json.loads(project.run_git("show", f"origin/{BRANCH}:benchmarks.json"))
    project.add("s.time_later", [1], machine="desk").save()
    project.run_slipstream("results", "pull")
    assert pushed.keys() == {"s.time_a", "s.time_mine", "version"}
    assert pushed["s.time_a"]["unit"] == "seconds"
    assert json.loads(path.read_text()) == pushed | {"s.time_later": project.suite["s.time_later"]}


def test_push_quarantines_and_replaces_damaged_files(project, tmp_path):
    project.run_slipstream("results", "push")
    project.run_git("clone", "-b", BRANCH, tmp_path / "remote", clone := tmp_path / "clone")
    paths = [clone / "benchmarks.json", next(clone.glob("box/*.json"))]
    originals = [json.loads(path.read_text()) for path in paths]
    for damaged_paths in ([paths[0]], [paths[1], paths[1].with_suffix(".slipstream")]):
        for path in damaged_paths:
            path.write_text('{"cut')
        project.run_git("-C", clone, "add", "-A")
        project.run_git("-C", clone, "commit", "-m", "Damage")
        project.run_git("-C", clone, "push")
        assert f"replacing {BRANCH}:" in project.run_slipstream("results", "push").stderr
        project.run_git("-C", clone, "pull")
        assert [json.loads(path.read_text()) for path in paths] == originals
    assert [path.read_text() for path in clone.rglob("*.damaged")] == ['{"cut'] * 3
    assert not project.run_slipstream("results", "pull").stderr


def test_a_refused_push_names_the_permission(project, tmp_path):
    (hook := tmp_path / "remote/hooks/pre-receive").write_text("#!/bin/sh\nexit 1\n")
    hook.chmod(0o755)
    stderr = project.run_slipstream("results", "push", status=2).stderr
    assert "hook declined" in stderr and "`contents: write`" in stderr


def test_the_token_goes_only_to_github_and_into_no_file(project, tmp_path):
    credentials = []

    class GitOverHttp(BaseHTTPRequestHandler):
        def handle_git_request(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if not (authorization := self.headers.get("Authorization")):
                self.wfile.write(b"HTTP/1.0 401 No\r\nWWW-Authenticate: Basic\r\n\r\n")
                return
            credentials.append(base64.b64decode(authorization.split()[1]).decode())
            path, _, query = self.path.partition("?")
            variables = {
                "GIT_PROJECT_ROOT": tmp_path,
                "GIT_HTTP_EXPORT_ALL": "1",
                "REMOTE_USER": "a",
            }
            variables |= {"PATH_INFO": path, "QUERY_STRING": query, "REQUEST_METHOD": self.command}
            variables |= {"CONTENT_TYPE": self.headers.get("Content-Type", "")}
            command, variables = ["git", "http-backend"], os.environ | variables
            process = subprocess.run(command, input=body, env=variables, capture_output=True)
            self.wfile.write(b"HTTP/1.0 200 OK\r\n" + process.stdout)

        do_GET = do_POST = handle_git_request

    with HTTPServer(("127.0.0.1", 0), GitOverHttp) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        project.run_git("remote", "set-url", "origin", f"{address}/remote")
        project.run_git("config", "credential.helper", f"store --file {tmp_path}/stored")
        project.variables |= {"GITHUB_TOKEN": TOKEN, "no_proxy": "127.0.0.1"}
        project.variables["GITHUB_SERVER_URL"] = "https://github.com"
        assert "cannot fetch" in project.run_slipstream("results", "push", status=2).stderr
        assert not credentials
        project.variables["GITHUB_SERVER_URL"] = address
        project.run_slipstream("results", "push")
        server.shutdown()
    assert set(credentials) == {f"x-access-token:{TOKEN}"} and len(list_pushed_files(project)) == 4
    assert not any(TOKEN.encode() in p.read_bytes() for p in tmp_path.rglob("*") if p.is_file())
