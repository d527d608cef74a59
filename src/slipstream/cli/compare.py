"""Measure two commits in pairs, and give each case a verdict.

examples:
  slipstream compare                      this branch against its merge base with the main branch
  slipstream compare --working-tree       the same, with your uncommitted changes
  slipstream compare v1.0 v1.1 -b Matmul --budget 60 --json report.json
"""

import argparse

from ..commands import Revisions
from ..report.output import write_json_report
from . import options
from .options import ExitCode

_EXIT_CODES = {
    "passed": ExitCode.SUCCESS,
    "regressed": ExitCode.REGRESSION,
    "incomplete": ExitCode.INCOMPLETE,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_revision_arguments(parser)
    options.add_selection_options(parser)
    options.add_attribute_option(parser)
    options.add_budget_and_force(parser)
    options.add_threshold_option(parser)
    parser.add_argument("--all", action="store_true", help="list the unchanged cases too")
    options.add_json_option(parser, "the verdicts")
    options.add_fleet_options(parser)


def run_command(args: argparse.Namespace) -> ExitCode:
    from ..commands.compare import run_compare
    from ..project.config import load_config
    from ..report.comparison import print_comparison

    config, revisions = load_config(args.config), Revisions(args.base, args.head, args.working_tree)
    fleet_options = options.read_fleet_options(args)
    report = run_compare(config, revisions, options.read_command_options(args), fleet_options)
    print_comparison(report, show_all=args.all)
    write_json_report(args.json, report)
    return _EXIT_CODES[report["outcome"]]
