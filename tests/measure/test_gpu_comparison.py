"""Comparisons on the fake GPU and NVML, and on a real GPU where there is one."""

import os
import textwrap

import pytest

import needs
from projects import ROOT, create_project_with_history, get_verdicts

THERMAL = 0x20
KERNEL = "def time_it(): device.launch_kernel(0.001)\n"


@pytest.fixture
def create_project(tmp_path, fake_gpu):
    """Return a function that makes a project whose device is in the given state."""

    def create(suite, is_real=False, **conditions):
        (state := tmp_path / "state").mkdir()
        for name, value in conditions.items():
            (state / name).write_text(str(value))
        header = "import device\ndel timer\n"
        project = create_project_with_history(
            tmp_path, header + textwrap.dedent(suite), "N = 1", "N = 2", needs_packages=is_real
        )
        if is_real:
            needs.require_gpu()
            project.variables["ASV_PYTHONPATH"] = f"{ROOT}/tests/fakes/real_device"
        else:
            project.variables |= fake_gpu(with_nvml=True) | {"FAKE_GPU_STATE": str(state)}
        return project

    return create


@pytest.mark.parametrize("kind", ["fake", pytest.param("real", marks=pytest.mark.gpu)])
def test_change_is_attributed_to_launch_or_device(create_project, kind):
    suite = """
    def time_it(part):
        device.work_on_host(0.002 * (code.N if part == "launch" else 1))
        device.launch_kernel(0.004 * (code.N if part == "device" else 1))
    time_it.params = ["launch", "device"]
    """
    project = create_project(suite, is_real=kind == "real")
    report = project.run_report("compare", "v0", status=1)
    assert [case["moved"] for case in report["cases"].values()] == ["launch", "device"]
    assert "device time moved" in report["text"]


def test_only_unchanged_benchmarks_share_cuda_context(create_project, tmp_path):
    project = create_project(f"""
    import os
    def log_call(name):
        print(os.getpid(), name, file=open({str(tmp_path / "log")!r}, "a"))
    state = []
    def time_a(): log_call("a"); device.launch_kernel(0.01); state[:] = ["off"]
    def time_b(): log_call("b"); device.launch_kernel(0.01 * (1 if state else code.N))
    def time_c(): log_call("c"); device.launch_kernel(0.01); state[:] = ["off"]
    """)
    report = project.run_report("compare", "v0", status=1)
    assert list(get_verdicts(report).values()) == ["unchanged", "regressed", "unchanged"]
    names_by_process = {}
    for process, name in map(str.split, (tmp_path / "log").read_text().splitlines()):
        names_by_process.setdefault(process, {})[name] = True
    assert any(len(names) > 1 for names in names_by_process.values())
    assert not any("b" in list(names)[1:] for names in names_by_process.values())


def test_oversized_sides_run_separately_and_peak_gpu_memory_is_compared(create_project):
    project = create_project("""
    def time_large():
        device.set_memory_usage(700 << 20)
        device.launch_kernel(0.001 * code.N)
    def peakmem_it():
        device.set_memory_usage(code.N * 100 << 20)
    def peakmem_host(): pass
    """)
    cases = project.run_report("compare", "v0", status=1)["cases"]
    assert (cases["time_large"]["verdict"], cases["time_large"]["alternated"]) == (
        "regressed",
        True,
    )
    memory = cases["peakmem_it [gpu]"]
    assert (memory["verdict"], memory["base"], memory["head"]) == (
        "regressed",
        100 << 20,
        200 << 20,
    )
    assert len(cases) == 4
    project.run("-b", "peakmem")
    assert [case["gpu_memory"] for case in project.show_cases().values()] == [None, 200 << 20]


def test_throttled_samples_are_repeated(create_project):
    suite = """
    def time_it():
        device.launch_kernel(0.009 if (device.STATE_DIRECTORY / "reasons").exists() else 0.001)
    rounds = 1
    """
    project = create_project(suite, reasons=THERMAL, reads=3)
    project.run()
    assert project.show_cases()["suite.time_it"]["value"] == pytest.approx(0.001, rel=0.01)

    for name, value in {"reasons": THERMAL, "reads": 3}.items():
        (project.path.parent / "state" / name).write_text(str(value))
    case = project.run_report("compare", "v0")["cases"]["time_it"]
    assert (case["verdict"], case["reason"], case["rounds"]) == ("unchanged", None, 5)
    assert (case["low"], case["high"]) == pytest.approx((1, 1))


def test_persistent_disturbance_is_reported(create_project):
    report = create_project(KERNEL, **{str(os.getpid()): 0}).run_report("compare", "v0", status=3)
    case = report["cases"]["time_it"]
    assert case["verdict"] == "inconclusive"
    assert case["reason"] == "another process was using the GPU in at least half of the rounds"


def test_skips_on_broken_gpu_make_comparison_incomplete(create_project):
    project = create_project("""
    def track_on_cpu(): return 1
    class OnGpu:
        def setup(self):
            if device.driver.cuInit(0): raise NotImplementedError("no GPU")
        def track_it(self): return code.N
    """)
    project.variables["FAKE_GPU_INIT_STATUS"] = "999"
    assert "The GPU does not work" in project.run_report("compare", "v0", status=3)["text"]


def test_sides_do_not_disturb_each_other_in_container(create_project):
    case = create_project(KERNEL, container="").run_report("compare", "v0")["cases"]["time_it"]
    assert (case["verdict"], case["reason"]) == ("unchanged", None)
