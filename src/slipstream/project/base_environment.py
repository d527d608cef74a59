"""The base commit's environment, for a pull request that changes the config's build settings.

In the head's environment, both sides would get a new dependency or flag, and appear unchanged.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from .config import Config
from .environments import Environment, load_environments

_BUILD_SETTINGS = (
    *("environment_type", "pythons", "matrix", "include", "exclude"),
    *("project", "repo_subdir", "build_command", "install_command"),
)
_BASE_SETTINGS_KEY = "<base>"


def attach_base_settings(config: Config, base_config: Config) -> Config:
    """Return `config` with those build settings of `base_config` that differ from it."""
    changed = {key: base_config[key] for key in _BUILD_SETTINGS if base_config[key] != config[key]}
    return config.override_settings(**{_BASE_SETTINGS_KEY: changed})


def find_base_environment(
    head_environments: Mapping[str, Environment], name: str, specs: Sequence[str]
) -> Environment | None:
    """Return the base's counterpart of the head's environment `name`, or None if it is the same."""
    head = head_environments[name]
    if not (base_settings := head.config.settings.get(_BASE_SETTINGS_KEY)):
        return None
    base_config = head.config.override_settings(**base_settings)
    candidates = load_environments(base_config, specs, quiet=True)
    for candidate in candidates:
        if candidate.name == name:
            return candidate
    replaced = [candidate for candidate in candidates if candidate.name not in head_environments]
    # An environment that was only added has no counterpart, and builds both sides.
    return max(replaced, key=lambda base: len(_list_axes(base) & _list_axes(head)), default=None)


def _list_axes(environment: Environment) -> set[tuple[str, Any]]:
    matrix = [*environment.requirements.items(), *environment.variables.items()]
    return {("python", environment.python), *matrix}
