"""Whether one user's long queue stalls another, and how costs grow with it. The long queue is in mode = back."""

import contextlib
import os
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar

from bench import load
from bench.columns import BACK
from bench.daemon import DaemonWatch
from bench.experiment import Experiment, Item, Lab
from bench.node import Node, new_node
from bench.plan import FAST, Trial
from bench.presets.durability import HOLD_THE_QUEUE
from bench.process import BenchError
from bench.results import Case
from bench.verdicts import AT_MOST, Median, figure, limit, ratio
from harness.share import SimShare

_T = TypeVar("_T")
Latencies = dict[str, list[float]]  # milliseconds, by call

_FILES = 200_000
_FILE_SIZE = 256
_BUSY_USER, _OTHER_USER = 4201, 4202
_CALLS = "stat", "save"
_PAUSE = 0.01
_IDLE_SECONDS = 10
_SYNCS = 40
_MEMORY_MIB = 512  # the default of the `memory` setting
_LEAST_MEMORY_MIB = 64
_RULES = "[path /busy]\nmode = back\n"


def _enter(uid: int, folder: Path) -> None:
    os.chdir(folder)
    os.setgroups([])
    os.setgid(uid)
    os.setuid(uid)


def _milliseconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1000


def _save(name: str, syncs: bool = False) -> None:
    with open(name, "wb", buffering=0) as file:
        file.write(load.content_of(0, _FILE_SIZE))
        if syncs:
            os.fsync(file.fileno())


def _probe(stop: int) -> Latencies:
    """Saves a file and asks for another's attributes in turn, until `stop` can be read."""
    found: Latencies = {call: [] for call in _CALLS}
    while not os.pread(stop, 1, 0):
        found["save"].append(_milliseconds(lambda: _save(f"notes-{os.getpid()}")))
        time.sleep(_PAUSE)
        # The kernel keeps no miss here, so each of these comes to the daemon.
        found["stat"].append(_milliseconds(lambda: os.path.exists("missing")))
        time.sleep(_PAUSE)
    return found


def _sync_some() -> float:
    return statistics.median(_milliseconds(lambda: _save(f"synced-{time.time_ns()}", True)) for _ in range(_SYNCS))


def _in_one_folder(count: int) -> dict[str, float]:
    """Seconds to queue, list and remove that many names."""

    def queue() -> None:
        os.mkdir("many")
        for number in range(count):
            os.close(os.open(f"many/{number}", os.O_WRONLY | os.O_CREAT | os.O_EXCL))

    def list_names() -> None:
        if len(os.listdir("many")) != count:
            raise BenchError("the listing is not whole")

    def remove() -> None:
        for number in range(count):
            os.unlink(f"many/{number}")
        os.rmdir("many")

    steps = {"queue": queue, "list": list_names, "remove": remove}
    return {f"{name}, s": _milliseconds(step) / 1000 for name, step in steps.items()}


def _as_busy_user(node: Node, function: Callable[..., _T], *arguments: int) -> _T:
    with ProcessPoolExecutor(1, initializer=_enter, initargs=(_BUSY_USER, node.root / "busy")) as pool:
        return pool.submit(function, *arguments).result()


@contextlib.contextmanager
def _watched(root: Path, trial: Trial, phase: str) -> Iterator[None]:
    """Has the other user make calls for as long as the block lasts."""
    stop = os.memfd_create("stop")
    with ProcessPoolExecutor(1, initializer=_enter, initargs=(_OTHER_USER, root / "other")) as pool:
        probing = pool.submit(_probe, stop)
        try:
            yield
        finally:
            os.write(stop, b".")
        for call, times in probing.result().items():
            trial.sample.figures[f"{phase} {call} p99, ms"] = statistics.quantiles(times, n=100, method="inclusive")[-1]
            trial.sample.figures[f"{phase} {call} most, ms"] = max(times)
    os.close(stop)


