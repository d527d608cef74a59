"""Lists the suite's benchmarks by importing its modules against a build."""

import contextlib
import logging
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...common.cases import Benchmark
from ...common.errors import InputError, WorkError
from ...project.attributes import apply_attributes
from ...project.builds import Build
from ...project.config import Config
from .processes import ProbeProcess

logger = logging.getLogger(__name__)
# In seconds. A short benchmark timeout should not fail a slow import.
MIN_IMPORT_TIMEOUT = 60


@dataclass
class DiscoveredSuite:
    """The benchmarks found at one commit, and the modules that failed to import there."""

    commit: str
    benchmarks: dict[str, Benchmark] = field(default_factory=dict)
    broken_modules: dict[str, WorkError] = field(default_factory=dict)
    environment_packages: frozenset[str] = frozenset()


def get_suite_directory(config: Config) -> Path:
    """Return `benchmark_dir`. A symlink is not resolved, since its name is the package name."""
    directory = Path(os.path.normpath(config.path.parent.resolve() / config["benchmark_dir"]))
    if not (directory / "__init__.py").is_file():
        message = f'"benchmark_dir" must be a directory with an __init__.py: {directory}'
        raise config.create_error(message)
    return directory


def create_no_match_error(config: Config, patterns: Sequence[str]) -> InputError:
    if patterns:
        return InputError(f"no benchmark matches -b {' '.join(patterns)}")
    return InputError(f"{get_suite_directory(config)}: has no benchmarks")


def discover_suite(
    config: Config, build: Build, names: Sequence[str] = (), deadline: float = math.inf
) -> DiscoveredSuite:
    """Import the suite module by module, so that an error, crash or timeout affects only one."""

    def is_selected(module: str) -> bool:
        """If `names` holds benchmark names, import only the modules that are a prefix of one."""
        return not names or any(name.startswith(f"{module.partition('.')[2]}.") for name in names)

    directory, suite = get_suite_directory(config), DiscoveredSuite(build.variables["ASV_COMMIT"])
    suite.environment_packages = build.environment_packages
    timeout = max(config["default_benchmark_timeout"], MIN_IMPORT_TIMEOUT)
    logger.info("discovering the benchmarks in %s at commit %.8s", directory, suite.commit)
    modules = [directory.name]
    while modules:
        with contextlib.closing(ProbeProcess(build, directory, deadline=deadline)) as probe:
            try:
                with probe.fork_worker():
                    while modules:
                        reply = probe.send_request("discover", timeout, module=modules[0])
                        for entry in reply["benchmarks"]:
                            benchmark = Benchmark.from_discovery(modules[0], entry)
                            suite.benchmarks[benchmark.name] = benchmark
                        modules[:1] = filter(is_selected, reply["modules"])
            except WorkError as error:
                suite.broken_modules[modules.pop(0)] = error
    suite.benchmarks = apply_attributes(config, suite.benchmarks)
    return suite
