"""Builds reports as `compare --json` writes them, and runs `comment` on them in-process."""

import json

from slipstream.cli import main

BASE, HEAD = "b" * 40, "a1" * 20


def make_case(benchmark, verdict, ratio=1.0, params=None, **fields):
    values = [repr(value) for value in (params or {}).values()]
    is_measured = verdict not in ("failed", "skipped", "added")
    numbers = {"base": 1e-3, "head": 1e-3 * ratio, "ratio": ratio}
    numbers |= {"low": ratio * 0.99, "high": ratio * 1.012}
    return {
        "name": f"{benchmark}({', '.join(values)})" if values else benchmark,
        "benchmark": benchmark,
        "params": values,
        "param_names": list(params or {}),
        "environment": "virtualenv-py3.12",
        "unit": "seconds",
        "verdict": verdict,
        "rounds": 9 * is_measured,
        **(numbers if is_measured else dict.fromkeys(numbers)),
        **fields,
    }


def make_report(*cases, **fields):
    header = {"base": BASE, "head": HEAD, "machine": "epyc-h100", "gpus": ["NVIDIA H100 PCIe"]}
    return header | {"cases": list(cases)} | fields


CLEAN = make_report(make_case("suite.time_sum", "unchanged"))
REGRESSED = make_report(make_case("suite.time_sum", "regressed", 1.25))


def run_comment(directory, content, *arguments):
    path = directory / "report.json"
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return main(["comment", str(path), *arguments])
