"""Decides which cases each round of a comparison measures, and when to stop."""

import contextlib
import itertools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..analysis import sign_test
from ..analysis.verdicts import Evidence, Verdict, compute_bonferroni_alpha
from ..common.errors import BudgetExceededError
from .metrics import ComparedMetric, RoundResult, RoundResults

RoundFunction = Callable[[Sequence[ComparedMetric]], RoundResults]
# Without a budget, all unsettled cases run for this long, and then only those likely to settle.
_DEFAULT_BUDGET_SECONDS = 8.0
_SLOW_CASE_SECONDS = 1.0  # about what asv spends on the fastest case


@dataclass
class RoundScheduler:
    """Runs rounds until each metric has a verdict or the `deadline` (on `clock`) has passed."""

    metrics: list[ComparedMetric]
    familywise_alpha: float
    deadline: float
    clock: Callable[[], float] = time.monotonic

    @property
    def alpha(self) -> float:
        """The false-alarm probability currently allocated to each suspected change."""
        return compute_bonferroni_alpha((m.evidence for m in self.metrics), self.familywise_alpha)

    def run_rounds(self, run_round: RoundFunction, on_progress: Callable[[int, int], None]) -> None:
        """`on_progress` receives the round number and the count of unsettled metrics."""
        default_budget = _DEFAULT_BUDGET_SECONDS if self.deadline == math.inf else math.inf
        soft_deadline, full_round_seconds = self.clock() + default_budget, 0.0
        with contextlib.suppress(BudgetExceededError):
            for round_number in itertools.count(1):
                start_time = self.clock()
                unsettled = self._list_unsettled(is_late=start_time > soft_deadline)
                if not unsettled or start_time >= self.deadline:
                    return
                selected = self._select_for_round(unsettled, full_round_seconds)
                with contextlib.closing(run_round(selected)) as results:
                    end_time = start_time
                    for metric, result in results:
                        previous, end_time = end_time, self.clock()
                        # A sequential batch reports all of one side's time with its first case.
                        metric.seconds += 0 if result.is_sequential else end_time - previous
                        self._add_result(metric, result)
                        on_progress(round_number, len(unsettled))
                if selected is unsettled:
                    full_round_seconds = self.clock() - start_time

    def _list_unsettled(self, is_late: bool) -> list[ComparedMetric]:
        alpha = self.alpha

        def needs_rounds(metric: ComparedMetric) -> bool:
            evidence = metric.evidence
            verdict = evidence.compute_judgement(alpha).verdict
            if verdict is not Verdict.INCONCLUSIVE:
                return not verdict.is_change and metric.disagrees_with_controls
            if evidence.round_count >= sign_test.MAX_ROUNDS:
                return False
            is_slow = metric.seconds > _SLOW_CASE_SECONDS
            is_required = not is_late or metric.disagrees_with_controls
            return is_required or evidence.needs_more_rounds(alpha, is_slow)

        return [m for m in self.metrics if m.is_measurable and needs_rounds(m)]

    def _select_for_round(
        self, unsettled: list[ComparedMetric], round_seconds: float
    ) -> list[ComparedMetric]:
        """Prioritize suspected changes if the budget is too short to confirm one in full rounds."""
        alpha = self.alpha
        if self.deadline - self.clock() > sign_test.get_min_rounds(alpha) * round_seconds:
            return unsettled
        suspects = [metric for metric in unsettled if metric.evidence.is_suspect]
        return [m for m in suspects if m.evidence.needs_more_rounds(alpha)] or unsettled

    def _add_result(self, metric: ComparedMetric, result: RoundResult) -> None:
        is_first = metric.last_result is None and not metric.is_gpu_memory
        metric.add_result(result)
        if is_first and result.pair and result.gpus and metric.benchmark.is_peak_memory:
            evidence = Evidence(metric.evidence.threshold, may_be_exact=True)
            memory = ComparedMetric(metric.benchmark, metric.case, evidence, True, metric.index)
            memory.base_version = metric.base_version
            if metric.is_measurable:  # GPU memory is a second metric of the same rounds
                self.metrics.append(memory)
