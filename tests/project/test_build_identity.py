"""What decides whether two builds are identical: the fingerprint, and checkout access."""

import os
import subprocess

import pytest

import needs
from slipstream.project.access_monitor import start_monitoring, was_accessed
from slipstream.project.fingerprint import compute_fingerprint, list_files


@pytest.mark.unit
@pytest.mark.parametrize(
    "access",
    [
        lambda root: (root / "source/absent").exists(),
        lambda root: os.listdir(root / "wheels"),
        lambda root: subprocess.check_output(["find", root, "-name", "data"]),
    ],
)
def test_any_checkout_access_is_detected(tmp_path, access):
    for name in ("source", "wheels"):
        (tmp_path / name).mkdir()
    start_monitoring(tmp_path)
    assert [was_accessed(tmp_path), was_accessed(tmp_path)] == [False, False]
    access(tmp_path)
    assert was_accessed(tmp_path)


def install_and_fingerprint(directory, files):
    for name, text in files.items():
        (directory / "env" / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / "env" / name).write_text(text.format(root=directory))
    return compute_fingerprint(list_files(directory / "env"), directory / "env")


@pytest.mark.unit
@pytest.mark.parametrize(
    "files",
    [{"a.pth": "../source"}, {"finder.py": "'{root}/source'"}, {"a-1.dist-info/INSTALLER": ""}],
)
def test_install_referencing_external_path_has_no_fingerprint(tmp_path, files):
    assert install_and_fingerprint(tmp_path / "0123abcd", files) is None


def test_fingerprint_of_compiled_code_is_independent_of_directory(tmp_path):
    needs.require_compiler()
    fingerprints = []
    for name, value in [("0123abcd", 1), ("4567abcd", 1), ("89ababcd", 2)]:
        (directory := tmp_path / name / "env").mkdir(parents=True)
        (directory.parent / "a.cpp").write_text(f"int value() {{ return {value}; }}")
        subprocess.run(
            ["g++", "-g", "-shared", "a.cpp", "-o", directory / "a.so"],
            cwd=directory.parent,
            check=True,
        )
        fingerprints.append(
            install_and_fingerprint(directory.parent, {"bin/tool": "#!{root}/env/bin/python"})
        )
    assert None is not fingerprints[0] == fingerprints[1] != fingerprints[2]
    with (directory / "a.so").open("ab") as file:
        file.write(b"a payload")
    assert install_and_fingerprint(directory.parent, {}) != fingerprints[2]
