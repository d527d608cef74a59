"""The steps that read a pull request's reports: `check` and `comment`."""

import contextlib
import dataclasses
import logging
import os
import re
from functools import partial
from pathlib import Path

from ..common.errors import InputError, WorkError
from ..common.text import escape_controls, format_count
from ..github import actions, posting
from ..github.actions import append_step_summary, validate_site_url
from ..github.client import GitHubClient
from ..github.comment import CommentOptions, render_comment
from ..github.markdown import format_code
from ..github.pages import PagesUnavailableError, get_pages_url
from ..github.report_schema import read_report
from ..github.runner_labels import get_configured_runners, get_report_path, parse_runners
from ..project.origin import find_clone_root
from ..report.entries import ComparisonReport, can_accept_by_label

logger = logging.getLogger(__name__)


def post_report(
    github: GitHubClient, number: int, report: ComparisonReport, options: CommentOptions
) -> None:
    poster = posting.CommentPoster(github, number, report, options)
    try:
        print(poster.post_comment())
    finally:
        append_step_summary(poster.text)


def check_reports(directory: Path, config_path: Path | None) -> tuple[bool, bool]:
    """Return whether there is an unaccepted regression, and whether a report is incomplete."""
    runners = parse_runners(get_configured_runners())
    github, number = GitHubClient(), actions.get_pull_request()["number"]
    # The labels in the event date from the first attempt of the run, so fetch the current ones.
    pull = github.run_with_retries(partial(posting.fetch_pull_request, github, number))
    options = _create_comment_options(github, config_path)
    options = dataclasses.replace(options, pull_request=number, is_accepted=pull.is_accepted)
    regressed = has_blocking_failure = awaits_label = False
    for runner in runners:
        if not (path := get_report_path(directory, runner)).exists():
            print(escape_controls(f"{runner}: sent no report. See its job's log."))
            summary = f"**Incomplete: {format_code(runner)} sent no report.** See its job's log."
            append_step_summary(summary)
            has_blocking_failure = True
            continue
        report = read_report(path)
        append_step_summary(text := render_comment(report, options))
        headline = text.splitlines()[0].partition("<!--")[0].replace("**", "")
        print(escape_controls(f"{runner}: {headline}"))
        regressed |= report["outcome"] == "regressed" and not pull.is_accepted
        awaits_label |= report["outcome"] == "incomplete" and not pull.is_accepted
        has_blocking_failure |= not can_accept_by_label(report)
    actions.set_output("complete", "" if has_blocking_failure else "true")
    return regressed, has_blocking_failure or awaits_label


def post_reports(directory: Path, config_path: Path | None) -> bool:
    """Post the reports of a finished run of untrusted code. Return whether all were posted."""
    run, github = actions.get_event("workflow_run"), GitHubClient()
    paths = [path for path in sorted(directory.glob("*.json")) if re.fullmatch(r"\w+", path.stem)]
    if len(paths) > (limit := posting.MAX_COMMENTS):
        raise InputError(f"{directory}: has {len(paths)} reports, and the limit is {limit}")
    print(f"The run produced {format_count(len(paths), 'report')}.")
    # The event omits pull requests from forks.
    source, head = (run["head_repository"] or {}).get("full_name", ""), run["head_sha"]
    list_heads = partial(posting.list_pull_request_heads, github, source, run["head_branch"])
    heads = github.run_with_retries(list_heads)
    options, all_posted = _create_comment_options(github, config_path), True
    for path in paths:
        try:
            report = read_report(path)
            if report["head"] != head:
                raise InputError(f"{path}: its head is not the workflow run's commit")
            if (number := report["pull_request"]) not in heads:
                raise InputError(f"{path}: names no pull request of the run's branch")
            post_report(github, number, report, dataclasses.replace(options, pull_request=number))
        except (InputError, WorkError) as error:
            logger.warning(f"not posted: {error}")
            all_posted = False
    for number in (number for number in heads if heads[number] == head):
        github.run_with_retries(partial(posting.mark_comments_outdated, github, number, head))
    return all_posted


def _create_comment_options(github: GitHubClient, config_path: Path | None) -> CommentOptions:
    site = validate_site_url(os.environ.get("SLIPSTREAM_SITE", "").strip())
    with contextlib.suppress(PagesUnavailableError, InputError):  # the comment then has no link
        site = site or validate_site_url(get_pages_url(github, find_clone_root(Path.cwd())))
    is_default = config_path in (None, Path("asv.conf.json"))
    return CommentOptions(site_url=site, config_path="" if is_default else str(config_path))
