"""Formatting of measured values with their units."""

import pytest

from slipstream.common.text import format_quantity


@pytest.mark.unit
@pytest.mark.parametrize(
    ("value", "unit", "expected"),
    [
        (104e-6, "seconds", "104 µs"),
        (0.0009999, "seconds", "1 ms"),
        (0, "seconds", "0 ns"),
        (3.0e12, "B/s", "3 TB/s"),
        (123_456_789, "unit", "123456789"),
        (-0.25, "widgets", "-0.25 widgets"),
    ],
)
def test_known_units_are_scaled_and_rounded(value, unit, expected):
    assert format_quantity(value, unit) == expected
