"""A researcher's week after the first install. The steps of one column follow each other on one share."""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from bench import everyday, guest, process
from bench.columns import LOCAL, PLAIN, SOAKFS
from bench.experiment import Experiment, Item, Lab
from bench.node import Node, new_node
from bench.plan import FAST, NO_DELAY, Step, Trial
from bench.results import Case, Sample
from bench.verdicts import AT_LEAST, AT_MOST, Target, ratio, round_trips, seconds
from bench.wheels import SETS
from bench.workloads import Site
from harness.paths import REPOSITORY, build_dir, work_dir

_AGE = 61  # longer than package_ttl, and than the share's client keeps anything
_REQUESTS = "FUSE requests"


@dataclass(frozen=True)
class Machine:
    site: Site
    node: Node | None = None
    has_soakfs: bool = False


def _case(name: str, column: str) -> Case:
    return Case("", name, column, None if column == LOCAL else FAST)


class Week(Experiment):
    name = "week"

    def items(self) -> list[Item]:
        steps = [
            Step(_case(self.name, column), self.lab.repeats(1), method=self._live, in_full=True)
            for column in (LOCAL, PLAIN, SOAKFS)
        ]
        tasks = everyday.tasks(Site(Path(), Path(), self.lab.wheels("quick")), everyday.Programs())
        return [Item(self.name, steps, [target for task in tasks for target in self._targets(task.name)])]

    def _targets(self, name: str) -> Iterator[Target]:
        local, plain, ours = (_case(name, column) for column in (LOCAL, PLAIN, SOAKFS))
        faster = {"rm-venv": 10, "new-venv": 10, "du": 5, "git-status": 2}
        near_local = {
            "new-venv": 4,
            "warm-import": 1.15,
            "idle-import": 1.25,
            "four-imports": 1.25,
            "other-node-import": 1.3,
        }
        if name in faster:
            yield ratio(name, "times faster than the share", seconds(plain), seconds(ours), AT_LEAST, faster[name])
        else:
            yield ratio(name, "times the share's seconds", seconds(ours), seconds(plain), AT_MOST, 1.1)
        yield ratio(name, "times the share's round trips", round_trips(ours), round_trips(plain), AT_MOST, 1.5)
        if name in near_local:
            yield ratio(name, "times local disk", seconds(ours), seconds(local), AT_MOST, near_local[name])

    def prepare(self) -> None:
        self._programs = everyday.fetch(self.lab.wheels("quick"))

    def _machine(self, trial: Trial, name: str, stack: contextlib.ExitStack) -> Machine:
        backing, wheel_set = trial.scratch / "backing", self.lab.wheels("quick")
        if trial.case.column == LOCAL:
            return Machine(Site(backing, trial.scratch / "local", wheel_set))
        node = stack.enter_context(new_node(trial.scratch / name, backing, self.lab.settings))
        if trial.case.column == SOAKFS:
            node.soakfs.start()
        return Machine(node.site(wheel_set), node, trial.case.column == SOAKFS)

    def _live(self, trial: Trial) -> None:
        with contextlib.ExitStack() as stack:
            first, second = (self._machine(trial, name, stack) for name in ("first", "second"))
            everyday.move_in(first.site, trial.scratch / "backing")
            self._settle(first, trial)
            if first.node:
                time.sleep(self.lab.scaled(_AGE))
            trial.sample.seconds = 0
            for task in everyday.tasks(first.site, self._programs):
                sample = self._time(trial, task, second if task.on_second_node else first)
                trial.sample.seconds += sample.seconds or 0
                self.lab.runner.add(sample)
            everyday.check(replace(first.site, root=trial.scratch / "backing"))

    def _settle(self, machine: Machine, trial: Trial) -> None:
        if machine.node:
            machine.node.set_profile(NO_DELAY)
            if machine.has_soakfs:
                machine.node.soakfs.flush(timeout=trial.timeout)
            machine.node.share.await_quiet(
                everyday.PACKING_PAUSE if machine.has_soakfs else everyday.PAUSE, trial.timeout
            )

    def _time(self, trial: Trial, task: everyday.Task, machine: Machine) -> Sample:
        """Round trips count until the share is quiet, so that work in the background is never free."""
        sample, node = Sample(_case(task.name, trial.case.column)), machine.node
        if node and machine.has_soakfs and task.frozen:
            node.soakfs.run("warm", machine.site.project / task.frozen, "--frozen", timeout=trial.timeout)
            self._settle(machine, trial)
        before = node.soakfs.status()["requests"] if node and machine.has_soakfs else 0
        if node:
            node.set_profile(trial.case.profile)
            node.share.reset_counts()
        sample.seconds = machine.site.run(task.command, trial.timeout).seconds
        if node and machine.has_soakfs:
            sample.figures[_REQUESTS] = node.soakfs.status()["requests"] - before
        self._settle(machine, trial)
        if node:
            sample.round_trips_by_kind = {kind: count for kind, count in node.share.counts().items() if count}
            sample.round_trips = sum(sample.round_trips_by_kind.values())
        return sample


class OldKernel(Experiment):
    """Counts on Linux 6.1, over the kernel's NFS, with the demo set. A guest's seconds say little, and are left out."""

    name = "linux-6.1"
    _LIMIT = 1200

    def _case(self, task: str, column: str) -> Case:
        return Case("", f"{self.name}-{task}", column, "NFSv3")

    def items(self) -> list[Item]:
        steps = [
            Step(self._case("week", column), self.lab.repeats(1), method=self._count, in_full=True)
            for column in (PLAIN, SOAKFS)
        ]
        pairs = [[self._case(task, column) for column in (SOAKFS, PLAIN)] for task in guest.TASKS]
        what = "times the share's round trips"
        targets = [ratio(a.workload, what, round_trips(a), round_trips(b), AT_MOST, 1.5) for a, b in pairs]
        return [Item(self.name, steps, targets)]

    def prepare(self) -> None:
        everyday.fetch(SETS["demo"])

    def _count(self, trial: Trial) -> None:
        variables = [f"PYTHONPATH={REPOSITORY}:{REPOSITORY}/tests", f"SOAKFS_BUILD={build_dir()}"]
        program = ["env", *variables, f"SOAKFS_WORK={work_dir()}", "python3", "-B", "-m", "bench.guest"]
        command = ["python3", "-B", "-m", "nfs.guest", f"--timeout={self._LIMIT}", "--", *program, trial.case.column]
        output = process.run(command, REPOSITORY / "tests", dict(os.environ), 2 * self._LIMIT).output
        trial.sample.round_trips = 0
        for task, trips, requests in re.findall(r"^counted (\S+) (\d+) (\d+)", output, re.MULTILINE):
            figures = {_REQUESTS: float(requests)} if trial.case.column == SOAKFS else {}
            self.lab.runner.add(Sample(self._case(task, trial.case.column), round_trips=int(trips), figures=figures))
            trial.sample.round_trips += int(trips)


def experiments(lab: Lab) -> list[Experiment]:
    return [Week(lab), OldKernel(lab)]
