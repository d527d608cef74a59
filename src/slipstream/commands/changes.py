"""The `changes` command: analyzes the stored history, and accepts or confirms its alerts."""

import logging
from pathlib import Path

from ..history.accepted import accept_alert, get_accepted_path
from ..history.alerts import Alert, filter_open_alerts
from ..history.analysis import analyze_history, fit_history, read_history
from ..history.change_points import ChangePoint
from ..history.jumps import RecentJump, find_recent_jumps
from ..history.pools import MachinePool
from ..history.selection import HistoryFilter
from ..project.config import Config
from . import CommandOptions

logger = logging.getLogger(__name__)


class AlertReview:
    """The selected alerts of the stored history, recomputed after each action on them."""

    def __init__(self, config: Config, options: CommandOptions, will_confirm: bool = False) -> None:
        self._config, self._options, self._history = config, options, read_history(config)
        self._fitted = fit_history(config, self._history, options.threshold)
        self._analyze_history()
        specs, sequences = options.environments, self.series_table.sequences
        # An environment without results may confirm the alerts of all the others.
        if will_confirm and not any(sequence.matches_environment(specs) for sequence in sequences):
            specs = []
        self._selection = HistoryFilter(self.series_table, options.patterns, options.machine, specs)

    def list_alerts(self) -> list[Alert]:
        """Return the alerts in every state, open ones first."""
        return self._selection.filter_alerts(self._analysis.alerts)

    def list_change_points(self, *, include_all: bool) -> list[ChangePoint]:
        """Return those of the open alerts, or with `include_all` every one in commit order."""
        if not include_all:
            alerts = filter_open_alerts(self.list_alerts())
            return [point for alert in alerts for point in alert.leading_change_points]
        points = filter(self._selection.is_selected, self._analysis.detector.change_points)
        return sorted(points, key=lambda point: point.commit)

    def list_jumps(self) -> list[RecentJump]:
        jumps = find_recent_jumps(self._analysis, self._history.context_changes)
        return list(filter(self._selection.is_selected, jumps))

    def list_thresholds(self) -> list[float]:
        """Return the distinct thresholds of the command line and of all series, in order."""
        return sorted({*self._analysis.rules.thresholds, self._options.threshold or 0} - {0})

    def list_pools(self) -> list[MachinePool]:
        return self._selection.filter_pools(self._history.context_changes.pools)

    def accept_alert(self, name: str, reason: str) -> tuple[Alert, Path]:
        """Return the accepted alert, and the file that records the acceptance."""
        path, patterns = get_accepted_path(self._config), self._options.patterns
        alert = accept_alert(path, name, reason, patterns, self._analysis.alerts, self.series_table)
        self._analyze_history()
        return alert, path

    def confirm_alerts(self) -> bool:
        from .confirmation import confirm_alerts  # slow to import, and only --confirm needs it

        alerts = self.list_alerts()
        is_complete = confirm_alerts(self._config, self.series_table, alerts, self._options)
        self._analyze_history()
        return is_complete

    def _analyze_history(self) -> None:
        self._analysis = analyze_history(self._config, self._history, self._fitted)
        self.series_table = self._analysis.series_table
        logger.info("Analyzed the results of %d commits", len(self.series_table.commits))
