"""Posting comments with `slipstream comment`, against the fake GitHub API."""

import textwrap
import time

import pytest

from fakes.github import BOT, TOKEN, Fault
from projects import create_project
from reports import CLEAN, HEAD, REGRESSED, run_comment

NEWER_HEAD = "c" * 40


@pytest.fixture
def delays(monkeypatch):
    recorded = []
    monkeypatch.setattr(time, "sleep", recorded.append)
    return recorded


@pytest.fixture
def post_report(github, tmp_path, monkeypatch, capsys, delays):
    github.open_pull(7, HEAD)
    for name, value in (github.variables | {"GITHUB_TOKEN": TOKEN}).items():
        monkeypatch.setenv(name, value)

    def run_command(content, status=0, number="7"):
        exit_code = run_comment(tmp_path, content, "--pr", number)
        output = "".join(capsys.readouterr())
        assert exit_code == status, output
        assert TOKEN not in output and "Traceback" not in output
        return output

    return run_command


def get_headlines(github):
    return [c["body"].strip("*").split()[0] for c in github.comments]


@pytest.mark.unit
def test_one_comment_is_created_and_then_edited(github, post_report, tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary"))
    assert "Commented on #7" in post_report(REGRESSED)
    (created,) = github.comments
    assert created["body"].startswith("**Regression") and created["user"]["login"] == BOT
    assert "(https://octo.github.io/kernels/#benchmark=suite.time_sum&" in created["body"]
    assert (tmp_path / "summary").read_text().strip() == created["body"]
    post_report(REGRESSED)
    assert github.writes == ["POST"]
    post_report(CLEAN)
    assert github.writes == ["POST", "PATCH"]
    assert created["body"].startswith("No regression found") and "\n" not in created["body"]


def test_one_comment_per_machine_up_to_limit(github, post_report):
    for number in range(20):
        post_report(CLEAN | {"machine": f"box{number}"})
    assert "the limit" in post_report(CLEAN, status=2)
    post_report(REGRESSED | {"machine": "box1"})
    assert get_headlines(github) == ["No", "Regression:", *["No"] * 18]


@pytest.mark.unit
def test_the_comment_is_found_on_the_second_page(github, post_report):
    for number in range(130):
        github.add_comment(7, "reviewer" if number else None, "Looks good")
    post_report(REGRESSED)
    post_report(CLEAN)
    assert get_headlines(github) == [*["Looks"] * 130, "No"]


@pytest.mark.parametrize("author", [BOT, "maintainer", "our-app[bot]"])
@pytest.mark.unit
def test_only_comment_by_token_owner_is_edited(github, post_report, author):
    post_report(REGRESSED)
    body = github.comments.pop()["body"]
    others = {BOT, "maintainer", "our-app[bot]", "outsider"} - {author}
    for name in others:
        github.add_comment(7, name, body)
    github.add_comment(7, author, f"{body}\n\nWhy is that?")
    for prefix in ("**Odd.**\n\n", ""):
        github.add_comment(7, author, prefix + textwrap.indent(body, "> ", bool))
    github.accounts[TOKEN] = author, {"pull-requests": "write"}
    post_report(REGRESSED)
    post_report(CLEAN)
    assert get_headlines(github) == [*["Regression:"] * 4, "Odd.**", ">", "No"]


@pytest.mark.unit
def test_report_for_stale_head_is_not_posted(github, post_report):
    github.open_pull(7, NEWER_HEAD)
    assert "Not posted" in post_report(CLEAN)
    post_report(REGRESSED | {"head": NEWER_HEAD})
    assert "Not posted: the head of #7 is cccccccc" in post_report(CLEAN)
    assert get_headlines(github) == ["Regression:"]


@pytest.mark.unit
def test_head_is_rechecked_after_retry_delay(github, post_report):
    post_report(REGRESSED)
    github.faults.append(Fault("PATCH", 429, {"Retry-After": 90}))
    github.on_request = lambda method, path: method == "PATCH" and github.open_pull(7, NEWER_HEAD)
    assert "Not posted" in post_report(CLEAN)
    assert get_headlines(github) == ["Regression:"]


@pytest.mark.unit
def test_accept_label_changes_headline(github, post_report):
    github.open_pull(7, HEAD, labels=["bug", "Regression-Accepted"])
    post_report(REGRESSED)
    first_line = github.comments[0]["body"].splitlines()[0]
    assert first_line == "**Accepted regression: 1 case got worse, by 25.0%.** Nothing to do."


@pytest.mark.unit
def test_a_missing_permission_is_named_and_the_summary_is_still_written(
    github, post_report, delays, tmp_path, monkeypatch
):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary"))
    github.accounts[TOKEN] = BOT, {"pull-requests": "read"}
    assert "needs the permission `pull-requests: write`" in post_report(REGRESSED, status=2)
    assert github.writes == ["POST"] and not delays
    assert (tmp_path / "summary").read_text().startswith("**Regression")


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (Fault("POST", 429, {"Retry-After": 7}, times=2), [7, 7]),
        (Fault("POST", 403, {"Retry-After": 30}), [30]),
        (Fault("POST", 429, times=2), [60, 120]),
        (Fault("GET", 403, message="You have exceeded a secondary rate limit."), [60]),
        (Fault("GET", 503, times=3), [1, 2, 4]),
        (Fault("POST", 500), [1]),
        (Fault("POST", 502, is_late=True), [1]),
        (Fault("POST", None, is_late=True), [1]),
    ],
)
@pytest.mark.unit
def test_transient_error_is_retried_without_duplicate_comment(
    github, post_report, delays, fault, expected
):
    github.faults.append(fault)
    post_report(REGRESSED)
    # Shorter delays are the gap between two writes, which a real sleep would have covered.
    assert [pause for pause in delays if pause >= 1] == expected
    assert get_headlines(github) == ["Regression:"] and "DELETE" not in github.writes


