"""Parses the arguments in a benchmark's name, and formats their values as asv does."""

import re
from collections.abc import Iterable

_NUMBER = r"-?(?:0|[1-9]\d*+)(?:\.\d++)?(?:e[-+]?\d++)?|None|True|False"
_SEQUENCE = re.compile(r"[(\[] *+(?:-?\d++ *+,? *+)*+[)\]]")
_KEYWORD = re.compile(r"([A-Za-z_]\w*+) *+= *+(?!=)(.+)")
_KEY = r"[A-Za-z_]\w*+ ?=(?!=)"
_OPENERS, _CLOSERS = "([{<", ")]}>"


def normalize_literal(text: str) -> str:
    """Return the repr of a number or a shape, without padding. Anything else is a string."""
    text = strip_addresses(text.strip())
    if re.fullmatch(_NUMBER, text):
        return text
    if _SEQUENCE.fullmatch(text):
        items = re.findall(r"-?\d+", text)
        return f"({', '.join(items)}{',' * (len(items) == 1)})"
    quoted = re.fullmatch(r"(['\"])([^'\"]*+)\1", text) or re.fullmatch(r"(<class) '(.*)'>", text)
    return repr(quoted[2] if quoted else text)


def strip_addresses(text: str) -> str:
    return re.sub(r" at 0x[0-9a-fA-F]++", "", text)


def name_arguments(arguments: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return the arguments under unique names. An unnamed one is `argN`, by its position."""
    named: dict[str, str] = {}
    for position, (name, value) in enumerate(arguments, 1):
        name = name or f"arg{position}"
        while name in named:
            name += "_"
        named[name] = value
    return named


def split_top_level(text: str, separator: str) -> list[str]:
    """Split `text` at each match of the regex `separator` that is outside brackets."""
    parts, depth, start = [], 0, 0
    for match in re.finditer(rf"({separator})|[][(){{}}<>]", text):
        if match[1] is None:
            depth = max(depth + (match[0] in _OPENERS) - (match[0] in _CLOSERS), 0)
        elif not depth:
            parts.append(text[start : match.start()])
            start = match.end()
    return [*parts, text[start:]]


def parse_call(name: str) -> tuple[str, dict[str, str]]:
    """Parse `sum(x, axis=0)`, `sum n=8 axis=0`, or `fft (4, 8) complex, axis=0`."""
    head, *keywords = split_top_level(f" {' '.join(name.split())}", rf"[ ,:;](?={_KEY})")
    parts = [part for keyword in keywords for part in split_top_level(keyword, "[,;]")]
    call = re.fullmatch(r"([^(\[]*+)([(\[](.*)[)\]])([^][()]*+)", head)
    if call and _is_balanced(call[3]):
        before, brackets, inside, after = call.groups()
        if _SEQUENCE.fullmatch(brackets) and before.endswith(" ") and "," in inside:
            head, parts = f"{before} {after}", [f"shape={brackets}", *parts]
        elif "=" in inside or (before.strip() and not after.strip(" ,:;")):
            head = f"{before} {after}"
            parts = [*split_top_level(inside, rf"[,;]| (?={_KEY})"), *parts]
    matches = ((_KEYWORD.fullmatch(part), part) for part in map(str.strip, parts) if part)
    pairs = (match.groups() if match else ("", part) for match, part in matches)
    arguments = name_arguments((key, normalize_literal(value)) for key, value in pairs)
    return " ".join(head.split()).strip(" ,:;") or "unnamed", arguments


def _is_balanced(text: str) -> bool:
    depth = 0
    for bracket in re.findall(r"[][()]", text):
        if (depth := depth + (1 if bracket in _OPENERS else -1)) < 0:
            return False
    return not depth


def parse_pytest_id(name: str) -> tuple[str, dict[str, str]]:
    """Parse pytest's `test_sum[a-b]`. Values may hold dashes, so the id stays in one piece."""
    function, bracket, rest = name.partition("[")
    if function and bracket and rest.endswith("]"):
        test_id = rest[:-1]
        return function, {"id": test_id if re.fullmatch(_NUMBER, test_id) else repr(test_id)}
    return name, {}


def get_program_name(command: object) -> str:
    return re.split(r"[/\\]", command)[-1].removesuffix(".exe") if isinstance(command, str) else ""
