"""Applies the config's "attributes", which set benchmark attributes by pattern."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from ..common.cases import Benchmark, Case, expand_params, select_by_config_pattern
from .attribute_table import ATTRIBUTES, Attributes
from .config import Config


def match_attributes(
    config: Config, cases: Mapping[str, Sequence[Case]]
) -> dict[str, dict[Case, Attributes]]:
    """Return the attributes of each case that a pattern matches. A later pattern wins."""
    matches: dict[str, dict[Case, Attributes]] = {}
    for pattern, attributes in config.read_attribute_rules().items():
        for name, selected in select_by_config_pattern(cases, pattern).items():
            for case in selected:
                matches.setdefault(name, {}).setdefault(case, {}).update(attributes)
    return matches


def apply_attributes(config: Config, benchmarks: dict[str, Benchmark]) -> dict[str, Benchmark]:
    """Return `benchmarks` with the config's attributes, by case or in the benchmark's entry."""
    cases = {name: expand_params(benchmark.params) for name, benchmark in benchmarks.items()}
    updated = dict(benchmarks)
    for name, by_case in match_attributes(config, cases).items():
        shared = {}
        for key in (key for key, attribute in ATTRIBUTES.items() if not attribute.is_per_case):
            values = {by_case.get(case, {}).pop(key, None) for case in cases[name]}
            if len(values) > 1:
                rules = config.read_attribute_rules()
                patterns = [pattern for pattern in rules if key in rules[pattern]]
                patterns = [p for p in patterns if name in select_by_config_pattern(cases, p)]
                raise config.create_error(
                    f'"attributes": {patterns[-1]}: "{key}" applies to all cases, '
                    f"but this pattern matches only some cases of {name}"
                )
            if value := values.pop():
                shared[key] = value
        by_case = {case: attributes for case, attributes in by_case.items() if attributes}
        benchmark = override_entry(benchmarks[name], shared)
        updated[name] = dataclasses.replace(benchmark, attributes=by_case)
    return updated


def override_entry(benchmark: Benchmark, attributes: Mapping[str, Any]) -> Benchmark:
    """Return `benchmark` with those of `attributes` that belong to its entry."""
    overrides = {k: v for k, v in attributes.items() if not ATTRIBUTES[k].is_per_case}
    # As in asv, only a `track_` benchmark chooses its unit: the others measure seconds or bytes.
    if benchmark.is_timing or benchmark.entry["type"] in ("memory", "peakmemory"):
        overrides.pop("unit", None)
    return dataclasses.replace(benchmark, entry=benchmark.entry | overrides)