@pytest.mark.unit
def test_rate_limit_reset_is_awaited_up_to_max_wait(github, post_report, delays):
    for seconds, status in [(3000, 3), (200, 0)]:
        headers = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) + seconds}
        github.faults.append(Fault("GET", 403, headers, "API rate limit exceeded"))
        assert ("try again in 50 min" in post_report(REGRESSED, status)) == bool(status)
    assert delays == [pytest.approx(200, abs=30)] and len(github.comments) == 1


@pytest.mark.unit
def test_persistent_error_stops_after_max_attempts(github, post_report):
    github.faults.append(Fault("POST", 500, message=f"No {TOKEN}", times=99))
    assert "gave up after 5 attempts" in post_report(REGRESSED, status=3)
    assert github.writes == ["POST"] * 5 and not github.comments


@pytest.mark.unit
def test_error_after_comment_creation_is_not_fatal(github, post_report):
    limit = Fault("GET", 429, {"Retry-After": 3000})
    github.on_request = lambda method, _: method == "POST" and github.faults.append(limit)
    assert "Commented on #7" in post_report(REGRESSED)


@pytest.mark.unit
def test_concurrent_jobs_leave_one_comment(github, post_report):
    post_report(CLEAN)
    duplicate = github.comments.pop()["body"]
    github.on_request = lambda _, path: (
        github.requests[-1] == ("POST", path)
        and "comments" in path
        and github.add_comment(7, BOT, duplicate)
    )
    post_report(REGRESSED)
    assert get_headlines(github) == ["Regression:"]


@pytest.mark.unit
def test_redirect_is_followed_only_on_same_host(github, post_report, monkeypatch):
    github.renamed_from = "octo/old"
    monkeypatch.setenv("GITHUB_REPOSITORY", "octo/old")
    post_report(REGRESSED)
    assert get_headlines(github) == ["Regression:"]
    github.requests.clear()
    other_host = github.url.replace("127.0.0.1", "localhost")
    github.faults.append(Fault("GET", 307, {"Location": f"{other_host}/user"}))
    assert "another host" in post_report(CLEAN, status=2)
    assert len(github.requests) == 1


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("GITHUB_TOKEN", "", "GITHUB_TOKEN is not set"),
        ("GITHUB_TOKEN", f"{TOKEN}\nx", "GITHUB_TOKEN is not a token"),
        ("GITHUB_TOKEN", f"{TOKEN}x", "wrong or has expired"),
        ("GITHUB_REPOSITORY", "", "GITHUB_REPOSITORY must be set"),
        ("GITHUB_REPOSITORY", "octo/other", "it does not exist"),
        ("GITHUB_API_URL", "nowhere", "GITHUB_API_URL must be"),
    ],
)
@pytest.mark.unit
def test_invalid_environment_variable_is_named_in_error(
    post_report, monkeypatch, name, value, cause
):
    monkeypatch.setenv(name, value)
    assert cause in post_report(REGRESSED, status=2)


def test_no_token_reaches_an_environment_a_build_or_a_benchmark(tmp_path):
    script = tmp_path / "spy.py"
    script.write_text(
        f"import os\nprint(*os.environ.values(), file=open({str(script)!r} + '.log', 'a'))"
    )
    project = create_project(
        tmp_path, f"def track_spy(): return len(__import__('runpy').run_path({str(script)!r}))"
    )
    project.configure(build_command=[f"python {script}"], plugins=[".plugin"])
    project.write_files({"plugin.py": script.read_text()})
    secrets = ["GITHUB_TOKEN", "GH_TOKEN", "ACTIONS_ID_TOKEN_REQUEST_TOKEN", "GITHUB_ENV"]
    project.variables |= dict.fromkeys(secrets, TOKEN) | {"GITHUB_SHA": "harmless"}
    project.run()
    logged = (tmp_path / "spy.py.log").read_text()
    assert logged.count("harmless") == 3 and TOKEN not in logged
