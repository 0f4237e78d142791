"""What leases cost: installs against a baseline and on slow shares, a hand-off, and the lease's own round trips."""

import contextlib
import os
import statistics
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from bench import baseline, checks, inputs, process
from bench.columns import BASELINE, LOCAL, SOAKFS
from bench.experiment import Experiment, Item, Lab
from bench.node import Node, new_node
from bench.plan import DISTANT, FAST, RATIONED, TYPICAL, Step, Trial
from bench.presets.handoff import HandOff
from bench.process import BenchError
from bench.results import Case
from bench.verdicts import AT_MOST, Median, difference, figure, limit, ratio, round_trips, seconds
from bench.workloads import CondaCreate, PipInstall, Site, UvSync, UvSyncLocalCache, install_untimed

_RATE = "Round trips a second"
_MOST = "Most round trips"
_AFTER_TTL = "Most after ttl"
_LEASE = ".soakfs-lease"
_CONTENT = b"answer = 42\n"
_SETTLE_LIMIT = 60


class Installs(Experiment):
    """The runs of both builds and of every profile are interleaved. Publishing is not timed."""

    # Runs of each case, chosen so that the preset takes about a quarter of an hour.
    _REPEATS = {UvSync.name: 3, UvSyncLocalCache.name: 3, PipInstall.name: 1, CondaCreate.name: 2}
    _SLOW_REPEATS = 1
    _TIMES_LOCAL = {UvSync.name: 1.8, UvSyncLocalCache.name: 1.8, PipInstall.name: 1.35, CondaCreate.name: 3}

    def items(self) -> list[Item]:
        return [*map(self._against_baseline, self._REPEATS), self._slow_shares()]

    def _step(self, install: str, column: str = SOAKFS, profile: str = FAST) -> Step:
        repeats = self.lab.repeats(self._REPEATS[install] if profile == FAST else self._SLOW_REPEATS)
        return Step(Case(self.lab.wheels("quick").name, install, column, profile), repeats, time_publishing=False)

    def _against_baseline(self, install: str) -> Item:
        ours, earlier = self._step(install), self._step(install, BASELINE)
        what = f"at {FAST}, times the baseline"
        target = ratio(install, what, seconds(ours.case), seconds(earlier.case), AT_MOST, 1.15)
        local = replace(ours, case=replace(ours.case, column=LOCAL, profile=None))
        what, bound = f"at {FAST}, times local disk", self._TIMES_LOCAL[install]
        near_local = ratio(install, what, seconds(ours.case), seconds(local.case), AT_MOST, bound)
        return Item(install, [ours, earlier, local], [target, near_local])

    def _slow_shares(self) -> Item:
        item = Item("slow-shares", [], [])
        for install in (UvSync.name, UvSyncLocalCache.name):
            fast = self._step(install)
            for profile in (DISTANT, RATIONED):
                slow = self._step(install, profile=profile)
                what = f"at {profile}, longer than at {FAST}"
                target = difference(install, what, seconds(slow.case), seconds(fast.case), AT_MOST, 6)
                item += Item("", [fast, slow], [target])
        return item

    def prepare(self) -> None:
        """Each workload fetches its own inputs."""


