"""Projects on several fake GPUs, and real schedulers and workers to run them."""

import contextlib
import json
import os
import secrets
import signal
import subprocess
import textwrap
import time
from collections import Counter, defaultdict

import psutil

from projects import create_project_with_history

# `log_call` writes a line when a case starts, and another when it ends.
CALL_LOGGER = """
import device, json, os, time
del timer
def log_call(name, seconds=0.0, uses_gpu=True):
    if uses_gpu:
        device.create_context()
    for event in ("start", "end"):
        line = {"event": event, "name": name, "commit": code.N, "time": time.time()}
        line |= {"gpu": os.environ.get("CUDA_VISIBLE_DEVICES"), "pid": os.getpid()}
        with open(LOG, "a") as file:
            print(json.dumps(line | {"cores": sorted(os.sched_getaffinity(0))}), file=file)
        time.sleep(seconds * (event == "start"))
    return code.N
"""
RUN = ["run", "-E", "existing", "ALL"]
# A suite template, formatted with the seconds of each case and the number of cases.
GRID = "def track_it(n): return log_call(n, {})\ntrack_it.params = list(range({}))\n"


def make_uuid(number):
    return "GPU-" + "-".join(f"a{number:x}" * size for size in (4, 2, 2, 2, 6))


def create_gpu_project(directory, fake_gpu, speeds, suite, commits, code="N = {}", **settings):
    """Return a project whose commit `vN` has `code.N == N`, and whose suite can call `log_call`."""
    heading = f"LOG = {str(directory / 'events')!r}\n{CALL_LOGGER}"
    versions = [code.format(number) for number in range(commits)]
    project = create_project_with_history(
        directory, heading + textwrap.dedent(suite), *versions, slipstream=settings
    )
    (directory / "dead").mkdir()
    project.variables |= fake_gpu() | {
        "FAKE_GPU_DEVICES": " ".join(map(str, speeds)),
        "FAKE_GPU_FAILED": str(directory / "dead"),
        "SLIPSTREAM_LOCK": str(directory / "lock"),
    }
    del project.variables["CUDA_VISIBLE_DEVICES"]
    return project


def read_events(project, event="start"):
    path = project.path.parent / "events"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [line for line in map(json.loads, lines) if event in (None, line["event"])]


def find_overlaps(project):
    """Return the pairs of calls that ran concurrently."""
    running, overlaps = {}, []
    for call in read_events(project, None):
        if call["event"] == "start":
            overlaps += [(other, call) for other in running.values()]
            running[call["pid"]] = call
        else:
            del running[call["pid"]]
    return overlaps


def read_results(project, results="results"):
    """Return each result by its commit's number and its case. None may have been replaced."""
    numbers = project.run_git("rev-list", "--reverse", "main").split()
    cases = {}
    for path in (project.path / results).glob("*/*-*.json"):
        content, details = (
            json.loads(path.with_suffix(s).read_text()) for s in (".json", ".slipstream")
        )
        assert not [
            case for old in details["superseded"] for case in old["cases"] if "result" in case
        ]
        for name, (values, params, _, started_at, *_) in content["results"].items():
            (row,) = (
                r
                for r in details["rows"]
                if (r["benchmark"], r["started_at"]) == (name, started_at)
            )
            for param, value, case in zip(
                params[0] if params else [""], values or [None], row["cases"], strict=True
            ):
                key = numbers.index(content["commit_hash"]), name.removeprefix("suite.") + param
                if case:
                    assert key not in cases
                    device = details["contexts"][case["context"]]["device"]
                    cases[key] = case | {"value": value, "device": device}
    return cases


def get_case_devices(results):
    devices = defaultdict(set)
    for (_, name), result in results.items():
        devices[name].add(result["device"])
    return devices


def count_repeats(project):
    """Return how many calls were not the first of their case and commit."""
    counts = Counter((call["commit"], call["name"]) for call in read_events(project))
    return counts.total() - len(counts)


