"""Gives parameter values names that are the same in every process, and finds a case by them."""

from __future__ import annotations

import ast
import gc
import numbers
import re
import sys
from collections import Counter
from types import FunctionType, ModuleType
from typing import Any, Iterator

# A bound on the search for sets in a parameter, which may refer to a large object graph.
_MAX_SEARCHED_OBJECTS = 100_000


def get_stable_names(benchmark: Any) -> list[list[str]]:
    """Return asv_runner's reprs, without the addresses and set orders that it leaves in."""
    axes = zip(benchmark.params, benchmark._params)
    return [_number_duplicates(list(map(_get_stable_name, *axis))) for axis in axes]


def find_case_index(
    params: list[list[str]], case: list[str], value_indices: list[int] | None
) -> int | None:
    """Return the index of `case` in the product of `params`, or None if it is absent.

    Values are matched by name, since `params` from the project can vary by commit. A value with
    no stable name, such as a random array, is matched by its entry in `value_indices`, if any.
    """
    if len(params) != len(case):
        return None
    index = 0
    for depth, (values, value) in enumerate(zip(params, case)):
        value_index = value_indices[depth] if value_indices else len(values)
        if value in values:
            value_index = values.index(value)
        elif value_index >= len(values) or not _differs_only_in_numbers(value, values[value_index]):
            return None
        index = index * len(values) + value_index
    return index


def _get_stable_name(text: str, value: Any) -> str:
    literal = _parse_literal(text) if text.startswith("{") else None
    if isinstance(literal, set):
        return "{" + ", ".join(sorted(map(repr, literal))) + "}"
    return text if text[:1] in "'\"" else _remove_addresses(_sort_sets(text, value))


def _remove_addresses(text: str) -> str:
    return re.sub(r" at 0x[0-9a-fA-F]+", "", text)


def _sort_sets(text: str, value: Any) -> str:
    """In `text`, the repr of `value`, sort each set whose order varies between processes."""
    if "{" not in text:
        return text
    replacements = {}
    for items in _find_sets(value):
        if len(items) > 1 and not all(map(_has_stable_hash, items)):
            names = sorted(_remove_addresses(_sort_sets(repr(item), item)) for item in items)
            replacements["{" + ", ".join(map(repr, items)) + "}"] = "{" + ", ".join(names) + "}"
    # Longest first, since a set's repr contains those of the sets inside it.
    for original in sorted(replacements, key=len, reverse=True):
        text = text.replace(original, replacements[original])
    return text


def _find_sets(value: Any) -> Iterator[Any]:
    """Yield the sets that `value` holds at any depth, in containers or in attributes."""
    pending, seen_ids = [value], {id(value)}
    for item in pending:
        if isinstance(item, (set, frozenset)):
            yield item
        is_code = isinstance(item, (type, ModuleType, FunctionType))
        if not is_code and len(pending) < _MAX_SEARCHED_OBJECTS:
            for referent in gc.get_referents(item):
                if id(referent) not in seen_ids:
                    seen_ids.add(id(referent))
                    pending.append(referent)


def _has_stable_hash(value: Any) -> bool:
    """Other hashes depend on the hash seed or on an address."""
    if isinstance(value, (tuple, frozenset)):
        return all(map(_has_stable_hash, value))
    fields = getattr(type(value), "__dataclass_fields__", None)
    if fields and hash(value) != object.__hash__(value):
        return all(_has_stable_hash(getattr(value, name, 0)) for name in fields)
    return isinstance(value, numbers.Number) or (value is None and sys.version_info >= (3, 12))


def _number_duplicates(names: list[str]) -> list[str]:
    """Append an index to each name that occurs more than once, as asv_runner does."""
    counts = Counter(names)
    return [n if counts[n] == 1 else f"{n} ({names[:i].count(n)})" for i, n in enumerate(names)]


def _differs_only_in_numbers(old: str, new: str) -> bool:
    """Return whether two reprs of non-literal objects are equal but for numbers and order."""
    skeletons = [sorted(re.sub(r"e[-+]\d|[-\d.\s]", "", text)) for text in (old, new)]
    return _parse_literal(old) is None and skeletons[0] == skeletons[1]


def _parse_literal(text: str) -> object:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        return None
