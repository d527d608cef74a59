"""Real git repositories with asv projects in them, and the two command lines to run there."""

import atexit
import functools
import json
import os
import shutil
import site
import subprocess
import sys
import tempfile
import textwrap
import venv
from pathlib import Path

import pytest

import warm

ROOT = Path(__file__).resolve().parents[1]
QUICK = ["-a", "warmup_time=0", "-a", "sample_time=0.0001"]
NO_BUILD = {"build_command": [], "install_command": []}
# Any use of an index fails at once.
OFFLINE = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "", "PIP_CONFIG_FILE": os.devnull}
PYPROJECT = """
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"

[project]
name = "subject"
version = "1.0"
"""
# An environment type that holds helper 1.0, and needs no package index.
OFFLINE_PLUGIN = """
import pathlib, venv
from asv.plugins.virtualenv import Virtualenv
class Offline(Virtualenv):
    tool_name = "offline"
    def _setup(self):
        venv.create(self._path, symlinks=True)
        site_dir = next(pathlib.Path(self._path).glob("lib/*/site-packages"))
        (site_dir / "helper.py").write_text("VERSION = 1")
        (site_dir / "helper-1.0.dist-info").mkdir()
        (site_dir / "helper-1.0.dist-info/METADATA").write_text("Name: helper\\nVersion: 1.0\\n")
"""
TRACK_VALUE = "import subject\ndef track_value(): return subject.VALUE\n"
# Its clock advances only when a benchmark says so.
FAKE_CLOCK = """
now = 0.0
def timer():
    return now
def spend(seconds):
    global now
    now += seconds
"""
# The commit's own `code.py`, which needs no build.
LOAD_CODE = """
import os, runpy, types
code = types.SimpleNamespace(**runpy.run_path(os.environ["ASV_BUILD_DIR"] + "/code.py"))
"""


def make_package_files(value, requires=()):
    return {
        "pyproject.toml": f"{PYPROJECT}dependencies = {json.dumps(list(requires))}\n",
        "src/subject/__init__.py": f"VALUE = {value}\n",
    }


def create_environment(directory, *options):
    subprocess.run([sys.executable, "-m", "venv", *options, directory], check=True)
    return directory / "bin" / "python", next(directory.glob("lib/*/site-packages"))


def install_distribution(site_dir, name, files):
    info = f"{name}-1.0.dist-info"
    files |= {f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n"}
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    for path, text in files.items():
        (site_dir / path).parent.mkdir(parents=True, exist_ok=True)
        (site_dir / path).write_text(text)


@functools.cache
def get_bare_python():
    """Return an interpreter with no packages. Its probes import no NumPy, and start sooner."""
    directory = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, directory)
    venv.create(directory, symlinks=True)
    return f"{directory}/bin/python"


