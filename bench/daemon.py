"""The memory and CPU time that the soakfs daemon uses during a run."""

import re
import threading
import time
from pathlib import Path
from typing import Self

from bench.results import Sample

_SAMPLE_SECONDS = 0.05
_CPUCLOCK_SCHED = 2


def cpu_seconds(pid: int) -> float:
    """By the clock that clock_getcpuclockid(3) names. /proc counts only whole ticks."""
    return time.clock_gettime(~pid << 3 | _CPUCLOCK_SCHED)


class DaemonWatch:
    """Adds the daemon's figures to a sample. They are final once the `with` block ends.

    The kernel keeps a peak only for all resident memory, which includes mapped files such as the index. The peak of
    anonymous memory, the daemon's own, has to be sampled.
    """

    def __init__(self, pid: int, sample: Sample) -> None:
        self._pid = pid
        self._sample = sample
        self._cpu_at_start = cpu_seconds(pid)
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _watch(self) -> None:
        sample = self._sample
        last = False
        while not last:
            last = self._done.wait(_SAMPLE_SECONDS)
            try:
                kib = dict(re.findall(r"(\w+):\s+(\d+) kB", Path(f"/proc/{self._pid}/status").read_text()))
                sample.peak_anonymous_mib = max(sample.peak_anonymous_mib or 0, int(kib["RssAnon"]) / 1024)
                sample.peak_resident_mib = max(sample.peak_resident_mib or 0, int(kib["VmHWM"]) / 1024)
                if last:
                    used = cpu_seconds(self._pid) - self._cpu_at_start
                    sample.daemon_cpu_seconds = (sample.daemon_cpu_seconds or 0) + used
            except (OSError, KeyError):
                # A supervisor may have started another, and the run may yet succeed, but not with true figures.
                sample.error = "the daemon died during the run"
                return
