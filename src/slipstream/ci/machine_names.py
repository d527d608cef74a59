"""Names a job's machine after its runner labels, so that a pool of CPU models has one history."""

import tempfile
from pathlib import Path

from ..common.text import print_escaped
from ..github import runner_labels
from ..measure.slots import find_local_slots
from ..project.config import Config
from ..project.origin import Clone
from ..store.branch import ResultsBranch
from ..store.renames import find_renames


def select_machine_name(config: Config) -> str | None:
    """Return the value of `-m` for this job, or None to name the machine as `run` does.

    The candidates are asv's machine file, the runner's labels with the GPU model, and the
    hardware name. The first that has a directory in `results_dir` is used, or else the first.
    """
    if not runner_labels.has_current_runner():
        return None
    machine, *others = (slot.machine for slot in find_local_slots(config, None))
    if any(other.name != machine.name for other in others):
        return None  # each GPU model of this host is a machine, and `-m` can name only one
    results = config.get_directory("results_dir")
    renames = find_renames(results)
    runner_name = runner_labels.format_runner_name(runner_labels.get_current_runner())
    pool_name = "-".join(filter(None, [runner_name, machine.gpu_kind]))
    pool_name, hardware_name = (renames.get(name, name) for name in (pool_name, machine.kind))
    asv_name = None if machine.name == hardware_name else machine.name
    candidates = list(filter(None, [asv_name, pool_name, hardware_name]))
    name = next((name for name in candidates if (results / name).exists()), candidates[0])
    if name == machine.kind:
        print_escaped(
            f"Continuing the history of {name}. If this runner's CPU model varies between jobs, "
            f"rename that machine to {pool_name}."
        )
    return None if name == asv_name else name


def select_name_from_branch(config: Config) -> str | None:
    """As `select_machine_name`, for a job that has fetched the results branch but not pulled it."""
    with tempfile.TemporaryDirectory() as results:
        ResultsBranch(Clone(config.path.parent)).extract_machine_files(Path(results))
        return select_machine_name(config.override_settings(results_dir=results))
