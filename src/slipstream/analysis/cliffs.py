"""Finds cliffs: cases that take several times as long as another case that does similar work."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..common.cases import Case

_MIN_CLIFF_FACTOR = 3.0
# Work is binned logarithmically. Amounts within one octave (a factor of two) count as similar.
_BINS_PER_OCTAVE = 4
_SHAPE = re.compile(r"[(\[] *\d{1,18}(?: *, *\d{1,18})+ *,? *[)\]]")
_NUMBER = re.compile(r"-?[\d.]+(?:e[-+]?\d+)?|None")
_AXIS_NAMES = ("axis", "axes", "dim")


class CaseTiming(NamedTuple):
    """The time of one case, and the work that its benchmark declares."""

    case: Case
    seconds: float
    bytes: float | None
    flops: float | None


class Cliff(NamedTuple):
    """A case whose time per unit of work is `factor` times that of `peer`, its fastest peer."""

    case: Case
    peer: Case
    factor: float


def is_shape(value: str) -> bool:
    return bool(_SHAPE.fullmatch(value))


def find_cliffs(timings: Iterable[CaseTiming], parameters: Sequence[str]) -> list[Cliff]:
    """Return the cliffs among one benchmark's `timings`, largest factor first."""
    fastest: defaultdict[tuple[object, ...], dict[int, tuple[float, Case]]] = defaultdict(dict)
    binned = []
    for case, seconds, byte_count, flops in timings:
        declared, shapes = flops or byte_count, [value for value in case if is_shape(value)]
        work = declared or (len(shapes) == 1 and math.prod(map(int, re.findall(r"\d+", shapes[0]))))
        if not (0 < work < 1e300 and seconds / work > 0):
            continue
        # Peers share every non-numeric parameter, such as the device. If no work is declared, the
        # element count of the shape is used instead, and peers differ only in shape and axis.
        peer_key = [
            None if is_shape(v) or name in _AXIS_NAMES or (declared and _NUMBER.fullmatch(v)) else v
            for v, name in zip(case, [*parameters, *[""] * len(case)], strict=False)
        ]
        bins = fastest[bool(declared), *peer_key]
        index, entry = round(math.log2(work) * _BINS_PER_OCTAVE), (seconds / work, case)
        bins[index] = min(bins.get(index, entry), entry)
        binned.append((entry, index, bins))
    cliffs = []
    for (cost, case), index, bins in binned:
        nearby = range(index - _BINS_PER_OCTAVE, index + _BINS_PER_OCTAVE + 1)
        min_cost, peer = min(bins[i] for i in nearby if i in bins)
        if _MIN_CLIFF_FACTOR <= cost / min_cost < math.inf:
            cliffs.append(Cliff(case, peer, cost / min_cost))
    return sorted(cliffs, key=lambda cliff: -cliff.factor)
