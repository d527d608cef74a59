"""Matches stored results against `-E`, which needs neither asv nor the environment itself."""

from collections.abc import Sequence

from ..common.masking import mask_name


def is_in_environment(name: str, python: object, specs: Sequence[str]) -> bool:
    """Match an environment's name, or asv's TYPE and TYPE:PYTHON. No spec matches all."""

    def matches_spec(spec: str) -> bool:
        kind, _, version = spec.partition(":")
        is_kind = not kind or name.startswith(f"{kind}-py")
        is_version = version in ("", "same") or str(python).endswith(mask_name(version))
        return spec == name or (is_kind and is_version)

    return not specs or any(map(matches_spec, specs))
