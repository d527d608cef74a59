"""Checks whether the site may be deployed to the repository's GitHub Pages."""

import re
from pathlib import Path

from .client import GitHubApiError, GitHubClient

_DEPLOY_PERMISSION = re.compile(rb"^[^#\n]*(pages['\"]?\s*:\s*['\"]?write|write-all)", re.MULTILINE)


class PagesUnavailableError(Exception):
    """GitHub Pages is disabled, inaccessible or used by another site."""


def get_pages_url(github: GitHubClient, root: Path) -> str:
    """Return the Pages URL, unless a deployment would replace the repository's only site."""
    for path in sorted((root / ".github/workflows").glob("*.y*ml")):
        content = path.read_bytes()
        if _DEPLOY_PERMISSION.search(content) and b"slipstream ci publish" not in content:
            raise PagesUnavailableError(f"{path.name} may deploy another site to GitHub Pages")
    try:
        pages = github.run_with_retries(lambda: github.call_api("GET", "pages", "pages: read"))
    except GitHubApiError as error:
        if error.status != 404:
            raise PagesUnavailableError(str(error)) from error
        advice = 'Under Settings, Pages, choose the source "GitHub Actions"'
        raise PagesUnavailableError(f"GitHub Pages is off. {advice}") from error
    if pages.get("build_type") != "workflow":
        raise PagesUnavailableError("GitHub Pages serves another site, from a branch")
    return str(pages["html_url"])
