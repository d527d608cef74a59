"""Write a static website with the stored history.

example:
  slipstream publish -o public
"""

import argparse
import os

from ..common.files import disable_gc
from .options import ExitCode, add_html_dir_option

add_arguments = add_html_dir_option


@disable_gc()
def run_command(args: argparse.Namespace) -> ExitCode:
    # OpenBLAS starts a spinning thread per core on import, and its matrices here are tiny.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from ..common.text import escape_controls, format_count
    from ..history.alerts import filter_open_alerts
    from ..project.config import load_config
    from ..site.publication import publish_site

    config = load_config(args.config)
    directory = (args.html_dir or config.get_directory("html_dir")).absolute()
    analysis = publish_site(config, directory)
    series_table = analysis.series_table
    benchmarks = format_count(len(series_table.benchmarks), "benchmark")
    commits = format_count(len(series_table.commits), "commit")
    files = format_count(len(series_table.table.runs), "result file")
    alerts = format_count(len(filter_open_alerts(analysis.alerts)), "open alert")
    print(f"Published {benchmarks} across {commits}, from {files}, with {alerts}.")
    url = (directory / "index.html").as_uri()
    print(escape_controls(f"Open {url}, or run `slipstream preview`."))
    return ExitCode.SUCCESS
