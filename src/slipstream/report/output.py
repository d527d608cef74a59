"""Writes reports: JSON files, and text with only the colors and characters that stdout supports."""

import codecs
import io
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

from ..common.masking import mask_document
from ..common.text import escape_controls, format_count

_RED, _GREEN, _YELLOW = 31, 32, 33
# These words are colored at the start of a line.
_COLOR_PATTERNS = {
    _RED: "regressed|Regression|changed|Changed",
    _GREEN: "improved|No regression found",
    _YELLOW: "inconclusive|Incomplete",
}
_ASCII_REPLACEMENTS = str.maketrans({"µ": "u", "×": "x", "→": "->"})


def write_json_report(path: Path | None, report: dict[str, Any]) -> None:
    """Write `report` with its secrets masked, unless `path` is None."""
    if path:
        path.write_text(json.dumps(mask_document(report), indent=1, allow_nan=False) + "\n")


def print_merge_summary(file_count: int, target: str) -> None:
    files = format_count(file_count, "file")
    action = f"Added or updated {files} in" if file_count else "Nothing new for"
    print(escape_controls(f"{action} {target}."))


def colorize_verdicts(text: str) -> str:
    if sys.stdout.isatty() and os.environ.get("TERM") != "dumb" and not os.environ.get("NO_COLOR"):
        for color, pattern in _COLOR_PATTERNS.items():
            text = re.sub(rf"(?m)^({pattern})(?=:|  )", rf"\033[{color}m\1\033[0m", text)
    return text


def install_ascii_fallback() -> None:
    """Make stdout transliterate or escape the characters that its encoding lacks."""

    def replace_characters(error: UnicodeError) -> tuple[bytes, int]:
        assert isinstance(error, UnicodeEncodeError)
        text = error.object[error.start : error.end].translate(_ASCII_REPLACEMENTS)
        return text.encode("ascii", "backslashreplace"), error.end

    codecs.register_error("slipstream", replace_characters)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="slipstream")
