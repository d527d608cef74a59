"""Imports asv_runner without two slow steps that every round would repeat.

asv_runner parses the metadata of every installed package to find `asv_bench` plugins. It also
imports pympler, and with it NumPy, which only a `mem_` benchmark needs.
"""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any


def import_runner() -> None:
    if any(any(Path(directory).glob("asv_bench*")) for directory in sys.path):
        return
    stubs: dict[str, Any] = {"importlib.metadata": SimpleNamespace(distributions=tuple)}
    if importlib.util.find_spec("pympler"):
        stubs["pympler.asizeof"] = SimpleNamespace(asizeof=_call_asizeof)
    stubbed_names = stubs.keys() - sys.modules.keys()
    sys.modules.update({name: stubs[name] for name in stubbed_names})
    # If the stubs do not suffice for this asv_runner, its next import uses the real modules.
    with contextlib.suppress(ImportError, AttributeError):
        importlib.import_module("asv_runner.benchmarks")
    for name in stubbed_names:
        del sys.modules[name]


def _call_asizeof(*objects: Any) -> Any:
    return importlib.import_module("pympler.asizeof").asizeof(*objects)
