"""Formats numbers, tables and untrusted text for a terminal."""

from collections.abc import Collection, Mapping, Sequence

from .errors import MAX_OUTPUT_LENGTH

_PREFIXES = [(1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"), (1, "")]
_OUTPUT_LINES = 8
_SCALES = {
    "seconds": [(1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")],
    "bytes": [(size, f"{prefix}B") for size, prefix in _PREFIXES],
    "B/s": [(size, f"{prefix}B/s") for size, prefix in _PREFIXES],
    "FLOP/s": [(size, f"{prefix}FLOP/s") for size, prefix in _PREFIXES],
}


def format_quantity(value: float, unit: str) -> str:
    if unit not in _SCALES:
        number = str(value) if isinstance(value, int) else f"{value:.6g}"
        return number if unit == "unit" else f"{number} {unit}"
    rounded, scales = float(f"{value:.3g}"), _SCALES[unit]
    size, symbol = next((scale for scale in scales if abs(rounded) >= scale[0]), scales[-1])
    return f"{rounded / size:g} {symbol}"


def is_known_unit(unit: str) -> bool:
    return unit in _SCALES or unit == "unit"


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_percent(change: float) -> str:
    return f"{change:+z.1%}"


def format_table(columns: Mapping[str, Sequence[str]], left_aligned: Collection[str]) -> str:
    """Omit empty columns, and right-align all that are not named in `left_aligned`."""
    from tabulate import tabulate

    nonempty = {k: list(map(escape_controls, cells)) for k, cells in columns.items() if any(cells)}
    alignment = ["left" if name in left_aligned else "right" for name in nonempty]
    return tabulate(nonempty, headers="keys", colalign=alignment, disable_numparse=True)


def format_failure(heading: str, output: str | None) -> str:
    """Return `heading`, followed by the indented last lines of a failed process's `output`."""
    return "\n    ".join([heading, *get_last_lines(output or "")])


def get_last_lines(output: str) -> list[str]:
    # Omit the traceback's header, which would look like a crash of Slipstream.
    lines = output[-MAX_OUTPUT_LENGTH:].splitlines()
    return [line for line in lines if not line.startswith("Traceback (")][-_OUTPUT_LINES:]


def escape_controls(text: str) -> str:
    """Escape control characters, so that untrusted text cannot control the terminal."""
    if text.replace("\n", "").isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def print_escaped(text: str) -> None:
    print(escape_controls(text), flush=True)
