"""Work that a timed call leaves running fails its case. Idle pools and services do not."""

import subprocess
import sys

import pytest

import needs
from projects import ROOT, create_project, create_project_with_history, get_verdicts

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")

HEADER = """
import asyncio, ctypes, multiprocessing, os, queue, subprocess, threading, time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

warmup_time, repeat, rounds, number = 0, 4, 1, 1
native = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "libworkers.so"))
executor, process_executor = ThreadPoolExecutor(1), []

def compute(seconds=0.01):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass

def start_thread(target, *arguments, daemon=False):
    thread = threading.Thread(target=target, args=arguments, daemon=daemon)
    thread.start()
    return thread

def submit_to_process():
    process_executor[:] = process_executor or [ProcessPoolExecutor(1)]
    return process_executor[0].submit(compute, 0.02)
"""
UNFINISHED = """
def time_computing_thread(): start_thread(compute, 0.03)
def time_sleeping_daemon(): start_thread(time.sleep, 0.03, daemon=True)
def time_delayed_thread(): threading.Timer(0.03, int).start()
def time_executor(): executor.submit(time.sleep, 0.03)
def time_blocked_executor(): executor.submit(threading.Event().wait, 0.03)
def time_process_executor(): submit_to_process()
def time_native_thread(): native.run_detached(30)
def time_native_worker(): native.run_on_worker(30)
def time_child(): subprocess.Popen(["sleep", "0.05"])
def time_blocked_child():
    multiprocessing.Process(target=threading.Event().wait, args=[0.05]).start()
def time_orphan(): os.system("sleep 0.05 &")
async def time_task(): asyncio.ensure_future(asyncio.sleep(0.03))
def timeraw_thread():
    return "threading.Thread(target=time.sleep, args=[0.1]).start()", "import threading, time"

class JoinedByTeardown:
    def setup(self):
        self.threads = [start_thread(time.sleep, 0.01)]
    def time_it(self):
        self.threads.append(start_thread(time.sleep, 0.03))
    def teardown(self):
        for thread in self.threads:
            thread.join()
    number = 2

class ConsumerFromSetup:
    def setup(self):
        self.jobs = jobs = queue.Queue()
        start_thread(lambda: [compute(0.03) for _ in iter(jobs.get, None)], daemon=True)
    def time_it(self):
        self.jobs.put(1)

threads = []
def time_only_the_first_call():
    threads[:] = threads or [start_thread(time.sleep, 0.1)]
time_only_the_first_call.repeat = 1
"""
FINISHED = """
def time_joined_thread(): start_thread(compute).join()
def time_executor(): executor.submit(compute).result()
def time_process_executor(): submit_to_process().result()
def time_native_thread(): native.run_joined(10)
def time_openmp(): native.run_parallel_region(1)
def time_child(): subprocess.run(["true"])

def time_blas():
    import numpy
    numpy.ones((200, 200)) @ numpy.ones((200, 200))

def time_blas_in_child():
    process_executor[:] = process_executor or [ProcessPoolExecutor(1)]
    process_executor[0].submit(time_blas).result()

threads = []
def time_initialization_on_first_call():
    threads[:] = threads or [start_thread(time.sleep, 0.03)]

def time_launch_only(): start_thread(time.sleep, 0.03)
time_launch_only.synchronize = False

class Services:
    params = ["sleeping", "periodic", "child"]
    def setup(self, kind):
        self.stopped = stopped = threading.Event()
        def run_sleeping():
            while not stopped.is_set():
                time.sleep(0.005)
        def run_periodic():
            while not stopped.wait(0.002):
                compute()
        if kind == "child":
            self.child = subprocess.Popen(["yes"], stdout=subprocess.DEVNULL)
        else:
            start_thread(run_sleeping if kind == "sleeping" else run_periodic, daemon=True)
    def time_it(self, kind):
        time.sleep(0.005)
    def teardown(self, kind):
        self.stopped.set()
        if kind == "child":
            self.child.kill()
            self.child.wait()

class HttpServer:
    def setup(self):
        import http.server, urllib.request
        handler = http.server.SimpleHTTPRequestHandler
        self.server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        start_thread(self.server.serve_forever, 0.01)
    def time_it(self):
        self.opener.open(f"http://127.0.0.1:{self.server.server_port}/").read()
    def teardown(self):
        self.server.shutdown()
        self.server.server_close()

def peakmem_thread():
    start_thread(lambda: (time.sleep(0.03), b"x" * (200 << 20)))
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    needs.require_compiler()
    project = create_project(tmp_path_factory.mktemp("background"), "", needs_packages=True)
    project.write_files({"benchmarks/unfinished.py": HEADER + UNFINISHED})
    project.write_files({"benchmarks/finished.py": HEADER + FINISHED})
    source, library = ROOT / "tests/fakes/libworkers.cpp", "benchmarks/libworkers.so"
    command = ["g++", "-shared", "-fPIC", "-fopenmp", "-o", project.path / library, source]
    subprocess.run(command, check=True)
    project.variables |= {"OMP_WAIT_POLICY": "active", "OPENBLAS_NUM_THREADS": "2"}
    project.run(status=3)
    return project


def test_unfinished_work_fails_its_case(project):
    reasons = {
        n: c["reason"] or "" for n, c in project.show_cases().items() if n.startswith("unfin")
    }
    assert len(reasons) == UNFINISHED.count("def time")
    assert [name for name in reasons if "set `synchronize = False`" not in reasons[name]] == []


def test_finished_work_idle_pools_and_services_do_not_fail(project):
    cases = {
        name: case for name, case in project.show_cases().items() if name.startswith("finished")
    }
    assert {name: case["reason"] for name, case in cases.items() if case["status"] != "ok"} == {}
    assert cases["finished.peakmem_thread"]["value"] > 200 << 20


def test_moving_work_to_a_thread_does_not_pass_a_comparison(tmp_path):
    base = "import time\ndef work(): time.sleep(0.02)"
    head = "import threading, time\n"
    head += "def work(): threading.Thread(target=time.sleep, args=[0.02]).start()"
    project = create_project_with_history(
        tmp_path, "del timer\ndef time_it(): code.work()", base, head
    )
    report = project.run_report("compare", "v0", status=3)
    assert get_verdicts(report) == {"time_it": "failed"}
    assert "still running" in report["cases"]["time_it"]["reason"]
