"""Parses the runner labels in the repository variable SLIPSTREAM_RUNNERS."""

import json
import os
import re
from pathlib import Path

from ..common.errors import InputError
from ..common.files import compute_digest

_RUNNERS_VARIABLE = "SLIPSTREAM_RUNNERS"
# GitHub hides variables from a fork's pull request, so the results branch keeps a copy.
RUNNERS_FILE_NAME = "runners.txt"
_DEFAULT_RUNNERS = '["ubuntu-24.04"]'
_CURRENT_RUNNER_VARIABLE = "SLIPSTREAM_RUNNER"
_MAX_NAME_LENGTH = 60  # a GPU model is appended, and a machine name has at most 120 characters


def get_configured_runners() -> str:
    return os.environ.get(_RUNNERS_VARIABLE, "").strip()


def has_current_runner() -> bool:
    return bool(os.environ.get(_CURRENT_RUNNER_VARIABLE))


def get_current_runner() -> str:
    """Return the `runs-on` value of the current job, as canonical JSON."""
    labels = os.environ.get(_CURRENT_RUNNER_VARIABLE, "")
    return parse_runners(labels and f"[{labels}]")[0]


def parse_runners(text: str) -> list[str]:
    """Return each runner's `runs-on` value as canonical JSON, from which its report is named."""
    try:
        runners = json.loads(text or _DEFAULT_RUNNERS)
    except ValueError:
        runners = None
    if not isinstance(runners, list) or not runners or not all(map(_is_runner, runners)):
        examples = '["gpu"] or [["self-hosted", "h100"], "a100"]'
        raise InputError(f"{_RUNNERS_VARIABLE}: must be a JSON list, such as {examples}")
    return list(dict.fromkeys(json.dumps(runner, sort_keys=True) for runner in runners))


def get_report_path(directory: Path, runner: str) -> Path:
    return directory / f"{compute_digest(runner)}.json"


def format_runner_name(runner: str) -> str:
    """Join the group and labels of `runner`, given as canonical JSON, into a directory name.

    If characters must be dropped, a digest keeps the names of different runners distinct.
    """
    text = "-".join(_list_labels(json.loads(runner))).lower()  # GitHub ignores a label's case
    name = re.sub(r"[^a-z0-9_.-]+", "-", text).strip(".-")[:_MAX_NAME_LENGTH]
    return name if name and name == text else f"{name or 'runner'}-{compute_digest(text)[:8]}"


def _list_labels(runner: object) -> list[str]:
    if isinstance(runner, dict):
        runner = list(runner.values())
    if isinstance(runner, list):
        return [label for item in runner for label in _list_labels(item)]
    return [str(runner)]


def _is_runner(runner: object) -> bool:
    """Accept a label, a list of labels, or an object with `group` and `labels`."""
    labels = runner if isinstance(runner, list) else [runner]
    is_labelled = all(isinstance(label, str) and label for label in labels)
    return bool(runner) and (isinstance(runner, dict) or is_labelled)
