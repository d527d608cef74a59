"""Recognises secrets: by the name of the variable that holds one, or by their own format."""

import json
import re
import shlex
from collections.abc import Callable, Iterator
from urllib.parse import quote, quote_plus, unquote

_SECRET_NAME = re.compile(
    r"(TOKEN|SECRETS?|PASSW(OR)?D|PASSPHRASE|CREDENTIALS?|(API|ACCESS|PRIVATE)_?KEYS?)(_|\d|$)"
    r"|(^|_)(KEY|PASS|PW|PAT|AUTH|AUTHORIZATION|BEARER|CREDS|COOKIE|DSN|JWT|SAS|WEBHOOK)(_|\d|$)"
    r"|_PWD$|SECRETKEY|CONNECTION_STRING"
)
# These often name something else, as MAX_TOKENS and BYPASS do, so the value decides.
_AMBIGUOUS_NAME = re.compile(r"(TOKENS|PASS|KEYS?)(_|\d|$)")
_RANDOM_VALUE = re.compile(r"(?=.*[a-z])(?=.*[A-Z\d])\S{8,}|(?=.*[A-Z])(?=.*\d)\S{8,}")
# These locate or describe a secret, as HF_TOKEN_PATH and SSH_AUTH_SOCK do.
_METADATA_NAME = re.compile(r"_(PATH|FILE|DIR|SOCK|TYPE|NAME|USER|USERNAME|METHOD|MODE)$")
_ORDINARY_VALUE = re.compile(r"(?is).{0,3}|true|false|none|null|auto|(en|dis)abled|[\d.]{1,5}")
# Repetitions are bounded, or consume what they scan, so a search takes linear time.
_URL_USER_INFO = re.compile(
    r"://(?!git@)([^\s/\"]{1,2000}|[^\s/:@\"]{1,100}:(?!\d+\b)[^\s@\"]{1,200})@"
)
# The first group of each is the secret.
_FORMATS = [
    _URL_USER_INFO,
    re.compile(r"%3A%2F%2F((?:(?!%2F)[\w%.~+-]){1,500})%40"),
    re.compile(
        r"(?i)[?&][\w-]{0,30}(?:token|secret|password|api_?key|signature|credential|(?<=[?&])sig"
        r"|(?<=[?&])key)=([^\s&'\"<>)]{4,})"
    ),
    re.compile(r"(?i)authorization['\"]?[:=,] ?b?['\"]?(?:bearer|basic|token) ([\w.~+/=-]{4,})"),
    re.compile(
        r"(?<![\w-])(gh[pousr]_\w{30,}|github_pat_\w{30,}|hf_[A-Za-z]{34}\b|A[KS]IA[A-Z0-9]{16}"
        r"|(?:glpat|nvapi|xox[abprs])-[\w-]{20,}|pypi-Ag[\w-]{40,}|eyJ[\w-]{10,}+\.eyJ[\w.-]+)",
        re.ASCII,
    ),
    re.compile(r"PRIVATE KEY-----((?:[\w\s+/=\\]){20,})"),
]


def sanitize_filename(text: str) -> str:
    """Return `text` as it appears in the name of an asv environment."""
    return re.sub(r'[<>:"/\\^|?*\x00-\x1f]', "_", text)


_ENCODERS: list[Callable[[str], str]] = [
    str,
    lambda text: repr(text)[1:-1],
    lambda text: repr(f'{text}"')[1:-2],  # within a string that has both kinds of quote
    lambda text: repr(text.encode(errors="surrogateescape"))[2:-1],
    lambda text: json.dumps(text)[1:-1],
    lambda text: shlex.quote(f" {text}")[2:-1],
    lambda text: quote(text, errors="surrogateescape"),
    lambda text: quote(text, safe="", errors="surrogateescape"),
    lambda text: quote_plus(text, errors="surrogateescape"),
    lambda text: " ".join(text.split()),
    sanitize_filename,
]


def is_secret_variable(name: str, value: str) -> bool:
    name = re.sub(r"\W", "_", name.upper())
    if _METADATA_NAME.search(name) or _ORDINARY_VALUE.fullmatch(value := value.strip()):
        return False
    is_ambiguous = _AMBIGUOUS_NAME.search(name)
    return bool(_SECRET_NAME.search(name) or (is_ambiguous and _RANDOM_VALUE.match(value)))


def find_url_passwords(text: str) -> Iterator[str]:
    """Yield the password of each URL in `text`, or its user name if that may be a token."""
    for match in _URL_USER_INFO.finditer(text):
        user, _, password = match[1].partition(":")
        for secret in (password, user if len(user) >= 20 else ""):
            if not _ORDINARY_VALUE.fullmatch(secret):
                yield from (secret, unquote(secret))


def find_credential_spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield the span of each URL credential, authorization header and well-known token."""
    return (match.span(1) for pattern in _FORMATS for match in pattern.finditer(text))


def list_encodings(secret: str) -> set[str]:
    """Return `secret` and each of its lines, as is and quoted once or twice."""
    secret = secret.strip()
    encodings = {secret}
    for _ in range(2):
        encodings = {encode(text) for text in encodings for encode in _ENCODERS}
    lines = map(str.strip, secret.splitlines())
    return encodings | {line for line in lines if not _ORDINARY_VALUE.fullmatch(line)}
