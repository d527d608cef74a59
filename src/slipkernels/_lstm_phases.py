"""The LSTM forward pass as five phases that can be timed separately."""

from ._arrays import Array
from ._lstm_arguments import validate_arguments


class LstmPass:
    """Computes the same result as `lstm`, in five phases per step, for profiling.

    Each phase takes the step index and writes to preallocated buffers. No phase overwrites its
    input with a different quantity, so any phase can be repeated in isolation to time it.
    """

    PHASES = ("slice_input", "compute_gates", "squash_gates", "update_state", "store_output")

    def __init__(
        self,
        x: Array,
        weights: Array,
        bias: Array,
        initial_output: Array | None = None,
        initial_cell: Array | None = None,
        *,
        sequence: bool = True,
    ) -> None:
        problem = validate_arguments(x, weights, bias, initial_output, initial_cell)
        xp, dtype, batch_size, self.steps, input_size, hidden_size = problem
        self._xp = xp

        self._x = x
        self._weights = weights.astype(dtype, copy=False)
        self._bias = bias.astype(dtype, copy=False)
        # The input and the previous output are concatenated, so one matmul computes all gates.
        self._concatenated = xp.zeros((batch_size, input_size + hidden_size), dtype)
        self._input, self._output = (
            self._concatenated[:, :input_size],
            self._concatenated[:, input_size:],
        )
        self._cell = xp.zeros((batch_size, hidden_size), dtype)
        self._scratch = xp.empty((batch_size, hidden_size), dtype)
        self._preactivations = xp.empty((batch_size, 4 * hidden_size), dtype)
        self._gates = xp.empty_like(self._preactivations)
        self._hidden_size = hidden_size
        self._outputs = xp.empty((batch_size, self.steps, hidden_size), dtype) if sequence else None
        if initial_output is not None:
            self._output[...] = initial_output
        if initial_cell is not None:
            self._cell[...] = initial_cell

    def run(self) -> Array:
        """Run every phase of every step, and return what `lstm` returns."""
        phases = [getattr(self, name) for name in self.PHASES]
        for step in range(self.steps):
            for phase in phases:
                phase(step)
        return self._output.copy() if self._outputs is None else self._outputs

    def slice_input(self, step: int) -> None:
        self._input[...] = self._x[:, step]

    def compute_gates(self, step: int) -> None:
        self._xp.matmul(self._concatenated, self._weights, out=self._preactivations)
        self._preactivations += self._bias

    def squash_gates(self, step: int) -> None:
        xp, sigmoid_columns = self._xp, 3 * self._hidden_size
        # sigmoid(z) = (1 + tanh(z / 2)) / 2, which cannot overflow.
        sigmoids = self._gates[:, :sigmoid_columns]
        xp.multiply(self._preactivations[:, :sigmoid_columns], 0.5, out=sigmoids)
        xp.tanh(sigmoids, out=sigmoids)
        sigmoids += 1
        sigmoids *= 0.5
        xp.tanh(self._preactivations[:, sigmoid_columns:], out=self._gates[:, sigmoid_columns:])

    def update_state(self, step: int) -> None:
        xp, hidden_size = self._xp, self._hidden_size
        i, f, o, g = (self._gates[:, k * hidden_size : (k + 1) * hidden_size] for k in range(4))
        self._cell *= f
        self._cell += xp.multiply(i, g, out=self._scratch)
        xp.multiply(o, xp.tanh(self._cell, out=self._scratch), out=self._output)

    def store_output(self, step: int) -> None:
        if self._outputs is not None:
            self._outputs[:, step] = self._output
