"""Masks secrets and home directories in whatever is stored or posted.

Messages and names have separate rules. A message loses anything that may be part of a secret. A
name identifies a history, so it loses only whole secrets, and stays distinct from its siblings.
"""

import contextlib
import functools
import hashlib
import itertools
import os
import pwd
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote

from . import credentials

MASK = "***"
# With a checksum, it replaces a secret in the name of an environment.
MASK_PREFIX = "masked_"
# A substring of this length identifies a secret that another program truncated or wrapped.
_FRAGMENT_LENGTH = 8
# Fragments of this form also occur in ordinary text.
_ORDINARY_FRAGMENT = re.compile(r"[^A-Z0-9]{1,15}")
# Secrets of this form also occur as ordinary parameters, as with the password "postgres".
_ORDINARY_WORD = re.compile(r"[a-z]{1,10}|\d{1,10}|.{1,7}", re.DOTALL)
_ORDINARY_LOWERCASE = re.compile(r"[a-z]{1,10}|\d{1,6}")
# So do two such words, and a tokenizer's markers, as in SORT_KEY and EOS_TOKEN.
_ORDINARY_PARAMETER = re.compile(
    rf"{_ORDINARY_WORD.pattern}|[a-z]{{1,10}}[ _-][a-z]{{1,10}}|<[|/a-z_]{{1,20}}>", re.DOTALL
)
_PLACEHOLDER = re.compile(rf"\$\{{\w+\}}|\*\*\*|{MASK_PREFIX}[0-9a-f]{{4}}")
_PATH_START = r"(?:(?<![\w.~}-])|(?<=(?<!\w)-[IL])|(?<=\\[nt]))"
_ANY_HOME = r"(?:/home|/Users|[A-Z]:\\{1,2}Users)(?:/|\\{1,2})\w(?:[\w.@-]{0,62}\w)?"
_MAX_DEPTH = 50  # only a damaged file nests deeper
_MESSAGE_KEYS = {"reason", "output", "gpu_error"}
# Their values refer to commits, files or rows. A variable such as CACHE_KEY may equal one.
_REFERENCE_KEYS = {
    *("base", "head", "commit", "commit_hash", "previous", "narrowed", "same_as"),
    *("benchmark", "build", "circumstances", "context", "machine", "version"),
}

_Span = tuple[int, int, str]  # start, end and replacement


