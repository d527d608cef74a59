"""Start the scheduler that a fleet's workers and clients connect to.

examples:
  slipstream scheduler                        on loopback, for this host alone
  slipstream scheduler --certificates keys    on every interface, with mutual TLS
"""

import argparse

from .options import ExitCode, add_certificates_option


def add_arguments(parser: argparse.ArgumentParser) -> None:
    text = "HOST:PORT (default: 127.0.0.1:8786, or 0.0.0.0:8786 with certificates)"
    parser.add_argument("--listen", metavar="ADDRESS", help=text)
    text = "also serve Dask's dashboard at HOST:PORT; beyond loopback, with mutual TLS"
    parser.add_argument("--dashboard", metavar="ADDRESS", help=text)
    add_certificates_option(parser)


def run_command(args: argparse.Namespace) -> ExitCode:
    from ..fleet import require_dask

    require_dask()
    from ..commands.services import run_scheduler
    from ..fleet.security import normalize_address

    default_host = "0.0.0.0" if args.certificates else "127.0.0.1"
    address = normalize_address(args.listen or default_host, args.certificates)
    run_scheduler(address, args.dashboard, args.certificates)
    return ExitCode.SUCCESS
