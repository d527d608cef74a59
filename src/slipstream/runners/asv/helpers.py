"""Finds the suite's code that a benchmark can reach, since asv's version covers only its source.

References are followed statically, by name. Comments, docstrings, formatting, other benchmarks
and attributes that nothing reads, such as `params`, do not affect the digest.
"""

import ast
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ...common.cases import Benchmark
from ...common.files import compute_digest

# The runner reads these, whether or not the suite references them.
_IMPLICIT_NAMES = {"setup", "setUp", "teardown", "tearDown", "setup_cache", "timer"}
_IMPLICIT_NAMES |= {"synchronize", "cold_cache"}
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_ALWAYS = ""  # the required name of a statement that is reachable from every benchmark


class _Statement(NamedTuple):
    """A statement, which is reachable once all of `required_names` have been referenced."""

    text: str
    required_names: tuple[str, ...]
    references: frozenset[str]  # "name" for a name; "name" and ".name" for an attribute


class _ParsedModule(NamedTuple):
    """The statements of one file, and the suite's files that it imports."""

    statements: dict[str, list[_Statement]]  # by each of their required names
    imports: set[Path]


class HelperCodeIndex:
    """Parses the suite's modules on demand, and finds the code that each benchmark depends on."""

    def __init__(self, suite_directory: Path) -> None:
        self._suite_directory, self._get_module = suite_directory, cache(self._parse_module)

    def compute_digest(self, benchmark: Benchmark) -> str:
        return compute_digest(sorted(self.find_code(benchmark)))

    def find_code(self, benchmark: Benchmark) -> set[str]:
        """Return the text of each statement that `benchmark` can reach."""
        modules = list(map(self._get_module, self._find_imported_files(benchmark.module)))
        # A parameter may be a helper, or the name of one.
        words = re.findall(r"\w+", " ".join(map(" ".join, benchmark.params)))
        words += [*benchmark.name.split(".")[-2:], *_IMPLICIT_NAMES]
        pending = {_ALWAYS, *words, *(f".{word}" for word in words)}
        referenced, reached = set[str](), set[str]()
        while pending:
            referenced.add(word := pending.pop())
            for statement in (s for module in modules for s in module.statements.get(word, ())):
                if referenced.issuperset(statement.required_names):
                    reached.add(statement.text)
                    pending |= statement.references - referenced
        return reached

    def _find_imported_files(self, module: str) -> set[Path]:
        paths, pending = set[Path](), self._resolve_module(self._suite_directory.parent, module)
        while pending:
            paths.add(path := pending.pop())
            pending |= self._get_module(path).imports - paths
        return paths

    def _resolve_module(self, directory: Path, module: str) -> set[Path]:
        """Return the suite's files that importing `module` from `directory` executes."""
        parts = module.split(".")
        stems = [directory.joinpath(*parts[:end]) for end in range(1, len(parts) + 1)]
        paths = (path for stem in stems for path in (Path(f"{stem}.py"), stem / "__init__.py"))
        return {p for p in paths if p.is_relative_to(self._suite_directory) and p.is_file()}

    def _parse_module(self, path: Path) -> _ParsedModule:
        source, module = path.read_bytes(), _ParsedModule(defaultdict(list), set())
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(source)
            module.imports.update(*(self._resolve_import(path, node) for node in ast.walk(tree)))
            _remove_docstrings(tree)
            statements = [s for node in tree.body for s in _split_statement(node, owner=None)]
        except (SyntaxError, ValueError, RecursionError):  # it may be for a newer Python
            statements = [_Statement(repr(source), (_ALWAYS,), frozenset())]
        for statement in statements:
            for name in statement.required_names:
                module.statements[name].append(statement)
        return module

    def _resolve_import(self, path: Path, node: ast.AST) -> set[Path]:
        if not isinstance(node, ast.Import | ast.ImportFrom):
            return set()
        package, level = getattr(node, "module", None), getattr(node, "level", 0)
        # Some suites put their directory on sys.path.
        search_path = self._suite_directory.parent, self._suite_directory, path.parent
        directories = path.parents[level - 1 : level] or search_path
        names = [f"{package}.{alias.name}" if package else alias.name for alias in node.names]
        return {file for d in directories for n in names for file in self._resolve_module(d, n)}


def _remove_docstrings(tree: ast.Module) -> None:
    for node in ast.walk(tree):
        if isinstance(node, (ast.Module, *_DEFINITIONS)) and ast.get_docstring(node) is not None:
            del node.body[0]


def _split_statement(node: ast.stmt, owner: str | None) -> Iterator[_Statement]:
    """Split `node` into separately reachable statements. `owner` is its enclosing class, if any."""

    def create_statement(part: ast.stmt, *required_names: str) -> _Statement:
        if owner:
            is_implicit = required_names[0] == _ALWAYS or required_names[0].startswith("__")
            required_names = (owner,) if is_implicit else (owner, f".{required_names[0]}")
        # In a class's body, a bare name may be another of its members.
        is_class_scope = bool(owner) and not isinstance(part, _DEFINITIONS)
        references = _find_references(part, as_attributes=is_class_scope)
        return _Statement(f"{owner}: {ast.unparse(part)}", required_names, references)

    if isinstance(node, ast.ClassDef) and not owner:
        body, node.body = node.body, []
        yield create_statement(node, node.name)
        for member in body:
            yield from _split_statement(member, node.name)
    elif isinstance(node, _DEFINITIONS):
        # A decorator may register the function, which makes it reachable through the decorator.
        is_benchmark = re.match(r"(?i)time|mem|peakmem|track", node.name)
        is_registered = node.decorator_list and not owner and not is_benchmark
        yield create_statement(node, node.name)
        for decorator in node.decorator_list if is_registered else ():
            for name in _get_root_names(decorator):
                yield create_statement(node, name)
    elif isinstance(node, ast.Import | ast.ImportFrom):
        for alias in list(node.names):
            node.names = [alias]
            yield create_statement(node, alias.asname or alias.name.partition(".")[0])
    elif not isinstance(node, ast.Pass) and not _is_main_guard(node):
        for required_names in list(_find_assigned_names(node)) or [(_ALWAYS,)]:
            yield create_statement(node, *required_names)


def _find_assigned_names(statement: ast.stmt) -> Iterator[tuple[str, ...]]:
    """Yield what an assignment binds: a name, or a name and its attribute."""
    if not isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
        return
    for node in ast.walk(statement):
        if isinstance(getattr(node, "ctx", None), ast.Store):
            if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
                yield node.value.id, f".{node.attr}"
            elif isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
                yield from ((name,) for name in _get_root_names(node))


def _get_root_names(node: ast.AST) -> list[str]:
    """Return the name that `a`, `a.b[0]` or `a.b(c)` begins with, if there is one."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return [node.id] if isinstance(node, ast.Name) else []


def _is_main_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"


def _find_references(statement: ast.stmt, *, as_attributes: bool) -> frozenset[str]:
    names, attributes = set[str](), set[str]()
    for node in ast.walk(statement):
        if isinstance(node, ast.Name):
            (attributes if as_attributes else names).add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.name)
        elif isinstance(node, ast.Attribute):
            attributes.add(node.attr)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            attributes.update(re.findall(r"\w+", node.value))  # for getattr, and for timeraw
    return frozenset({*names, *attributes, *(f".{name}" for name in attributes)})