class RoundTrips(Experiment):
    """Every count runs until the share is quiet, so that work in the background is never free."""

    _CHANGES = 3
    _QUIET = 2.5  # longer than a holder may leave between two signs of life
    _HELD_SECONDS = 10
    _IDLE_SECONDS = 13  # by then no installer can be thought to be still at work
    _CHECKS = 5
    _BRIEFLY = 0.1
    _OVER_TTL = 1.2

    def items(self) -> list[Item]:
        ours, earlier = (Case("", "lease-cost", column, FAST) for column in (SOAKFS, BASELINE))
        held, check = (Case("", name, SOAKFS, FAST) for name in ("lease-held", "tree-check"))
        repeats = self.lab.repeats(1)
        cost = "taking and releasing a lease, as one file and a flush beyond the baseline's"
        rate, most = Median(held, figure(_RATE), "a second"), Median(check, figure(_MOST), "round trips")
        return [
            Item(
                ours.workload,
                [Step(case, repeats, method=self._cost) for case in (ours, earlier)],
                [difference(ours.workload, cost, round_trips(ours), round_trips(earlier), AT_MOST, 20)],
            ),
            Item(
                held.workload,
                [Step(held, repeats, method=self._held)],
                [limit(held.workload, "round trips while a lease is held", rate, AT_MOST, 2)],
            ),
            Item(
                check.workload,
                [Step(check, repeats, method=self._check)],
                [limit(check.workload, "a new process's stat in an unchanged tree, at worst", most, AT_MOST, 4)],
            ),
        ]

    def prepare(self) -> None:
        inputs.fetch(self.lab.wheels("quick"))

    @contextlib.contextmanager
    def _at_a_venv(self, trial: Trial) -> Iterator[tuple[Node, Path]]:
        """Gives a node and the relative path of a site-packages. Packs are off, since they would drown the count."""
        on_share = Site(trial.scratch / "backing", trial.scratch / "local", self.lab.wheels("quick"))
        install_untimed(on_share)
        binary = baseline.program(self.lab.options.baseline) if trial.case.column == BASELINE else None
        with new_node(trial.scratch, on_share.root, self.lab.settings | {"share.pack_size": "0"}, binary) as node:
            node.soakfs.start()
            node.set_profile(trial.case.profile)
            packages = _site_packages(on_share)
            (node.root / packages).stat()
            node.share.await_quiet(self._QUIET, _SETTLE_LIMIT)
            yield node, packages

    def _cost(self, trial: Trial) -> None:
        """The median of a few changes, each under a lease of its own."""
        counts = []
        with self._at_a_venv(trial) as (node, packages):
            for number in range(self._CHANGES):
                module = packages / f"added_{number}.py"
                names, absorbed = checks.names_under(node.share.backing), node.soakfs.status()["absorbed"]
                node.share.reset_counts()
                (node.root / module).write_bytes(_CONTENT)
                node.soakfs.flush(timeout=trial.timeout)
                node.share.await_quiet(self._QUIET, _SETTLE_LIMIT)
                counts.append(node.share.counts())
                if node.soakfs.status()["absorbed"] == absorbed:
                    raise BenchError(f"{module} was not absorbed, so it needed no lease")
                _check_only_added(node, names, module)
        totals = [sum(kinds.values()) for kinds in counts]
        trial.sample.round_trips = median = statistics.median_high(totals)
        trial.sample.round_trips_by_kind = {kind: n for kind, n in counts[totals.index(median)].items() if n}
        trial.sample.figures[_MOST] = max(totals)

    def _held(self, trial: Trial) -> None:
        """A new file that stays open keeps the lease, with nothing to publish."""
        with self._at_a_venv(trial) as (node, packages):
            module, names = packages / "added.py", checks.names_under(node.share.backing)
            # No program may be started in here: its closing of the inherited descriptor would reach the daemon.
            with (node.root / module).open("xb", buffering=0) as file:
                file.write(_CONTENT)
                time.sleep(self._QUIET)
                leases = [node.share.backing / folder / _LEASE for folder in module.parents]
                taken = [lease for lease in leases if os.path.lexists(lease)]
                node.share.reset_counts()
                start = time.monotonic()
                time.sleep(self.lab.scaled(self._HELD_SECONDS, 2))
                counts, elapsed = node.share.counts(), time.monotonic() - start
                if not any(map(os.path.lexists, taken)):
                    raise BenchError(f"the share showed no lease while {module} was open")
            node.soakfs.flush(timeout=trial.timeout)
            node.share.await_quiet(self._QUIET, _SETTLE_LIMIT)
            _check_only_added(node, names, module)
        trial.sample.round_trips = sum(counts.values())
        trial.sample.round_trips_by_kind = {kind: count for kind, count in counts.items() if count}
        trial.sample.figures[_RATE] = trial.sample.round_trips / elapsed

    def _check(self, trial: Trial) -> None:
        """On the node that installed the venv, and on another.

        Of each two processes, the first finds the names above the tree expired, so its count is only reported.
        """
        backing, wheel_set = trial.scratch / "backing", self.lab.wheels("quick")
        with (
            new_node(trial.scratch / "installer", backing, self.lab.settings) as installer,
            new_node(trial.scratch / "reader", backing, self.lab.settings) as reader,
        ):
            nodes = installer, reader
            for node in nodes:
                node.soakfs.start()
            site = installer.site(wheel_set)
            install_untimed(site)
            installer.soakfs.flush(timeout=trial.timeout)
            on_share = replace(site, root=backing)
            module = _site_packages(on_share) / wheel_set.modules.split(",")[0] / "__init__.py"
            time.sleep(self._IDLE_SECONDS)
            for node in nodes:
                node.share.await_quiet(self._QUIET, _SETTLE_LIMIT)
                node.set_profile(trial.case.profile)
            first, second = [], []
            for _ in range(self._CHECKS):
                for node in nodes:
                    first.append(self._stat(trial, node, module))
                    second.append(self._stat(trial, node, module))
                time.sleep(self._OVER_TTL)
        trial.sample.round_trips = statistics.median_high(second)
        trial.sample.figures |= {_MOST: max(second), _AFTER_TTL: max(first[len(nodes) :])}
        checks.check_records(on_share.venv, wheel_set.pins())

    def _stat(self, trial: Trial, node: Node, module: Path) -> int:
        """The round trips of a new process, which starts outside the mount and asks for one file's size."""
        command: process.Command = ["stat", "--format=%s", node.root / module]
        node.share.reset_counts()
        size = process.run(command, node.scratch, process.clean_environment(node.scratch), trial.timeout).output
        node.share.await_quiet(self._BRIEFLY, _SETTLE_LIMIT)
        if int(size) != (node.share.backing / module).stat().st_size:
            raise BenchError(f"stat gave the wrong size for {module}")
        return node.share.round_trips()


def _site_packages(site: Site) -> Path:
    return next(site.venv.glob("lib/python*/site-packages")).relative_to(site.root)


def _check_only_added(node: Node, names_before: set[str], module: Path) -> None:
    """The file is published, and no lease is left."""
    published = node.share.backing / module
    if published.read_bytes() != _CONTENT:
        raise BenchError(f"{published} has the wrong content")
    if others := (checks.names_under(node.share.backing) ^ names_before) - {str(published)}:
        raise BenchError(f"the share gained or lost {min(others)} too")


def experiments(lab: Lab) -> list[Experiment]:
    return [Installs(lab), HandOff(lab, lab.wheels("quick"), [TYPICAL], judged=True), RoundTrips(lab)]
