"""Shows the activity of each worker: live lines on a terminal, and a periodic list in a log."""

import math
import sys
import time
from collections import Counter
from typing import Any, TextIO

from tqdm import tqdm

from ..common.text import escape_controls, format_count, format_duration
from ..project.git import Commit

_LOG_INTERVAL_SECONDS = 30
_LINE_OPTIONS: dict[str, Any] = {"bar_format": "{desc}", "dynamic_ncols": True, "mininterval": 0.2}


class WorkerProgress:
    """With one device, this draws only on events, and so never while a case is being timed."""

    def __init__(self, stream: TextIO) -> None:
        tqdm.monitor_interval = 0  # no background thread
        self._stream = stream
        self.start_time = self._last_print_time = time.monotonic()
        self._is_terminal = sys.stderr.isatty()
        self._lines: list[tqdm[Any]] = []
        self._activities: dict[str, str] = {}
        self._failure_counts = Counter[str]()
        self._is_distributed = False
        self._printed_messages: set[str] = set()

    def close(self) -> None:
        self._is_terminal = False
        while self._lines:
            self._lines.pop().close()

    def on_activity(self, message: str) -> None:
        """Print `message`. With several workers, print each distinct message once."""
        if len(self._activities) < 2 or message not in self._printed_messages:
            self._print_text(message)
        self._printed_messages.add(message)

    def on_lock_wait(self) -> None:
        message = "Waiting for another Slipstream process to release the device or the cores"
        if message not in self._printed_messages:
            self.on_activity(message)

    def on_worker_status(self, worker: str, activity: str) -> None:
        self._activities[worker] = activity

    def on_cases_failed(self, worker: str, case_count: int) -> None:
        self._failure_counts[worker] += case_count

    def on_tick(self) -> None:
        self._is_distributed = True
        self._draw_lines()

    def _draw_on_event(self) -> None:
        if not self._is_distributed:  # a distributed run draws on ticks instead
            self._draw_lines(force=True)

    def _format_headline(self) -> str:
        raise NotImplementedError

    def _draw_lines(self, *, force: bool = False) -> None:
        if self._is_terminal:
            for index, text in enumerate(map(escape_controls, self._format_lines())):
                if index == len(self._lines):
                    line = tqdm(desc=text, position=index, leave=False, miniters=0, **_LINE_OPTIONS)
                    self._lines.append(line)
                self._lines[index].set_description_str(text, refresh=force)
                self._lines[index].update(0)  # redraws at most once per mininterval
        elif time.monotonic() - self._last_print_time > _LOG_INTERVAL_SECONDS:
            self._print_text("\n".join(self._format_lines()))

    def _format_lines(self) -> list[str]:
        headline = self._format_headline()
        if not self._is_distributed:
            return [", ".join(filter(None, [headline, *self._activities.values()]))]
        lines, width = [headline or "Starting"], max(map(len, self._activities), default=0)
        for worker, activity in sorted(self._activities.items()):
            failures = f"{number} failed, " if (number := self._failure_counts[worker]) else ""
            lines.append(f"  {worker:{width}}  {failures}{activity}")
        return lines

    def _print_text(self, text: str) -> None:
        tqdm.write(escape_controls(text), self._stream)
        self._stream.flush()
        self._last_print_time = time.monotonic()


class ComparisonProgress(WorkerProgress):
    """Shows the rounds of a paired measurement on stderr."""

    def __init__(self, budget_seconds: float = math.inf) -> None:
        super().__init__(sys.stderr)
        self._rounds: dict[str, tuple[int, int]] = {}  # by worker: round number, undecided cases
        self._budget_seconds = budget_seconds
        self._deadline: float | None = None  # set by the first round

    def announce_comparison(self, base: Commit, head: Commit, machine: str) -> None:
        self.on_activity(f"Comparing {base.title} with {head.title} on {machine}")

    def on_round(self, round_number: int, case_count: int) -> None:
        self.on_worker_round("", round_number, case_count)

    def on_worker_round(self, worker: str, round_number: int, case_count: int) -> None:
        self._deadline = self._deadline or time.monotonic() + self._budget_seconds
        self._rounds[worker] = round_number, case_count
        if self._is_distributed:
            cases = format_count(case_count, "case")
            self.on_worker_status(worker, f"round {round_number}, {cases} to go")
        else:
            self._activities.clear()
            self._draw_lines()

    def _format_headline(self) -> str:
        active = [state for w, state in self._rounds.items() if self._activities.get(w) != "idle"]
        if not active or not self._deadline:
            return ""
        now, cases = time.monotonic(), format_count(sum(number for _, number in active), "case")
        elapsed, remaining = format_duration(now - self.start_time), max(self._deadline - now, 0)
        limit = f", {format_duration(remaining)} left at most" if remaining < math.inf else ""
        return f"Round {max(active)[0]} after {elapsed}: {cases} to go{limit}"
