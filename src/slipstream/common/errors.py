"""Expected failures, as opposed to bugs, and the formatting of their messages."""

from .masking import mask_message

# The number of characters kept from the end of a failed process's output.
MAX_OUTPUT_LENGTH = 4000
# Text is masked before it is truncated, so masking reads more characters than are kept.
MAX_UNMASKED_LENGTH = 4 * MAX_OUTPUT_LENGTH
_MAX_REASON_LENGTH = 300


class InputError(Exception):
    """Bad usage, config or input. The message names the file and the cause."""


class WorkError(Exception):
    """A build or a measurement failed. It is recorded, and the command continues."""

    def __init__(self, reason: str, output: str = "") -> None:
        self.reason = shorten_message(reason)
        self.output = mask_message(output.strip()[-MAX_UNMASKED_LENGTH:])[-MAX_OUTPUT_LENGTH:]
        super().__init__(self.reason)


class WorkTimeoutError(WorkError):
    """A build or a measurement timed out. No fallback is tried, as it would take too long."""


class BudgetExceededError(Exception):
    """The command's `--budget` has run out. No case is marked as failed."""


class DeviceLostError(Exception):
    """A GPU has stopped working, so its further results and errors are invalid."""

    def __init__(
        self, running_case: tuple[str, tuple[str, ...]] | None = None, last_benchmark: str = ""
    ) -> None:
        """`running_case` was running at the failure; `last_benchmark` last succeeded."""
        super().__init__(running_case, last_benchmark)
        self.running_case, self.last_benchmark = running_case, last_benchmark

    def __str__(self) -> str:
        return "its GPU has stopped working"


def format_os_error(error: OSError) -> str:
    return f"{error.filename}: {error.strerror}" if error.filename else str(error)


def shorten_message(text: str) -> str:
    """Return `text` as one masked line of at most `_MAX_REASON_LENGTH` characters."""
    line = " ".join(mask_message(text.strip()[:MAX_UNMASKED_LENGTH]).split())
    return line if len(line) <= _MAX_REASON_LENGTH else line[: _MAX_REASON_LENGTH - 3] + "..."
