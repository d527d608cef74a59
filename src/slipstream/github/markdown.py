"""Markdown helpers. Untrusted text goes only in code, where it cannot link or mention anyone."""

from collections.abc import Iterable, Sequence

from ..common.text import escape_controls

MAX_TEXT_LENGTH = 300


def format_code(text: str) -> str:
    """Return `text` as a single-line code span."""
    return f"`{_sanitize_line(text) or ' '}`"


def format_output(lines: Iterable[str]) -> str:
    return format_code_block(map(_sanitize_line, lines), "text")


def format_code_block(lines: Iterable[str], language: str) -> str:
    return "\n".join([f"```{language}", *lines, "```"])


def format_row(cells: Sequence[str]) -> str:
    """Escape pipes even inside code spans, because a table row is split before it is parsed."""
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def format_details(summary: str, content: str) -> str:
    return f"<details><summary>{summary}</summary>\n\n{content}\n\n</details>"


def _sanitize_line(text: str) -> str:
    # Backticks are replaced, because GitHub's parser rejects a delimiter of more than 80 of them.
    line = escape_controls(text[: MAX_TEXT_LENGTH + 1]).replace("\n", r"\n").replace("`", "'")
    return line if len(line) <= MAX_TEXT_LENGTH else line[: MAX_TEXT_LENGTH - 1] + "…"
