"""The settings of each series, from Slipstream's config and asv's, which takes precedence."""

import functools
import logging
import math
import re
from collections.abc import Callable
from typing import Any

from ..common.thresholds import parse_threshold
from ..project.attributes import match_attributes
from ..project.config import Config
from ..project.git import Repository
from ..project.thresholds import Thresholds
from ..store.directory import get_direction
from .series_table import SeriesTable
from .timeline import Branch

logger = logging.getLogger(__name__)

_Rules = list[tuple[re.Pattern[str], Any]]


class SeriesRules:
    """Each series' threshold, its direction, and the first position at which steps are reported."""

    def __init__(
        self, config: Config, threshold: float | None, table: SeriesTable, repo: Repository | None
    ) -> None:
        self._table, self._repository = table, repo
        defaults = Thresholds(config, threshold).get_case_thresholds(table.benchmarks)
        thresholds = _parse_rules(config, "regressions_thresholds", _parse_asv_threshold)
        first_commits = _parse_rules(config, "regressions_first_commits", _parse_revision)
        self._attributes = match_attributes(config, table.benchmarks)
        self.thresholds = [defaults[table.case_names[case]] for case in table.series_cases.tolist()]
        self.first_positions: list[float] = [0] * len(table.series)
        find_position = functools.cache(self._find_position)
        for series in range(len(table.series)) if thresholds or first_commits else ():
            branch = table.sequences[table.series_sequences[series]].branch
            # As in asv, a pattern matches from the start of NAME@BRANCH.
            key = f"{table.case_names[table.series_cases[series]]}@{branch.name}"
            overrides = (value for pattern, value in thresholds if pattern.match(key))
            self.thresholds[series] = max(overrides, default=self.thresholds[series])
            revisions = (value for pattern, value in first_commits if pattern.match(key))
            positions = (find_position(branch, revision) for revision in revisions)
            self.first_positions[series] = max(positions, default=0)

    def get_direction(self, series: int, stored: str) -> str:
        """`stored` is the direction that the latest measurement of `series` recorded, if any."""
        benchmark, case = self._table.cases[self._table.series_cases[series]]
        attributes = self._attributes.get(benchmark, {}).get(case, {})
        return get_direction(benchmark, self._table.suite, stored, attributes)

    def _find_position(self, branch: Branch, revision: str | None) -> float:
        if revision is None:
            return math.inf
        commit = self._repository and self._repository.find_hash(revision)
        if (position := branch.find_position(commit or revision)) is not None:
            return position
        if self._repository and commit:  # such as a release tag, which asv also orders by date
            date = self._repository.get_commit(commit).date
            return self._table.timeline.find_by_date(branch, date)
        scope = branch.name or "the history"
        logger.warning(f'"regressions_first_commits": {revision} is not in {scope}')
        return 0


def _parse_rules(config: Config, key: str, parse_value: Callable[[Any], Any]) -> _Rules:
    rules = []
    for pattern, value in config[key].items():
        try:
            rules.append((re.compile(pattern), parse_value(value)))
        except re.error as error:
            message = f'"{key}": {pattern!r} is not a valid regex: {error}'
            raise config.create_error(message) from error
        except ValueError as error:
            raise config.create_error(f'"{key}": {value!r} is not {error}') from error
    return rules


def _parse_asv_threshold(value: Any) -> float:
    """asv accepts a fraction of 1 or more, so that is a warning here instead of an error."""
    threshold = parse_threshold(value, max_fraction=math.inf)
    if threshold >= 1 and "%" not in str(value):
        meaning = f"{value} means {100 * threshold:g}%; for {threshold:g}%, use {threshold / 100:g}"
        logger.warning(f'"regressions_thresholds": {meaning}')
    return threshold


def _parse_revision(value: Any) -> str | None:
    if value is None or (isinstance(value, str) and value and value.isprintable()):
        return value
    raise ValueError("a commit or null")
