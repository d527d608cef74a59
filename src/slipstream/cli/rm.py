"""Remove stored results. Without --yes, only list what would be removed.

A result must match every filter. The removal is recorded, so it also applies to the results
branch after `results push`, and to any directory that is merged with this one.

examples:
  slipstream rm -m old-runner             list the results of one machine
  slipstream rm v1.0..v1.1 -b Matmul -y   remove some cases' results in a range of commits
"""

import argparse

from ..common.text import print_escaped
from . import options
from .options import ExitCode


def add_arguments(parser: argparse.ArgumentParser) -> None:
    text = "a revision, or a range such as A..B (default: every commit)"
    parser.add_argument("revisions", nargs="*", metavar="COMMITS", help=text)
    options.add_selection_options(parser)
    parser.add_argument("-y", "--yes", action="store_true", help="remove the results")


def run_command(args: argparse.Namespace) -> ExitCode:
    from ..commands import CommandOptions
    from ..commands.rm import plan_removal
    from ..common.errors import InputError
    from ..project.config import load_config
    from ..store.editing import apply_edit

    # An unset shell variable must not select everything.
    if "" in (args.machine, *args.revisions, *args.bench, *args.environment):
        raise InputError("a filter must not be empty")
    config = load_config(args.config)
    selection = CommandOptions(args.bench, args.machine, args.environment, {})
    removal, lines = plan_removal(config, args.revisions, selection)
    for line in lines:
        print_escaped(line)
    if args.yes:
        apply_edit(config.get_directory("results_dir"), removal)
        print("Removed. `slipstream results push` removes them from the results branch too.")
    else:
        print("Nothing was removed. Add --yes to remove these results.")
    return ExitCode.SUCCESS
