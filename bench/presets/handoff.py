"""An install on one node and, with no flush or pause between them, an import on another."""

import contextlib
import time

from bench import checks, inputs, trees
from bench.columns import LOCAL, PLAIN, SOAKFS
from bench.experiment import Experiment, Item, Lab
from bench.node import new_node
from bench.plan import NO_DELAY, Step, Trial
from bench.process import TimeLimit
from bench.results import Case
from bench.verdicts import AT_MOST, Median, figure, ratio, seconds
from bench.wheels import SETS, WheelSet
from bench.workloads import Site, UvSync

_INSTALL = "Install, s"
_IMPORT = "Import, s"


class HandOff(Experiment):
    """uv's cache is cold, and in its usual place on the share. Both nodes are mounted before the clock starts."""

    name = "hand-off"

    def __init__(self, lab: Lab, wheel_set: WheelSet, profiles: list[str], judged: bool) -> None:
        super().__init__(lab)
        self._tree = trees.Venv(self.name, wheel_set)
        self._profiles = profiles
        self._judged = judged

    def _case(self, column: str, profile: str | None = None) -> Case:
        return Case("", self.name, column, profile)

    def items(self) -> list[Item]:
        item = Item(self.name, [], [])
        repeats, local = self.lab.repeats(1), self._case(LOCAL)
        for profile in self._profiles:
            ours, plain = self._case(SOAKFS, profile), self._case(PLAIN, profile)
            item.steps.append(Step(ours, repeats, method=self._on_two_nodes))
            item.steps.append(Step(plain, self.lab.options.plain_repeats, method=self._on_two_nodes))
            if self._judged:
                what = f"an install and an import on another node at {profile}, times"
                item.steps.append(Step(local, repeats, method=self._on_local_disk))
                item.targets.append(
                    ratio(self.name, f"{what} the plain share", seconds(ours), seconds(plain), AT_MOST, 0.2)
                )
                item.targets.append(ratio(self.name, f"{what} both on local disk", seconds(ours), seconds(local)))
        return [item]

    def prepare(self) -> None:
        inputs.fetch(self._tree.wheel_set)
        inputs.project(self._tree.wheel_set)

    def stages(self) -> list[list[Step]]:
        """The plain share's time limit comes from all the runs of soakfs, so those are made first."""
        steps = self.steps()
        return [[step for step in steps if (step.case.column == PLAIN) == last] for last in (False, True)]

    def _time(self, trial: Trial, installer: Site, importer: Site) -> str | None:
        """Returns the import's output, or None if the run was stopped early."""
        sample, install = trial.sample, UvSync().command(installer)
        start = time.monotonic()
        deadline = start + (trial.stop_after or trial.timeout)
        try:
            sample.figures[_INSTALL] = installer.run(install, deadline - start).seconds
            sample.figures[_IMPORT], output = importer.run(self._tree.start(importer), deadline - time.monotonic())
        except TimeLimit:
            if not trial.stop_after:
                raise
            sample.seconds, sample.stopped_early = trial.stop_after, True
            return None
        sample.seconds = time.monotonic() - start
        return output

    def _new_project(self, site: Site) -> Site:
        site.make_folders()
        UvSync().prepare(site)
        return site

    def _on_local_disk(self, trial: Trial) -> None:
        site = self._new_project(Site(trial.scratch / "disk", trial.scratch / "local", self._tree.wheel_set))
        self._time(trial, site, site)
        checks.check_records(site.venv, site.wheel_set.pins())

    def _on_two_nodes(self, trial: Trial) -> None:
        backing, wheel_set = trial.scratch / "backing", self._tree.wheel_set
        on_share = self._new_project(Site(backing, trial.scratch / "local", wheel_set))
        with contextlib.ExitStack() as stack:
            nodes = [
                stack.enter_context(new_node(trial.scratch / name, backing, self.lab.settings))
                for name in ("installer", "importer")
            ]
            for node in nodes:
                if trial.case.column == SOAKFS:
                    node.soakfs.start()
                node.set_profile(trial.case.profile)
                node.share.reset_counts()
            installer, importer = (node.site(wheel_set) for node in nodes)
            output = self._time(trial, installer, importer)
            trial.sample.round_trips = sum(node.share.round_trips() for node in nodes)
            if output is None:
                return
            for node in nodes:
                node.set_profile(NO_DELAY)
            if trial.case.column == SOAKFS:
                for node in nodes:
                    node.soakfs.flush(timeout=trial.timeout)
            self._tree.check_start(importer, output, backing)
        checks.check_records(on_share.venv, wheel_set.pins())

    def summary(self) -> list[str]:
        results, lines = self.lab.runner.results, []
        for profile in self._profiles:
            cases = {"on the plain share": self._case(PLAIN, profile), "with soakfs": self._case(SOAKFS, profile)}
            if any(seconds(case).of(results) is None or results.is_lower_bound(case) for case in cases.values()):
                continue
            lines.append(f"\nuv sync on one node, then at once an import on another, with the share at {profile}:")
            for label, case in cases.items():
                install, load = (Median(case, figure(heading)).of(results) for heading in (_INSTALL, _IMPORT))
                total = seconds(case).of(results)
                lines.append(f"  {label:18} {total:6.1f} s ({install:.1f} s to install, {load:.1f} s to import)")
        return lines


def demo(lab: Lab) -> list[Experiment]:
    return [HandOff(lab, SETS[lab.options.wheel_set], lab.options.profiles, judged=False)]
