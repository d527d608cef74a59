"""The syntax of thresholds in the config and on the command line."""

import argparse
import json

import pytest

from slipstream.cli import bisect, changes, compare
from slipstream.common.errors import InputError
from slipstream.project.config import load_config
from slipstream.project.thresholds import Thresholds

pytestmark = pytest.mark.unit


def read_thresholds(directory, **settings):
    path = directory / "asv.conf.json"
    path.write_text(json.dumps({"version": 1, "project": "p", "repo": ".", "slipstream": settings}))
    return Thresholds(load_config(path)).get_case_thresholds({"time_a": [()], "time_b": [()]})


@pytest.mark.parametrize(("value", "expected"), [(0.05, 0.05), ("1.1%", 0.011), ("150%", 1.5)])
def test_config_accepts_fractions_and_percentages(tmp_path, value, expected):
    thresholds = read_thresholds(tmp_path, threshold=value, thresholds={"time_b": value})
    assert thresholds == {"time_a": expected, "time_b": expected}


@pytest.mark.parametrize("value", [1, 5, "5", "-5%", "inf%", "nan%", "%", "5%%", True, [], 10**400])
def test_config_rejects_ambiguous_and_invalid_values(tmp_path, value):
    for settings in ({"threshold": value}, {"thresholds": {"time_b": value}}):
        with pytest.raises(InputError, match="must be a fraction from 0 to under 1"):
            read_thresholds(tmp_path, **settings)


@pytest.mark.parametrize("command", [bisect, changes, compare])
def test_only_changes_accepts_a_bare_number_of_1_or_more(command):
    parser = argparse.ArgumentParser(exit_on_error=False)
    command.add_arguments(parser)
    arguments = ["-b", "time_a", *["v0", "v1"] * (command is not changes), "--threshold"]
    assert parser.parse_args([*arguments, "150%"]).threshold == 1.5
    assert "5%" in parser.format_help()
    if command is changes:
        assert parser.parse_args([*arguments, "5"]).threshold == 5
    with pytest.raises(argparse.ArgumentError, match="or a percentage"):
        parser.parse_args([*arguments, "inf" if command is changes else "5"])
