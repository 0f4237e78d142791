"""One run: set up, prepare, time, publish, check, clear away."""

import contextlib
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from bench import checks
from bench.columns import Column, Filesystem
from bench.daemon import DaemonWatch
from bench.plan import NO_DELAY, Step, Trial, set_profile
from bench.process import BenchError, Command, TimeLimit
from bench.results import Sample
from bench.wheels import SETS
from bench.workloads import WORKLOADS, Site

_QUIET = 4  # longer than soakfs waits before it packs a tree
_PAUSE = 2  # longer than the default ttl, so that a warm run pays for its freshness


@contextlib.contextmanager
def attempt(sample: Sample, scratch_root: Path) -> Iterator[Path]:
    """Gives a scratch folder, and notes a failure in the sample."""
    try:
        # Removing a run's files at once spares the next run their write-back, with no need for a sync.
        with tempfile.TemporaryDirectory(dir=scratch_root) as scratch:
            yield Path(scratch)
    except (BenchError, OSError, RuntimeError, subprocess.SubprocessError) as error:
        sample.error = str(error) or repr(error)


def time_command(trial: Trial, site: Site, command: Command) -> str | None:
    """Notes the command's seconds. Returns its output, or None if it was stopped early."""
    try:
        trial.sample.seconds, output = site.run(command, trial.stop_after or trial.timeout)
    except TimeLimit:
        if not trial.stop_after:
            raise
        trial.sample.seconds, trial.sample.stopped_early = trial.stop_after, True
        return None
    return output


def measure(trial: Trial, step: Step, column: Column, prepared: Callable[[], object]) -> None:
    """Times the step's workload, once `prepared` returns."""
    with column(trial.scratch) as filesystem:
        try:
            _measure_on(filesystem, trial, step, prepared)
        finally:
            set_profile(filesystem.share, NO_DELAY)


def _measure_on(filesystem: Filesystem, trial: Trial, step: Step, prepared: Callable[[], object]) -> None:
    workload, sample, share = WORKLOADS[step.case.workload], trial.sample, filesystem.share
    site = Site(filesystem.root, trial.scratch / "local", SETS[step.case.wheel_set], trial.is_repeat)
    site.make_folders()
    workload.prepare(site)
    command = workload.command(site)
    if filesystem.publish:
        filesystem.publish(trial.timeout)
    if workload.is_warm:
        if share:
            share.await_quiet(_QUIET, trial.timeout)
        site.run(command)
        time.sleep(_PAUSE)
    names_before = checks.names_under(filesystem.published_root)
    prepared()

    if share:
        set_profile(share, step.case.profile)
        share.reset_counts()
    with contextlib.ExitStack() as stack:
        if filesystem.soakfs:
            status = filesystem.soakfs.status()
            sample.engine = status["engine"]
            stack.enter_context(DaemonWatch(status["pid"], sample))
        start = time.monotonic()
        time_command(trial, site, command)
        sample.round_trips = share.round_trips() if share else None
        if filesystem.publish and not sample.stopped_early:
            if step.time_publishing:
                _time_publishing(trial, filesystem.publish, start)
            else:
                set_profile(share, NO_DELAY)
                filesystem.publish(trial.timeout)
    if sample.stopped_early:
        return
    if share and step.time_publishing:
        sample.round_trips_by_kind = {kind: count for kind, count in share.counts().items() if count}
        sample.total_round_trips = sum(sample.round_trips_by_kind.values())
        sample.bytes_written = share.bytes_written()

    set_profile(share, NO_DELAY)
    sample.names = len(checks.names_under(filesystem.published_root) ^ names_before)
    workload.check(replace(site, root=filesystem.published_root))


def _time_publishing(trial: Trial, publish: Callable[[float], object], start: float) -> None:
    try:
        publish(start + trial.stop_after - time.monotonic() if trial.stop_after else trial.timeout)
    except TimeLimit:
        if not trial.stop_after:
            raise
        trial.sample.stopped_early = True
    trial.sample.published_seconds = time.monotonic() - start
