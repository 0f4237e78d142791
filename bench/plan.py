"""Which runs to make, and in what order."""

import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from bench.columns import BACK, FLOOR, ON_A_SHARE, PLAIN, SOAKFS
from bench.results import Case, Sample
from bench.workloads import WORKLOADS, PipInstall
from harness.share import SimShare

NO_DELAY = "0ms"
FAST = "1ms"
TYPICAL = "5ms"
DISTANT = "25ms"
RATIONED = "1ms+500iops"


@dataclass(frozen=True)
class Profile:
    latency_ms: float
    iops: int

    @classmethod
    def parse(cls, name: str) -> "Profile":
        match = re.fullmatch(r"(\d+(?:\.\d+)?)ms(?:\+(\d+)iops)?", name)
        if not match:
            raise ValueError(f"{name} is not a share profile such as {TYPICAL} or {RATIONED}")
        return cls(float(match[1]), int(match[2] or 0))


def set_profile(share: SimShare | None, name: str | None) -> None:
    if share and name:
        profile = Profile.parse(name)
        share.set_latency(profile.latency_ms)
        share.set_iops(profile.iops)


@dataclass(frozen=True)
class Trial:
    """What one run is given."""

    sample: Sample  # to fill in
    scratch: Path  # an empty folder on local disk
    timeout: float  # a command that takes this long has failed
    stop_after: float | None  # a baseline that takes this long is stopped, and gives a lower bound
    is_repeat: bool

    @property
    def case(self) -> Case:
        return self.sample.case


@dataclass(frozen=True)
class Step:
    case: Case
    repeats: int
    time_publishing: bool = True  # otherwise the share's latency is lifted once the command ends
    in_full: bool = False  # never stopped early, and never overlapped
    method: Callable[[Trial], None] | None = None  # an experiment's own; by default the case's workload is timed


def matrix(
    wheel_set: str, workloads: list[str], columns: list[str], profiles: list[str], repeats: int, plain_repeats: int
) -> list[Step]:
    """Every workload on every column, and at every profile where the column has a share."""
    steps = []
    for workload, column in itertools.product(workloads, columns):
        runs = plain_repeats if column == PLAIN else repeats
        if column in ON_A_SHARE:
            steps += [Step(Case(wheel_set, workload, column, profile), runs) for profile in profiles]
        else:
            steps.append(Step(Case(wheel_set, workload, column), runs))
    return steps


def absorbing(step: Step) -> Step:
    """Moves a step of soakfs to mode = back, if its workload would otherwise go through."""
    if step.case.column == SOAKFS and WORKLOADS[step.case.workload].needs_back:
        return replace(step, case=replace(step.case, column=BACK))
    return step


def for_targets(installs: list[str], repeats: int, plain_repeats: int) -> list[Step]:
    """Only what the table of targets needs."""
    steps = []
    for install in installs:
        steps += [
            Step(Case("quick", install, FLOOR), repeats),
            Step(Case("quick", install, SOAKFS, FAST), repeats),
            Step(Case("quick", install, SOAKFS, DISTANT), repeats, time_publishing=False),
            Step(Case("quick", install, SOAKFS, RATIONED), repeats, time_publishing=False),
            Step(Case("quick", install, SOAKFS, TYPICAL), repeats),
            Step(Case("quick", install, PLAIN, TYPICAL), plain_repeats),
        ]
    if PipInstall.name in installs:
        steps.append(Step(Case("torch", PipInstall.name, SOAKFS, FAST), 1))
    return steps


def rounds(steps: list[Step]) -> Iterator[tuple[int, list[Step]]]:
    """Interleaves the repeats. Each round starts a workload at another column, so that none is always first."""
    groups = [list(group) for _, group in itertools.groupby(steps, lambda s: (s.case.wheel_set, s.case.workload))]
    for number in range(max((step.repeats for step in steps), default=0)):
        turned = [group[(number + index) % len(group)] for group in groups for index in range(len(group))]
        yield number, [step for step in turned if number < step.repeats]