def wait_until(condition, timeout_seconds=60):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was not met within {timeout_seconds} s"
        time.sleep(0.02)
    return result


def list_processes(project):
    """Return every process that was started with the project's variables."""
    processes = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            is_match = (
                process.environ().get("FAKE_GPU_FAILED") == project.variables["FAKE_GPU_FAILED"]
            )
            processes += [process] * (is_match and process.status() != psutil.STATUS_ZOMBIE)
    return processes


class Fleet(contextlib.ExitStack):
    """Each worker has a host's directory and lock of its own."""

    def __init__(self, project):
        super().__init__()
        self.project, self.directory = project, project.path.parent
        self.address = None
        self.callback(lambda: [process.kill() for process in list_processes(project)])

    def start_service(self, *arguments, ready_text, prefix=(), **variables):
        log = self.directory / f"{arguments[0]}-{secrets.token_hex(3)}.log"
        with log.open("w") as file:
            process = subprocess.Popen(
                [*prefix, *self.project.build_command(*arguments)],
                cwd=self.directory,
                env=self.project.variables | variables,
                stdout=file,
                stderr=file,
            )
        process.log = log.read_text
        self.callback(process.wait)
        self.callback(process.kill)
        wait_until(lambda: ready_text in process.log() or process.poll() is not None)
        assert process.poll() is None, process.log()
        return process

    def start_scheduler(self, *arguments, listen="127.0.0.1:0", **options):
        process = self.start_service(
            "scheduler", "--listen", listen, *arguments, ready_text="scheduler is at", **options
        )
        self.address = process.log().split()[-1]
        return process

    def start_worker(self, host, *gpus, arguments=(), ready_text="serving", **options):
        gpu_options = [word for gpu in gpus for word in ("--gpu", make_uuid(gpu)[:8])]
        worker_options = ["--directory", str(self.directory / host), *gpu_options, *arguments]
        options["SLIPSTREAM_LOCK"] = str(self.directory / f"{host}.lock")
        return self.start_service(
            "worker", self.address, *worker_options, ready_text=ready_text, **options
        )


class Network(contextlib.ExitStack):
    """Hosts in namespaces of their own, around a switch. None of them can reach this machine."""

    def __init__(self):
        super().__init__()
        self._prefix, self._hosts = f"slipstream-{secrets.token_hex(4)}-", []
        self._add_namespace("switch")
        self._run_ip("switch", "link add hub type bridge")
        self._run_ip("switch", "link set hub up")

    def add_host(self, host):
        """Return its address."""
        self._add_namespace(host)
        self._hosts.append(host)
        address = f"10.99.0.{len(self._hosts)}"
        self._run_ip(
            "switch", f"link add {host} type veth peer name wire netns {self._prefix}{host}"
        )
        self._run_ip("switch", f"link set {host} master hub up")
        self._run_ip(host, f"address add {address}/24 dev wire")
        self._run_ip(host, "link set wire up")
        return address

    def get_command_prefix(self, host, hidden_directory=None):
        """Return a command prefix for `host`, on which `hidden_directory` is empty."""
        hide = (
            ["sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', hidden_directory]
            if hidden_directory
            else []
        )
        return ["ip", "netns", "exec", self._prefix + host, *hide]

    def disconnect(self, host):
        """Drop its packets silently."""
        self._run_ip("switch", f"link set {host} nomaster")

    def reconnect(self, host):
        self._run_ip("switch", f"link set {host} master hub")

    def _add_namespace(self, host):
        subprocess.run(["ip", "netns", "add", self._prefix + host], check=True)
        self.callback(subprocess.run, ["ip", "netns", "delete", self._prefix + host])
        self._run_ip(host, "link set lo up")

    def _run_ip(self, host, command):
        subprocess.run(["ip", "-n", self._prefix + host, *command.split()], check=True)


def kill_process(process):
    os.kill(process.pid, signal.SIGKILL)
    process.communicate()
