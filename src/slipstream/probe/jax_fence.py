"""Waits for JAX, which queues computations on its own threads and has no call to drain them.

A device runs its computations in order. So an empty computation, the fence, finishes after all
earlier ones, including those whose results were dropped. JAX is never imported here.
"""

from __future__ import annotations

import sys
from typing import Any, Callable

_fences: dict[Any, list[Callable[[], Any]]] = {}


def list_backends() -> list[Any]:
    """Return the backends that the suite has initialised. JAX's public calls would create them."""
    bridge = sys.modules.get("jax._src.xla_bridge") or sys.modules.get("jax._src.lib.xla_bridge")
    return list(getattr(bridge, "_backends", {}).values())


def prepare_fences() -> list[Callable[[], Any]]:
    """Return a fence for each device in use. The first call for a backend compiles them."""
    backends = list_backends()
    for backend in _fences.keys() - backends:
        del _fences[backend]
    for backend in backends:
        if backend not in _fences:
            _fences[backend] = _compile_fences(backend.local_devices())
    return [fence for fences in _fences.values() for fence in fences]


def wait_for_fences(fences: list[Callable[[], Any]]) -> None:
    for result in [fence() for fence in fences]:
        result.block_until_ready()


def _compile_fences(devices: list[Any]) -> list[Callable[[], Any]]:
    """A fence is compiled ahead of time and has no input, so a suite cannot delete its arrays."""
    from concurrent.futures import ThreadPoolExecutor

    jax = sys.modules["jax"]

    def compile_fence(device: Any) -> Any:
        sharding = jax.sharding.SingleDeviceSharding(device)
        return jax.jit(lambda: False, out_shardings=sharding).lower().compile()

    # Another thread is outside the suite's contexts, such as a mesh or `disable_jit`.
    with ThreadPoolExecutor(1) as executor:
        return list(executor.map(compile_fence, devices))
