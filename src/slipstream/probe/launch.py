"""The probe's entry point: `python launch.py SOCKET_DESCRIPTOR SUITE_DIRECTORY LAYOUT_SEED`."""

from __future__ import annotations

import importlib
import mmap
import os
import random
import sys
import types

_SUITE_VARIABLE = "_SLIPSTREAM_SUITE"


def register_package() -> None:
    """Make this directory importable as `_slipstream_probe`, and remove it from sys.path."""
    directory = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != directory]
    package = sys.modules["_slipstream_probe"] = types.ModuleType("_slipstream_probe")
    package.__path__ = [directory]


def allocate_padding(seed: int) -> list[object]:
    """Return random-sized blocks that offset all later allocations, while they are referenced.

    Memory alignment can change a time by several percent, so it must vary between rounds.
    """
    generator = random.Random(seed)
    padding: list[object] = [mmap.mmap(-1, mmap.PAGESIZE * generator.randrange(1, 1 << 12))]
    # Python's allocator serves the small blocks, and malloc the rest. Freed blocks leave holes.
    for max_bytes, block_count in ((480, 1000), (4096, 60)):
        blocks = [bytes(generator.randrange(max_bytes)) for _ in range(block_count)]
        padding.extend(generator.sample(blocks, block_count // 2))
    return padding


if __name__ == "__main__":
    os.environ[_SUITE_VARIABLE] = sys.argv[2]
    register_package()
    # Before the imports, so that it offsets their allocations too.
    _padding = allocate_padding(int(sys.argv[3])) if int(sys.argv[3]) else None
    importlib.import_module("_slipstream_probe.runner_import").import_runner()
    importlib.import_module("_slipstream_probe.parent").main(int(sys.argv[1]), sys.argv[2])
elif __name__ == "__mp_main__":
    # A child that multiprocessing starts by spawn or forkserver unpickles the suite's functions.
    register_package()
    importlib.import_module("_slipstream_probe.runner_import").import_runner()
    suite_directory = os.environ.get(_SUITE_VARIABLE) or sys.argv[2]
    importlib.import_module("asv_runner._aux").update_sys_path(suite_directory)
