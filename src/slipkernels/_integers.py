"""Integer rounding, for partitioning work."""


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(n: int, multiple: int) -> int:
    return ceil_div(n, multiple) * multiple


def ceil_power_of_two(n: int) -> int:
    """Return the smallest power of two >= `n`."""
    return 1 << (n - 1).bit_length()


def floor_power_of_two(n: int) -> int:
    """Return the largest power of two <= `n`, or 1 if `n` is 0."""
    return 1 << (n // 2).bit_length()
