"""Gives the two processes of a round the same memory layout, and each round a different one.

Addresses and hash seeds change the time of Python code by several percent. Randomizing them per
process adds noise, and fixing them adds bias. If randomized per pair, their effects cancel.
"""

import contextlib
import ctypes
import random
import sys
from collections.abc import Iterator

# From linux/personality.h.
_ADDR_NO_RANDOMIZE, _QUERY_PERSONALITY = 0x0040000, 0xFFFFFFFF
_PAGE_BYTES = 4096


def generate_layout_seed() -> int:
    return random.randrange(10**9, 2 * 10**9)  # a valid hash seed, always with 10 digits


@contextlib.contextmanager
def apply_layout(seed: int) -> Iterator[dict[str, str]]:
    """Disable ASLR for processes started in this block, and yield their environment variables.

    The probe adds heap padding from the same `seed`. Seed 0 changes nothing. Where the kernel
    refuses, as under Docker's default seccomp profile, addresses stay random.
    """
    padding = "." * (seed % _PAGE_BYTES)  # offsets the stack
    variables = {"PYTHONHASHSEED": str(seed), "SLIPSTREAM_PADDING": padding} if seed else {}
    with contextlib.ExitStack() as stack:
        if seed and sys.platform == "linux":
            personality = ctypes.CDLL(None).personality
            personality.argtypes = [ctypes.c_ulong]
            if (previous_flags := personality(_QUERY_PERSONALITY)) >= 0:
                personality(previous_flags | _ADDR_NO_RANDOMIZE)
                stack.callback(personality, previous_flags)
        yield variables
