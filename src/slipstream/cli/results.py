"""Exchange results with the branch slipstream-results on origin.

examples:
  slipstream results pull    merge what the runners measured into results_dir
  slipstream results push    add what was measured here, such as a backfill
"""

import argparse

from ..report.output import print_merge_summary
from .options import ExitCode, finish_merge


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("direction", choices=["pull", "push"])


def run_command(args: argparse.Namespace) -> ExitCode:
    from ..project.config import load_config
    from ..project.origin import Clone
    from ..store.branch import BRANCH_NAME, ResultsBranch
    from ..store.sharing import stage_shareable_results

    config = load_config(args.config)
    clone, results = Clone(config.path.parent), config.get_directory("results_dir")
    branch = ResultsBranch(clone)
    if args.direction == "pull":
        print_merge_summary(branch.pull(results).changed, str(results))
        return ExitCode.SUCCESS  # a corrupt file from another machine must not stop measurements
    clone.fetch_branch(BRANCH_NAME)
    with stage_shareable_results(config, branch) as directory:
        return finish_merge(branch.push([directory]), f"origin/{BRANCH_NAME}")
