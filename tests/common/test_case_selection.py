"""How `-b` selects cases."""

import pytest

from slipstream.common.cases import select_cases


@pytest.mark.unit
def test_exact_name_takes_precedence_over_regex():
    cases = {"s.time_a": [("1",), ("10",)], "s.time_ab": [()]}
    assert select_cases(cases, ["s.time_a(1)"]) == {"s.time_a": [("1",)]}
    assert select_cases(cases, ["s.time_a"]) == {"s.time_a": cases["s.time_a"]}
    assert select_cases(cases, ["time_a"]) == select_cases(cases, []) == cases
    assert select_cases(cases, [r"\(10", "ab$"]) == {"s.time_a": [("10",)], "s.time_ab": [()]}
