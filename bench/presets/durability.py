"""What it costs to make a queued install outlive its node, and to publish it, on a share with rationed IOPS.

A tree publishes as soon as its installer pauses. To have a whole install in the queue, these runs use mode = back.
"""

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from bench import checks, inputs
from bench.columns import BACK, PLAIN
from bench.experiment import Experiment, Item, Lab
from bench.inputs import MIB
from bench.measure import time_command
from bench.node import Node, new_node
from bench.plan import NO_DELAY, RATIONED, Trial
from bench.process import BenchError
from bench.results import Case
from bench.verdicts import AT_LEAST, AT_MOST, Median, figure, ratio, round_trips, seconds
from bench.workloads import Site, UvSync

# With mode = back, nothing is shipped or published before a flush asks for it.
HOLD_THE_QUEUE = {"flush.delay": "6h", "flush.max_delay": "6h", "flush.large_file": "1T"}
# Unlike [path /], this outranks the built-in rules for trees and caches.
_BACK_EVERYWHERE = "[path *]\nmode = back\n"

# Of the three installs, this one is the quickest on the plain share.
_INSTALL = UvSync()
_FILES = "Files"
_PAYLOAD = "Payload, MiB"
_WRITTEN = "Written, MiB"
_IDLE = "Idle stat, ms"
_BUSY = "Busy stat, ms"
_IDLE_STATS = 50
_BUSY_STATS = 400
_FEWEST_STATS = 10
_STAT_PAUSE = 0.05


class Shipping(Experiment):
    def items(self) -> list[Item]:
        ours, plain = (Case("", "durable", column, RATIONED) for column in (BACK, PLAIN))
        busy = Case("", "publishing", BACK, RATIONED)
        files = Median(ours, figure(_FILES), "files")
        written, payload = (Median(busy, figure(heading), "MiB") for heading in (_WRITTEN, _PAYLOAD))
        busy_stat, idle_stat = (Median(busy, figure(heading), "ms") for heading in (_BUSY, _IDLE))
        return [
            Item(
                "durable",
                [self.lab.step(ours, self._durable), self.lab.step(plain, self._plain_install)],
                [
                    ratio("durable", "files for each round trip", files, round_trips(ours), AT_LEAST, 8),
                    ratio(
                        "durable", "times faster than the plain install", seconds(plain), seconds(ours), AT_LEAST, 15
                    ),
                ],
            ),
            Item(
                "publishing",
                [self.lab.step(busy, self._publishing)],
                [
                    ratio(
                        "publishing", "bytes shipped and published, times the payload", written, payload, AT_MOST, 1.6
                    ),
                    ratio("publishing", "a foreground stat, times its idle median", busy_stat, idle_stat, AT_MOST, 3),
                ],
            ),
        ]

    def prepare(self) -> None:
        inputs.fetch(self.lab.wheels("quick"))

    @contextlib.contextmanager
    def _ready_to_install(self, trial: Trial) -> Iterator[tuple[Node, Site]]:
        with new_node(trial.scratch, trial.scratch / "backing", self.lab.settings | HOLD_THE_QUEUE) as node:
            site = node.site(self.lab.wheels("quick"))
            on_share = replace(site, root=node.share.backing)
            on_share.make_folders()
            _INSTALL.prepare(on_share)
            if trial.case.column == BACK:
                node.soakfs.config = _BACK_EVERYWHERE
                node.soakfs.start()
            node.set_profile(RATIONED)
            node.share.reset_counts()
            yield node, site

    def _plain_install(self, trial: Trial) -> None:
        with self._ready_to_install(trial) as (node, site):
            time_command(trial, site, _INSTALL.command(site))
            trial.sample.round_trips = node.share.round_trips()
            if not trial.sample.stopped_early:
                _INSTALL.check(replace(site, root=node.share.backing))

    def _durable(self, trial: Trial) -> None:
        """The node is destroyed as soon as the flush returns, and another has to recover the install."""
        with self._ready_to_install(trial) as (node, site):
            site.run(_INSTALL.command(site), trial.timeout)
            if not node.soakfs.status()["pending_files"]:
                raise BenchError("nothing was queued after the install")
            trial.sample.figures["Written before, MiB"] = node.share.bytes_written() / MIB
            node.share.reset_counts()
            start = time.monotonic()
            node.soakfs.run("flush", node.root, "--durable", timeout=trial.timeout)
            trial.sample.seconds = time.monotonic() - start
            trial.sample.round_trips = node.share.round_trips()
        with new_node(trial.scratch / "rescuer", node.share.backing, {}) as rescuer:
            rescuer.soakfs.run("recover", rescuer.root, "--older-than", "0s", timeout=trial.timeout)
        self._check(trial, replace(site, root=node.share.backing))

    def _publishing(self, trial: Trial) -> None:
        """Once the stats are taken the share's limits are lifted, which changes no count of bytes."""
        figures = trial.sample.figures
        for number in range(_IDLE_STATS + _BUSY_STATS):
            probe = trial.scratch / "backing" / "probes" / str(number) / "file"
            probe.parent.mkdir(parents=True)
            probe.write_bytes(bytes(number))
        with self._ready_to_install(trial) as (node, site), ThreadPoolExecutor() as pool:
            figures[_IDLE] = statistics.median(_stat_times(node, range(_IDLE_STATS), lambda: True))
            if node.share.round_trips() < _IDLE_STATS:
                raise BenchError("the idle stats did not reach the share")
            site.run(_INSTALL.command(site), trial.timeout)
            node.soakfs.run("flush", node.root, "--durable", timeout=trial.timeout)
            flush = pool.submit(node.soakfs.flush, timeout=trial.timeout)
            try:
                start, before = time.monotonic(), node.share.round_trips()
                busy = _stat_times(node, range(_IDLE_STATS, _IDLE_STATS + _BUSY_STATS), lambda: not flush.done())
                figures["Round trips a second"] = (node.share.round_trips() - before) / (time.monotonic() - start)
            finally:
                node.set_profile(NO_DELAY)
            flush.result()
            figures[_WRITTEN] = node.share.bytes_written() / MIB
        if len(busy) < _FEWEST_STATS:
            raise BenchError("publishing ended before the stats were taken")
        figures[_BUSY] = statistics.median(busy)
        figures["Slowest stat, ms"] = max(busy)
        self._check(trial, replace(site, root=node.share.backing))

    def _check(self, trial: Trial, on_share: Site) -> None:
        files, size = checks.payload(on_share.home)
        trial.sample.figures |= {_FILES: files, _PAYLOAD: size / MIB}
        _INSTALL.check(on_share)


def _stat_times(node: Node, numbers: range, go_on: Callable[[], bool]) -> list[float]:
    """Milliseconds. Each file is in a folder that this node has never seen, so no cache can answer."""
    times = []
    for number in numbers:
        time.sleep(_STAT_PAUSE)
        start = time.monotonic()
        size = (node.root / "probes" / str(number) / "file").stat().st_size
        elapsed = time.monotonic() - start
        if size != number:
            raise BenchError(f"stat gave {size} bytes for a file of {number}")
        if not go_on():
            break
        times.append(elapsed * 1000)
    return times


def experiments(lab: Lab) -> list[Experiment]:
    return [Shipping(lab)]
