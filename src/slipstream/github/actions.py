"""Inputs and outputs of a GitHub Actions step: the event, the summary and step outputs."""

import os
import re
from pathlib import Path
from typing import Any

from ..common.errors import InputError
from ..common.files import read_json, wrap_write_errors


def get_event(key: str) -> dict[str, Any]:
    """Return the object under `key` in the payload of the event that triggered the workflow."""
    if not (path := os.environ.get("GITHUB_EVENT_PATH")):
        raise InputError("GITHUB_EVENT_PATH is not set; this command must run in a GitHub workflow")
    if not isinstance(payload := read_json(Path(path)).get(key), dict):
        raise InputError(f"{path}: is not a {key} event")
    return payload


def get_pull_request() -> dict[str, Any]:
    """Return the event's pull request. A merge queue entry is converted to the same shape."""
    if os.environ.get("GITHUB_EVENT_NAME") != "merge_group":
        return get_event("pull_request")
    group = get_event("merge_group")
    if not (match := re.search(r"/pr-(\d+)-\w+$", group["head_ref"])):
        raise InputError(f"{group['head_ref']}: the merge group's branch names no pull request")
    repository = {"full_name": os.environ.get("GITHUB_REPOSITORY")}
    return {
        "number": int(match[1]),
        "head": {"sha": group["head_sha"], "repo": repository},
        # The base is the previous queue entry, which is not on any branch yet.
        "base": {"sha": group["base_sha"], "ref": group["base_sha"]},
    }


def append_step_summary(markdown: str) -> None:
    _append_to_env_file("GITHUB_STEP_SUMMARY", f"{markdown}\n\n")


def set_output(name: str, value: str) -> None:
    _append_to_env_file("GITHUB_OUTPUT", f"{name}={value}\n")


def validate_site_url(url: str) -> str:
    """Return `url` if it is safe to use unescaped in a Markdown link."""
    if url and not re.fullmatch(r"https?://[\w.:~%+/-]{1,300}", url, re.ASCII):
        raise InputError(f"{url}: is not a valid site URL, such as https://example.org/bench/")
    return url


def get_default_site_url() -> str:
    """Return the repository's default GitHub Pages URL, which redirects to any custom domain."""
    match = re.fullmatch(r"([\w-]+)/([\w.-]+)", os.environ.get("GITHUB_REPOSITORY", ""), re.ASCII)
    if not match or os.environ.get("GITHUB_SERVER_URL") not in (None, "https://github.com"):
        return ""
    host = f"{match[1].lower()}.github.io"
    return f"https://{host}/" + f"{match[2]}/" * (match[2].lower() != host)


def _append_to_env_file(variable: str, text: str) -> None:
    if path := os.environ.get(variable):
        with wrap_write_errors(path), open(path, "a", encoding="utf-8") as file:
            file.write(text)
