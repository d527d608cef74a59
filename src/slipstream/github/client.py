"""A client for GitHub's REST API that handles pagination, redirects and rate limits."""

import logging
import os
import re
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar
from urllib.parse import urlencode, urljoin, urlsplit

import requests

from .. import __version__
from ..common.errors import InputError, WorkError, shorten_message
from ..common.text import format_duration

logger = logging.getLogger(__name__)

T = TypeVar("T")

_HEADERS = {
    "Accept": "application/vnd.github+json",
    "X-GitHub-Api-Version": "2022-11-28",
    "User-Agent": f"slipstream/{__version__}",
}
_PAGE_SIZE = {"per_page": "100"}
_TIMEOUT_SECONDS = 30
_MAX_ATTEMPTS, _MAX_REDIRECTS, _MAX_PAGES = 5, 5, 100
_MAX_WAIT_SECONDS = 15 * 60
# The delays that GitHub requires after a rate limit with no reset time, and between two writes.
_RATE_LIMIT_DELAY_SECONDS, _WRITE_DELAY_SECONDS = 60, 1
_ACTIONS_LOGIN = "github-actions[bot]"


class GitHubApiError(InputError):
    """An HTTP error response that a retry would not fix."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class _RetryableError(Exception):
    """A transient failure. `delay`, in seconds, doubles with each attempt unless `is_exact`."""

    def __init__(self, message: str, delay: float = 1, *, is_exact: bool = False) -> None:
        super().__init__(message)
        self.delay, self.is_exact = delay, is_exact


class GitHubClient:
    """The API of the repository in GITHUB_REPOSITORY. Wrap requests in `run_with_retries`."""

    def __init__(self) -> None:
        self._token = os.environ.get("GITHUB_TOKEN", "").strip()
        self.repository = os.environ.get("GITHUB_REPOSITORY", "")
        self._api_url = (os.environ.get("GITHUB_API_URL") or "https://api.github.com").rstrip("/")
        if not re.fullmatch(r"[!-~]+", self._token):
            cause = "is not a token" if self._token else "is not set"
            raise InputError(f"GITHUB_TOKEN {cause}; `comment --dry-run` needs none")
        if not re.fullmatch(r"[\w.-]+/[\w.-]+", self.repository, re.ASCII):
            raise InputError("GITHUB_REPOSITORY must be set, as OWNER/NAME")
        if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./-]*)?", self._api_url, re.ASCII):
            raise InputError("GITHUB_API_URL must be a URL such as https://api.github.com")
        self._session = requests.Session()
        self._session.headers.update(_HEADERS)
        self._session.auth = self._authorize_request  # prevents .netrc from overriding the token
        self._next_write_time = 0.0
        self._login = ""

    def run_with_retries(self, operation: Callable[[], T]) -> T:
        """Call `operation`, and restart it from the beginning after a transient failure.

        A failed write may have taken effect, and data read before a long wait is stale.
        """
        attempt, total_delay = 0, 0.0
        while True:
            try:
                return operation()
            except _RetryableError as error:
                delay = error.delay * (1 if error.is_exact else 2**attempt)
                if (attempt := attempt + 1) == _MAX_ATTEMPTS:
                    raise WorkError(f"{error}; gave up after {_MAX_ATTEMPTS} attempts") from None
                if (total_delay := total_delay + delay) > _MAX_WAIT_SECONDS:
                    raise WorkError(f"{error}; try again in {format_duration(delay)}") from None
                logger.warning(f"{error}; attempt {attempt + 1} starts in {format_duration(delay)}")
                time.sleep(delay)

    def call_api(self, method: str, path: str, permission: str, **body: Any) -> Any:
        """Send one request. `permission` is the workflow permission to name if it is denied."""
        url = f"{self._api_url}/repos/{self.repository}/{path}"
        return self._parse_response(self._send_request(method, url, permission, body))

    def iter_items(self, path: str, permission: str, **query: str) -> Iterator[Any]:
        """Yield the items of a paginated list."""
        url = f"{self._api_url}/repos/{self.repository}/{path}?{urlencode(query | _PAGE_SIZE)}"
        for _ in range(_MAX_PAGES):
            response = self._send_request("GET", url, permission, {})
            if not isinstance(items := self._parse_response(response), list):
                raise InputError(f"{self._api_url}: {path} is not a list; check GITHUB_API_URL")
            yield from items
            if "next" not in response.links:
                return
            url = urljoin(url, response.links["next"]["url"])
        raise WorkError(f"GitHub lists more than {_MAX_PAGES} pages of {path}")

    def get_login(self) -> str:
        """Return the token's login. App tokens, including a workflow's, cannot get it by REST."""
        try:
            self._login = self._login or self._request_json("GET", f"{self._api_url}/user")["login"]
        except GitHubApiError as error:
            if error.status not in (403, 404):
                raise
            self._login = self._get_app_login()
        return self._login

    def _get_app_login(self) -> str:
        url = os.environ.get("GITHUB_GRAPHQL_URL") or _derive_graphql_url(self._api_url)
        try:
            response = self._request_json("POST", url, query="{viewer{login}}")
            return str(response["data"]["viewer"]["login"])
        except (InputError, KeyError, TypeError):
            return _ACTIONS_LOGIN

    def _request_json(self, method: str, url: str, **body: Any) -> Any:
        return self._parse_response(self._send_request(method, url, "", body))

    def _authorize_request(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request

    def _send_request(
        self, method: str, url: str, permission: str, body: dict[str, Any]
    ) -> requests.Response:
        logger.debug(f"{method} {urlsplit(url).path}")
        is_write = method != "GET" and bool(permission)
        if is_write and (delay := self._next_write_time - time.monotonic()) > 0:
            time.sleep(delay)
        for _ in range(_MAX_REDIRECTS):
            if urlsplit(url)[:2] != urlsplit(self._api_url)[:2]:
                raise InputError(f"{self._api_url}: points to another host; the token was not sent")
            try:
                # `requests` would turn a redirected write (after a repository rename) into a GET.
                response = self._session.request(
                    method, url, json=body or None, allow_redirects=False, timeout=_TIMEOUT_SECONDS
                )
            except requests.RequestException as error:
                message = f"{self._api_url} cannot be reached: {type(error).__name__}"
                raise _RetryableError(message) from None
            if not response.is_redirect:
                break
            url = urljoin(url, response.headers["location"])
        if is_write:
            self._next_write_time = time.monotonic() + _WRITE_DELAY_SECONDS
        if response.status_code >= 300:
            raise self._create_error(response, permission)
        return response

    def _parse_response(self, response: requests.Response) -> Any:
        try:
            return response.json() if response.status_code != 204 else None
        except ValueError:
            raise _RetryableError(f"{self._api_url} returned a response that is not JSON") from None

    def _create_error(self, response: requests.Response, permission: str) -> Exception:
        status, headers = response.status_code, response.headers
        try:
            reason = str(response.json()["message"])
        except (ValueError, KeyError, TypeError):
            reason = response.reason
        request = f"{response.request.method} {urlsplit(response.url).path}"
        message = f"GitHub returned {status} for {request}: {reason}"
        message = shorten_message(message.replace(self._token, "***")).rstrip(".")
        retry_after = headers.get("retry-after", "")
        reset_time = headers.get("x-ratelimit-reset", "")
        if status in (403, 429) or status >= 500:
            delays = [float(retry_after)] if retry_after.isdecimal() else []
            if headers.get("x-ratelimit-remaining") == "0" and reset_time.isdecimal():
                delays.append(max(float(reset_time) - time.time(), 0) + 1)
            if delays:
                return _RetryableError(message, max(delays), is_exact=True)
            if status >= 500:
                return _RetryableError(message)
            if status == 429 or "rate limit" in reason.lower():
                return _RetryableError(message, _RATE_LIMIT_DELAY_SECONDS)
        advice = {
            401: "GITHUB_TOKEN is wrong or has expired",
            403: f"GITHUB_TOKEN needs the permission `{permission}`"
            + ", which is never granted to a fork's pull request" * ("write" in permission),
            404: f"Either it does not exist, or GITHUB_TOKEN lacks the permission `{permission}`",
        }
        is_explained = status not in advice or re.search(r"\b(locked|archived)\b", reason)
        return GitHubApiError(status, message if is_explained else f"{message}. {advice[status]}")


def _derive_graphql_url(api_url: str) -> str:
    """Return the GraphQL URL for github.com or GitHub Enterprise Server, or "" for a proxy."""
    if api_url.endswith("/api/v3"):
        return f"{api_url.removesuffix('/v3')}/graphql"
    return f"{api_url}/graphql" if api_url.startswith("https://api.") else ""
