"""This repository's benchmarks/ suites, run by Slipstream and by stock asv."""

import json
import os
import shutil
import sysconfig
from pathlib import Path

import pytest

import needs
from projects import QUICK, ROOT, Project

GPU_MATMUL = ["-b", r"Matmul.*'gpu', 128"]
MATMUL_SECONDS = {"launch": 0.005, "launch_and_sync": 0.173, "launch_sync_and_copy": 0.183}


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path, **json.loads((ROOT / "asv.conf.json").read_text()))
    ignore_build_outputs = shutil.ignore_patterns("build", "*.egg-info", "__pycache__")
    for directory in ("benchmarks", "src/slipkernels"):
        shutil.copytree(
            ROOT / directory,
            project.path / directory,
            dirs_exist_ok=True,
            ignore=ignore_build_outputs,
        )
    project.commit()
    return project


@pytest.fixture
def copy_installed_project(project):
    """The project, installed by copying its files, which is much faster than building a wheel."""
    target = Path(sysconfig.get_path("purelib", "venv", {"base": "{env_dir}"}), "slipkernels")
    project.configure(build_command=[], install_command=[f"cp -r '{{build_dir}}' '{target}'"])
    return project


def test_cpu_cases_are_measured_and_gpu_cases_skip_without_a_gpu(project):
    project.variables["CUDA_VISIBLE_DEVICES"] = ""
    project.run(*QUICK, "-a", "repeat=1", "-a", "rounds=1")
    cases = project.show_cases()
    for name, case in cases.items():
        is_skipped = "'gpu'" in name or ("Matmul" in name and "8192" in name)
        assert case["status"] == ("skipped" if is_skipped else "ok"), name
    assert sum(name.startswith("reductions.Sum.time_sum('cpu'") for name in cases) == 100
    assert sum(name.startswith("reductions.Layouts.time_reduce('cpu'") for name in cases) == 56
    assert sum(name.startswith("lstm.Whole.time_pass('cpu'") for name in cases) == 4
    assert sum(name.startswith("lstm.Phases.time_phase('cpu'") for name in cases) == 10
    sum_case = cases["reductions.Sum.time_sum('cpu', (4096, 4096), 0, 'slipkernels')"]
    assert sum_case["throughput"]["B/s"] * sum_case["value"] == pytest.approx(4 * (2**24 + 4096))
    matmul_case = cases["matmul.Matmul.time_launch_and_sync('cpu', 128)"]
    assert matmul_case["throughput"]["FLOP/s"] * matmul_case["value"] == pytest.approx(2 * 128**3)


@pytest.mark.gpu
def test_gpu_cases_run_on_the_gpu(project):
    needs.require_gpu()
    project.configure(build_command=None, install_command=None)  # the host may lack setuptools
    project.run("-b", "'gpu'", "-a", "repeat=1", "-a", "rounds=1")
    cases = project.show_cases()
    assert len(cases) == 182
    assert [name for name, case in cases.items() if not case["device"]] == []


def test_matmul_separates_launch_sync_and_copy_times(copy_installed_project, fake_gpu):
    copy_installed_project.variables |= fake_gpu()
    copy_installed_project.run(*GPU_MATMUL)
    expected = {f"matmul.Matmul.time_{k}('gpu', 128)": v for k, v in MATMUL_SECONDS.items()}
    assert copy_installed_project.read_values() == pytest.approx(expected, abs=5e-5)


def test_stock_asv_measures_the_same_gpu_times(project, fake_gpu):
    project.run_asv("machine", "--yes")
    variables = fake_gpu()
    # Stock asv builds nothing for an existing environment, and starts it with PYTHONPATH.
    path = os.pathsep.join([variables["ASV_PYTHONPATH"], project.variables["PYTHONPATH"]])
    project.variables |= variables | {"ASV_PYTHONPATH": path, "PYTHONPATH": path}
    project.run_asv("run", "-E", "existing", "--set-commit-hash", "HEAD", *GPU_MATMUL)
    expected = {f"matmul.Matmul.time_{k}('gpu', 128)": v for k, v in MATMUL_SECONDS.items()}
    assert project.read_values() == pytest.approx(expected, abs=5e-5)


@pytest.mark.parametrize(("status", "outcome"), [(100, "skipped"), (803, "failed")])
def test_a_missing_gpu_skips_and_a_broken_one_fails(
    copy_installed_project, fake_gpu, status, outcome
):
    copy_installed_project.variables |= fake_gpu() | {"FAKE_GPU_INIT_STATUS": str(status)}
    copy_installed_project.run(*GPU_MATMUL, status=3 if outcome == "failed" else 0)
    assert [case["status"] for case in copy_installed_project.show_cases().values()] == [
        outcome
    ] * 3


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("import numpy; return numpy.ones(1)", "numpy.ndarray"),
        ("raise NotImplementedError", "work"),
    ],
)
def test_a_fallback_to_the_cpu_is_never_recorded_as_gpu(
    copy_installed_project, fake_gpu, body, reason
):
    copy_installed_project.commit({"src/slipkernels/_matmul.py": f"def matmul(a, b): {body}"})
    copy_installed_project.variables |= fake_gpu()
    copy_installed_project.run(*GPU_MATMUL, status=3)
    assert all(reason in case["reason"] for case in copy_installed_project.show_cases().values())
