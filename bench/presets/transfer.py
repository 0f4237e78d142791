"""What soakfs must not slow down: large files, datasets, and saving a file behind a long queue."""

import contextlib
import os
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from bench import checks, inputs, load, memory, process
from bench.columns import PLAIN, SOAKFS
from bench.experiment import Experiment, Item, Lab
from bench.inputs import MIB
from bench.node import Node, drop_names, new_node
from bench.plan import FAST, NO_DELAY, Step, Trial
from bench.process import BenchError, Command
from bench.results import Case
from bench.verdicts import AT_LEAST, AT_MOST, UNDER, Median, Target, figure, limit, published, ratio, round_trips
from bench.workloads import install_untimed

NO_PASSTHROUGH = "no-passthrough"
_CACHED = "Cached content, MiB"
_SPEED = "speed against the plain share's"


def _run(command: Command, folder: Path, timeout: float = inputs.LIMIT) -> float:
    return process.run(command, folder, process.clean_environment(folder), timeout).seconds


@contextlib.contextmanager
def _node_for(trial: Trial, backing: Path, settings: dict[str, str]) -> Iterator[Node]:
    if trial.case.column == NO_PASSTHROUGH:
        settings = settings | {"share.passthrough": "no"}
    with new_node(trial.scratch, backing, settings) as node:
        if trial.case.column != PLAIN:
            node.soakfs.start()
        node.set_profile(trial.case.profile)
        node.share.reset_counts()
        yield node


def _time(trial: Trial, node: Node, command: Command) -> None:
    sample = trial.sample
    sample.seconds = _run(command, node.root, trial.timeout)
    sample.round_trips = node.share.round_trips()


def _note_cache(trial: Trial, node: Node) -> None:
    if trial.case.column != PLAIN:
        trial.sample.figures[_CACHED] = node.soakfs.status()["cache_bytes"] / MIB
        blocks = sum(path.lstat().st_blocks for path in node.soakfs.cache_dir.rglob("*"))
        trial.sample.figures["Cache folder, MiB"] = blocks * 512 / MIB


def _cache_stays_empty(case: Case) -> Target:
    return limit(case.workload, "the cache afterwards, with its index", Median(case, figure(_CACHED), "MiB"), UNDER, 1)


class LargeFile(Experiment):
    """The client's page cache is cold, since each run has new mounts. The server's is warm."""

    def items(self) -> list[Item]:
        return [self._reading("read"), self._writing(), self._reading("mmap")]

    def _steps(self, method: Callable[[Trial], None], *cases: Case) -> list[Step]:
        """The plain share is as busy as soakfs here, so it gets as many runs."""
        return [replace(self.lab.step(cases[0], method), case=case, in_full=True) for case in cases]

    def _writing(self) -> Item:
        """The simulated share is FUSE, so writes to it never use passthrough."""
        ours, plain = (Case("", "write", column, FAST) for column in (SOAKFS, PLAIN))
        target = ratio("write", _SPEED, published(plain), published(ours), AT_LEAST, 0.91)
        return Item("write", self._steps(self._write, ours, plain), [target])

    def _reading(self, name: str) -> Item:
        ours, without, plain = (Case("", name, column, FAST) for column in (SOAKFS, NO_PASSTHROUGH, PLAIN))
        steps = self._steps(self._read, ours, without, plain)
        targets = [
            ratio(name, f"{_SPEED}, with passthrough", published(plain), published(ours), AT_LEAST, 0.91),
            ratio(name, f"{_SPEED}, without", published(plain), published(without), AT_LEAST, 0.7),
        ]
        return Item(name, steps, targets + ([_cache_stays_empty(ours)] if name == "read" else []))

    def prepare(self) -> None:
        self.mib = self.lab.scaled(2048)
        self.source = inputs.large_file(self.mib)
        os.sync()
        _run(["dd", f"if={self.source}", "of=/dev/null", "bs=1M"], self.folder)

    def _read(self, trial: Trial) -> None:
        backing = trial.scratch / "backing"
        backing.mkdir()
        os.link(self.source, backing / "large")
        mapped = trial.case.workload == "mmap"
        with _node_for(trial, backing, self.lab.settings) as node:
            memory.wake(2 * self.mib * MIB)
            _time(
                trial, node, load.command(load.touch_pages) if mapped else ["dd", "if=large", "of=/dev/null", "bs=1M"]
            )
            if node.share.bytes_read() < self.mib * MIB:
                raise BenchError("part of the file was not read from the share")
            _note_cache(trial, node)
            node.set_profile(NO_DELAY)
            _run(["cmp", "large", self.source], node.root)
        self._note_speed(trial)

    def _write(self, trial: Trial) -> None:
        """Timed until fsync and close return, which is when the share must have the file."""
        with _node_for(trial, trial.scratch / "backing", self.lab.settings) as node:
            memory.wake(2 * self.mib * MIB)
            _time(trial, node, ["dd", f"if={self.source}", "of=large", "bs=1M", "conv=fsync"])
            if node.share.bytes_written() < self.mib * MIB:
                raise BenchError("fsync returned before the share had the file")
            _run(["cmp", "large", self.source], node.share.backing)
        self._note_speed(trial)

    def _note_speed(self, trial: Trial) -> None:
        if trial.sample.seconds:
            trial.sample.figures["MiB/s"] = self.mib / trial.sample.seconds


