"""An experiment is a few named items, each with its runs and its targets, that share one preparation."""

import argparse
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from bench.columns import PLAIN
from bench.measure import attempt
from bench.plan import Step, Trial
from bench.results import Case, Sample, Verdict
from bench.runner import Runner
from bench.verdicts import Target
from bench.wheels import SETS, WheelSet


@dataclass(frozen=True)
class Lab:
    """What the command line chose."""

    options: argparse.Namespace
    runner: Runner

    @property
    def settings(self) -> dict[str, str]:
        return dict(self.options.settings)

    def scaled(self, count: int, least: int = 1) -> int:
        return max(least, round(count * float(self.options.scale)))

    def wheels(self, name: str) -> WheelSet:
        return SETS[name if self.options.scale == 1 else "demo"]

    def repeats(self, usual: int) -> int:
        """For a preset whose items each have a number of their own, unless the command line gives one."""
        return usual if self.options.repeats is None else int(self.options.repeats)

    def step(self, case: Case, method: Callable[[Trial], None], waits: bool = False, in_full: bool = False) -> Step:
        """A run that mostly waits varies little, so it has the plain share's number of repeats."""
        repeats = self.options.plain_repeats if waits or case.column == PLAIN else self.options.repeats
        return Step(case, repeats, in_full=in_full, method=method)


@dataclass(frozen=True)
class Item:
    name: str
    steps: list[Step]
    targets: list[Target]

    def __add__(self, other: "Item") -> "Item":
        return Item(self.name, self.steps + other.steps, self.targets + other.targets)

    def columns(self) -> list[str]:
        return list(dict.fromkeys(step.case.column for step in self.steps))


class Experiment(ABC):
    folder: Path  # on local disk, from `prepare` until the last run

    def __init__(self, lab: Lab) -> None:
        self.lab = lab

    @abstractmethod
    def items(self) -> list[Item]: ...

    @abstractmethod
    def prepare(self) -> None:
        """Is called only if a run is due."""

    def chosen(self, item: Item) -> bool:
        return not self.lab.options.only or item.name in self.lab.options.only

    def steps(self) -> list[Step]:
        columns = self.lab.options.columns
        steps = {step.case: step for item in filter(self.chosen, self.items()) for step in item.steps}
        return [step for case, step in steps.items() if not columns or case.column in columns]

    def stages(self) -> list[list[Step]]:
        """The runs of one stage are interleaved."""
        return [self.steps()]

    def run(self) -> None:
        runner = self.lab.runner
        if not (due := runner.due(self.steps())):
            return
        preparation = Sample(Case("", due[0].case.workload, "preparation"))
        with attempt(preparation, runner.scratch) as self.folder:
            self.prepare()
            for stage in self.stages():
                runner.run(stage)
        if preparation.error:
            runner.add(preparation)

    def summary(self) -> list[str]:
        """Sentences to print after the tables."""
        return []

    def verdicts(self) -> Iterator[Verdict]:
        """Of the chosen items, and of those that an earlier run has left complete."""
        for item in self.items():
            if self.chosen(item) or not self.lab.runner.due(item.steps):
                yield from (target(self.lab.runner.results) for target in item.targets)
