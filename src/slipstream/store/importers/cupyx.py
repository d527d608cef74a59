"""Imports the timing lines of `cupyx.profiler.benchmark` and `cupyx.time.repeat` from a log."""

import re
from collections.abc import Iterator

from ..measurement import Measurement
from .base import ImportedCase, InputFile, ToolReport, parse_quantity
from .names import parse_call

TOOL = "cupyx.profiler"

_TIME = r"\s*+(\d++\.\d++)\s*+"
_SPREAD = rf"\+/-{_TIME}\(min:{_TIME}/ max:{_TIME}\)\s*+us"
# `cupyx.time.repeat` printed no labels.
_COLUMN = re.compile(rf"\s*+(?:(CPU|GPU(?:-\d++)?):)?{_TIME}us\b(?:\s*+{_SPREAD})?")
_PARTIAL_COLUMN = re.compile(r"\s*+(?:\+/-|GPU[-:]|(?:\+/?|GP?U?|[\d.]++(?: u?)?)$)")
TIMING = re.compile(
    r"(?::\s*+CPU:|GPU-\d++:|:\s*+\d++\.\d{3} us)\s*+\d++\.\d{3}\sus\b|us\s++\+/-\s*+[\d.]++\s\(min"
)
# Mail and web pages wrap these long lines.
_CONTINUATION = re.compile(r"(?:(CPU):|GPU(?:-\d++)?:|\+/-)\s*+\d++\.\d{3}\b")
_TRUNCATED = re.compile(r":(?: {4}(?:CP?U?)?|\s*+CPU:\s*+(?:\d++(?:\.\d*+)?(?: u)?)?)$|\S {2,}+:$")
_MAX_LINE_LENGTH = 10_000
# A shorter last line, such as "done", may begin like a timing by chance.
_MIN_PREFIX_LENGTH = 10

_ANSI_ESCAPE = re.compile(r"\x1b\[[\d;]*+[A-Za-z]")
# A log prefix ends with the last time of day, level, source location or progress bar.
_PREFIX_END = re.compile(
    r"\d\d:\d\d:\d\d(?:[.,]\d++)?(?:Z|[-+]\d\d:?\d\d)?(?: [\w.-]++ [\w.-]++\[\d++\]:)?"
    r"|\b(?:DEBUG|INFO|WARNING)\b(?::[\w.]++:(?! {4}))?"
    r"|\.py:\d++\]|\w:\d++ - |(?:it/s|s/it)\]"
)
# Punctuation, the dots of `pytest -s`, Docker's step, and a process ID or uptime in brackets.
_PREFIX_REMAINDER = re.compile(r"(?:[\s.|\]-]++|:(?! {4})|#\d++ \d++\.\d++ |\[ *+[\d.]++\] )*+")


def matches_format(source: InputFile) -> bool:
    return bool(TIMING.search(source.text))


def parse_report(source: InputFile) -> ToolReport:
    text = source.text.replace("\N{NO-BREAK SPACE}", " ")  # as copied from a web page
    lines = re.split(r"\r\n?|\n", text.rstrip())
    has_newline, cases, timings = text.rstrip(" ").endswith(("\r", "\n")), [], list[str]()
    # Without a final newline, a lone CPU column is indistinguishable from a truncated line.
    column_count = 1 if has_newline else 2
    for first, last, line in _iter_messages(lines):
        if TIMING.search(line):
            name, columns = _parse_columns(line) if len(line) <= _MAX_LINE_LENGTH else ("", [])
            if not columns or (last == len(lines) and len(columns) < column_count):
                raise ValueError(f"line {first} is truncated, or mixed with other output")
            cases += _build_cases(name, columns, f"a time on line {first}")
            timings.append(line)
            column_count = len(columns)
        elif last == len(lines) and _is_truncated_timing(line, timings, has_newline):
            raise ValueError(f"line {first} is truncated")
    if not cases:
        raise ValueError("it has no complete timing line")
    return ToolReport(source.path, TOOL, cases)


