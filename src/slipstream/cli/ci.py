"""Run one step of the workflows that `init` writes.

example:
  slipstream ci compare reports --budget 600
"""

import argparse
from pathlib import Path

from ..report.output import print_merge_summary
from . import options
from .options import ExitCode, read_command_options

# Users' workflows contain these step names.
_STEP_HELP = {
    "plan": "Choose the runners for a pull request.",
    "compare": "Compare a pull request with its merge base, using the base branch's thresholds.",
    "check": "Fail on a regression that no label accepts, or on an incomplete comparison.",
    "comment": "Post the reports of a finished run, if they belong to its pull request's head.",
    "measure": "Measure the new commits. In a scheduled run, also measure the tip again.",
    "confirm": "Measure this machine's open alerts again, except those at a driver change.",
    "pack": "Collect the result files that are missing from the results branch.",
    "store": "Merge the files that the runners packed into the results branch.",
    "publish": "Write the site for the results branch, and check if GitHub Pages can deploy it.",
}
_DIRECTORY_HELP = {
    "compare": "the output directory for the report",
    "check": "the directory with the reports",
    "comment": "the directory with the reports",
    "pack": "the output directory for the files",
    "store": "the directory with every runner's packed files",
    "publish": "the output directory for the site",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subparsers, steps = parser.add_subparsers(dest="step", required=True, metavar="STEP"), {}
    for name, text in _STEP_HELP.items():
        example = f"slipstream ci {name}{' out' * (name in _DIRECTORY_HELP)} --config asv.conf.json"
        description = f"{text}\n\nexample:\n  {example}"
        step = steps[name] = subparsers.add_parser(name, help=text, description=description)
        step.formatter_class = argparse.RawDescriptionHelpFormatter
        if name in _DIRECTORY_HELP:
            step.add_argument("directory", type=Path, metavar="DIR", help=_DIRECTORY_HELP[name])
        options.add_global_options(step)
        if name in ("compare", "measure", "confirm"):
            options.add_selection_options(step)
            options.add_attribute_option(step)
    options.add_budget_and_force(steps["compare"])
    options.add_budget_option(steps["confirm"], "start no further alert after this time")


def run_command(args: argparse.Namespace) -> ExitCode:
    if args.step in ("plan", "compare"):
        from ..ci.pull_request import compare_pull_request, plan_runners

        if args.step == "plan":
            plan_runners()
        else:
            compare_pull_request(args.config, args.directory, read_command_options(args))
        return ExitCode.SUCCESS
    if args.step in ("check", "comment"):
        from ..ci.comments import check_reports, post_reports

        if args.step == "comment":
            all_posted = post_reports(args.directory, args.config)
            return ExitCode.SUCCESS if all_posted else ExitCode.BAD_INPUT
        regressed, is_incomplete = check_reports(args.directory, args.config)
        if regressed:
            return ExitCode.REGRESSION
        return ExitCode.INCOMPLETE if is_incomplete else ExitCode.SUCCESS
    return _run_history_step(args)


def _run_history_step(args: argparse.Namespace) -> ExitCode:
    from ..ci import history
    from ..project.config import load_config

    config = load_config(args.config)
    match args.step:
        case "measure":
            if not history.measure_new_commits(config, read_command_options(args)):
                return ExitCode.INCOMPLETE
        case "confirm":  # an alert that cannot be measured stays open, and fails no later push
            history.confirm_open_alerts(config, read_command_options(args))
        case "pack":
            history.pack_results(config, args.directory)
        case "store":  # a corrupt file causes a warning, and must not block publishing the others
            counts = history.store_results(config, args.directory)
            print_merge_summary(counts.changed, "the results branch")
        case "publish":
            history.publish_results(config, args.directory.absolute())
    return ExitCode.SUCCESS
