"""A reproducible project, driven through the command line, and assertions against fixtures.

Fixtures record what released code wrote: a mismatch is an incompatible change. To add a key on
purpose, delete its file in fixtures/expected and run with CREATE_FORMAT_FIXTURES=1, which creates
only missing files. Never regenerate fixtures/stored: add a directory for a new format instead.
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

SOURCE_DIRECTORY = Path(__file__).resolve().parents[2] / "src"
FIXTURES = Path(__file__).parent / "fixtures"
# The name of an existing environment contains its interpreter's path. Fixtures have this instead.
ENVIRONMENT_PLACEHOLDER = "existing-pyPYTHON"
COMMIT_COUNT, STEP_INDEX = 40, 20
START_SECONDS, COMMIT_INTERVAL_SECONDS = 1_700_000_000, 3600

# Benchmark versions and `helpers` digests in the fixtures depend on this exact text.
SUITE = """\
import os
import sys
from pathlib import Path

now = 0.0


def get_time():
    return now


def advance_time(seconds):
    global now
    now += seconds


def read_factor():
    return int(Path(sys.prefix, "factor.txt").read_text())


def time_pass(phase):
    advance_time(0.25 * (read_factor() if phase == "backward" else 1))


time_pass.params = ["forward", "backward"]
time_pass.param_names = ["phase"]
time_pass.timer = get_time
time_pass.bytes = 1000
time_pass.flops = 2000


def time_profiled():
    for _ in range(read_factor()):
        get_time()


def track_size():
    return 100 * read_factor()


track_size.unit = "bytes"


def track_score():
    return 10 * read_factor()


track_score.higher_is_better = True


def track_unitless():
    return read_factor()


track_unitless.unit = "widgets"


def track_data():
    return int(Path(__file__).with_name("data.txt").read_text())


track_data.unit = "bytes"


def track_commit():
    return len(os.environ["ASV_COMMIT"])


def track_status(kind):
    if kind == ("added" if read_factor() == 1 else "skipped"):
        return float("nan")
    if kind == ("repaired" if read_factor() == 1 else "failed"):
        print("output of the case")
        raise ValueError("expected failure")
    return 1


track_status.params = ["added", "failed", "repaired", "skipped"]
"""
GPU_SUITE = """\
from .suite import read_factor


def time_kernel(part):
    import device

    device.work_on_host(0.002 * (1 if part == "device" else read_factor()))
    device.launch(0.004 * (1 if part == "launch" else read_factor()))


time_kernel.params = ["launch", "device", "both"]


def time_launch():
    import device

    device.work_on_host(0.002)
    device.launch(0.004)


time_launch.synchronize = False


def peakmem_buffer():
    import device

    device.hold(100 << 20)
