"""Lists the benchmarks of one module, by asv_runner's rules for their names."""

from __future__ import annotations

import ast
import contextlib
import enum
import inspect
import sys
from pathlib import Path
from types import ModuleType
from typing import Any, Iterator

from asv_runner.discovery import _get_benchmark

from .channel import Message
from .params import get_stable_names

# The attributes that asv copies into benchmarks.json.
_PLAIN_TYPES = (str, int, float, list, dict, bool)
_BENCHMARK_CLASS_ATTRIBUTES = ("setup", "teardown", "setup_cache", "param_names")


def list_benchmarks(module: ModuleType) -> Iterator[tuple[Any, Exception | None]]:
    """Yield each benchmark, with the exception of its class's constructor if that raised."""
    for name, value in list(vars(module).items()):
        if name.startswith("_"):
            continue
        if inspect.isclass(value) and not inspect.isabstract(value):
            yield from _list_methods(module, value)
        elif inspect.isfunction(value):
            benchmark = _get_benchmark(name, module, None, value)
            if benchmark is not None:
                yield benchmark, None


def describe_benchmarks(module: ModuleType) -> list[Message]:
    """Return each benchmark's entry for benchmarks.json."""
    entries = []
    first_user_names: dict[tuple[str, int], str] = {}
    for benchmark, _ in list(list_benchmarks(module)):
        public_attributes = ((k, v) for k, v in vars(benchmark).items() if k[0] != "_")
        entry: Message = {k: v for k, v in public_attributes if isinstance(v, _PLAIN_TYPES)}
        entry["params"] = get_stable_names(benchmark)
        # asv_runner's key is a source line. Subclasses and the closures of a factory share that.
        setup_cache = benchmark._setup_cache
        if "<locals>" in getattr(setup_cache, "__qualname__", "") or _is_inherited(setup_cache):
            owner = getattr(setup_cache, "__self__", None)
            identity = id(setup_cache if owner is None else _get_class(owner))
            key = entry["setup_cache_key"], identity
            entry["setup_cache_key"] += ":" + first_user_names.setdefault(key, benchmark.name)
        entries.append(entry)
    return entries


def _get_class(owner: Any) -> type:
    return owner if isinstance(owner, type) else type(owner)


def _is_inherited(function: Any) -> bool:
    """Return whether `function` is a method whose source is outside the class it is bound to."""
    if not inspect.ismethod(function):
        return False
    cls = _get_class(function.__self__)
    defining_class = function.__module__, function.__qualname__.rpartition(".")[0]
    return defining_class != (cls.__module__, cls.__qualname__)


def _list_methods(module: ModuleType, cls: type) -> Iterator[tuple[Any, Exception | None]]:
    def create_uninitialized() -> Any:
        return object.__new__(cls)

    create_uninitialized.__name__ = cls.__name__
    for name, member in inspect.getmembers(cls):
        if inspect.isfunction(member) or inspect.ismethod(member):
            try:
                benchmark, error = _get_benchmark(name, module, cls, member), None
            except Exception as constructor_error:
                if _is_helper_class(cls, module, constructor_error):
                    return
                # An error that is not the constructor's recurs here, and fails the module.
                benchmark = _get_benchmark(name, module, create_uninitialized, member)
                error = constructor_error
            if benchmark is not None:
                yield benchmark, error


def _is_helper_class(cls: type, module: ModuleType, error: Exception) -> bool:
    """Return whether `cls` needs constructor arguments because other code instantiates it."""
    if not isinstance(error, TypeError) or not _requires_arguments(cls):
        return False
    suite_name = module.__name__.partition(".")[0]
    if cls.__module__.partition(".")[0] != suite_name or type.__subclasses__(cls):
        return True
    if any(hasattr(cls, name) for name in _BENCHMARK_CLASS_ATTRIBUTES):
        return False
    return _is_referenced(cls.__name__, sys.modules[suite_name])


def _requires_arguments(cls: type) -> bool:
    try:
        inspect.signature(cls).bind()
    except (TypeError, ValueError):  # ValueError: a built-in constructor has no signature
        return True
    return issubclass(cls, enum.Enum)


def _is_referenced(class_name: str, suite: ModuleType) -> bool:
    """Return whether the suite's code uses a class, other than to set one of its attributes."""
    for path in (path for root in suite.__path__ for path in Path(root).rglob("*.py")):
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            nodes = list(ast.walk(ast.parse(path.read_bytes())))
            assignments = (n for n in nodes if isinstance(getattr(n, "ctx", None), ast.Store))
            targets = {node.value for node in assignments if isinstance(node, ast.Attribute)}
            for node in nodes:
                names = (getattr(node, field, None) for field in ("id", "attr", "name"))
                if class_name in names and not (node in targets or isinstance(node, ast.ClassDef)):
                    return True
    return False