class Masker:
    """Masks the secrets among `variables`, pairs of name and value, and the home directories."""

    def __init__(self, variables: Iterable[tuple[str, str]], homes: Iterable[str]) -> None:
        secrets: dict[str, str] = {}
        for name, value in sorted(variables, reverse=True):
            secrets = dict.fromkeys(credentials.find_url_passwords(value), MASK) | secrets
            is_path = os.path.isabs(value) and os.path.exists(value)  # of a file of credentials
            if credentials.is_secret_variable(name, value) and not is_path:
                secrets[value.strip()] = "${" + re.sub(r"\W", "_", name) + "}"
        self._placeholders = {e: secrets[s] for s in secrets for e in credentials.list_encodings(s)}
        self._in_names = {e for e in self._placeholders if not _ORDINARY_WORD.fullmatch(e)}
        self._in_case_names = {e for e in self._in_names if not _ORDINARY_PARAMETER.fullmatch(e)}
        fragments = (f for encoding in self._placeholders for _, f in _list_fragments(encoding))
        self._fragments = {fragment for fragment in fragments if "  " not in fragment}
        paths = {home.rstrip("/") for home in homes if home.startswith("/")} - {"", "/tmp"}
        paths |= {quote(path, safe="", errors="surrogateescape") for path in paths}
        home_pattern = "".join(f"{re.escape(p)}|" for p in sorted(paths, key=len, reverse=True))
        self._home_in_message = re.compile(rf"{_PATH_START}(?:{home_pattern}{_ANY_HOME})(?![\w-])")
        # A parameter such as "/home/index" is more likely a route than another user's home.
        name_pattern = rf"{_PATH_START}(?:{home_pattern}{_ANY_HOME}(?=[/\\]))(?![\w-])"
        self._home_in_name = re.compile(name_pattern)
        # It invalidates caches when the secrets change, and is too short to confirm a guess.
        self.checksum = _compute_checksum(ascii([sorted(secrets), sorted(paths)]))
        self.mask_name = functools.lru_cache(2**16)(self._mask_name)
        self.mask_matrix_value = functools.lru_cache(2**10)(self._mask_matrix_value)
        self.mask_message = functools.lru_cache(2**14)(self._mask_message)

    def _mask_name(self, text: str) -> str:
        """Replace a variable's value by `${NAME}`, which does not change when it is rotated."""
        secrets = self._find_secrets(text, self._in_case_names)
        # A short lowercase word or number, as in "?key=name", is not masked.
        spans = (span for span in secrets if not _ORDINARY_LOWERCASE.fullmatch(text, *span[:2]))
        return self._home_in_name.sub("~", _replace_spans(text, spans))

    def _mask_matrix_value(self, text: str, variable: str) -> str:
        """A checksum keeps apart the environments that differ only in a secret."""
        if _PLACEHOLDER.fullmatch(text):
            return text
        replacement = MASK_PREFIX + _compute_checksum(text)
        if credentials.is_secret_variable(variable, text) and not _ORDINARY_WORD.fullmatch(text):
            return replacement
        spans = self._find_secrets(text, self._in_names)
        return _replace_spans(text, ((start, end, replacement) for start, end, _ in spans))

    def _mask_message(self, text: str) -> str:
        spans = [*self._find_secrets(text, self._placeholders), *self._find_fragments(text)]
        masked = _replace_spans(text, ((start, end, MASK) for start, end, _ in spans))
        return self._home_in_message.sub("~", masked)

    def _find_secrets(self, text: str, encodings: Iterable[str]) -> Iterator[_Span]:
        for encoding in encodings:
            start = text.find(encoding)
            while start >= 0:
                end = start + len(encoding)
                is_in_word = text[start - 1 : start].isalpha() or text[end : end + 1].isalpha()
                if not (is_in_word and len(encoding) < _FRAGMENT_LENGTH and encoding.isalpha()):
                    yield start, end, self._placeholders[encoding]
                start = text.find(encoding, end)
        for start, end in credentials.find_credential_spans(text):
            if not _PLACEHOLDER.fullmatch(text, start, end):
                yield start, end, MASK

    def _find_fragments(self, text: str) -> Iterator[_Span]:
        fragments = _list_fragments(text) if self._fragments else ()
        spans = ((i, i + len(f), MASK) for i, f in fragments if f in self._fragments)
        return (s for s in _merge_spans(spans) if not _ORDINARY_FRAGMENT.fullmatch(text, *s[:2]))


_configured_variables: set[tuple[str, str]] = set()


@functools.cache
def get_masker() -> Masker:
    """Return the masker for this process's environment and every registered config."""
    homes = [os.environ.get("HOME", "")]
    with contextlib.suppress(KeyError):  # a container's user may have no entry
        homes.append(pwd.getpwuid(os.getuid()).pw_dir)
    homes += [os.path.realpath(home) for home in homes if home]
    return Masker([*os.environ.items(), *_configured_variables], homes)


def register_config(settings: Mapping[str, Any]) -> None:
    """Also mask the secrets in a config's matrix, commands and URLs."""
    _configured_variables.update(_find_variables(settings))
    get_masker.cache_clear()
    get_masker()  # now, since some variables leave os.environ while a command starts


def mask_message(text: str) -> str:
    return get_masker().mask_message(text)


def mask_name(text: str) -> str:
    return get_masker().mask_name(text)


