"""Measure the cases that have no stored result, for a range of commits.

examples:
  slipstream run                      the tip of each configured branch
  slipstream run v1.0..main -b Sum    one suite, for every commit since a tag
  slipstream run ALL --steps 20       twenty commits spread over the history; repeat for more
  slipstream run HEAD -E existing     with this Python's packages; needs no network
  slipstream run ALL --budget 3600 --scheduler tls://hub:8786 --certificates keys
"""

import argparse
import re

from . import options
from .options import ExitCode, parse_count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    text = "as for git rev-list, or HEAD, ALL, NEW, PUSHED, EXISTING, TAGS or HASHFILE:FILE"
    parser.add_argument("range", nargs="?", metavar="RANGE", help=text)
    text = "measure at most N commits, evenly spaced; a repeated run fills the gaps"
    parser.add_argument("-s", "--steps", type=parse_count, metavar="N", help=text)
    options.add_selection_options(parser)
    options.add_attribute_option(parser)
    parser.add_argument("--retry-failed", action="store_true", help="measure failed cases again")
    text = "measure every case again, and replace the stored values"
    parser.add_argument("--force", action="store_true", help=text)
    text = "measure every case again, and keep the stored values too"
    parser.add_argument("--repeat", action="store_true", help=text)
    options.add_budget_option(parser, "stop after this time, and keep the finished cases")
    text = "split the cases into N shards and measure only shard I, counted from 1"
    parser.add_argument("--shard", type=_parse_shard, default=(1, 1), metavar="I/N", help=text)
    text = "reassign cases to devices to balance the load; the history shows each device change"
    parser.add_argument("--rebalance", action="store_true", help=text)
    options.add_fleet_options(parser)


def run_command(args: argparse.Namespace) -> ExitCode:
    from ..commands.run import measure_history
    from ..measure.plan import RerunPolicy
    from ..measure.planner import RunRequest
    from ..project.config import load_config

    retry_policy = RerunPolicy.FAILED if args.retry_failed else RerunPolicy.NOTHING
    request = RunRequest(
        range=args.range,
        steps=args.steps,
        patterns=args.bench,
        environments=args.environment,
        attributes=dict(args.attribute),
        rerun_policy=RerunPolicy.EVERYTHING if args.force or args.repeat else retry_policy,
        is_repeat=args.repeat,
        shard=args.shard,
        rebalances=args.rebalance,
    )
    config = load_config(args.config)
    is_complete = measure_history(config, request, options.read_fleet_options(args), args.budget)
    return ExitCode.SUCCESS if is_complete else ExitCode.INCOMPLETE


def _parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is not I/N with I from 1 to N, such as 2/4")
    return int(match[1]), int(match[2])
