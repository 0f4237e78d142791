"""soakfs against the limit of FUSE, local disk, the plain share and its peers."""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from bench import inputs
from bench.columns import ARCHIVE, BACK, FLOOR, LOCAL, ON_A_SHARE, OVERLAY, PLAIN, RCLONE, RSYNC, SOAKFS, TAR
from bench.daemon import cpu_seconds
from bench.experiment import Experiment, Item, Lab
from bench.node import new_node
from bench.plan import FAST, NO_DELAY, TYPICAL, Profile, Step, Trial, absorbing
from bench.results import Case
from bench.verdicts import AT_LEAST, AT_MOST, OVER, UNDER, Median, figure, limit, published, ratio, round_trips, seconds
from bench.workloads import CondaCreate, FirstImport, GitClone, Remove, Untar, UvSync, WarmImport

_SLOWDOWN = 240


class Comparison(Experiment):
    """The ordinary workloads. All their runs are interleaved."""

    def items(self) -> list[Item]:
        trees = [self._tree(workload.name) for workload in (GitClone, Untar, Remove, CondaCreate)]
        publishing = [self._publish("quick"), self._publish("torch"), self._publish_by_peers()]
        return [self._install(), self._torch(), self._slow_share(), *publishing, self._warm_import(), *trees]

    def _step(self, workload: str, column: str, profile: str = FAST, wheel_set: str = "quick") -> Step:
        """Only runs at the typical latency are timed until published. There, all but soakfs mostly wait."""
        case = Case(self.lab.wheels(wheel_set).name, workload, column, profile if column in ON_A_SHARE else None)
        waits = column == PLAIN or (profile == TYPICAL and column != SOAKFS)
        options = self.lab.options
        return Step(case, options.plain_repeats if waits else options.repeats, time_publishing=profile == TYPICAL)

    def _against_floor(self, name: str, ours: Step, what: str, bound: float) -> Item:
        floor = self._step(ours.case.workload, FLOOR)
        target = ratio(
            ours.case.workload, f"{what}, times the floor", seconds(ours.case), seconds(floor.case), AT_MOST, bound
        )
        return Item(name, [ours, floor], [target])

    def _install(self) -> Item:
        item = Item("install", [], [])
        for install in self.lab.options.workloads:
            ours = self._step(install, SOAKFS)
            item += self._against_floor(item.name, ours, f"at {FAST}", 1.2)
            item.steps.append(self._step(install, LOCAL))
            for peer in (self._step(install, OVERLAY), self._step(install, RCLONE)):
                what = f"at {FAST}, times faster than {peer.case.column}"
                item += Item("", [peer], [ratio(install, what, seconds(peer.case), seconds(ours.case), OVER, 1)])
        return item

    def _torch(self) -> Item:
        item = Item("torch", [], [])
        for install in self.lab.options.workloads:
            ours, local = (self._step(install, column, wheel_set="torch") for column in (SOAKFS, LOCAL))
            what = "the torch set, times local disk"
            item += Item("", [ours, local], [ratio(install, what, seconds(ours.case), seconds(local.case), AT_MOST, 2)])
        return item

    def _calibration(self) -> list[Step]:
        plain = [replace(self._step(UvSync.name, PLAIN, profile), in_full=True) for profile in (NO_DELAY, FAST)]
        return [self._step(UvSync.name, LOCAL), *plain]

    def _slow_profile(self) -> str | None:
        """uv overlaps some round trips. Those that it waits for in turn show in what 1 ms adds to its time."""
        results = self.lab.runner.results
        cases = [step.case for step in self._calibration()]
        local, undelayed, delayed = (seconds(case).of(results) for case in cases)
        trips = round_trips(cases[-1]).of(results)
        if not (local and undelayed and delayed and trips):
            return None
        in_turn = (delayed - undelayed) * 1000 / Profile.parse(FAST).latency_ms
        if not 0 < in_turn < trips:
            in_turn = trips
        return f"{max(1, math.ceil((_SLOWDOWN * local - undelayed) * 1000 / in_turn))}ms"

    def _slow_share(self) -> Item:
        profile = self._slow_profile()
        ours = replace(self._step(UvSync.name, SOAKFS, profile or "an unknown latency"), time_publishing=False)
        what = f"at {ours.case.profile}, where the plain install is {_SLOWDOWN} times local disk"
        item = self._against_floor("slow-share", ours, what, 1.4)
        return Item(item.name, self._calibration() + (item.steps if profile else []), item.targets)

    def _publish(self, wheel_set: str) -> Item:
        item = Item(f"publish-{wheel_set}", [], [])
        what = f"the {wheel_set} set published at {TYPICAL}, times faster than the share"
        for install in self.lab.options.workloads:
            ours, plain = (self._step(install, column, TYPICAL, wheel_set) for column in (SOAKFS, PLAIN))
            target = ratio(install, what, published(plain.case), published(ours.case), AT_LEAST, 15)
            item += Item("", [ours, plain], [target])
        return item

    def _publish_by_peers(self) -> Item:
        item = Item("publish-by-peers", [], [])
        for install in self.lab.options.workloads:
            ours = self._step(install, SOAKFS, TYPICAL)
            item.steps.append(ours)
            for column in (RCLONE, RSYNC, TAR, ARCHIVE):
                other = self._step(install, column, TYPICAL)
                what = f"published at {TYPICAL}, times faster than {column}"
                # An archive is not files that another node can use, so it is shown but not judged.
                relation, bound = ("", 0) if column == ARCHIVE else (OVER, 1)
                target = ratio(install, what, published(other.case), published(ours.case), relation, bound)
                item += Item("", [other], [target])
        return item

    def _warm_import(self) -> Item:
        item = self._against_floor(WarmImport.name, self._step(WarmImport.name, SOAKFS), f"at {FAST}", 1.1)
        item.steps.append(self._step(WarmImport.name, LOCAL))
        return item

    def _tree(self, name: str) -> Item:
        ours, plain = (absorbing(self._step(name, column, TYPICAL)) for column in (SOAKFS, PLAIN))
        mode = " with mode = back" if ours.case.column == BACK else ""
        what = f"at {TYPICAL}{mode}, times faster than the plain share"
        target = ratio(name, what, seconds(plain.case), seconds(ours.case), AT_LEAST, 10)
        return Item(name, [ours, plain, self._step(name, LOCAL, TYPICAL)], [target])

    def prepare(self) -> None:
        """The slow share's latency comes from runs of its own."""
        if self.chosen(self._slow_share()):
            self.lab.runner.run(self._calibration())


