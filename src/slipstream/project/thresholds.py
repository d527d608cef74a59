"""The smallest relative change that is reported, from the config's "slipstream" key."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from msgspec import Meta

from ..common.cases import Case, format_case_name, select_by_config_pattern
from ..common.errors import InputError
from ..common.thresholds import parse_threshold
from .config import Config

DEFAULT_THRESHOLD = 0.02
_Patterns = Annotated[dict[str, Any], Meta(description='an object, such as {"Matmul": 0.05}')]


class Thresholds:
    """The general threshold, which `override` replaces, and those set by pattern."""

    def __init__(self, config: Config, override: float | None = None) -> None:
        self._config, settings, validate = config, config["slipstream"], config.validate_setting
        general = self._parse_setting("threshold", settings.get("threshold", DEFAULT_THRESHOLD))
        self.general: float = general if override is None else override
        patterns = validate("thresholds", settings.get("thresholds", {}), _Patterns)
        self._patterns = {key: self._parse_setting(key, value) for key, value in patterns.items()}

    def get_case_thresholds(self, cases: Mapping[str, Sequence[Case]]) -> dict[str, float]:
        """Return the threshold by case name. Patterns work as for `-b`; the last match wins."""
        names = (format_case_name(name, case) for name in cases for case in cases[name])
        thresholds = dict.fromkeys(names, self.general)
        for pattern, threshold in self._patterns.items():
            try:
                matches = select_by_config_pattern(cases, pattern)
            except InputError as error:
                raise self._config.create_error(f'"thresholds": {error}') from error
            names = (format_case_name(name, case) for name in matches for case in matches[name])
            thresholds |= dict.fromkeys(names, threshold)
        return thresholds

    def _parse_setting(self, key: str, value: object) -> float:
        try:
            return parse_threshold(value)
        except ValueError as error:
            raise self._config.create_error(f'"{key}" must be {error}, not {value!r}') from error
