"""Runs the step detectors of asv and Apache Otava, with their default settings."""

import itertools
import json
import math
import os
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import numpy as np
from asv.step_detect import detect_steps

from slipstream.common.errors import InputError

from .histories import Floats, Step

OTAVA_VERSION = "0.8.0"
Detection = tuple[list[list[Step]], float]  # each series' steps, and the seconds that it took


def detect_with_asv(values: Floats, interval_widths: Floats) -> Detection:
    """Weight each point as `asv publish` does, by the inverse of its interval's half-width."""
    weights = [
        [2 / width if width > 0 else None for width in row]
        for row in (values * interval_widths).tolist()
    ]
    start = time.perf_counter()
    fits = list(map(detect_steps, values.tolist(), weights))
    seconds = time.perf_counter() - start
    # A segment begins with its first index, its end index and its level.
    steps = [
        [Step(new[0], math.log(new[2] / old[2])) for old, new in itertools.pairwise(segments)]
        for segments in fits
    ]
    return steps, seconds


def detect_with_otava(values: Floats, interval_widths: Floats) -> Detection:
    """Otava takes no weights. Missing points are omitted, or it would repeat the previous value."""
    indices = [np.flatnonzero(np.isfinite(row)) for row in values]
    series = [row[measured].tolist() for row, measured in zip(values, indices, strict=True)]
    command = [install_otava(), "-I", Path(__file__).with_name("otava_worker.py")]
    process = subprocess.run(command, input=json.dumps(series), capture_output=True, text=True)
    if process.returncode:
        raise SystemExit(f"Otava failed:\n{process.stderr}")
    reply = json.loads(process.stdout)
    steps = [
        [Step(int(measured[index]), size) for index, size in points]
        for measured, points in zip(indices, reply["steps"], strict=True)
    ]
    return steps, reply["seconds"]


@cache
def install_otava() -> Path:
    """Return the interpreter of Otava's own environment, and create that on first use."""
    cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    directory = cache_directory / "slipstream-perf" / f"otava-{OTAVA_VERSION}"
    python, marker = directory / "bin/python", directory / ".installed"
    if not (python.exists() and marker.exists()):
        print(f"Installing Otava {OTAVA_VERSION} in {directory}", file=sys.stderr)
        for command in (
            [sys.executable, "-m", "venv", "--clear", directory],
            [python, "-I", "-m", "pip", "install", "--quiet", f"apache-otava=={OTAVA_VERSION}"],
        ):
            if (process := subprocess.run(command, capture_output=True, text=True)).returncode:
                hint = "cannot install Otava; `--tools slipstream asv` runs without it"
                raise InputError(f"{directory}: {hint}\n{process.stderr.strip()}")
        marker.touch()
    return python


PEERS = {"asv": detect_with_asv, "otava": detect_with_otava}
