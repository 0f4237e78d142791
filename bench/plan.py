"""Which runs to make, and in what order."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from bench.columns import ON_A_SHARE, PLAIN, SOAKFS
from bench.results import Case
from bench.workloads import PipInstall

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


@dataclass(frozen=True)
class Step:
    case: Case
    repeats: int
    time_publishing: bool = True  # otherwise the share's latency is lifted once the command ends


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


def for_targets(installs: list[str], floor: str | None, repeats: int, plain_repeats: int) -> list[Step]:
    """Only what the table of targets needs."""
    steps = []
    for install in installs:
        if floor:
            steps.append(Step(Case("quick", install, floor), repeats))
        steps += [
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