class Project:
    python = sys.executable  # which `-E existing` names

    def __init__(self, directory, suite=None, branch="main", **config):
        self.path = directory / "the project é"
        self.path.mkdir(parents=True)
        home = Path.home()
        self.variables = {
            **os.environ,
            "HOME": str(directory),  # no machine file
            "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", f"{home}/.cache"),
            "XDG_CONFIG_HOME": os.environ.get("XDG_CONFIG_HOME", f"{home}/.config"),
            "PYTHONPATH": os.pathsep.join([f"{ROOT}/src", os.environ.get("PYTHONPATH", "")]),
        }
        self.run_git("init", "-b", branch)
        self.config = {"version": 1, "project": "subject", "repo": "."}
        self.configure(**config)
        self.write_files(
            {".gitignore": "env/\nresults/\nhtml/\n__pycache__/\n", "benchmarks/__init__.py": ""}
        )
        if suite:
            self.write_files({"benchmarks/suite.py": suite})

    def use_bare_python(self):
        """Run the tracker with this interpreter's packages, and the suite with none."""
        self.python = get_bare_python()
        self.variables["PYTHONPATH"] += os.pathsep + os.pathsep.join(site.getsitepackages())

    def configure(self, **config):
        self.config |= config
        self.write_files({"asv.conf.json": json.dumps(self.config)})

    def write_files(self, files):
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(textwrap.dedent(text), encoding="utf-8")

    def run_git(self, *arguments):
        settings = ["user.name=Test", "user.email=test@example.com", "commit.gpgsign=false"]
        options = [word for setting in settings for word in ("-c", setting)]
        return self.run_command("git", *options, *arguments).stdout.strip()

    def commit(self, files=None, message="Change"):
        self.write_files(files or {})
        self.run_git("add", "-A")
        self.run_git("commit", "--allow-empty", "-m", message)
        return self.run_git("rev-parse", "HEAD")

    def start_process(self, *command):
        pipes = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
        return subprocess.Popen(
            command, cwd=self.path, env=self.variables, text=True, stdin=subprocess.DEVNULL, **pipes
        )

    def run_command(self, *command, status=0):
        process = self.start_process(*command)
        output, errors = process.communicate(timeout=300)
        assert process.returncode == status, output + errors
        assert "Traceback" not in errors
        return subprocess.CompletedProcess(command, status, output, errors)

    def build_command(self, *arguments):
        return self.python, "-m", "slipstream", *arguments

    def run_slipstream(self, *arguments, status=0):
        return self.run_command(
            *warm.build_command(self.python, self.variables), *arguments, status=status
        )

    def run_asv(self, *arguments, status=0):
        process = self.run_command(sys.executable, "-m", "asv", *arguments, status=status)
        return process.stdout + process.stderr

    def run(self, *arguments, status=0):
        """Run in this interpreter's environment, which is much quicker than a new one."""
        return self.run_slipstream("run", "-E", "existing", *arguments, status=status).stdout

    def show_cases(self, *arguments):
        report = self.path.parent / "report.json"
        self.run_slipstream("show", *arguments, "--json", report)
        return {case["name"]: case for case in json.loads(report.read_text())["cases"]}

    def run_report(self, command, *arguments, status=0):
        """Return a command's JSON, with its cases by name, and what it printed."""
        path = self.path.parent / "report.json"
        process = self.run_slipstream(
            command, "-E", "existing", *arguments, "--json", path, status=status
        )
        report = json.loads(path.read_text(), parse_constant=pytest.fail)
        cases = {case["name"].removeprefix("suite."): case for case in report.get("cases", [])}
        return report | {"cases": cases, "text": process.stdout, "log": process.stderr}

    def read_values(self, *arguments):
        return {name: case["value"] for name, case in self.show_cases(*arguments).items()}

    def get_result_path(self, commit=""):
        (path,) = (self.path / "results").glob(f"*/{commit[:8]}*-*.json")
        return path

    def read_rows(self, commit=""):
        content = json.loads(self.get_result_path(commit).read_text())
        columns = content["result_columns"]
        return {k: dict(zip(columns, row, strict=False)) for k, row in content["results"].items()}

    def read_details(self, commit=""):
        return json.loads(self.get_result_path(commit).with_suffix(".slipstream").read_text())


def create_project(directory, suite, needs_packages=False, **config):
    """Return a project of one commit that has nothing to build."""
    project = Project(directory, suite, **NO_BUILD, **config)
    if not needs_packages:
        project.use_bare_python()
    project.commit()
    return project


def create_project_with_history(directory, suite, *versions, needs_packages=False, **config):
    """Return a project whose commit `vN` holds the Nth version of `code.py`, for the suite."""
    heading = "from .clock import spend, timer\nfrom .current import code\n"
    project = Project(directory, heading + textwrap.dedent(suite), **{**NO_BUILD, **config})
    if not needs_packages:
        project.use_bare_python()
    project.write_files({"benchmarks/clock.py": FAKE_CLOCK, "benchmarks/current.py": LOAD_CODE})
    for number, version in enumerate(versions):
        project.commit({"code.py": version}, f"Version {number}")
        project.run_git("tag", f"v{number}")
    return project


def get_verdicts(report):
    return {name: case["verdict"] for name, case in report["cases"].items()}
