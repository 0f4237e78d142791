"""Starts on a node with an empty cache and a cold page cache, after one start on another node."""

import contextlib
import functools
import os
import shutil
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from bench import checks, process, trees
from bench.columns import LOCAL, PLAIN, SOAKFS
from bench.experiment import Experiment, Item, Lab
from bench.inputs import LIMIT, MIB
from bench.measure import time_command
from bench.node import Node, drop_caches, new_node
from bench.plan import FAST, NO_DELAY, TYPICAL, Step, Trial
from bench.presets.bulk import Model, PackFile
from bench.results import Case
from bench.verdicts import AT_LEAST, AT_MOST, Median, Target, figure, ratio, round_trips, seconds
from bench.workloads import Site

SQUASHFS = "squashfs"
PAGES = "pages-used"
_FETCHED = "Fetched, MiB"
_WITH_MOUNT = "With the mount, s"
_PACKAGE_TTL = 60  # the setting's default
_NODES = 16
_QUIET = 0.5
_SETTLE_LIMIT = 60


class Start(Experiment):
    """The tree is seeded once. Local disk is the share's backing folder, so every column starts the same files."""

    def __init__(self, lab: Lab, tree: trees.Tree, *kinds: Callable[["Start"], Item]) -> None:
        super().__init__(lab)
        self.tree = tree
        self._kinds = kinds

    def items(self) -> list[Item]:
        return [kind(self) for kind in self._kinds]

    def _case(self, column: str, profile: str | None = None, suffix: str = "") -> Case:
        return Case("", self.tree.name + suffix, column, profile)

    def _cold_steps(self, *cases: Case) -> list[Step]:
        # Only the plain share at the higher latency may be stopped early: the other gives the round trips.
        return [
            self.lab.step(case, self._cold, waits=case.column in (SQUASHFS, PAGES), in_full=case.profile != TYPICAL)
            for case in cases
        ]

    def prepare(self) -> None:
        print(f"Seeding {self.tree.name}", flush=True)
        self._backing = self.folder / "backing"
        self._state = self._backing / checks.STATE_FOLDER
        with new_node(self.folder / "seeder", self._backing, self.lab.settings) as node:
            self.tree.seed(node)
        shutil.rmtree(node.scratch)
        self._seeded_state = self._describe_state()
        if self._state.exists():
            self._run("cp", "-a", self._state, "seeded-state")

    def _run(self, *command: str | Path) -> None:
        process.run(command, self.folder, process.clean_environment(self.folder), LIMIT)

    def _describe_state(self) -> dict[Path, tuple[int, int]]:
        return {
            path: (path.stat().st_size, path.stat().st_mtime_ns) for path in self._state.rglob("*") if path.is_file()
        }

    def _restore_state(self) -> None:
        """No run may gain from a pack that an earlier one made or improved."""
        if self._describe_state() != self._seeded_state:
            shutil.rmtree(self._state, ignore_errors=True)
            if (self.folder / "seeded-state").exists():
                self._run("cp", "-a", "seeded-state", self._state)

    @functools.cached_property
    def _image(self) -> Path:
        """With a fast compressor and the largest block, which suit a share best."""
        mksquashfs = process.program("mksquashfs", "Debian's squashfs-tools")
        options = ["-keep-as-directory", "-comp", "lz4", "-b", "1M", "-no-progress"]
        self._run(mksquashfs, self._backing / "home", self._backing / "image.sqsh", *options)
        return Path("image.sqsh")

    @contextlib.contextmanager
    def _mounted(self, node: Node, column: str) -> Iterator[Site]:
        site = node.site(self.tree.wheel_set)
        if column == SOAKFS:
            node.soakfs.start()
        elif column == PAGES:
            device = node.root.stat().st_dev
            Path(f"/sys/class/bdi/{os.major(device)}:{os.minor(device)}/read_ahead_kb").write_text("0")
        if column != SQUASHFS:
            yield replace(site, root=self._backing) if column == LOCAL else site
            return
        root = node.scratch / "image"
        root.mkdir()
        self._run("mount", "-t", "squashfs", "-o", "loop,ro", node.root / self._image, root)
        try:
            yield replace(site, root=root)
        finally:
            subprocess.run(["umount", "--lazy", root], check=True)

    @contextlib.contextmanager
    def _cold_node(self, scratch: Path, settings: dict[str, str] | None = None) -> Iterator[Node]:
        self._restore_state()
        with new_node(scratch, self._backing, self.lab.settings | (settings or {})) as node:
            yield node

    def _cold(self, trial: Trial) -> None:
        if trial.case.column == SQUASHFS:
            trial.sample.figures["On the share, MiB"] = (self._backing / self._image).stat().st_size / MIB
        elif trial.case.column == SOAKFS:
            trial.sample.figures["On the share, MiB"] = sum(size for size, _ in self._seeded_state.values()) / MIB
        with self._cold_node(trial.scratch) as node:
            self._time_start(trial, node)

    def _time_start(self, trial: Trial, node: Node) -> None:
        """Round trips and bytes run from the mount until the share is quiet, so that prefetching is never free."""
        sample = trial.sample
        drop_caches()
        node.set_profile(trial.case.profile)
        node.share.reset_counts()
        start = time.monotonic()
        with self._mounted(node, trial.case.column) as site:
            output = time_command(trial, site, self.tree.start(site))
            if output is None:
                sample.round_trips = node.share.round_trips()
                return
            sample.figures[_WITH_MOUNT] = time.monotonic() - start
            if trial.case.column != LOCAL:
                node.share.await_quiet(_QUIET, _SETTLE_LIMIT)
                sample.round_trips = node.share.round_trips()
                sample.round_trips_by_kind = {kind: count for kind, count in node.share.counts().items() if count}
                sample.figures[_FETCHED] = node.share.bytes_read() / MIB
            node.set_profile(NO_DELAY)
            self.tree.check_start(site, output, self._backing)

    def _start_untimed(self, node: Node) -> None:
        node.set_profile(FAST)
        with self._mounted(node, SOAKFS) as site:
            site.run(self.tree.start(site))

    def _after_remount(self, trial: Trial) -> None:
        with self._cold_node(trial.scratch) as node:
            self._start_untimed(node)
            node.unmount()
            self._time_start(trial, node)

    def _after_ttl(self, trial: Trial) -> None:
        ttl = self.lab.scaled(_PACKAGE_TTL)
        with self._cold_node(trial.scratch, {"cache.package_ttl": f"{ttl}s"}) as node:
            self._start_untimed(node)
            node.share.await_quiet(_QUIET, _SETTLE_LIMIT)
            time.sleep(ttl + 1)
            self._time_start(trial, node)

    def _fleet(self, trial: Trial) -> None:
        """The nodes share this machine's cores, so their time says little. The sums of their loads are the result."""
        with contextlib.ExitStack() as stack:
            scratches = [trial.scratch / str(number) for number in range(self.lab.scaled(_NODES, 2))]
            nodes = [stack.enter_context(self._cold_node(scratch)) for scratch in scratches]
            drop_caches()
            for node in nodes:
                node.set_profile(trial.case.profile)
            sites = [stack.enter_context(self._mounted(node, trial.case.column)) for node in nodes]
            with ThreadPoolExecutor(len(nodes)) as pool:
                starts = list(pool.map(lambda site: site.run(self.tree.start(site), trial.timeout), sites))
                list(pool.map(lambda node: node.share.await_quiet(_QUIET, _SETTLE_LIMIT), nodes))
            trial.sample.seconds = max(start.seconds for start in starts)
            trial.sample.round_trips = sum(node.share.round_trips() for node in nodes)
            kinds = sum((Counter(node.share.counts()) for node in nodes), Counter[str]())
            trial.sample.round_trips_by_kind = dict(kinds)
            trial.sample.figures[_FETCHED] = sum(node.share.bytes_read() for node in nodes) / MIB
            trial.sample.figures["Written, MiB"] = sum(node.share.bytes_written() for node in nodes) / MIB
            for node, site, start in zip(nodes, sites, starts, strict=True):
                node.set_profile(NO_DELAY)
                self.tree.check_start(site, start.output, self._backing)

    def _near_local(self, case: Case, what: str) -> Target:
        return ratio(
            case.workload, f"{what}, times local disk", seconds(case), seconds(self._case(LOCAL)), AT_MOST, 1.3
        )

    def _few_bytes(self) -> Target:
        fetched = Median(self._case(SOAKFS, FAST), figure(_FETCHED), "MiB")
        used = Median(self._case(PAGES, NO_DELAY), figure(_FETCHED), "MiB")
        return ratio(self.tree.name, "bytes fetched, the index included, times those used", fetched, used, AT_MOST, 2)

    def _faster_than_plain(self, bound: float) -> Target:
        plain, ours = (seconds(self._case(column, TYPICAL)) for column in (PLAIN, SOAKFS))
        return ratio(self.tree.name, f"at {TYPICAL}, times faster than the plain share", plain, ours, AT_LEAST, bound)

    def _every_column(self, *profiles: str) -> list[Step]:
        shared = [self._case(column, profile) for profile in profiles for column in (SOAKFS, PLAIN, SQUASHFS)]
        return self._cold_steps(self._case(LOCAL), *shared)

    def packed(self) -> Item:
        name, ours, plain = self.tree.name, self._case(SOAKFS, FAST), self._case(PLAIN, FAST)
        targets = [
            self._near_local(ours, f"at {FAST}"),
            ratio(name, "round trips, times the plain share's", round_trips(ours), round_trips(plain), AT_MOST, 0.2),
            self._faster_than_plain(8),
            self._few_bytes(),
        ]
        return Item(name, self._every_column(FAST, TYPICAL) + self._cold_steps(self._case(PAGES, NO_DELAY)), targets)

    def unpacked(self) -> Item:
        steps = self._cold_steps(self._case(LOCAL), self._case(SOAKFS, TYPICAL), self._case(PLAIN, TYPICAL))
        return Item(self.tree.name, steps, [self._faster_than_plain(2)])

    def bytes_only(self) -> Item:
        steps = self._every_column(FAST) + self._cold_steps(self._case(PAGES, NO_DELAY))
        return Item(self.tree.name, steps, [self._few_bytes()])

    def remounted(self) -> Item:
        case = self._case(SOAKFS, FAST, "-remount")
        steps = [*self._cold_steps(self._case(LOCAL)), self.lab.step(case, self._after_remount)]
        return Item(case.workload, steps, [self._near_local(case, "again after a remount")])

    def aged(self) -> Item:
        case = self._case(SOAKFS, FAST, "-aged")
        steps = [*self._cold_steps(self._case(LOCAL)), self.lab.step(case, self._after_ttl, waits=True)]
        return Item(case.workload, steps, [self._near_local(case, "again after package_ttl")])

    def fleet(self) -> Item:
        cases = [self._case(column, FAST, "-fleet") for column in (SOAKFS, PLAIN)]
        ours, plain = cases
        name, what = ours.workload, f"of {self.lab.scaled(_NODES, 2)} cold nodes, times the plain share's"
        our_bytes, plain_bytes = (Median(case, figure(_FETCHED), "MiB") for case in cases)
        targets = [
            ratio(name, f"round trips {what}", round_trips(ours), round_trips(plain)),
            ratio(name, f"bytes {what}", our_bytes, plain_bytes),
        ]
        alone, count = self._case(SOAKFS, FAST), self.lab.scaled(_NODES, 2)
        what = f"round trips of {count} cold nodes, times those of one"
        targets.append(ratio(name, what, round_trips(ours), round_trips(alone), AT_MOST, count))
        steps = [self.lab.step(case, self._fleet, waits=True, in_full=True) for case in cases]
        return Item(name, steps + self._cold_steps(alone), targets)

    def boot(self) -> Item:
        cases = self._case(SOAKFS, FAST), self._case(LOCAL), self._case(PLAIN, FAST), self._case(SQUASHFS, FAST)
        ours, *others = (Median(case, figure(_WITH_MOUNT), "s") for case in cases)
        targets = [ratio(self.tree.name, f"mount to first inference, times {o.case.column}", ours, o) for o in others]
        return Item(self.tree.name, self._every_column(FAST), targets)


def experiments(lab: Lab) -> list[Experiment]:
    quick, torch = lab.wheels("quick"), lab.wheels("torch")
    return [
        Start(lab, trees.Venv("quick", quick), Start.packed, Start.remounted, Start.aged, Start.fleet),
        Start(lab, trees.Venv("torch", torch), Start.packed, Start.remounted, Start.aged),
        Start(lab, trees.CondaEnvironment("conda", quick), Start.packed),
        Start(lab, trees.LinkedVenv("linked", quick), Start.packed),
        Start(lab, trees.UnpackedVenv("no-pack", quick), Start.unpacked),
        Start(lab, trees.DebianRoot("debian", quick), Start.bytes_only),
        Model(lab),
        PackFile(lab),
        Start(lab, trees.InferenceVenv("inference", torch), Start.boot),
    ]