def mask_params(params: list[list[str]]) -> list[list[str]]:
    """Mask each parameter's values, and add a checksum to those that would become equal.

    Returns `params` itself if nothing changes. A name never passes from one value to another.
    """
    all_values, mask = list(itertools.chain.from_iterable(params)), get_masker().mask_name
    if list(map(mask, all_values)) == all_values:
        return params
    masked_params = []
    for values in params:
        counts = Counter(map(mask, set(values)))
        ambiguous = {value for value in values if mask(value) != value and counts[mask(value)] > 1}
        suffixes = {value: f" #{_compute_checksum(value, 6)}" for value in ambiguous}
        masked_params.append([mask(value) + suffixes.get(value, "") for value in values])
    return masked_params


def mask_document(content: Any, key: object = "", depth: int = 0) -> Any:
    """Return a masked copy of JSON data. `key` is that under which `content` is stored."""
    if isinstance(content, str) and key not in _REFERENCE_KEYS:
        return mask_message(content) if key in _MESSAGE_KEYS else mask_name(content)
    if isinstance(content, dict) and depth < _MAX_DEPTH:
        return {name: mask_document(value, name, depth + 1) for name, value in content.items()}
    if isinstance(content, list | tuple) and depth < _MAX_DEPTH:
        if key == "params" and all(map(_is_string_list, content)):
            return mask_params(list(content))
        return [mask_document(item, key, depth + 1) for item in content]
    return content


def mask_header(header: dict[str, Any]) -> dict[str, Any]:
    """Mask the environment fields of a result file, and the matrix's values in `env_name`."""
    name, masked = header["env_name"], dict(header)

    def mask_entry(text: Any, variable: str = "") -> Any:
        nonlocal name
        if not isinstance(text, str):
            return text
        if (masked_text := get_masker().mask_matrix_value(text, variable)) != text:
            name = name.replace(*map(credentials.sanitize_filename, (text, masked_text)))
        return mask_name(masked_text)

    for key in ("env_vars", "requirements", "params"):
        if isinstance(entries := header.get(key), dict):
            masked[key] = {
                mask_entry(k): v if k == "machine" else mask_entry(v, k * (key == "env_vars"))
                for k, v in entries.items()
            }
    if "python" in header:
        masked["python"] = mask_entry(header["python"])
    return masked | {"env_name": name}


def _is_string_list(content: object) -> bool:
    return isinstance(content, list) and all(isinstance(item, str) for item in content)


def _find_variables(
    content: object, key: str = "", is_matrix_variable: bool = False
) -> Iterator[tuple[str, str]]:
    """Yield the matrix's variables, `NAME=value` in commands, and every other string unnamed."""
    if isinstance(content, dict):
        for name, value in content.items():
            yield "", name
            yield from _find_variables(value, name, key in ("env", "env_nobuild"))
    elif isinstance(content, list):
        for item in content:
            yield from _find_variables(item, key, is_matrix_variable)
    elif isinstance(content, str):
        yield key * is_matrix_variable, content
        for name, value in re.findall(r"(?<!\S)([\w-]++)=('[^']*+'|\"[^\"]*+\"|\S++)", content):
            yield name, value.strip("'\"")


def _list_fragments(text: str) -> Iterator[tuple[int, str]]:
    starts = range(len(text) - _FRAGMENT_LENGTH + 1)
    return ((start, text[start : start + _FRAGMENT_LENGTH]) for start in starts)


def _merge_spans(spans: Iterable[_Span]) -> list[_Span]:
    """Join overlapping spans. A variable's placeholder takes precedence over MASK."""
    merged: list[_Span] = []
    for start, end, replacement in sorted(spans):
        if merged and start < merged[-1][1]:
            start, previous_end, previous_replacement = merged.pop()
            end, replacement = max(end, previous_end), min(replacement, previous_replacement)
        merged.append((start, end, replacement))
    return merged


def _replace_spans(text: str, spans: Iterable[_Span]) -> str:
    parts, position = [], 0
    for start, end, replacement in _merge_spans(spans):
        parts += [text[position:start], replacement]
        position = end
    return "".join([*parts, text[position:]])


def _compute_checksum(text: str, length: int = 4) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:length]
