"""The machine name under which a workflow job stores its results."""

import json

import pytest

from slipstream.ci.machine_names import select_machine_name
from slipstream.github.runner_labels import format_runner_name, parse_runners
from slipstream.measure import machine, slots
from slipstream.project.config import load_config

pytestmark = pytest.mark.unit

HARDWARE_NAME = "epyc-7763-4cpu"


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SLIPSTREAM_RUNNER", '"pool"')
    monkeypatch.setattr(machine, "read_cpu_model", lambda: "EPYC 7763")
    monkeypatch.setattr(machine.os, "cpu_count", lambda: 4)
    set_gpu_models(monkeypatch, [])
    (tmp_path / "asv.conf.json").write_text('{"version": 1, "project": "p", "repo": "."}')
    return load_config(tmp_path / "asv.conf.json")


def set_gpu_models(monkeypatch, models):
    gpus = [{"name": model, "uuid": f"GPU-{index}"} for index, model in enumerate(models)]
    monkeypatch.setattr(slots, "describe_gpus", lambda: {"gpus": gpus})


@pytest.mark.parametrize(
    ("recorded_names", "has_asv_file", "expected"),
    [
        ({}, False, "pool"),
        ({"xeon-8370-4cpu": "xeon-8370-4cpu"}, False, "pool"),
        ({HARDWARE_NAME: HARDWARE_NAME}, False, HARDWARE_NAME),
        ({"lab": HARDWARE_NAME}, False, "lab"),
        ({"lab": "pool"}, False, "lab"),
        ({"pool": "xeon-8370-4cpu", HARDWARE_NAME: HARDWARE_NAME}, False, "pool"),
        ({}, True, None),
        ({"host": "host", "pool": "pool"}, True, None),
        ({"pool": "pool"}, True, "pool"),
    ],
)
def test_existing_history_continues(
    config, tmp_path, capsys, recorded_names, has_asv_file, expected
):
    for directory_name, recorded_name in recorded_names.items():
        (directory := tmp_path / "results" / directory_name).mkdir(parents=True)
        (directory / "machine.json").write_text(json.dumps({"machine": recorded_name}))
    if has_asv_file:
        (tmp_path / ".asv-machine.json").write_text('{"host": {"machine": "host"}}')
    assert select_machine_name(config) == expected
    assert ("rename that machine to pool" in capsys.readouterr().out) == (expected == HARDWARE_NAME)


@pytest.mark.parametrize(
    ("models", "expected"),
    [
        (["NVIDIA L4"], "pool-nvidia-l4"),
        (["NVIDIA A10", "NVIDIA A10"], "pool-nvidia-a10"),
        (["NVIDIA A10", "NVIDIA L4"], None),
    ],
)
def test_each_gpu_model_has_its_own_history(config, monkeypatch, models, expected):
    set_gpu_models(monkeypatch, models)
    assert select_machine_name(config) == expected


def test_step_outside_a_workflow_uses_the_default_name(config, monkeypatch):
    monkeypatch.delenv("SLIPSTREAM_RUNNER")
    assert select_machine_name(config) is None


def test_runner_names_are_distinct_directory_names():
    plain = ["ubuntu-24.04", ["self-hosted", "H100"], {"labels": ["a", "b"], "group": "lab"}]
    unusual = ["../x", ".x", "x/", "x y", "x\ny", "实验室", "机房", "x" * 200, "x" * 201]
    names = list(map(format_runner_name, parse_runners(json.dumps(plain + unusual))))
    assert names[:3] == ["ubuntu-24.04", "self-hosted-h100", "lab-a-b"]
    assert len(set(names)) == len(plain + unusual)
    for name in names:
        machine.check_machine_name(name)
        assert name[0].isalnum()
