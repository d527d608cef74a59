"""Offer this host's GPUs to a scheduler, with a worker for each.

examples:
  slipstream worker tls://hub:8786 --certificates keys
  slipstream worker 127.0.0.1:8786 --gpu GPU-5d1f0c3a
"""

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING

from ..common.errors import InputError
from .options import ExitCode, add_certificates_option, parse_count

if TYPE_CHECKING:
    from ..measure.slots import Slot


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group(required=True)
    group.add_argument("address", nargs="?", metavar="ADDRESS", help="the scheduler's address")
    group.add_argument("--scheduler", metavar="ADDRESS", help="the same, as an option")
    text = "only this GPU: its UUID, or a prefix of it; may be repeated"
    parser.add_argument("--gpu", action="append", default=[], metavar="UUID", help=text)
    text = 'for suites whose config sets "gpus_per_job" (default: %(default)s)'
    parser.add_argument("--gpus-per-job", type=parse_count, default=1, metavar="N", help=text)
    parser.add_argument("-m", "--machine", metavar="NAME", help="the machine's name")
    text = "where to keep environments and builds (default: under ~/.cache/slipstream)"
    parser.add_argument("--directory", type=Path, metavar="DIR", help=text)
    text = "HOST:PORT of the first worker; each further one takes the next port"
    parser.add_argument("--listen", metavar="ADDRESS", help=text)
    add_certificates_option(parser)


def run_command(args: argparse.Namespace) -> ExitCode:
    from ..fleet import require_dask

    require_dask()
    from ..commands.services import run_workers
    from ..fleet.security import normalize_address
    from ..measure.slots import find_slots

    address = normalize_address(args.address or args.scheduler, args.certificates)
    slots = find_slots(args.machine, args.gpus_per_job)
    if gpu_error := slots[0].machine.hardware.get("gpu_error"):
        raise InputError(f"the GPU does not work: {gpu_error}")
    if args.gpu:
        devices = {_find_slot(slots, uuid_prefix).device for uuid_prefix in args.gpu}
        slots = [slot for slot in slots if slot.device in devices]
    if args.directory:
        os.environ["SLIPSTREAM_WORKER_DIR"] = str(args.directory.absolute())
    run_workers(address, slots, args.listen, args.certificates)
    return ExitCode.SUCCESS


def _find_slot(slots: list["Slot"], uuid_prefix: str) -> "Slot":
    gpus = {uuid: slot for slot in slots for uuid in slot.machine.gpus}
    digits = uuid_prefix.lower().removeprefix("gpu-").removeprefix("mig-")
    matches = [uuid for uuid in gpus if uuid.partition("-")[2].startswith(digits)]
    if len(matches) != 1:
        available = ", ".join(gpus) or "it has none"
        raise InputError(f"--gpu {uuid_prefix}: must match one GPU of this host: {available}")
    return gpus[matches[0]]