class Dataset(Experiment):
    _SIZE = 6144
    _READERS = 8

    def items(self) -> list[Item]:
        ours, plain = (Case("", "dataset", column, FAST) for column in (SOAKFS, PLAIN))
        again = Case("", "second-stat", SOAKFS, FAST)
        return [
            Item(
                ours.workload,
                [self.lab.step(case, self._first_pass, waits=True, in_full=True) for case in (ours, plain)],
                [ratio("dataset", _SPEED, published(plain), published(ours), AT_LEAST, 0.8), _cache_stays_empty(ours)],
            ),
            Item(
                again.workload,
                [self.lab.step(case, self._second_stat, waits=True) for case in (again, replace(again, column=PLAIN))],
                [limit(again.workload, "with a long ttl", round_trips(again), AT_MOST, 0)],
            ),
        ]

    def prepare(self) -> None:
        self.count = self.lab.scaled(100_000)
        self.backing = inputs.small_files(self.count, self._SIZE)
        self.read_all = load.command(load.read_all, self.count, self._SIZE, self._READERS)
        os.sync()

    def _first_pass(self, trial: Trial) -> None:
        # Each run finds the server's cache equally warm.
        _run(self.read_all, self.backing)
        with _node_for(trial, self.backing, self.lab.settings) as node:
            _time(trial, node, self.read_all)
            _note_cache(trial, node)

    def _second_stat(self, trial: Trial) -> None:
        """The kernel forgets the names between the passes, so that only soakfs can spare the share."""
        stat_all = load.command(load.stat_all, self.count, self._SIZE)
        with _node_for(trial, self.backing, self.lab.settings | {"cache.ttl": "1h"}) as node:
            trial.sample.figures["First pass, s"] = _run(stat_all, node.root, trial.timeout)
            drop_names()
            node.share.reset_counts()
            _time(trial, node, stat_all)


class SaveBehindQueue(Experiment):
    """Saves a small file a few times, from the moment that the torch set is installed, while it is being published."""

    _SAVES = 5
    _PAUSE = 0.5

    def items(self) -> list[Item]:
        case = Case("", "fsync", SOAKFS, FAST)
        slowest = Median(case, lambda sample: sample.seconds, "s")
        target = limit("fsync", "the slowest save of a small file, with the torch set queued", slowest, UNDER, 1)
        return [Item("fsync", [self.lab.step(case, self._save, waits=True)], [target])]

    def prepare(self) -> None:
        inputs.fetch(self.lab.wheels("torch"))

    def _save(self, trial: Trial) -> None:
        with _node_for(trial, trial.scratch / "backing", self.lab.settings) as node:
            site = node.site(self.lab.wheels("torch"))
            on_share = replace(site, root=node.share.backing)
            install_untimed(site)
            times: list[float] = []
            while len(times) < self._SAVES and (status := node.soakfs.status())["pending_files"]:
                trial.sample.figures.setdefault("Queued files", status["pending_files"])
                trial.sample.figures.setdefault("Queued, MiB", status["pending_bytes"] / MIB)
                name, content = f"notes-{len(times)}.txt", os.urandom(4096)
                times.append(_save_file(site.project / name, content))
                if (on_share.project / name).read_bytes() != content:
                    raise BenchError("fsync returned before the share had the file")
                time.sleep(self._PAUSE)
            if not times:
                raise BenchError("nothing was queued after the install")
            trial.sample.seconds = max(times)
            trial.sample.figures["Median save, s"] = statistics.median(times)
            node.set_profile(NO_DELAY)
            node.soakfs.flush(timeout=trial.timeout)
            checks.check_records(on_share.venv, site.wheel_set.pins())


def _save_file(path: Path, content: bytes) -> float:
    start = time.monotonic()
    with path.open("wb", buffering=0) as file:
        file.write(content)
        os.fsync(file)
    return time.monotonic() - start


def experiments(lab: Lab) -> list[Experiment]:
    return [LargeFile(lab), Dataset(lab), SaveBehindQueue(lab)]
