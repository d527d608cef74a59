"""The base commit's own suite, for cases whose working-tree version cannot run on the base."""

import filecmp
import itertools
from enum import Enum, auto
from functools import cached_property
from pathlib import Path

from ..common.cases import Benchmark, Case, expand_params
from ..project.builds import Build
from ..project.config import Config
from ..project.git import Repository
from ..runners.asv.data_files import DataFileIndex
from ..runners.asv.discovery import DiscoveredSuite, discover_suite, get_suite_directory
from ..runners.asv.helpers import HelperCodeIndex
from ..runners.asv.listing import CaseListing

_DOCUMENTATION_SUFFIXES = ".md", ".rst"


class BaseVersion(Enum):
    """How the base commit's own suite defines a case."""

    ABSENT = auto()
    SAME = auto()
    EDITED = auto()
    REPLACED = auto()  # it has the benchmark under another name, or with other parameters
    UNKNOWN = auto()  # the suite is not in the repository, or does not import there


def find_suite_path(config: Config, repository: Repository) -> Path | None:
    """Return the suite's directory relative to the repository, or None if it is outside."""
    directory = get_suite_directory(config)
    is_inside = directory.is_relative_to(repository.path)
    return directory.relative_to(repository.path) if is_inside else None


class BaseSuite:
    """Compares the base commit's definition of a case with the working tree's."""

    def __init__(
        self,
        config: Config,
        builds: tuple[Build, Build],
        suite_path: Path | None,
        listing: CaseListing,
        deadline: float,
    ) -> None:
        self._builds, self._suite_path = builds, suite_path
        self._listing, self._deadline = listing, deadline
        self._working_directory = get_suite_directory(config)
        self._directory = builds[0].checkout / (suite_path or "")
        self.config = config.override_settings(benchmark_dir=str(self._directory))
        self._helpers = HelperCodeIndex(self._directory), HelperCodeIndex(self._working_directory)
        outputs = [*config.output_directories, config.path.resolve()]
        root = self._working_directory.resolve()
        self._excluded = [path.relative_to(root) for path in outputs if path.is_relative_to(root)]

    def classify_case(self, benchmark: Benchmark, case: Case) -> BaseVersion:
        if not self._has_suite(self._builds[0]):
            is_introduced = self._has_suite(self._builds[1])
            return BaseVersion.ABSENT if is_introduced else BaseVersion.UNKNOWN
        base = self._suite.benchmarks.get(benchmark.name)
        if base is None:
            return self._classify_missing_benchmark(benchmark)
        base_cases = set(expand_params(base.params))
        if case not in base_cases:
            is_extended = base_cases <= set(self._listing.cases[benchmark.name])
            return BaseVersion.ABSENT if is_extended else BaseVersion.REPLACED
        if base.module != benchmark.module or bool(base.cache_key) != bool(benchmark.cache_key):
            return BaseVersion.REPLACED
        code = [helpers.find_code(benchmark) for helpers in self._helpers]
        texts = [*code[1], *itertools.chain(*benchmark.params)]
        is_same = code[0] == code[1] and base.unit == benchmark.unit and self._has_same_data(texts)
        return BaseVersion.SAME if is_same else BaseVersion.EDITED

    def _classify_missing_benchmark(self, benchmark: Benchmark) -> BaseVersion:
        if any(f"{benchmark.module}.".startswith(f"{m}.") for m in self._suite.broken_modules):
            return BaseVersion.UNKNOWN
        function_name = benchmark.name.rpartition(".")[2]
        is_moved = any(
            base.module == benchmark.module
            or base.version == benchmark.version
            or name.rpartition(".")[2] == function_name
            for name, base in self._suite.benchmarks.items()
            if name not in self._listing.benchmarks
        )
        return BaseVersion.REPLACED if is_moved else BaseVersion.ABSENT

    def _has_suite(self, build: Build) -> bool:
        path = self._suite_path
        return path is not None and (build.checkout / path / "__init__.py").is_file()

    @cached_property
    def _suite(self) -> DiscoveredSuite:
        build, names = self._builds[0], self._listing.exact_names
        return discover_suite(self.config, build, names, self._deadline)

    @cached_property
    def _data_files(self) -> list[DataFileIndex]:
        directories = self._directory.resolve(), self._working_directory.resolve()
        return [DataFileIndex(d, [d / path for path in self._excluded]) for d in directories]

    def _has_same_data(self, code: list[str]) -> bool:
        """Compare the data files that `code` names, which may be new, and all of the base's."""
        digests = {files.compute_digest(code) for files in self._data_files}
        return len(digests) == 1 and self._are_base_files_unchanged

    @cached_property
    def _are_base_files_unchanged(self) -> bool:
        names = [
            str(path)
            for path in self._data_files[0].paths
            if path.suffix not in _DOCUMENTATION_SUFFIXES and (self._directory / path).is_file()
        ]
        return filecmp.cmpfiles(self._directory, self._working_directory, names, False)[0] == names
