"""Imports pytest's JUnit XML: the duration of each test that passed."""

import itertools
import re
from xml.etree import ElementTree
from xml.parsers import expat

from ..measurement import Measurement
from . import cupyx
from .base import ImportedCase, InputFile, ToolReport, parse_quantity
from .names import parse_pytest_id

TOOL = "JUnit XML"

_ROOT = re.compile(r"(?:^|\r|\?>|-->)[ \t]*+(<testsuites?\b)", re.MULTILINE)
_NOT_PASSED = {"skipped", "failure", "error"}
# Tests are timed once, to the millisecond, and most take a few, so small changes are noise.
_MIN_CHANGE_SECONDS = 0.1


def matches_format(source: InputFile) -> bool:
    """Return whether `source` is JUnit XML, and not a timing log that goes on to print some."""
    root = _ROOT.search(source.text)
    return bool(root and not cupyx.TIMING.search(source.text[: root.start()]))


def read_declared_encoding(content: bytes) -> str | None:
    """Return the encoding that an XML declaration at the start of `content` names, if any."""
    parser, encodings = expat.ParserCreate(), list[str | None]([None])
    parser.XmlDeclHandler = lambda version, encoding, standalone: encodings.append(encoding)
    try:
        parser.Parse(content[: content.find(b"?>") + 2] if content.startswith(b"<?xml") else b"")
    except expat.ExpatError:  # as for UTF-16, which a declaration in ASCII cannot be in
        return None
    except (LookupError, ValueError):  # expat reads the name, but decodes few encodings itself
        pass
    return encodings[-1]


def parse_report(source: InputFile) -> ToolReport:
    report = ToolReport(source.path, TOOL, [], min_change=_MIN_CHANGE_SECONDS)
    for suite in _parse_root(source.text).iter("testsuite"):
        for test in _list_final_entries(suite):
            class_name, name = _get_test_id(test)
            if any(child.tag in _NOT_PASSED for child in test):
                report.excluded_count += 1
                continue
            if not name:
                raise ValueError("a test has no name")
            seconds = parse_quantity(test.get("time"), f"the time of {name}")
            function, arguments = parse_pytest_id(name)
            measurement = Measurement(value=seconds, duration=seconds)
            benchmark = f"{class_name}.{function}" if class_name else function
            report.cases.append(ImportedCase(benchmark, arguments, measurement))
    return report


def _list_final_entries(suite: ElementTree.Element) -> list[ElementTree.Element]:
    """Return one entry for each test. Several tests may have the same name."""
    entries = suite.findall("testcase")
    last_entries = {_get_test_id(entry): entry for entry in entries}
    # pytest-rerunfailures writes a failed attempt as if it had passed, but does not count it.
    if suite.get("tests") == str(len(last_entries)):
        return list(last_entries.values())
    # A second entry with an error is that of the same test's teardown.
    return [
        entry
        for entry, following in itertools.zip_longest(entries, entries[1:])
        if following is None
        or following.find("error") is None
        or _get_test_id(following) != _get_test_id(entry)
    ]


def _get_test_id(entry: ElementTree.Element) -> tuple[str | None, str | None]:
    return entry.get("classname"), entry.get("name")


def _parse_root(text: str) -> ElementTree.Element:
    """Parse from the root element. The prolog is skipped, so no entity is defined or fetched."""
    start = _ROOT.search(text).start(1)  # type: ignore[union-attr]
    try:
        return ElementTree.fromstring(text[start:])
    except ElementTree.ParseError as error:
        line = error.position[0] + text.count("\n", 0, start)
        cause = f"{expat.ErrorString(error.code)} at line {line}"
        raise ValueError(f"its XML is truncated or invalid: {cause}") from None
