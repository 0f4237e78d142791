"""Works through a plan, and prints each result as it arrives."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from bench import inputs, plan, report
from bench.columns import PLAIN, SOAKFS, Column
from bench.measure import measure
from bench.plan import Step
from bench.results import Results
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
    plain_limit: float

    def run(self, steps: list[Step]) -> None:
        """Makes the runs that the results do not hold yet."""
        due = [
            [step for step in round_ if len(self.results.of(step.case)) <= number]
            for number, round_ in plan.rounds(steps)
        ]
        self._fetch([step for round_ in due for step in round_])
        for round_ in due:
            # The plain share's limit comes from soakfs's time, so it has to wait for that.
            held = [step for step in round_ if step.case.column == PLAIN and (self.overlap_plain or self.plain_limit)]
            for step in round_:
                if step not in held:
                    self._run_step(step)
            self._run_held(held)

    def _fetch(self, steps: list[Step]) -> None:
        needed = {s for step in steps for s in WORKLOADS[step.case.workload].sets_needed(SETS[step.case.wheel_set])}
        for wheel_set in needed:
            inputs.fetch(wheel_set)
            inputs.require_space(
                self.scratch, _COPIES_ON_DISK * wheel_set.unpacked_bytes(), f"a run of the {wheel_set.name} set"
            )

    def _run_held(self, steps: list[Step]) -> None:
        if not self.overlap_plain or len(steps) < 2:
            for step in steps:
                self._run_step(step)
            return
        print(f"Starting {len(steps)} runs at once, each on a plain share of its own", flush=True)
        with ThreadPoolExecutor(len(steps)) as pool:
            for future in [pool.submit(self._run_step, step, overlapped=True) for step in steps]:
                future.result()

    def _run_step(self, step: Step, overlapped: bool = False) -> None:
        sample = measure(step, self.columns[step.case.column], self.scratch, self.timeout, self._stop_after(step))
        sample.overlapped = overlapped
        self.results.add(sample)
        print(report.progress_line(sample), flush=True)

    def _stop_after(self, step: Step) -> float | None:
        if step.case.column != PLAIN or not self.plain_limit:
            return None
        published = self.results.median(replace(step.case, column=SOAKFS), lambda sample: sample.published_seconds)
        return published and self.plain_limit * published
