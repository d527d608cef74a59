"""Publishes the site of a config's results."""

from functools import partial
from pathlib import Path

from ..history.analysis import HistoryAnalysis, analyze_history, fit_history, read_history
from ..project.config import Config
from .feed import build_feed
from .findings import build_findings
from .measurements import build_measurements
from .writer import open_site


def publish_site(config: Config, output_directory: Path) -> HistoryAnalysis:
    history = read_history(config)
    with open_site(output_directory) as writer:
        with writer.run_in_child(partial(build_measurements, config, history)) as get_measurements:
            analysis = analyze_history(config, history, fit_history(config, history))
            index = build_findings(analysis, writer.write_data) | get_measurements()
        writer.commit(index, build_feed(config["project"], history.series_table, analysis.alerts))
    return analysis
