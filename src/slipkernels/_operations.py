"""Defines each reduction as a transform, a combiner and a finalizer, for the CPU and the GPU."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal


# eq=False hashes by identity, which is fast: every call uses an operation as a plan cache key.
@dataclass(frozen=True, eq=False)
class Operation:
    """`finalize(combine(transform(x) for x in elements))`.

    `transform` and `combine` are names of NumPy ufuncs.
    """

    combine: Literal["add", "maximum", "minimum"]
    transform: Literal["absolute", "square"] | None = None
    finalize: Literal["divide", "sqrt"] | None = None

    @property
    def identity(self) -> float:
        """The input value that does not affect the result."""
        extremes = {"maximum": -math.inf, "minimum": math.inf}
        return 0 if self.transform else extremes.get(self.combine, 0)

    @cached_property
    def partial_stage(self) -> "Operation":
        """The operation that computes a partial result."""
        return Operation(self.combine, self.transform)

    @cached_property
    def final_stage(self) -> "Operation":
        """The operation that reduces partial results to the final result."""
        return Operation(self.combine, finalize=self.finalize)


SUM = Operation("add")
MEAN = Operation("add", finalize="divide")
MAX = Operation("maximum")
MIN = Operation("minimum")
NORM_1 = Operation("add", "absolute")
NORM_2 = Operation("add", "square", "sqrt")
NORM_INF = Operation("maximum", "absolute")
