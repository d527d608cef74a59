"""The locking, health-check and retry policy of `run`, `compare` and `profile`."""

import contextlib
import logging
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from ..common.cases import Benchmark, Case
from ..common.errors import DeviceLostError, WorkError, WorkTimeoutError
from ..common.files import check_disk_space
from .context import MeasurementContext
from .gpu_monitor import GpuMonitor
from .gpus import are_gpus_healthy
from .plan import CaseKey

logger = logging.getLogger(__name__)
T = TypeVar("T")

# Only consecutive errors fail a case, so that a transient error cannot hide a regression.
_MAX_ERROR_ATTEMPTS, _MAX_DISTURBANCE_RETRIES = 3, 3
_CHECK_VALID_SECONDS = 5  # a passed GPU check covers further skips, until a case uses the GPU
_SLOW_STARTUP_SECONDS = 0.2  # worth saving by sharing a process; a fork takes a few milliseconds


class _CoresSharedError(Exception):
    """A case that uses no GPU ran on cores that another process was also using."""


class CaseRunner:
    """Holds a slot's GPU and core locks, checks each result, and decides on retries."""

    def __init__(self, context: MeasurementContext, monitor: GpuMonitor) -> None:
        self._slot, self._locks, self.monitor = context.slot, context.locks, monitor
        self._checked: set[tuple[str, str]] = set()  # (benchmark name, error or skip reason)
        self._last_gpu_benchmark, self._check_expiry = "", 0.0

    @contextlib.contextmanager
    def hold_locks(self, workload: str) -> Iterator[None]:
        """Lock the GPUs and cores. Cores may be shared while all of `workload` has used a GPU."""
        with self._locks.lock_for_measurement(workload) as lease:
            self._workload, self._lease = workload, lease
            yield

    def run_with_locks(self, workload: str, measure: Callable[[], T]) -> T:
        """Call `measure` under the locks, and again if `require_cores` aborts it."""
        while True:  # at most twice, since the second lease has exclusive cores
            with contextlib.suppress(_CoresSharedError), self.hold_locks(workload):
                return measure()
            logger.info(f"restarting {workload} with exclusive use of the cores")

    @property
    def has_required_cores(self) -> bool:
        """False if a case used no GPU while the cores were shared, which voids its result."""
        return self._lease.is_exclusive or not self._locks.needs_cores(self._workload)

    def require_cores(self) -> None:
        if not self.has_required_cores:
            raise _CoresSharedError

    def share_cores(self) -> None:
        """Downgrade the core lock to a shared one if every case so far has used a GPU."""
        if self._slot.machine.gpus and not self._locks.needs_cores(self._workload):
            self._lease.share_cores()

    def check_results(
        self, benchmark: Benchmark, case: Case, results: Sequence[object], gpus: Set[str]
    ) -> None:
        """Check the host after a case ran on `gpus`, and record whether the workload needs cores.

        Each of `results` is a WorkError, a skip reason (str) or a measurement. A failed GPU raises
        DeviceLostError, a full disk OSError, and another slot's GPU in `gpus` WorkError.
        """
        for result in results:
            if isinstance(result, WorkError):
                check_disk_space(Path(tempfile.gettempdir()), result)
                self._check_gpus(benchmark, result.reason, suspect=(benchmark.name, case))
            # Suites skip if they find no GPU, and a stored skip is never retried.
            elif isinstance(result, str) and time.monotonic() > self._check_expiry:
                self._check_gpus(benchmark, result, suspect=None)
        if not any(isinstance(result, WorkError | str) for result in results):
            if gpus:
                self._last_gpu_benchmark, self._check_expiry = benchmark.name, 0.0
            self._locks.record_gpu_use(self._workload, used_gpu=bool(gpus))
        if self._slot.is_confined and (foreign_gpus := gpus - set(self._slot.machine.gpus)):
            raise WorkError(
                f"it used {min(foreign_gpus)}, which is another job's; "
                'leave CUDA_VISIBLE_DEVICES alone, or set "gpus_per_job"'
            )

    def _check_gpus(self, benchmark: Benchmark, reason: str, suspect: CaseKey | None) -> None:
        """Creating a CUDA context is slow, so each `reason` of a benchmark is checked once."""
        if (gpus := self._slot.machine.gpus) and (benchmark.name, reason) not in self._checked:
            self._checked.add((benchmark.name, reason))
            if not are_gpus_healthy(gpus):
                raise DeviceLostError(suspect, self._last_gpu_benchmark)
            self._check_expiry = time.monotonic() + _CHECK_VALID_SECONDS

    def retry_errors(self, attempt: Callable[[], T]) -> tuple[T | WorkError, WorkError | None]:
        """Return the result of `attempt`, and its last error if any. A timeout is not retried."""
        errors: list[WorkError] = []
        for _ in range(_MAX_ERROR_ATTEMPTS):
            try:
                return attempt(), errors[-1] if errors else None
            except WorkError as error:
                errors.append(error)
                if isinstance(error, WorkTimeoutError):
                    break
        return errors[-1], errors[-1]

    def wait_for_retry(
        self, retry_count: int, gpus: Set[str], stop_workers: Callable[[], None] = lambda: None
    ) -> bool:
        """Wait for a disturbance of `gpus` to end, and return whether to measure again."""
        if retry_count >= _MAX_DISTURBANCE_RETRIES:
            return False
        stop_workers()
        logger.info("the GPU was disturbed; waiting to repeat the measurement")
        return self.monitor.wait_until_undisturbed(gpus)


@dataclass
class SharingCheck:
    """Decides whether a timing may share a process, by comparison with its isolated values."""

    tolerance: float  # a fraction of the isolated value
    isolated_values: Sequence[float] = ()  # the latest, one for each side
    has_slow_startup: bool = False
    has_failed: bool = False

    @property
    def is_allowed(self) -> bool:
        return self.has_slow_startup and not self.has_failed

    def record_isolated(
        self, values: Sequence[float], startup_seconds: float, uses_gpu: bool
    ) -> None:
        """`startup_seconds` runs from the fork to the end of the first `setup`."""
        self.isolated_values = values
        self.has_slow_startup = uses_gpu or startup_seconds >= _SLOW_STARTUP_SECONDS

    def verify_shared(self, values: Sequence[float] | None) -> bool:
        """Return whether `values` may be used. None is a failure or a skip. A mismatch is final."""
        self.has_failed |= values is None or any(
            abs(shared - isolated) > self.tolerance * isolated
            for shared, isolated in zip(values, self.isolated_values, strict=True)
        )
        return not self.has_failed
