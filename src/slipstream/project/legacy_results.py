"""Converts asv's result format 1, with asv's own code."""

from typing import Any


def convert_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Return `content` in format 2, or raise ValueError if it is damaged."""
    from asv.results import Results  # slow to import, and seldom needed
    from asv.util import UserError

    try:
        return dict(Results.update_to_2(content))
    except UserError as error:
        raise ValueError(str(error).partition(": ")[2]) from error
    except (AttributeError, LookupError) as error:
        raise ValueError("it declares asv's format 1, but does not follow it") from error
