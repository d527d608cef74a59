"""Describes the pools of machine types whose offsets were removed from a history."""

from collections.abc import Iterable
from typing import Any

from ..history.pools import MachinePool


def serialize_pool(pool: MachinePool) -> dict[str, Any]:
    return {
        "machine": pool.sequence.machine,
        "environment": pool.sequence.environment,
        "branch": pool.sequence.branch.name or None,
        "types": pool.type_count,
        "inferred": pool.is_inferred,
    }


def describe_pool(pool: MachinePool) -> str:
    source = "inferred from the values" if pool.is_inferred else "from the recorded hardware"
    return (
        f"The runs of {pool.sequence.label} fall into {pool.type_count} machine types, {source}. "
        "Each case was scaled to one type before its steps were detected."
    )


def describe_pools(pools: Iterable[MachinePool]) -> list[str]:
    """Return each distinct description once, since branches can share one."""
    return list(dict.fromkeys(map(describe_pool, pools)))
