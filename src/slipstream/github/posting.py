"""Creates and updates the comments on a pull request, one for each machine."""

import contextlib
import dataclasses
import logging
from typing import Any, NamedTuple

from ..common.errors import InputError, WorkError
from ..report.entries import ComparisonReport
from .client import GitHubApiError, GitHubClient
from .comment import (
    ACCEPT_LABEL,
    CommentOptions,
    get_comment_key,
    parse_comment_key,
    render_comment,
    render_outdated_comment,
)

logger = logging.getLogger(__name__)

_READ_PERMISSION, _WRITE_PERMISSION = "pull-requests: read", "pull-requests: write"
# A fork controls the machine name, so it could otherwise create any number of comments.
MAX_COMMENTS = 20

_Comment = dict[str, Any]


class PullRequestState(NamedTuple):
    """The current head commit of a pull request, and whether it has ACCEPT_LABEL."""

    head: str
    is_accepted: bool


def fetch_pull_request(github: GitHubClient, number: int) -> PullRequestState:
    pull = github.call_api("GET", f"pulls/{number}", _READ_PERMISSION)
    labels = {label["name"].casefold() for label in pull.get("labels", [])}
    return PullRequestState(pull["head"]["sha"], ACCEPT_LABEL in labels)


def list_pull_request_heads(github: GitHubClient, repository: str, branch: str) -> dict[int, str]:
    """Return the head commit of each pull request from `branch` of `repository`, by number."""
    owner = repository.partition("/")[0]
    pulls = github.iter_items("pulls", _READ_PERMISSION, head=f"{owner}:{branch}", state="all")
    return {
        pull["number"]: head["sha"]
        for pull in pulls
        if ((head := pull["head"])["repo"] or {}).get("full_name") == repository
        and head["ref"] == branch
    }


def mark_comments_outdated(github: GitHubClient, number: int, head: str) -> None:
    """Mark comments on an earlier head as outdated, so that none is taken for a current verdict."""
    comments = _list_report_comments(github, number)
    outdated = [comment for comment in comments if head not in comment["body"]]
    if outdated and fetch_pull_request(github, number).head == head:
        for comment in outdated:
            _edit_comment(github, comment, render_outdated_comment(comment["body"], head))


class CommentPoster:
    """Posts the comment for one report. `text` is its latest text, even if posting failed."""

    def __init__(
        self, github: GitHubClient, number: int, report: ComparisonReport, options: CommentOptions
    ) -> None:
        self._github, self._number, self._report, self._options = github, number, report, options
        self._author = ""  # empty until this poster has created a comment
        self.text = render_comment(report, options)

    def post_comment(self) -> str:
        """Create or update the comment, and return a status message."""
        logger.info(f"posting the comment on pull request #{self._number}")
        outcome = self._github.run_with_retries(self._sync_comment)
        try:
            # A concurrent job, or a retried request, may have created a duplicate.
            if self._author:
                self._github.run_with_retries(self._sync_comment)
        except WorkError as error:
            logger.warning(f"could not check for duplicate comments: {error.reason}")
        return outcome

    def _sync_comment(self) -> str:
        github, number, head = self._github, self._number, self._report["head"]
        comments = _list_report_comments(github, number, self._author)
        key = get_comment_key(self._report)
        matching = [comment for comment in comments if parse_comment_key(comment["body"]) == key]
        # Read the head last, to minimize the window for a push before the write.
        pull = fetch_pull_request(github, number)
        if pull.head != head:
            return f"Not posted: the head of #{number} is {pull.head[:8]}, not {head[:8]}."
        if pull.is_accepted != self._options.is_accepted:
            self._options = dataclasses.replace(self._options, is_accepted=pull.is_accepted)
            self.text = render_comment(self._report, self._options)
        if not matching:
            return "" if self._author else self._create_comment(len(comments))
        first, *duplicates = matching
        _edit_comment(github, first, self.text)
        for comment in duplicates:
            with contextlib.suppress(GitHubApiError):  # a concurrent job already deleted it
                github.call_api("DELETE", f"issues/comments/{comment['id']}", _WRITE_PERMISSION)
        return f"Updated the comment on #{number}."

    def _create_comment(self, comment_count: int) -> str:
        if comment_count >= MAX_COMMENTS:
            raise InputError(f"#{self._number}: reached the limit of {MAX_COMMENTS} comments")
        path = f"issues/{self._number}/comments"
        comment = self._github.call_api("POST", path, _WRITE_PERMISSION, body=self.text)
        self._author = _get_author(comment) or self._github.get_login()
        return f"Commented on #{self._number}."


def _list_report_comments(github: GitHubClient, number: int, author: str = "") -> list[_Comment]:
    """Return Slipstream's comments, oldest first. Anyone can copy a marker, so check the author."""
    comments = github.iter_items(f"issues/{number}/comments", _READ_PERMISSION)
    # A comment is listed twice if the pages shift between requests, so deduplicate by ID.
    by_id = {c["id"]: c for c in comments if parse_comment_key(c.get("body") or "")}
    ordered = (by_id[comment_id] for comment_id in sorted(by_id))
    return [c for c in ordered if _get_author(c) == (author or github.get_login())]


def _edit_comment(github: GitHubClient, comment: _Comment, text: str) -> None:
    if comment["body"] != text:
        github.call_api("PATCH", f"issues/comments/{comment['id']}", _WRITE_PERMISSION, body=text)


def _get_author(comment: _Comment) -> str | None:
    return (comment.get("user") or {}).get("login")