class Load(Experiment):
    def items(self) -> list[Item]:
        return [self._neighbour_item(), self._sync_item(), self._growth_item(), self._memory_item()]

    def prepare(self) -> None:
        """The loads make their own files."""

    def _neighbour_item(self) -> Item:
        case = Case("", "neighbour", BACK, FAST)
        targets = []
        for call in _CALLS:
            idle, busy, most = (
                Median(case, figure(f"{phase} {call} {which}, ms"), "ms")
                for phase, which in (("Idle", "p99"), ("Busy", "p99"), ("Busy", "most"))
            )
            targets.append(ratio(case.workload, f"another user's {call}, times its idle p99", busy, idle, AT_MOST, 3))
            plain = Median(case, figure(f"Plain {call} p99, ms"), "ms")
            targets.append(ratio(case.workload, f"that {call}'s p99, times a plain client's meanwhile", busy, plain))
            targets.append(limit(case.workload, f"another user's slowest {call}", most, AT_MOST, 50))
        memory = Median(case, lambda sample: sample.peak_anonymous_mib, "MiB")
        targets.append(limit(case.workload, "the daemon's own memory", memory, AT_MOST, _MEMORY_MIB))
        return Item(case.workload, [self.lab.step(case, self._neighbour)], targets)

    def _sync_item(self) -> Item:
        case = Case("", "fsync", BACK, FAST)
        long, short = (Median(case, figure(f"Behind {which}, ms"), "ms") for which in ("all", "a hundredth"))
        target = ratio(case.workload, "behind 100 times the queue, times as long", long, short, AT_MOST, 1.25)
        return Item(case.workload, [self.lab.step(case, self._sync)], [target])

    def _growth_item(self) -> Item:
        tenth, full = (Case("", "one-folder", column, FAST) for column in ("tenth", "full"))
        targets = []
        for step in "queue", "list", "remove":
            large, small = (Median(case, figure(f"{step}, s"), "s") for case in (full, tenth))
            targets.append(ratio(full.workload, f"{step} 10 times the names, times as long", large, small, AT_MOST, 12))
        memory = Median(full, lambda sample: sample.peak_anonymous_mib, "MiB")
        targets.append(limit(full.workload, "the daemon's own memory", memory, AT_MOST, _MEMORY_MIB))
        return Item(full.workload, [self.lab.step(case, self._growth) for case in (tenth, full)], targets)

    def _memory_item(self) -> Item:
        case = Case("", "least-memory", BACK, FAST)
        memory = Median(case, lambda sample: sample.peak_anonymous_mib, "MiB")
        what = f"the daemon's own memory, with memory = {_LEAST_MEMORY_MIB}M"
        target = limit(case.workload, what, memory, AT_MOST, _LEAST_MEMORY_MIB)
        return Item(case.workload, [self.lab.step(case, self._least_memory)], [target])

    @contextlib.contextmanager
    def _node(self, trial: Trial, memory_mib: int = _MEMORY_MIB) -> Iterator[Node]:
        backing = trial.scratch / "backing"
        for name, uid in ("busy", _BUSY_USER), ("other", _OTHER_USER):
            (backing / name).mkdir(parents=True)
            os.chown(backing / name, uid, uid)
        settings = {"cache.memory": f"{memory_mib}M"} | self.lab.settings | HOLD_THE_QUEUE
        with new_node(trial.scratch, backing, settings, rules=_RULES) as node:
            node.soakfs.start()
            node.set_profile(trial.case.profile)
            with DaemonWatch(node.soakfs.status()["pid"], trial.sample):
                yield node

    def _neighbour(self, trial: Trial) -> None:
        count = self.lab.scaled(_FILES)
        with self._node(trial) as node:
            with _watched(node.root, trial, "Idle"):
                time.sleep(self.lab.scaled(_IDLE_SECONDS))
            # The same calls on a second client with no soakfs show what the cores and the server's disk add.
            plain = SimShare(node.share.backing, trial.scratch / "plain", latency_ms=1)
            with plain, _watched(plain.mountpoint, trial, "Plain"), _watched(node.root, trial, "Busy"):
                _as_busy_user(node, load.create, count, _FILE_SIZE)
                _as_busy_user(node, _sync_some)
                node.soakfs.flush(timeout=trial.timeout)
            last = node.share.backing / "busy" / load.path_of(count - 1)
            if last.read_bytes() != load.content_of(count - 1, _FILE_SIZE):
                raise BenchError(f"{last} has the wrong content")

    def _sync(self, trial: Trial) -> None:
        for which, count in ("a hundredth", self.lab.scaled(_FILES // 100)), ("all", self.lab.scaled(_FILES)):
            (trial.scratch / which).mkdir()
            with self._node(Trial(trial.sample, trial.scratch / which, trial.timeout, None, False)) as node:
                _as_busy_user(node, load.create, count, _FILE_SIZE)
                # Until the disk has the queue's content, a sync would wait for that too.
                os.sync()
                trial.sample.figures[f"Behind {which}, ms"] = _as_busy_user(node, _sync_some)
                if node.soakfs.status()["pending_files"] < count:
                    raise BenchError("the queue was published meanwhile")

    def _least_memory(self, trial: Trial) -> None:
        count = self.lab.scaled(_FILES // 2)
        with self._node(trial, _LEAST_MEMORY_MIB) as node:
            _as_busy_user(node, load.create, count, _FILE_SIZE)
            node.soakfs.flush(timeout=trial.timeout)
            _as_busy_user(node, load.stat_all, count, _FILE_SIZE)

    def _growth(self, trial: Trial) -> None:
        count = self.lab.scaled(_FILES if trial.case.column == "full" else _FILES // 10)
        with self._node(trial) as node:
            trial.sample.figures |= _as_busy_user(node, _in_one_folder, count)


def experiments(lab: Lab) -> list[Experiment]:
    return [Load(lab)]
