"""A very long queue and a very large index, each against a tenth of its size."""

import time
from abc import abstractmethod
from collections.abc import Callable

from bench import inputs, load, process
from bench.daemon import DaemonWatch
from bench.experiment import Experiment, Item, Lab
from bench.node import Node, drop_caches, drop_names, new_node
from bench.plan import FAST, Trial
from bench.presets.durability import HOLD_THE_QUEUE
from bench.process import BenchError
from bench.results import Case
from bench.verdicts import AT_MOST, Median, figure, limit, ratio

_TENTH = "tenth"
_FULL = "full"
_MEMORY_MIB = 512  # the default of the `memory` setting
_MOUNT = "Mount, s"


class Growth(Experiment):
    """Fills a node, times random operations that the kernel has no cache for, and then times a new mount."""

    name: str
    suffix = ""  # marks the rows of a mount that is not in the default mode
    full_count: int
    file_size: int
    operations: tuple[str, ...]

    def items(self) -> list[Item]:
        label = self.name + self.suffix
        tenth, full = (Case("", label, column, FAST) for column in (_TENTH, _FULL))
        targets = []
        for operation in self.operations:
            large, small = (Median(case, figure(f"{operation}, µs"), "µs") for case in (full, tenth))
            targets.append(ratio(label, f"{operation}, times that at a tenth", large, small, AT_MOST, 1.5))
        memory = Median(full, lambda sample: sample.peak_anonymous_mib, "MiB")
        targets.append(limit(label, "the daemon's own memory", memory, AT_MOST, _MEMORY_MIB))
        targets.append(limit(label, "until a new mount serves", Median(full, figure(_MOUNT), "s"), AT_MOST, 2))
        return [Item(self.name, [self.lab.step(case, self.measure) for case in (tenth, full)], targets)]

    @abstractmethod
    def measure(self, trial: Trial) -> None: ...

    def count(self, column: str) -> int:
        """Whole folders."""
        folders = self.lab.scaled(self.full_count // load.PER_FOLDER // 10)
        return folders * load.PER_FOLDER * (10 if column == _FULL else 1)

    def settings(self, own: dict[str, str]) -> dict[str, str]:
        return self.lab.settings | {"cache.memory": f"{_MEMORY_MIB}M"} | own

    def apply(self, trial: Trial, node: Node, function: Callable[[int, int], load.Times]) -> None:
        command = load.command(function, self.count(trial.case.column), self.file_size)
        with DaemonWatch(node.soakfs.status()["pid"], trial.sample):
            finished = process.run(command, node.root, {}, trial.timeout)
        trial.sample.figures |= load.times_in(finished.output)

    def probe(self, trial: Trial, node: Node, function: Callable[[int, int], load.Times]) -> None:
        trial.sample.names = self.count(trial.case.column)
        drop_names()
        # The daemons first have to hear of every inode that the kernel forgot.
        time.sleep(1 + trial.sample.names / 500_000)
        node.share.reset_counts()
        self.apply(trial, node, function)
        trial.sample.round_trips = node.share.round_trips()

    def time_mount(self, trial: Trial, node: Node, path: str, content: bytes) -> None:
        """With a cold page cache, until a file has been read through the mount."""
        drop_caches()
        start = time.monotonic()
        node.soakfs.start()
        found = (node.root / path).read_bytes()
        trial.sample.figures[_MOUNT] = time.monotonic() - start
        # The new daemon's memory counts too.
        with DaemonWatch(node.soakfs.status()["pid"], trial.sample):
            if found != content:
                raise BenchError(f"{path} has the wrong content after the remount")


class QueuedFiles(Growth):
    """An unmount would publish the queue, so the new mount follows a kill."""

    name = "queued-files"
    suffix = "-back"
    full_count = 1_000_000
    file_size = 256
    operations = ("fill", "stat", "read", "create", "rename", "remove")

    def prepare(self) -> None:
        inputs.require_space(self.folder, self.count(_FULL) * 4096, "the queue")

    def measure(self, trial: Trial) -> None:
        settings = self.settings(HOLD_THE_QUEUE | {"mode": "back"})
        with new_node(trial.scratch, trial.scratch / "backing", settings) as node:
            node.soakfs.start()
            node.set_profile(trial.case.profile)
            self.apply(trial, node, load.create)
            self.probe(trial, node, load.probe_files)
            (node.root / "last").write_bytes(b"queued last")
            node.soakfs.kill()
            self.time_mount(trial, node, "last", b"queued last")
            queued = node.soakfs.status()["pending_files"]
            if queued < self.count(trial.case.column):
                raise BenchError(f"only {queued:,} files were still queued")


class CachedNames(Growth):
    """The names are fetched with the share's latency lifted. The probes' round trips show any that were not kept."""

    name = "cached-names"
    full_count = 5_000_000
    file_size = 0
    operations = ("fill", "stat", "miss", "list")

    def prepare(self) -> None:
        self.backing = inputs.small_files(self.count(_FULL), self.file_size)

    def measure(self, trial: Trial) -> None:
        # Otherwise the server would have the smaller tree in memory, and not the larger.
        drop_caches()
        with new_node(trial.scratch, self.backing, self.settings({"cache.ttl": "6h"})) as node:
            node.soakfs.start()
            self.apply(trial, node, load.stat_all)
            node.set_profile(trial.case.profile)
            self.probe(trial, node, load.probe_names)
            node.unmount()
            self.time_mount(trial, node, load.path_of(0), b"")


def experiments(lab: Lab) -> list[Experiment]:
    return [QueuedFiles(lab), CachedNames(lab)]
