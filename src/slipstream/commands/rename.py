"""The `rename` command: checks a rename against the stored results, and works out its versions."""

import ast
import hashlib
import os
from typing import Any

from ..common.cases import Benchmark, expand_params
from ..common.errors import InputError
from ..common.text import format_count
from ..measure.machine import check_machine_name
from ..project.config import Config
from ..runners.asv.discovery import get_suite_directory
from ..runners.asv.helpers import HelperCodeIndex
from ..store.directory import ResultsDirectory, SuiteEntries, get_unit
from ..store.editing import iter_intact_files
from ..store.edits import (
    AddedParameter,
    BenchmarkRename,
    MachineRename,
    create_date,
    is_directory_name,
)
from ..store.measurement import DATA_SEPARATOR
from ..store.renames import list_former_names
from ..store.row import Row, get_start_time


def plan_machine_rename(config: Config, old: str, new: str) -> tuple[MachineRename, str]:
    """Return the rename, and a sentence that describes it once it is applied."""
    check_machine_name(new)
    results = ResultsDirectory(config.get_directory("results_dir"))
    machines = {name.partition("/")[0] for name in results.list_files()}
    if old not in machines:
        known = ", ".join(sorted(machines)) or "none"
        raise InputError(f"{results.path}: has no results of {old}; its machines are: {known}")
    if new == old or not is_directory_name(new) or (results.path / new).is_file():
        raise InputError(f"{old} cannot be renamed to {new}")
    verb = "Merged {} into {}." if new in machines else "Renamed {} to {}."
    for _ in iter_intact_files(results, old, new, strict=True):
        pass
    former_names = [name for name in list_former_names(results.path, old) if name != new]
    return MachineRename(old, new, former_names, date=create_date(results.path)), verb.format(
        old, new
    )


def plan_benchmark_rename(
    config: Config, old: str, new: str, assignment: str | None
) -> tuple[BenchmarkRename, str]:
    """`assignment` is a new parameter as NAME=VALUE. Return as `plan_machine_rename` does."""
    # benchmarks.json has the key "version", and a case's name has its values in parentheses.
    is_name = all(new.split(".")) and new != "version" and ("(" in old or "(" not in new)
    if not (old and is_name) or new.startswith(f"{old}.") or (new == old and not assignment):
        raise InputError(f"{old!r} cannot be renamed to {new!r}")
    results = ResultsDirectory(config.get_directory("results_dir"))
    rename = BenchmarkRename(old, new, date=create_date(results.path))
    suite, rows = results.read_benchmarks(strict=True), _read_rows(results, rename)
    if not rows:
        raise InputError(f"{results.path}: has no results of a benchmark, class or module {old}")
    # A runner's clock may be ahead, and every stored row is to be renamed.
    rename.date = max(rename.date, *(int(_get_time(found[-1])) for found in rows.values()))
    text = f"Renamed {format_count(len(rows), 'benchmark')}: {old} is now {new}." * (new != old)
    if assignment:
        if list(rows) != [old]:
            raise InputError(f"--param applies to one benchmark, and {old} is a class or a module")
        added = rename.parameter = _resolve_parameter(
            assignment, suite.get(new, suite.get(old, {})), rows[old]
        )
        rows[old] = [row for row in rows[old] if _count_parameters(row) == added.old_count]
        text += (
            f" The old results now have {added.name}={added.value}, as parameter {added.index + 1}."
        )
    for name, candidates in rows.items():
        new_name = rename.convert_name(name) or name
        if {name, new_name} <= suite.keys() and get_unit(name, suite) != get_unit(new_name, suite):
            raise InputError(f"{name} and {new_name} have different units")
        version, new_version = candidates[-1].version, _predict_version(name, new_name, suite)
        if version:
            rename.versions[name] = version, new_version or version
        params = suite.get(new_name, {}).get("params") or candidates[-1].params
        digests = _get_helpers(candidates[-1]), _compute_helpers(config, new_name, params)
        if all(digests) and digests[0] != digests[1]:
            rename.helpers[name] = digests
    return rename, text.strip()


