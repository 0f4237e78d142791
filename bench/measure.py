"""One run: set up, prepare, time, publish, check, clear away."""

import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from bench import checks
from bench.columns import Column, Filesystem
from bench.daemon import DaemonWatch
from bench.plan import Profile, Step
from bench.process import BenchError, Command, TimeLimit
from bench.results import Sample
from bench.wheels import SETS
from bench.workloads import WORKLOADS, Site
from harness.mount import Soakfs
from harness.share import SimShare

_NO_DELAY = Profile(latency_ms=0, iops=0)
_LOG_SHOWN = 2000


def measure(step: Step, column: Column, scratch_root: Path, timeout: float, stop_after: float | None) -> Sample:
    """A command that takes `timeout` has failed. One that reaches `stop_after` gives a lower bound."""
    sample = Sample(step.case)
    try:
        # Removing a run's files at once spares the next run their write-back, with no need for a sync.
        with tempfile.TemporaryDirectory(dir=scratch_root) as scratch, column(Path(scratch)) as filesystem:
            site = Site(filesystem.root, Path(scratch, "local"), SETS[step.case.wheel_set])
            try:
                _measure_on(filesystem, site, step, sample, timeout, stop_after)
            finally:
                _apply(filesystem.share, _NO_DELAY)
                if filesystem.soakfs and (log := filesystem.soakfs.log()):
                    print(log[-_LOG_SHOWN:].rstrip(), flush=True)
    except (BenchError, OSError, RuntimeError, subprocess.SubprocessError) as error:
        sample.error = str(error)
    return sample


def _measure_on(
    filesystem: Filesystem, site: Site, step: Step, sample: Sample, timeout: float, stop_after: float | None
) -> None:
    workload = WORKLOADS[step.case.workload]
    share, soakfs = filesystem.share, filesystem.soakfs
    site.local.mkdir()
    site.project.mkdir(parents=True)
    workload.prepare(site)
    command = workload.command(site)
    if soakfs:
        soakfs.flush(timeout=timeout)
    names_before = checks.names_under(filesystem.published_root)

    if share and step.case.profile:
        _apply(share, Profile.parse(step.case.profile))
        share.reset_counts()
    if share and soakfs:
        _time_with_publishing(share, soakfs, site, command, step, sample, timeout)
    else:
        try:
            sample.seconds = site.run(command, stop_after or timeout)
        except TimeLimit:
            if not stop_after:
                raise
            sample.seconds, sample.stopped_early = stop_after, True
            return
        sample.round_trips = share.round_trips() if share else None
    if share and step.time_publishing:
        sample.round_trips_by_kind = {kind: count for kind, count in share.counts().items() if count}
        sample.total_round_trips = sum(sample.round_trips_by_kind.values())
        sample.bytes_written = share.bytes_written()

    sample.names = len(checks.names_under(filesystem.published_root) ^ names_before)
    workload.check(replace(site, root=filesystem.published_root))


def _time_with_publishing(
    share: SimShare, soakfs: Soakfs, site: Site, command: Command, step: Step, sample: Sample, timeout: float
) -> None:
    status = soakfs.status()
    sample.engine = status["engine"]
    with DaemonWatch(status["pid"]) as daemon:
        start = time.monotonic()
        sample.seconds = site.run(command, timeout)
        sample.round_trips = share.round_trips()
        if not step.time_publishing:
            _apply(share, _NO_DELAY)
        soakfs.flush(timeout=timeout)
        if step.time_publishing:
            sample.published_seconds = time.monotonic() - start
    sample.peak_anonymous_mib = daemon.peak_anonymous_mib
    sample.peak_resident_mib = daemon.peak_resident_mib
    sample.daemon_cpu_seconds = daemon.cpu_seconds


def _apply(share: SimShare | None, profile: Profile) -> None:
    if share:
        share.set_latency(profile.latency_ms)
        share.set_iops(profile.iops)
