"""Results of paired measurements of alerts. Each has its own file, so runners never conflict."""

import json
import logging
import time
from pathlib import Path
from typing import Any, NamedTuple

from ..common.errors import InputError
from ..common.files import compute_digest, read_json, wrap_parse_errors, write_atomically
from ..common.masking import mask_document

logger = logging.getLogger(__name__)

FORMAT = 1
SUFFIX = ".confirmation"  # asv reads every *.json as a result, and ignores other files


class ConfirmationResult(NamedTuple):
    """The result for one case's change point. The field names are stored keys."""

    name: str
    previous: str
    commit: str
    narrowed: list[str]  # the last good and first bad commit; empty if it did not reproduce
    change: float | None  # between those two, as a fraction; None if undefined or not stored


class Confirmation(NamedTuple):
    """One confirmation file. `date` is in milliseconds since 1970."""

    machine: str
    environment: str
    date: int
    results: list[ConfirmationResult]


def save_confirmation(
    results_directory: Path, machine: str, environment: str, results: list[ConfirmationResult]
) -> None:
    content = {
        "format": FORMAT,
        "machine": machine,
        "environment": environment,
        "date": int(time.time() * 1000),
        "cases": [result._asdict() for result in results],
    }
    name = f"{results[0].commit[:8]}-{compute_digest(content)}{SUFFIX}"
    write_confirmation(results_directory / machine / name, content)


def write_confirmation(path: Path, content: dict[str, Any]) -> None:
    write_atomically(path, json.dumps(content, indent=1).encode() + b"\n")


def read_confirmations(results_directory: Path) -> list[Confirmation]:
    """Return the readable confirmations, oldest first."""
    confirmations = []
    for path in results_directory.glob(f"*/*{SUFFIX}"):
        try:
            confirmations.append(read_confirmation(path)._replace(machine=path.parent.name))
        except InputError as error:
            logger.warning(f"skipped {error}")
    return sorted(confirmations, key=lambda confirmation: (confirmation.date, confirmation))


def read_confirmation(path: Path) -> Confirmation:
    from . import schemas

    content = mask_document(read_json(path))
    if content.get("format") != FORMAT:
        raise InputError(f"{path}: has format {content.get('format')}; upgrade Slipstream")
    with wrap_parse_errors(path):
        schemas.validate_type(content, schemas.CONFIRMATION)
        if any(len(case["narrowed"]) not in (0, 2) for case in content["cases"]):
            raise ValueError("key 'narrowed': expected 0 or 2 commits")
    keys = ConfirmationResult._fields
    results = [ConfirmationResult(*map(case.get, keys)) for case in content["cases"]]
    return Confirmation(content["machine"], content["environment"], content["date"], results)