def _get_helpers(row: Row) -> str:
    cases: list[dict[str, Any]] = list(filter(None, row.columns.get("details") or ()))
    helpers = max(cases, key=get_start_time).get("helpers", "") if cases else ""
    return str(helpers).partition(DATA_SEPARATOR)[0]


def _compute_helpers(config: Config, name: str, params: list[list[str]]) -> str:
    """Return the digest that `run` would store for `name`, or "" if the suite lacks its module."""
    try:
        directory, parts = get_suite_directory(config), name.split(".")
    except InputError:  # a project that only imports results has no suite
        return ""
    for module in (parts[:-1], parts[:-2]):  # of a function, or of a method
        paths = directory.joinpath(*module, "__init__.py"), directory / f"{'/'.join(module)}.py"
        if module and any(map(os.path.isfile, paths)):
            benchmark = Benchmark(
                ".".join([directory.name, *module]), {"name": name, "params": params}
            )
            return HelperCodeIndex(directory).compute_digest(benchmark)
    return ""


def _read_rows(results: ResultsDirectory, rename: BenchmarkRename) -> dict[str, list[Row]]:
    """Return, by benchmark, one row for each of its definitions, the latest last."""
    found: dict[str, dict[tuple[str | None, int], Row]] = {}
    for stored in iter_intact_files(results, strict=True):
        for name, row in stored.rows.items():
            if rename.convert_name(name):
                rows, key = found.setdefault(name, {}), (row.version, _count_parameters(row))
                rows[key] = max(rows.get(key, row), row, key=_get_time)
    return {name: sorted(rows.values(), key=_get_time) for name, rows in found.items()}


def _get_time(row: Row) -> float:
    return get_start_time(row.columns)


def _count_parameters(row: Row) -> int:
    return len(next(iter(expand_params(values[:1] for values in row.params)), ()))


def _resolve_parameter(assignment: str, entry: dict[str, Any], rows: list[Row]) -> AddedParameter:
    """`entry` gives the parameter's index if the new suite has run. Otherwise it comes last."""
    name, separator, text = assignment.partition("=")
    if not (name and separator):
        raise InputError(f"--param {assignment}: expected NAME=VALUE")
    try:
        value = repr(ast.literal_eval(text))
    except (ValueError, TypeError, SyntaxError, RecursionError):
        value = repr(text)
    names = list(entry.get("param_names") or [])
    if name not in names:
        count = _count_parameters(rows[-1])
        if {len(names), *map(_count_parameters, rows)} != {count}:
            known = ", ".join(names) or "none"
            raise InputError(f"--param {assignment}: the parameters in the last run are: {known}")
        return AddedParameter(name, value, index=count, old_count=count)
    index, cases = names.index(name), expand_params(entry.get("params") or [])
    values = list(dict.fromkeys(case[index] for case in cases if index < len(case)))
    if (value := next((v for v in (value, text, repr(text)) if v in values), "")) == "":
        raise InputError(f"--param {assignment}: the values of {name} are {', '.join(values)}")
    if all(_count_parameters(row) != len(names) - 1 for row in rows):
        raise InputError(f"--param {assignment}: no stored result lacks only that parameter")
    return AddedParameter(name, value, index, old_count=len(names) - 1)


def _predict_version(old: str, new: str, suite: SuiteEntries) -> str | None:
    """Return the version of the benchmark `new`, which asv derives from its source and name."""
    if new in suite:
        return suite[new].get("version")
    entry = suite.get(old, {})
    code, (old_function, new_function) = (
        str(entry.get("code")),
        (n.rpartition(".")[2] for n in (old, new)),
    )
    sources = code, code.replace(f"def {old_function}(", f"def {new_function}(", 1)
    digests = [hashlib.sha256(text.encode(errors="replace")).hexdigest() for text in sources]
    return digests[1] if digests[0] == entry.get("version") else None