def _strip_log_prefix(line: str) -> str:
    """Remove what a logger, CI or terminal prepended, which would change the name in every run."""
    line = _ANSI_ESCAPE.sub("", line)
    start = max((match.end() for match in _PREFIX_END.finditer(line)), default=0)
    return _PREFIX_REMAINDER.sub("", line[start:], count=1).rstrip()


def _iter_messages(lines: list[str]) -> Iterator[tuple[int, int, str]]:
    """Yield (first line, last line, unwrapped text) of each possible timing and the last line."""
    first, last, parts = 0, 0, list[str]()
    for number, line in enumerate(lines, 1):
        if " us" not in line and number < len(lines) and not line.rstrip().endswith(":"):
            continue
        message = _strip_log_prefix(line)
        match = _CONTINUATION.match(message)
        is_next = parts and not any(map(str.strip, lines[last : number - 1]))
        if not (match and is_next and (not match[1] or parts[-1].endswith(":"))):
            if parts:
                yield first, last, " ".join(parts)
            first, parts = number, [":"] if match and match[1] else []
        last = number
        parts.append(message)
    yield first, last, " ".join(parts)


def _is_truncated_timing(line: str, timings: list[str], has_newline: bool) -> bool:
    """Return whether `line` resembles the start of one of `timings`, ignoring numbers."""

    def strip_numbers(text: str) -> str:
        return re.sub(r"[\d.\s]++", "", text)

    if _TRUNCATED.search(line):
        return True
    prefix = strip_numbers(line) if not has_newline or len(line) >= _MIN_PREFIX_LENGTH else ""
    return bool(prefix) and any(strip_numbers(timing).startswith(prefix) for timing in timings)


def _parse_columns(line: str) -> tuple[str, list[re.Match[str]]]:
    """Return the name and the columns. There are no columns unless all are complete."""
    for colon in re.finditer(":", line):
        columns, end = [], colon.end()
        while column := _COLUMN.match(line, end):
            columns.append(column)
            end = column.end()
        if columns and (columns[0][1] == "CPU" or columns[0][3] or len(columns) > 1):
            name = line[: colon.start()].strip()
            are_uniform = len({(bool(column[1]), bool(column[3])) for column in columns}) == 1
            is_single = not re.search(r"\+/-|CPU:|GPU-\d++$", name) and not TIMING.search(line, end)
            is_complete = columns[0][1] in ("CPU", None) and not _PARTIAL_COLUMN.match(line, end)
            return name, columns if are_uniform and is_single and is_complete else []
    return "", []


def _build_cases(name: str, columns: list[re.Match[str]], label: str) -> list[ImportedCase]:
    """Return a case per GPU column, with the CPU time as its launch time."""
    benchmark, arguments = parse_call(name)
    (launch, cpu), *gpus = (_parse_statistics(column, label) for column in columns)
    if not gpus:
        measurement = Measurement(value=launch, launch=[launch], launch_only=True, summary=cpu)
        return [ImportedCase(benchmark, arguments, measurement)]
    cases = []
    for column, (mean, spread) in zip(columns[1:], gpus, strict=True):
        summary = spread | {f"cpu_{key}": value for key, value in cpu.items()}
        measurement = Measurement(value=mean, launch=[launch], device=[mean], summary=summary)
        device = {"GPU": repr(column[1] or "GPU")} if len(gpus) > 1 else {}
        cases.append(ImportedCase(benchmark, arguments | device, measurement))
    return cases


def _parse_statistics(column: re.Match[str], label: str) -> tuple[float, dict[str, float]]:
    # Scaled as text, so that 14.256 us does not become 1.4255999999999999e-05.
    mean, *spread = (parse_quantity(f"{text}e-6", label) for text in column.groups()[1:] if text)
    return mean, dict(zip(["stdev", "min", "max"], spread, strict=False))
