"""Make the certificates that a fleet needs beyond loopback.

example:
  slipstream certificates keys
"""

import argparse
from pathlib import Path

from ..common.text import print_escaped
from .options import ExitCode, create_number_parser


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", type=Path, metavar="DIR", help="a new directory")
    text = "how long they are valid (default: %(default)s)"
    parse_days = create_number_parser(int, 1, 36500)
    parser.add_argument("--days", type=parse_days, default=730, metavar="N", help=text)


def run_command(args: argparse.Namespace) -> ExitCode:
    from ..fleet import require_dask

    require_dask()
    from ..commands.certificates import write_certificates

    write_certificates(args.directory, args.days)
    print_escaped(
        f"Wrote {args.directory}. Give each host authority.pem and the file for its role.\n"
        "Keep scheduler.pem, worker.pem and client.pem secret: each can run code on the workers."
    )
    return ExitCode.SUCCESS
