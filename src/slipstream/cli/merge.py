"""Merge other results directories into this project's.

example:
  slipstream merge runner-1/results runner-2/results
"""

import argparse
from pathlib import Path

from ..common.errors import InputError
from .options import ExitCode, finish_merge


def add_arguments(parser: argparse.ArgumentParser) -> None:
    text = "a results directory to read; it is not modified"
    parser.add_argument("directories", nargs="+", type=Path, metavar="DIR", help=text)


def run_command(args: argparse.Namespace) -> ExitCode:
    from ..project.config import load_config
    from ..store.directory import SUITE_FILE
    from ..store.merging import list_stored_files, merge_directories

    target = load_config(args.config).get_directory("results_dir")
    for source in args.directories:
        # A shard without cases writes only the list of benchmarks.
        names = list_stored_files(source)
        if not any(name.count("/") == 1 or name == SUITE_FILE for name in names):
            raise InputError(f"{source}: is not a results directory (one subdirectory per machine)")
        if target.is_relative_to(source.resolve()) and target != source.resolve():
            raise InputError(f"{source}: contains the target of the merge, {target}")
    return finish_merge(merge_directories(target, args.directories), str(target))
