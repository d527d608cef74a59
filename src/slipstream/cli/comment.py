"""Post or update a pull request's comment, from a report of `compare --json`.

It uses GITHUB_TOKEN, GITHUB_REPOSITORY and GITHUB_API_URL, and adds to GITHUB_STEP_SUMMARY.

examples:
  slipstream comment report.json --pr 12
  slipstream comment report.json --dry-run
"""

import argparse
from pathlib import Path

from ..common.errors import InputError
from .options import ExitCode, create_number_parser


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("report", type=Path, metavar="REPORT", help="a `compare --json` report")
    parse_number = create_number_parser(int, 1, 2**31)
    parser.add_argument("--pr", type=parse_number, metavar="N", help="the pull request's number")
    parser.add_argument("--dry-run", action="store_true", help="print the comment, do not post")
    text = "the published site to link to (default: the repository's GitHub Pages)"
    parser.add_argument("--site", metavar="URL", help=text)


def run_command(args: argparse.Namespace) -> ExitCode:
    from ..github.actions import append_step_summary, get_default_site_url, validate_site_url
    from ..github.comment import CommentOptions, render_comment
    from ..github.report_schema import read_report

    if not args.pr and not args.dry_run:
        raise InputError("name the pull request with --pr N, or use --dry-run")
    report = read_report(args.report)
    site = get_default_site_url() if args.site is None else validate_site_url(args.site)
    options = CommentOptions(args.pr, site, str(args.config or ""))
    if args.dry_run:
        text = render_comment(report, options)
        append_step_summary(text)
        print(text)
    else:
        from ..ci.comments import post_report
        from ..github.client import GitHubClient

        post_report(GitHubClient(), args.pr, report, options)
    return ExitCode.SUCCESS
