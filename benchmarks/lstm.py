"""An LSTM's forward pass, fused and in phases. The five add up to about the phased whole."""

import functools
from types import ModuleType
from typing import Any

import slipkernels

from . import devices

# Batch, steps, inputs and hidden units.
SIZES = {"small": (16, 16, 32, 64), "large": (128, 32, 256, 512)}
PHASES = ["slice_input", "compute_gates", "squash_gates", "update_state", "store_output"]


@functools.cache
def _arguments(library: ModuleType, size: str) -> list[Any]:
    batch, steps, inputs, hidden = SIZES[size]
    state = (batch, hidden)
    shapes = [(batch, steps, inputs), (inputs + hidden, 4 * hidden), (4 * hidden,), state, state]
    arguments = [devices.random_array(library, shape, seed) for seed, shape in enumerate(shapes)]
    arguments[1] *= hidden**-0.5  # keeps the gates from saturating
    return arguments


def _phased(*arguments: Any) -> Any:
    return slipkernels.LstmPass(*arguments).run()


@functools.cache
def _primed(library: ModuleType, size: str, routine: str) -> Any:
    function = slipkernels.lstm if routine == "fused" else _phased
    devices.prime(library, function, *_arguments(library, size))
    return functools.partial(function, *_arguments(library, size))


@functools.cache
def _finished_pass(library: ModuleType, size: str) -> slipkernels.LstmPass:
    """Return a pass whose buffers all hold real values."""
    forward = slipkernels.LstmPass(*_arguments(library, size))
    devices.prime(library, forward.run)
    return forward


class Whole:
    params = (devices.DEVICES, list(SIZES), ["fused", "phased"])
    param_names = ("device", "size", "routine")
    timer = staticmethod(devices.drained_clock)
    warmup_time = 0.12  # BLAS's threads spin for 0.1 s after the case before

    def flops(self, device: str, size: str, routine: str) -> int:
        batch, steps, inputs, hidden = SIZES[size]
        return 2 * batch * steps * (inputs + hidden) * 4 * hidden

    def setup(self, device: str, size: str, routine: str) -> None:
        self.call = _primed(devices.use(device), size, routine)

    def time_pass(self, device: str, size: str, routine: str) -> None:
        self.call()


class Phases:
    params = (devices.DEVICES, list(SIZES), PHASES)
    param_names = ("device", "size", "phase")
    timer = staticmethod(devices.drained_clock)
    warmup_time = 0.02

    def setup(self, device: str, size: str, phase: str) -> None:
        forward = _finished_pass(devices.use(device), size)
        self.phase, self.steps = getattr(forward, phase), range(forward.steps)

    def time_phase(self, device: str, size: str, phase: str) -> None:
        for step in self.steps:
            self.phase(step)
