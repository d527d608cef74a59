"""Commands, flags, and the markers by which other releases recognise a comment or a lock."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from format_support import (
    SOURCE_DIRECTORY,
    FormatProject,
    compute_digest,
    read_expected_text,
)

from fakes.github import BOT, TOKEN

COMMANDS = ["init", "run", "show", "compare", "bisect", "profile", "changes", "publish", "preview"]
COMMANDS += ["comment", "import", "merge", "results", "scheduler", "worker", "certificates", "ci"]
CI_STEPS = ["plan", "compare", "check", "comment", "measure", "confirm", "pack", "store", "publish"]
BASE, HEAD = "a" * 40, "b" * 40
MARKER = f"<!-- slipstream {compute_digest('box')} -->"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return FormatProject(tmp_path_factory.mktemp("interface"))


def test_commands_keep_their_flags(project):
    """New commands and flags may be added."""

    def list_flags(command):
        output = project.run_command(*command.split(), "--help", variables={"NO_COLOR": "1"}).stdout
        invocations = " ".join(re.findall(r"^  (-\S.*?)(?:  |$)", output, re.MULTILINE))
        return " ".join(sorted(re.findall(r"(?<!\S)--?[a-zA-Z][\w-]*", invocations)))

    commands = ["", *COMMANDS, *(f"ci {step}" for step in CI_STEPS)]
    with ThreadPoolExecutor(2) as executor:
        flags = dict(zip(commands, executor.map(list_flags, commands), strict=True))
    expected = json.loads(read_expected_text("flags.json", json.dumps(flags, indent=1) + "\n"))
    for command, expected_flags in expected.items():
        assert set(expected_flags.split()) <= set(flags[command].split()), command


def test_default_lock_path():
    """Read from the source, since locking the host's own file would block real measurements."""
    sources = (path.read_text(encoding="utf-8") for path in SOURCE_DIRECTORY.rglob("*.py"))
    assert any('"/tmp/slipstream.lock"' in source for source in sources)


def write_comparison(project, verdict):
    case = {"name": "a.time_b", "verdict": verdict, "base": 1, "head": 2, "ratio": 2, "rounds": 5}
    path = project.path.parent / "comparison.json"
    path.write_text(json.dumps({"base": BASE, "head": HEAD, "machine": "box", "cases": [case]}))
    return path


@pytest.mark.parametrize("verdict", ["regressed", "unchanged"])
def test_posted_comments_are_recognised(project, github, verdict):
    """The product matches the opening words of a comment, as well as its marker.

    It must update the comments that earlier releases posted, and its own. The earlier ones are
    committed; an outdated notice replaces either kind.
    """
    path = write_comparison(project, verdict)
    variables = github.variables | {"GITHUB_TOKEN": TOKEN}
    github.open_pull(1, HEAD)
    project.run_command("comment", path, "--pr", "1", variables=variables)
    (own_body,) = (comment["body"] for comment in github.comments)
    assert own_body.endswith(MARKER)
    earlier_body = read_expected_text(f"comment-{verdict}.md", own_body)
    bodies = [own_body, earlier_body, f"Outdated: no report has come for {BASE}. {MARKER}"]
    github.comments.clear()
    for body in bodies:
        github.add_comment(1, BOT, body)
    project.run_command("comment", path, "--pr", "1", variables=variables)
    assert len(github.comments) == 1, "duplicates are deleted only if they are recognised"
    assert ("regression-accepted" in own_body) == (verdict == "regressed")


def test_comment_reads_every_enum_value(project):
    """A workflow may read a report that another release wrote."""
    phase = {"name": "a.time_b(*)", "unit": "seconds", "phase": "backward", "share": 1}
    values = {"base": 1, "head": 2, "ratio": 2}
    report = {"base": BASE, "head": HEAD, "machine": "box", "phases": [phase | values]}
    verdicts = ["regressed", "changed", "failed", "improved", "added", "unchanged", "skipped"]
    gaps = ["incomparable", "suspected", "unmeasured"]
    cases = [{"verdict": verdict} for verdict in verdicts]
    cases += [{"verdict": "inconclusive", "gap": gap} for gap in gaps]
    cases += [{"verdict": "regressed", "moved": part} for part in ("launch", "device", "both")]
    report["cases"] = [case | values | {"name": f"a.time_{i}"} for i, case in enumerate(cases)]
    path = project.path.parent / "comparison.json"
    path.write_text(json.dumps(report))
    output = project.run_command("comment", path, "--dry-run").stdout
    assert "backward" in output
    assert output.rstrip().endswith(MARKER)
