"""Find the commit that changed a case.

examples:
  slipstream bisect v1.0 main -b "matmul.Matmul.time_launch('gpu', 1024)"
  slipstream bisect v1.0 main -b Matmul     bisect the matching case that changed the most
"""

import argparse

from ..report.output import write_json_report
from . import options
from .options import ExitCode


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("good", metavar="GOOD", help="a commit before the change")
    parser.add_argument("bad", metavar="BAD", help="a commit after the change")
    options.add_selection_options(parser, require_bench=True)
    options.add_attribute_option(parser)
    options.add_budget_option(parser, "the time limit for each comparison of two commits")
    options.add_threshold_option(parser)
    options.add_json_option(parser, "the result and each comparison")


def run_command(args: argparse.Namespace) -> ExitCode:
    from ..commands.paired import run_bisect
    from ..project.config import load_config
    from ..report.bisection import format_bisection, serialize_bisection

    config = load_config(args.config)
    search = run_bisect(config, args.good, args.bad, options.read_command_options(args))
    print(format_bisection(search), flush=True)
    write_json_report(args.json, serialize_bisection(search))
    return ExitCode.INCOMPLETE if search.unusable else ExitCode.SUCCESS
