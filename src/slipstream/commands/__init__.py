"""The orchestration of each command, independent of argument parsing and exit codes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Revisions(NamedTuple):
    """The two commits to compare. None selects the default."""

    base: str | None
    head: str | None
    use_working_tree: bool = False


class CommandOptions(NamedTuple):
    """The cases that a command selects, and where and how to measure them."""

    patterns: Sequence[str]
    machine: str | None
    environments: Sequence[str]
    attributes: Mapping[str, Any]
    threshold: float | None = None
    budget_seconds: float = math.inf
    force: bool = False  # measure identical builds too
