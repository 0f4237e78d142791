"""Works through a plan, and prints each result as it arrives."""

import functools
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from bench import inputs, plan, report
from bench.columns import PEERS, PLAIN, THIS_BUILD, Column
from bench.measure import attempt, measure
from bench.plan import Step, Trial
from bench.results import Results, Sample
from bench.wheels import SETS
from bench.workloads import WORKLOADS

# An install can be on disk in the installer's cache, soakfs's cache, a batch and the share.
_COPIES_ON_DISK = 4


@dataclass(frozen=True)
class Runner:
    columns: dict[str, Column]
    results: Results
    scratch: Path
    timeout: float
    overlap_plain: bool
    limits: dict[str, float]  # a column's runs are stopped at this multiple of soakfs's time

    def due(self, steps: list[Step]) -> list[Step]:
        return [step for step in steps if len(self.results.of(step.case)) < step.repeats]

    def run(self, steps: list[Step]) -> None:
        """Makes the runs that the results do not hold yet."""
        due = [
            [step for step in round_ if len(self.results.of(step.case)) <= number]
            for number, round_ in plan.rounds(steps)
        ]
        self._fetch([step for round_ in due for step in round_ if not step.method])
        for round_ in due:
            together = [step for step in round_ if self._may_overlap(step)]
            # A limit comes from soakfs's time, so a run that has one may have to wait for that.
            for step in sorted(round_, key=lambda step: bool(self._limit(step)) and not self._stop_after(step)):
                if step not in together:
                    self._run_step(step)
            self._run_together(together)

    def add(self, sample: Sample) -> None:
        self.results.add(sample)
        print(report.progress_line(sample), flush=True)

    def _fetch(self, steps: list[Step]) -> None:
        needed = {s for step in steps for s in WORKLOADS[step.case.workload].sets_needed(SETS[step.case.wheel_set])}
        for wheel_set in needed:
            inputs.fetch(wheel_set)
            inputs.require_space(
                self.scratch, _COPIES_ON_DISK * wheel_set.unpacked_bytes(), f"a run of the {wheel_set.name} set"
            )

    def _may_overlap(self, step: Step) -> bool:
        return bool(self.overlap_plain) and step.case.column == PLAIN and not step.in_full and not step.method

    def _run_together(self, steps: list[Step]) -> None:
        if len(steps) < 2:
            for step in steps:
                self._run_step(step)
            return
        print(f"Starting {len(steps)} runs at once, each on a plain share of its own", flush=True)
        # Preparing takes CPU time, so none is timed until all are prepared.
        gate = threading.Barrier(len(steps))
        with ThreadPoolExecutor(len(steps)) as pool:
            for future in [pool.submit(self._run_step, step, gate) for step in steps]:
                future.result()

    def _run_step(self, step: Step, gate: threading.Barrier | None = None) -> None:
        if step.case.column in PEERS and self.results.has_failed(step.case):
            return
        sample = Sample(step.case, overlapped=gate is not None)
        prepared = functools.cache((gate or threading.Barrier(1)).wait)
        try:
            with attempt(sample, self.scratch) as scratch:
                trial = Trial(sample, scratch, self.timeout, self._stop_after(step), bool(self.results.of(step.case)))
                if step.method:
                    step.method(trial)
                else:
                    measure(trial, step, self.columns[step.case.column], prepared)
        finally:
            prepared()
        self.add(sample)

    def _limit(self, step: Step) -> float:
        return 0 if step.in_full else self.limits.get(step.case.column, 0)

    def _stop_after(self, step: Step) -> float | None:
        cases = [replace(step.case, column=column) for column in THIS_BUILD]
        ours = max(self.results.median(case, lambda s: s.published_seconds or s.seconds) or 0 for case in cases)
        return self._limit(step) * ours or None