"""
CONFIG = {
    "version": 1,
    "project": "subject",
    "repo": ".",
    "branches": ["main"],
    "build_command": [],
    "install_command": ["cp {build_dir}/factor.txt {env_dir}/factor.txt"],
}


class FormatProject:
    """A repository whose commit hashes are the same on every host.

    The installed factor is 1 before `commits[STEP_INDEX]`, and 2 from there. The branch `side`
    forks at `commits[0]`, with `unbuildable_commit` and then a commit whose factor is 2.
    """

    def __init__(self, directory):
        self.path = directory / "project"
        self.results = self.path / "results"
        self.path.mkdir()
        self.variables = os.environ | {
            "HOME": str(directory),
            "PYTHONPATH": str(SOURCE_DIRECTORY),
            "SLIPSTREAM_LOCK": str(directory / "lock"),
            "CUDA_VISIBLE_DEVICES": "",
            "OPENBLAS_NUM_THREADS": "1",  # reduces the CPU time of importing NumPy
        }
        # Compiling the product again in each process would double the run time.
        self.variables.pop("PYTHONDONTWRITEBYTECODE", None)
        self.run_git("init", "-b", "main")
        self.run_git("fast-import", "--quiet", input_text=_build_import_script())
        self.run_git("reset", "--hard")
        self.commits = self.run_git("rev-list", "--reverse", "main").split()
        self.unbuildable_commit = self.run_git("rev-parse", "side~").strip()
        # An interpreter without packages makes `dependencies` independent of the host.
        self.python = directory / "python/bin/python"
        self.environment_name = "existing-py" + str(self.python).replace("/", "_")

    def run_git(self, *arguments, input_text=""):
        return self._run_process(["git", *arguments], 0, {}, input_text).stdout

    def run_command(self, *arguments, status=0, variables=None):
        command = [sys.executable, "-m", "slipstream", *arguments]
        return self._run_process(command, status, variables or {})

    def get_measurement_options(self, with_attributes=True):
        if not self.python.exists():
            command = [sys.executable, "-m", "venv", "--without-pip", self.python.parents[1]]
            self._run_process(command, 0, {})
        attributes = ["-a", "warmup_time=0", "-a", "repeat=2"] if with_attributes else []
        return ["-E", f"existing:{self.python}", *attributes]

    def measure(self, *arguments, **options):
        return self.run_command(*arguments, *self.get_measurement_options(), **options)

    def get_report(self, *arguments, **options):
        path = self.path.parent / "report.json"
        path.unlink(missing_ok=True)
        process = self.run_command(*arguments, "--json", path, **options)
        assert str(self.results) not in process.stderr, "a result file was not read completely"
        return self.read_json(path)

    def measure_report(self, *arguments, **options):
        return self.get_report(*arguments, *self.get_measurement_options(), **options)

    def read_json(self, path):
        """Read `path`, with ENVIRONMENT_PLACEHOLDER for the name of the environment."""
        text = path.read_text(encoding="utf-8")
        return json.loads(text.replace(self.environment_name, ENVIRONMENT_PLACEHOLDER))

    def get_result_path(self, machine, commit, suffix=".json"):
        return self.results / machine / f"{commit[:8]}-{self.environment_name}{suffix}"

    def install_results(self, fixture_name):
        shutil.copytree(FIXTURES / "stored" / fixture_name, self.results, dirs_exist_ok=True)

    def _run_process(self, command, status, variables, input_text=""):
        process = subprocess.run(
            command,
            cwd=self.path,
            env=self.variables | variables,
            input=input_text,
            capture_output=True,
            encoding="utf-8",
            timeout=300,
        )
        assert process.returncode == status, process.stdout + process.stderr
        return process


def _build_import_script():
    def format_commit(branch, index, files, extra_commands=""):
        seconds = START_SECONDS + index * COMMIT_INTERVAL_SECONDS
        header = f"commit refs/heads/{branch}\nmark :{index + 1}\n"
        header += f"committer T <t@example.com> {seconds} +0000\ndata <<END\nCommit {index}\nEND\n"
        changes = (f"M 644 inline {name}\ndata {len(text)}\n{text}\n" for name, text in files)
        return header + extra_commands + "".join(changes)

    initial_files = [
        (".gitignore", "env/\nresults/\nhtml/\n__pycache__/\n"),
        ("asv.conf.json", json.dumps(CONFIG)),
        ("benchmarks/__init__.py", ""),
        ("benchmarks/suite.py", SUITE),
        ("benchmarks/gpu.py", GPU_SUITE),
        ("benchmarks/data.txt", "7"),
        ("factor.txt", "1"),
    ]
    changes = {0: initial_files, STEP_INDEX: [("factor.txt", "2")]}
    commits = [format_commit("main", i, changes.get(i, [])) for i in range(COMMIT_COUNT)]
    commits.append(format_commit("side", COMMIT_COUNT, [], "from :1\nD factor.txt\n"))
    commits.append(format_commit("side", COMMIT_COUNT + 1, [("factor.txt", "2")]))
    return "".join(commits)


def compute_digest(*parts):
    """Compute the product's stored digest independently, for inputs that depend on the host."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def mask_values(document, keys):
    """Replace the values of `keys`, at any depth of `document`, with their types."""
    if isinstance(document, list):
        return [mask_values(item, keys) for item in document]
    if isinstance(document, dict):
        return {
            key: describe_type(value) if key in keys else mask_values(value, keys)
            for key, value in document.items()
        }
    return document


def describe_type(value):
    """Return `value` with type names for strings and numbers, and one item of each type a list."""
    if isinstance(value, dict):
        return {key: describe_type(item) for key, item in value.items()}
    if isinstance(value, list):
        item_types = {json.dumps(describe_type(item), sort_keys=True) for item in value}
        return [json.loads(text) for text in sorted(item_types)]
    if value is None or isinstance(value, bool):
        return value
    return "<string>" if isinstance(value, str) else "<number>"


def read_expected_text(name, actual_text):
    """Return the fixture `name`. With CREATE_FORMAT_FIXTURES, a missing one gets `actual_text`."""
    path = FIXTURES / "expected" / name
    if os.environ.get("CREATE_FORMAT_FIXTURES") and not path.exists():
        path.write_bytes(actual_text.encode())
    return path.read_bytes().decode()


def assert_text_matches(name, actual_text):
    assert actual_text == read_expected_text(name, actual_text), f"differs from expected/{name}"


def assert_json_matches(name, document):
    """Compare keys, types and values. Floats have 10 digits, since libm differs between hosts."""
    rounded = json.loads(json.dumps(document), parse_float=lambda s: float(f"{float(s):.10g}"))
    assert_text_matches(f"{name}.json", _format_json(rounded) + "\n")


def _format_json(value, indent=""):
    """Sort the keys, and put each container that holds no list of objects on one line."""
    text = json.dumps(value, sort_keys=True)
    if not isinstance(value, dict | list) or (len(text) < 700 and "[{" not in text):
        return text
    inner = indent + " "
    if isinstance(value, list):
        lines = [inner + _format_json(item, inner) for item in value]
    else:
        lines = [f"{inner}{json.dumps(k)}: {_format_json(value[k], inner)}" for k in sorted(value)]
    return f"{text[0]}\n" + ",\n".join(lines) + f"\n{indent}{text[-1]}"


def read_directory(directory):
    paths = sorted(path for path in directory.rglob("*") if path.is_file())
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}
