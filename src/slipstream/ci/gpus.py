"""Detects a runner that has lost its GPU, whose GPU cases would otherwise be skipped silently."""

from pathlib import Path

from ..common.errors import InputError
from ..common.files import compute_digest, write_atomically
from ..measure.gpus import describe_gpus
from ..project.origin import Clone
from ..store import branch


def require_gpu_if_expected(clone: Clone, runner: str) -> None:
    hardware, note = describe_gpus(), _get_note_name(runner)
    if "gpu_error" in hardware:
        raise InputError(f"the runner's GPU does not work: {hardware['gpu_error']}")
    if not hardware["gpus"] and branch.ResultsBranch(clone).read_note(note):
        raise InputError(
            f"the runner {runner} had a GPU, and shows none now. "
            f"If that is intended, delete {note} from the branch {branch.BRANCH_NAME}"
        )


def write_gpu_note(directory: Path, runner: str) -> None:
    if describe_gpus()["gpus"]:
        write_atomically(directory / _get_note_name(runner), f"{runner}\n".encode())


def read_gpu_notes(directory: Path) -> dict[str, str]:
    """Return each runner's note by file name. Each runner packed one subdirectory."""
    return {path.name: path.read_text("utf-8") for path in directory.glob("*/has-gpu-*.txt")}


def _get_note_name(runner: str) -> str:
    return f"has-gpu-{compute_digest(runner)}.txt"
