"""Runs in Otava's environment: reads a JSON list of series, and writes their steps and the time."""

import json
import math
import sys
import time

from otava.series import AnalysisOptions, Metric, Series


def detect_steps(values: list[float]) -> list[tuple[int, float]]:
    """Analyze `values` as `otava analyze` does. `AnalysisOptions` has that command's defaults."""
    times = list(range(len(values)))
    series = Series("history", None, times, {"time": Metric()}, {"time": values}, {})
    points = series.analyze(AnalysisOptions()).change_points["time"]
    return [(int(p.index), math.log(p.mean_after() / p.mean_before())) for p in points]


if __name__ == "__main__":
    all_series = json.load(sys.stdin)
    start = time.perf_counter()
    steps = list(map(detect_steps, all_series))
    json.dump({"steps": steps, "seconds": time.perf_counter() - start}, sys.stdout)
