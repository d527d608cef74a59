"""Distributes the jobs of `run` and `compare` over devices, on this host or on a Dask cluster."""

import importlib.util

from ..common.errors import InputError


def require_dask() -> None:
    if not all(map(importlib.util.find_spec, ["distributed", "cryptography"])):
        raise InputError("Dask is not installed; install the extra with `pip install '.[fleet]'`")
