"""The input and output types of an importer, and the parsing helpers that importers share."""

import json
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec

from ..measurement import Measurement
from ..row import is_finite_number
from ..schemas import validate_type

# No real time or count is larger, and sums and squares of such values stay finite.
_MAX_VALUE = 1e30
_Quantity = Annotated[float, msgspec.Meta(ge=0, le=_MAX_VALUE)]
_OBJECT_START = re.compile(r"^[ \t]*+\{", re.MULTILINE)


class InputFile(NamedTuple):
    """A file to import, and its decoded text."""

    path: Path
    text: str

    def has_json_keys(self, *alternatives: str) -> bool:
        """Return whether the text, even if truncated, has "benchmarks" and any `alternatives`."""
        patterns = (r'"benchmarks"\s*+:', rf'"(?:{"|".join(alternatives)})"\s*+:')
        return all(re.search(pattern, self.text) for pattern in patterns)

    def parse_json(self) -> dict[str, Any]:
        """Return the JSON object with "benchmarks", ignoring any other output around it."""
        end = 0
        while match := _OBJECT_START.search(self.text, end):
            try:
                document, end = json.JSONDecoder().raw_decode(self.text, match.end() - 1)
            except json.JSONDecodeError as error:
                cause = f"{error.msg.removesuffix(' at')} at line {error.lineno}"
                raise ValueError(f"its JSON is truncated or invalid: {cause}") from None
            if "benchmarks" in document:
                if self.text.find('"benchmarks"', end) >= 0:
                    raise ValueError("it holds more than one report; save each in its own file")
                validate_type(document["benchmarks"], list[dict[Any, Any]], "benchmarks")
                return dict(document)
        raise ValueError('it has no JSON object with "benchmarks"')


class ImportedCase(NamedTuple):
    """The measurement of one case, as a tool reported it."""

    benchmark: str
    arguments: dict[str, str]  # each parameter's value, as asv would write it
    measurement: Measurement


@dataclass
class ToolReport:
    """The cases and metadata of one imported file."""

    path: Path
    tool: str
    cases: list[ImportedCase]
    # Any of "program", "cpu", "cores", "gpu", "python" and the tool's "version".
    metadata: dict[str, Any] = field(default_factory=dict)
    min_change: float = 0.0  # in seconds; a smaller change is not reported
    excluded_count: int = 0  # tests that did not pass

    @property
    def origin(self) -> str:
        parts = filter(None, map(self.metadata.get, ["program", "gpu"]))
        return ", ".join([self.tool, *parts])

    @cached_property
    def context(self) -> dict[str, Any]:
        metadata = {k: v for k, v in self.metadata.items() if v and isinstance(v, str | int)}
        method = {self.tool: metadata.pop("version", "")}
        return metadata | {"gpus": [], "origin": self.origin, "method": method}


def parse_quantity(value: Any, label: str) -> float:
    """Return a time or a count, which some tools write as text. Errors name it by `label`."""
    try:
        number = float(value) if isinstance(value, str) else value
        if type(number) is float and 0 <= number <= _MAX_VALUE:  # fast path: there may be millions
            return number
        return float(msgspec.convert(number, _Quantity))
    except ValueError:
        cause = f"expected a number from 0 to {_MAX_VALUE}, got {value!r:.40}"
        raise ValueError(f"{label[:200]}: {cause}") from None


def is_bounded_number(value: Any) -> bool:
    return is_finite_number(value) and not isinstance(value, bool) and abs(value) <= _MAX_VALUE


def get_nested(document: object, *keys: str) -> Any:
    """Return the optional value at the path `keys`, or None."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document
