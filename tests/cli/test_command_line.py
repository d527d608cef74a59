"""Help texts, global options and terminal output."""

import json
import os
import pty
import re
import shlex
import subprocess
import sys

import pytest

from outputs import make_sweep_log
from projects import create_project, create_project_with_history
from slipstream.cli import _create_parser


def walk_parsers(parser):
    yield parser
    for action in parser._actions:
        for child in action.choices.values() if isinstance(action.choices, dict) else ():
            yield from walk_parsers(child)


@pytest.mark.unit
@pytest.mark.parametrize(
    "parser", list(walk_parsers(_create_parser())), ids=lambda parser: parser.prog
)
def test_every_help_text_has_a_valid_example(parser):
    examples = re.findall(rf"^  ({parser.prog}\b.*?)(?:  |$)", parser.format_help(), re.MULTILINE)
    assert examples
    for example in examples:
        assert _create_parser().parse_args(shlex.split(example)[1:]).command


def test_help_imports_no_third_party_package(tmp_path):
    code = "from slipstream.cli import main; main(['--help'])"
    variables = os.environ | {
        "PYTHONPATH": os.pathsep.join(p for p in sys.path if p.endswith("src"))
    }
    process = subprocess.run([sys.executable, "-S", "-c", code], env=variables, capture_output=True)
    assert (process.returncode, process.stderr) == (0, b"")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    suite = "def track_it(): return code.VALUE"
    return create_project_with_history(
        tmp_path_factory.mktemp("cli"), suite, "VALUE = 1", "VALUE = 2"
    )


def run_compare_on_terminal(project, **variables):
    controller, follower = pty.openpty()
    command = project.build_command("compare", "v0", "v1", "-E", "existing")
    variables = project.variables | {"TERM": "xterm", "NO_COLOR": ""} | variables
    subprocess.run(
        command, cwd=project.path, env=variables, stdout=follower, stderr=subprocess.DEVNULL
    )
    os.close(follower)
    with open(controller, "rb", buffering=0) as terminal:
        return terminal.read(2**16).decode()


def test_color_requires_a_terminal_and_respects_no_color(project):
    assert "\x1b[31mregressed\x1b[0m" in run_compare_on_terminal(project)
    piped = project.run_slipstream("compare", "v0", "v1", "-E", "existing", status=1)
    for text in (run_compare_on_terminal(project, NO_COLOR="1"), piped.stdout + piped.stderr):
        assert "regressed" in text
        assert "\x1b" not in text


def test_units_are_transliterated_for_an_ascii_stream(project, monkeypatch):
    project.write_files({"sweep.txt": make_sweep_log()})
    project.run_slipstream("import", "sweep.txt", "--commit", "HEAD", "-m", "box")
    monkeypatch.setitem(project.variables, "PYTHONIOENCODING", "ascii")
    assert re.search(r"15 us .* cliff: 123x", project.run_slipstream("show").stdout)


@pytest.mark.parametrize(
    ("before", "after"), [([], []), (["-v"], []), ([], ["-v"]), ([], ["--verbose"])]
)
def test_only_verbose_adds_info_lines_on_stderr(project, before, after):
    process = project.run_slipstream(
        *before, "compare", "v0", "v1", "-E", "existing", *after, status=1
    )
    assert ("info: Comparing with threshold=0.02" in process.stderr) == bool(before or after)
    assert ("info:" in process.stderr) == bool(before or after)
    assert "info:" not in process.stdout and "debug:" not in process.stderr


def test_bisect_labels_the_change_in_the_commit_and_in_the_range(tmp_path):
    suite = "def track_it(): return code.VALUE"
    project = create_project_with_history(
        tmp_path, suite, "VALUE = 100", "VALUE = 50", "VALUE = 55"
    )
    output = project.run_slipstream("bisect", "v0", "v2", "-b", "it", "-E", "existing").stdout
    heading, commit, in_commit, in_range = output.splitlines()
    assert heading == "suite.track_it improved in this commit:"
    assert commit.split()[0] == project.run_git("rev-parse", "v1").strip()
    assert in_commit.startswith("Change in this commit: -50.0% (interval ")
    assert in_range.startswith("Change over the whole range: -45.0% (interval ")


def test_quick_commands_import_no_heavy_library(tmp_path):
    project = create_project(tmp_path, "def track_it(): return 1", needs_packages=True)
    project.run()
    project.write_files(
        {"report.json": json.dumps({"base": "a" * 40, "head": "b" * 40, "cases": []})}
    )
    for arguments in (["--help"], ["show"], ["comment", "--dry-run", "report.json"]):
        command = project.python, "-X", "importtime", "-m", "slipstream", *arguments
        lines = project.run_command(*command).stderr.splitlines()
        modules = {line.rpartition("|")[2].strip() for line in lines}
        assert "argparse" in modules and not modules & {"asv", "distributed", "numpy", "requests"}
