"""Which machine name a slot takes when results exist under two names."""

import json
import platform

import pytest

from slipstream.measure.slots import find_slots, resume_histories


@pytest.mark.unit
@pytest.mark.parametrize(
    ("host_files", "is_kept"),
    [([], False), (["a.json"], False), (["a.json", "b.json"], True), (["a.slipstream"], True)],
)
def test_history_under_the_asv_machine_name_is_kept(tmp_path, monkeypatch, host_files, is_kept):
    host, results = platform.node(), tmp_path / "results"
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".asv-machine.json").write_text(json.dumps({host: {"machine": host}}))
    slot = find_slots(None, 1)[0]
    kind = slot.machine.kind
    for name in [f"{kind}/a.json", f"{kind}/b.json", *(f"{host}/{file}" for file in host_files)]:
        (results / name).parent.mkdir(parents=True, exist_ok=True)
        (results / name).write_text("{}")
    assert resume_histories([slot], results)[0].machine.name == (host if is_kept else kind)
