"""Write a config, a first benchmark and GitHub workflows for the project in this directory.

It overwrites nothing. A project that has an asv config gets only the workflows.

examples:
  slipstream init
  slipstream init --config benchmarks/asv.conf.json
"""

import argparse
import logging
import os
import shlex

from ..common.text import print_escaped
from .options import ExitCode

logger = logging.getLogger(__name__)

_NEXT_STEPS = """
The workflows follow the branch {branch}, with the suite in {suite}. Try it here{when}:
  slipstream run{config} && slipstream publish{config} && slipstream preview{config}

Then commit these files and push. The workflows start on GitHub's hosted CPU runners.

To publish the history: in Settings, Pages, choose the source "GitHub Actions".

To measure on GPU runners:
  1. First keep untrusted code off them. In Settings, Actions, General, choose
     "Require approval for all external contributors", or run
       gh api -X PUT repos/{repository}/actions/permissions/fork-pr-contributor-approval \\
         -f approval_policy=all_external_contributors
     A fork can edit the workflows, so only that setting protects your machines.
  2. Name their labels:
       gh variable set SLIPSTREAM_RUNNERS --body '[["self-hosted", "gpu"]]'"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """This command has only the global options."""


def run_command(args: argparse.Namespace) -> ExitCode:
    from ..scaffold.project_files import ProjectScaffold

    scaffold = ProjectScaffold(args.config)
    for path in scaffold.files:
        name = os.path.relpath(path)
        if scaffold.write_file(path):
            print_escaped(f"Wrote {name}")
        else:
            is_same = path.is_file() and path.read_bytes() == scaffold.files[path]
            note = "" if is_same else ", which differs; delete it to regenerate it"
            print_escaped(f"Kept {name}{note}")
        if scaffold.is_ignored(path):
            message = f"git ignores {name}, which the workflows need; add it with `git add -f`"
            logger.warning(message)
    config = os.path.relpath(scaffold.config_path)
    advice = _NEXT_STEPS.format(
        branch=scaffold.branch,
        suite=os.path.relpath(scaffold.suite_directory),
        when="" if scaffold.has_commits else ", after your first commit",
        config="" if config.startswith("asv.conf.json") else f" --config {shlex.quote(config)}",
        repository=scaffold.repository or "OWNER/NAME",
    )
    print_escaped(advice)
    return ExitCode.SUCCESS
