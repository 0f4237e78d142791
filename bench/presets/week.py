"""A researcher's week after the first install. The steps of one column follow each other on one share."""

import contextlib
import random
import shutil
import sqlite3
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from bench import checks, inputs, load
from bench.columns import LOCAL, PLAIN, SOAKFS
from bench.experiment import Experiment, Item, Lab
from bench.node import Node, new_node
from bench.plan import FAST, NO_DELAY, Step, Trial
from bench.process import BenchError, Command
from bench.results import Case, Sample
from bench.verdicts import AT_LEAST, AT_MOST, Target, ratio, round_trips, seconds
from bench.workloads import Site, UvSync
from harness import tools

_SOURCE_FILES = 1500
_DATA_FILES, _DATA_SIZE, _READERS = 2000, 6144, 1
_COMMITS = 50
_AGE = 61  # longer than package_ttl, and than the share's client keeps anything
_PAUSE = 2  # longer than ttl
_PACKING_PAUSE = 4.5  # longer than soakfs waits before it packs a tree
_REQUESTS = "FUSE requests"
_GIT = ["git", "-c", "user.name=bench", "-c", "user.email=", "-c", "gc.auto=0"]
_FOUR_AT_ONCE = 'for _ in 1 2 3 4; do "$@" & jobs="$jobs $!"; done; for job in $jobs; do wait "$job"; done'
_TEST_FILES = 40
_COMMIT_ROWS = f"""
import sqlite3
runs = sqlite3.connect("runs.db", isolation_level=None)
for number in range({_COMMITS}):
    runs.execute("insert into runs values (?)", (number,))
"""


class Task(NamedTuple):
    name: str
    command: Command
    on_second_node: bool = False
    frozen: str = ""  # a folder that soakfs is told beforehand will not change


@dataclass(frozen=True)
class Machine:
    site: Site
    node: Node | None = None
    has_soakfs: bool = False


def _tasks(site: Site) -> Iterator[Task]:
    """Paths are relative to the project, so that they hold on either node."""
    uv, package = tools.uv(), site.wheel_set.modules.split(",")[0]
    start: Command = [".venv/bin/python", "-c", f"import {site.wheel_set.modules}"]
    epoch: Command = ["env", "-C", "data", *load.command(load.read_all, _DATA_FILES, _DATA_SIZE, _READERS)]
    yield Task("idle-sync", [uv, "sync", "--frozen"])
    yield Task("idle-import", start)
    yield Task("warm-import", start)
    yield Task("four-imports", ["sh", "-ec", _FOUR_AT_ONCE, "sh", *start])
    yield Task("pytest", [".venv/bin/python", "-m", "pytest", "-q", "checks"])
    yield Task("git-status", [*_GIT, "-C", "source", "status", "--porcelain"])
    yield Task("grep", ["grep", "-r", "--count", "--exclude-dir=.git", "import", "source"])
    yield Task("rsync", ["rsync", "-a", "--exclude=.git", "source/", site.local / "copy"])
    yield Task("du", ["du", "-s", "../other/.venv"])
    yield Task("uninstall", [uv, "pip", "uninstall", "--python", ".venv", package])
    yield Task("add", [uv, "sync", "--frozen"])
    yield Task("reinstall", [uv, "sync", "--frozen", "--reinstall-package", package])
    yield Task("rm-venv", ["rm", "-rf", "../old/.venv"])
    yield Task("new-venv", [uv, "sync", "--frozen", "--project", "../old"])
    yield Task("local-venv", ["env", f"UV_PROJECT_ENVIRONMENT={site.local}/venv", uv, "sync", "--frozen"])
    yield Task("sqlite", [tools.python(), "-I", "-c", _COMMIT_ROWS])
    yield Task("first-epoch", epoch)
    yield Task("next-epoch", epoch)
    yield Task("frozen-epoch", epoch, frozen="data")
    yield Task("other-node-import", start, on_second_node=True)
    yield Task("other-node-du", ["du", "-s", "../other/.venv"], on_second_node=True)


def _write_source(folder: Path) -> None:
    generator = random.Random(0)
    for number in range(_SOURCE_FILES):
        path = folder / f"package{number // 150}/part{number // 10}/module{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("import os\n" * generator.randrange(1, 1000))


def _move_in(site: Site, on_share: Path) -> None:
    """Three projects whose venvs are hard links into one uv cache, a git checkout, a dataset and a database."""
    site.make_folders()
    UvSync().prepare(site)
    for name in "other", "old":
        shutil.copytree(site.project, site.home / name)
    for name in "project", "other", "old":
        site.run([tools.uv(), "sync", "--frozen", "--project", site.home / name])
    site.run([site.python, "-c", f"import {site.wheel_set.modules}"])
    _write_source(site.project / "source")
    for words in ["init"], ["add", "--all"], ["commit", "--quiet", "--message=Add the source"]:
        site.run([*_GIT, "-C", "source", *words])
    site.run(["rsync", "-a", "--exclude=.git", "source/", site.local / "copy"])
    (site.project / "checks").mkdir()
    for number in range(_TEST_FILES):
        (site.project / f"checks/test_{number}.py").write_text("def test_sum():\n    assert sum([1, 2]) == 3\n")
    # Another node has made the dataset, so that no client has its pages.
    (data := on_share / "home/project/data").mkdir()
    site.run(["env", "-C", data, *load.command(load.create, _DATA_FILES, _DATA_SIZE)])
    with contextlib.closing(sqlite3.connect(site.project / "runs.db")) as runs:
        runs.execute("create table runs (number)")
    # Git reads again the files that are as new as its index, and then writes a newer one.
    time.sleep(_PAUSE)
    site.run([*_GIT, "-C", "source", "status"])


def _check(site: Site) -> None:
    for name in "project", "other", "old":
        checks.check_records(site.home / name / ".venv", site.wheel_set.pins())
    with contextlib.closing(sqlite3.connect(site.project / "runs.db")) as runs:
        if runs.execute("select count(*) from runs").fetchone() != (_COMMITS,):
            raise BenchError("the database has lost rows")


def _case(name: str, column: str) -> Case:
    return Case("", name, column, None if column == LOCAL else FAST)


class Week(Experiment):
    name = "week"

    def items(self) -> list[Item]:
        steps = [
            Step(_case(self.name, column), self.lab.repeats(1), method=self._live, in_full=True)
            for column in (LOCAL, PLAIN, SOAKFS)
        ]
        names = [task.name for task in _tasks(Site(Path(), Path(), self.lab.wheels("quick")))]
        return [Item(self.name, steps, [target for name in names for target in self._targets(name)])]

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
        inputs.fetch(self.lab.wheels("quick"))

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
            _move_in(first.site, trial.scratch / "backing")
            self._settle(first, trial)
            if first.node:
                time.sleep(self.lab.scaled(_AGE))
            trial.sample.seconds = 0
            for task in _tasks(first.site):
                sample = self._time(trial, task, second if task.on_second_node else first)
                trial.sample.seconds += sample.seconds or 0
                self.lab.runner.add(sample)
            _check(replace(first.site, root=trial.scratch / "backing"))

    def _settle(self, machine: Machine, trial: Trial) -> None:
        if machine.node:
            machine.node.set_profile(NO_DELAY)
            if machine.has_soakfs:
                machine.node.soakfs.flush(timeout=trial.timeout)
            machine.node.share.await_quiet(_PACKING_PAUSE if machine.has_soakfs else _PAUSE, trial.timeout)

    def _time(self, trial: Trial, task: Task, machine: Machine) -> Sample:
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


def experiments(lab: Lab) -> list[Experiment]:
    return [Week(lab)]
