"""Continue the history of a benchmark or a machine under a new name.

If the new name already has results, the two histories are merged. The rename is recorded, so it
also applies to the results branch after `results push`, and to any directory merged with this one.

examples:
  slipstream rename benchmark suite.time_sum suite.time_reduce
  slipstream rename benchmark old_module new.module      every benchmark in it
  slipstream rename benchmark suite.time_sum --param dtype=float32
  slipstream rename machine runner-1 h100
"""

import argparse

from ..common.errors import InputError
from ..common.text import print_escaped
from .options import ExitCode


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", choices=["benchmark", "machine"])
    parser.add_argument("old", metavar="OLD", help="a machine, benchmark, class or module")
    parser.add_argument("new", metavar="NEW", nargs="?", help="its new name")
    text = "a new parameter of the benchmark, and the value that its old results stand for"
    parser.add_argument("--param", metavar="NAME=VALUE", help=text)


def run_command(args: argparse.Namespace) -> ExitCode:
    from ..commands.rename import plan_benchmark_rename, plan_machine_rename
    from ..project.config import load_config
    from ..store.editing import apply_edit
    from ..store.edits import Edit

    if args.kind == "machine" and args.param:
        raise InputError("--param applies only to a benchmark")
    if args.new is None and not args.param:
        raise InputError(f"give the new name of {args.old}")
    config = load_config(args.config)
    edit: Edit
    if args.kind == "machine":
        edit, text = plan_machine_rename(config, args.old, args.new)
    else:
        new = args.old if args.new is None else args.new
        edit, text = plan_benchmark_rename(config, args.old, new, args.param)
    apply_edit(config.get_directory("results_dir"), edit)
    print_escaped(f"{text} `slipstream results push` applies this to the results branch too.")
    return ExitCode.SUCCESS