class Daemon(Experiment):
    _AT_ONCE = {"one": 1, "four": 4}
    _IDLE_SECONDS = 30
    _QUIET = 10
    _SETTLE_LIMIT = 120
    _CPU = "CPU, ms"
    _RATE = "Installs a minute"

    def items(self) -> list[Item]:
        cases = [Case("", "four-installs", column, FAST) for column in self._AT_ONCE]
        alone, together = (Median(case, figure(self._RATE), "a minute") for case in cases)
        idle = Case("", "idle", SOAKFS, FAST)
        span = f"in {self.lab.scaled(self._IDLE_SECONDS)} s"
        return [
            Item(
                "four-installs",
                [self.lab.step(case, self._installs) for case in cases],
                [ratio("four-installs", "throughput, times that of one install", together, alone, AT_LEAST, 1)],
            ),
            Item(
                "idle",
                [self.lab.step(idle, self._idle, waits=True)],
                [
                    # One clock tick, the least that ps or top can show.
                    limit("idle", f"CPU time {span}", Median(idle, figure(self._CPU), "ms"), UNDER, 10),
                    limit("idle", f"traffic to the share {span}", round_trips(idle), AT_MOST, 0),
                ],
            ),
        ]

    def prepare(self) -> None:
        inputs.fetch(self.lab.wheels("quick"))

    def _installs(self, trial: Trial) -> None:
        """Each is a `uv sync` with a home, a cold cache and a process group of its own."""
        install, count = UvSync(), self._AT_ONCE[trial.case.column]
        with new_node(trial.scratch, trial.scratch / "backing", self.lab.settings) as node:
            site = node.site(self.lab.wheels("quick"))
            sites = [replace(site, root=node.root / str(number)) for number in range(count)]
            on_share = [replace(site, root=node.share.backing / site.root.name) for site in sites]
            for site in on_share:
                site.make_folders()
                install.prepare(site)
            node.soakfs.start()
            node.set_profile(trial.case.profile)
            with ThreadPoolExecutor(count) as pool:
                start = time.monotonic()
                list(pool.map(lambda site: site.run(install.command(site), trial.timeout), sites))
                trial.sample.seconds = time.monotonic() - start
            trial.sample.figures[self._RATE] = 60 * count / trial.sample.seconds
            node.set_profile(NO_DELAY)
            node.soakfs.flush(timeout=trial.timeout)
        for site in on_share:
            install.check(site)

    def _idle(self, trial: Trial) -> None:
        """After an install and an import, once publishing and packing are over. The supervisor counts too."""
        workload = FirstImport()
        with new_node(trial.scratch, trial.scratch / "backing", self.lab.settings) as node:
            site = node.site(self.lab.wheels("quick"))
            node.soakfs.start()
            workload.prepare(site)
            site.run(workload.command(site))
            node.soakfs.flush(timeout=trial.timeout)
            node.set_profile(trial.case.profile)
            pids = {node.soakfs.pid, node.soakfs.status()["pid"]}
            node.share.await_quiet(self._QUIET, self._SETTLE_LIMIT)
            node.share.reset_counts()
            before = sum(map(cpu_seconds, pids))
            time.sleep(self.lab.scaled(self._IDLE_SECONDS))
            trial.sample.figures[self._CPU] = (sum(map(cpu_seconds, pids)) - before) * 1000
            trial.sample.round_trips = node.share.round_trips()
        workload.check(replace(site, root=node.share.backing))


def experiments(lab: Lab) -> list[Experiment]:
    return [Comparison(lab), Daemon(lab)]
